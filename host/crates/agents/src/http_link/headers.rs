//! The headers in which the stateless revision mirrors a message, for proxies that do not read bodies.

use base64::{Engine, prelude::BASE64_STANDARD};
use modhost_common::json::Fields;
use serde_json::Value;

use super::State;
use crate::wire::{REVISION_HEADER, meta, method};

/// For each of a tool's arguments that is to be a header too: its JSON pointer, and the header's name.
pub(super) type MirroredArguments = Vec<(String, String)>;

impl State {
    pub(super) fn headers_for(&self, message: Option<&Fields>) -> Vec<(String, String)> {
        let name = message.and_then(|message| message.text("method"));
        let params = message.map(|message| message.object("params")).unwrap_or_default();
        let (Some(revision), Some(name)) = (params.object("_meta").text(meta::REVISION), &name) else {
            let revision = self.revision.clone().filter(|_| name.as_deref() != Some(method::INITIALIZE));
            return revision.map(|revision| (REVISION_HEADER.into(), revision)).into_iter().collect();
        };
        let subject = match name.as_str() {
            method::CALL_TOOL | method::GET_PROMPT => params.text("name"),
            method::READ_RESOURCE => params.text("uri"),
            _ => None,
        };
        let mut headers = vec![(REVISION_HEADER.into(), revision), ("mcp-method".into(), name.clone())];
        let mirrored =
            subject.as_ref().filter(|_| name == method::CALL_TOOL).and_then(|tool| self.mirrored.get(tool));
        if let Some((mirrored, arguments)) =
            mirrored.and_then(|mirrored| Some((mirrored, params.get::<Value>("arguments")?)))
        {
            headers.extend(mirrored.iter().filter_map(|(pointer, header)| {
                let value = arguments.pointer(pointer).filter(|value| !value.is_null())?;
                Some((
                    format!("mcp-param-{header}"),
                    value.as_str().map_or_else(|| value.to_string(), Into::into),
                ))
            }));
        }
        headers.extend(subject.map(|subject| ("mcp-name".into(), subject)));
        headers.into_iter().map(|(name, value)| (name, encoded(value))).collect()
    }

    pub(super) fn learn_from_tool_list(&mut self, result: &Fields) {
        if !result.raw("tools").is_some_and(|tools| tools.get().contains("x-mcp-header")) {
            return;
        }
        for tool in result.get::<Vec<Value>>("tools").unwrap_or_default() {
            let mut mirrored = Vec::new();
            collect(&tool["inputSchema"], "", &mut mirrored);
            self.mirrored.extend(tool["name"].as_str().map(|name| (name.into(), mirrored)));
        }
    }
}

fn collect(schema: &Value, pointer: &str, found: &mut MirroredArguments) {
    for (name, property) in schema["properties"].as_object().into_iter().flatten() {
        let pointer = format!("{pointer}/{}", name.replace('~', "~0").replace('/', "~1"));
        collect(property, &pointer, found);
        found.extend(property["x-mcp-header"].as_str().map(|header| (pointer, header.into())));
    }
}

fn encoded(value: String) -> String {
    let is_plain = value.bytes().all(|byte| (b' '..=b'~').contains(&byte))
        && value.trim() == value
        && !value.starts_with("=?base64?");
    if is_plain { value } else { format!("=?base64?{}?=", BASE64_STANDARD.encode(value)) }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_stateless_call_is_mirrored_and_odd_text_stays_text() {
        let fields = |value: Value| Fields::parse(value.to_string()).unwrap();
        let mut state = State::default();
        let region = json!({"x-mcp-header": "Region"});
        let schema = json!({"properties": {"a/b": {"properties": {"region": region}}}});
        state.learn_from_tool_list(&fields(json!({"tools": [{"name": "é\r\n", "inputSchema": schema}]})));
        let params = json!({"name": "é\r\n", "arguments": {"a/b": {"region": "eu"}}, "_meta": {meta::REVISION: "2026-07-28"}});
        let headers = state.headers_for(Some(&fields(json!({"method": "tools/call", "params": params}))));
        let lines: Vec<_> = headers.iter().map(|(name, value)| format!("{name}: {value}")).collect();
        assert_eq!(
            lines[1..],
            ["mcp-method: tools/call", "mcp-param-Region: eu", "mcp-name: =?base64?w6kNCg==?="]
        );
    }
}
