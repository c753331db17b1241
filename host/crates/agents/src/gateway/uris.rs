//! Qualifies URIs with the id of the mod that they came from, at an endpoint that serves several mods.
//!
//! A qualified URI depends only on the mod and its own URI, so it stays valid across restarts, hosts and changes of
//! grants. Even a URI that looks qualified is qualified again, so that no server can point a client at another.

use modhost_common::json::Fields;
use modhost_protocol::ModId;
use serde_json::value::{RawValue, to_raw_value};

use crate::wire::apps::PAGE_LINKS;

const PREFIX: &str = "modhost://";
/// Clients know the page of an MCP App by its scheme, so that is kept.
const UI_SCHEME: &str = "ui://";
const UI_PREFIX: &str = "ui://modhost/";
/// The paths at which a result holds URIs. Where a path meets a list, it applies to each item.
const LINKS: [&[&str]; 5] = [
    &["content", "uri"],
    &["content", "resource", "uri"],
    &["messages", "content", "uri"],
    &["messages", "content", "resource", "uri"],
    &["contents", "uri"],
];

pub(super) fn qualify(id: &ModId, uri: &str) -> String {
    format!("{}{id}/{uri}", if uri.starts_with(UI_SCHEME) { UI_PREFIX } else { PREFIX })
}

/// The mod's id, and its own form of the URI.
pub(super) fn split(uri: &str) -> Option<(&str, &str)> {
    uri.strip_prefix(PREFIX).or(uri.strip_prefix(UI_PREFIX))?.split_once('/')
}

pub(super) fn is_web_link(uri: &str) -> bool {
    uri.starts_with("https://") || uri.starts_with("http://")
}

/// Rewrites each URI in a result, or in a tool's description. All else keeps its text.
pub(super) fn rewrite(mut fields: Fields, rename: impl Fn(&str) -> String) -> Fields {
    for path in LINKS.into_iter().chain(PAGE_LINKS) {
        rewrite_field(&mut fields, path, &rename);
    }
    fields
}

/// Turns each JSON string that is a qualified URI of this mod back into the form that its tools expect.
pub(super) fn unqualify_all(id: &ModId, json: &str) -> String {
    let prefixes = [PREFIX, UI_PREFIX].map(|prefix| format!("{prefix}{id}/"));
    let mut plain = String::with_capacity(json.len());
    for piece in json.split_inclusive('"') {
        // In JSON, a letter follows a quote only where that opens a string or is escaped inside one.
        let starts_string = !plain.ends_with("\\\"");
        let own = prefixes.iter().find_map(|prefix| piece.strip_prefix(prefix)).filter(|_| starts_string);
        plain.push_str(own.unwrap_or(piece));
    }
    plain
}

/// Returns whether it changed anything.
fn rewrite_field(fields: &mut Fields, path: &[&str], rename: &dyn Fn(&str) -> String) -> bool {
    let Some((name, rest)) = path.split_first() else { return false };
    let new = fields.raw(name).and_then(|value| rewritten(value, rest, rename));
    new.map(|new| fields.set(name, &new)).is_some()
}

/// `None` if it holds no URI at `path`.
fn rewritten(value: &RawValue, path: &[&str], rename: &dyn Fn(&str) -> String) -> Option<Box<RawValue>> {
    let json = value.get();
    let Some(key) = path.last() else {
        return to_raw_value(&rename(&serde_json::from_str::<String>(json).ok()?)).ok();
    };
    // Most results hold no link, and are not parsed. A key can be spelled with escapes, though.
    let is_quoted = |(at, _)| json[..at].ends_with('"') && json[at + key.len()..].starts_with('"');
    if !json.match_indices(key).any(is_quoted) && !json.contains("\\u00") && !json.contains("\\/") {
        return None;
    }
    let object = |json: &str| {
        let mut fields = Fields::parse(json)?;
        rewrite_field(&mut fields, path, rename).then(|| to_raw_value(&fields).ok())?
    };
    let Ok(items) = serde_json::from_str::<Vec<&RawValue>>(json) else { return object(json) };
    let new: Vec<_> = items.iter().map(|item| object(item.get())).collect();
    let merged: Vec<_> = items.iter().zip(&new).map(|(old, new)| new.as_deref().unwrap_or(old)).collect();
    new.iter().any(Option::is_some).then(|| to_raw_value(&merged).ok())?
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn b() -> ModId {
        "b".parse().unwrap()
    }

    #[test]
    fn a_name_leads_back_to_its_mod_whatever_the_uri_imitates() {
        for uri in ["file:///a", "modhost://a/file:///a", "ui://modhost/a/ui://x", "ui://x", "", "x://{id}"] {
            let named = qualify(&b(), uri);
            assert_eq!(split(&named), Some(("b", uri)));
            assert_eq!(named.starts_with("ui://"), uri.starts_with("ui://"));
        }
    }

    #[test]
    fn each_place_for_a_uri_is_rewritten_and_no_data_is() {
        let result = |uri: &str| {
            let link = json!({"type": "resource_link", "uri": uri});
            let embedded = json!({"type": "resource", "resource": {"uri": uri, "text": "x"}});
            json!({
                "content": [link, 7, embedded, {"type": "text", "text": "x"}],
                "messages": [{"content": link}, {"content": [embedded]}],
                "contents": [{"uri": uri}],
                "_meta": {"ui": {"resourceUri": uri}, "ui/resourceUri": uri, "openai/outputTemplate": uri, "uri": "x"},
                "structuredContent": {"uri": "x"},
            })
        };
        for json in [result("x").to_string(), result("x").to_string().replace("\"uri\"", r#""\u0075ri""#)] {
            let rewritten = rewrite(Fields::parse(json).unwrap(), |uri| qualify(&b(), uri));
            assert_eq!(json!(rewritten), result("modhost://b/x"));
        }
    }

    #[test]
    fn an_argument_loses_only_its_own_mods_name_and_only_once() {
        let given =
            json!(["modhost://b/x", {"in": "ui://modhost/b/ui://x"}, "modhost://b/modhost://b/x", "\\"]);
        let plain = json!(["x", {"in": "ui://x"}, "modhost://b/x", "\\"]);
        assert_eq!(unqualify_all(&b(), &given.to_string()), plain.to_string());
        let kept = json!(["modhost://a/x", "modhost://bb/x", "see \"modhost://b/x\"", "see modhost://b/x"]);
        assert_eq!(unqualify_all(&b(), &kept.to_string()), kept.to_string());
    }
}
