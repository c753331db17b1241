//! What an agent is told when it connects: its profile, and what its servers say of themselves.
//!
//! Clients cut long instructions and do not say so. Long ones therefore begin by naming a tool that returns them whole.

use modhost_common::{
    error::{Code, Result},
    json::Fields,
};
use modhost_engine::{audit, dispatch::Request};
use serde::Deserialize;
use serde_json::json;

use super::{
    client_request::ClientRequest,
    endpoint::AgentEndpoint,
    own_tools::{arguments_of, own_tool, read_only},
};
use crate::catalog::{Agent, Provider, profile::RULES};

pub(super) const TOOL: &str = "read_instructions";
/// The shortest length at which any version of Claude Code truncates. It counts UTF-16 code units, as JavaScript does.
const SAFE_LENGTH: usize = 2048;
/// Clients limit a tool's result too. The longest `RULES` in ASCII fits into the first part.
const PART_BYTES: usize = 49_000;

pub(super) struct Instructions {
    text: String,
    /// The name of the tool that returns them, if a client may cut them.
    tool: Option<String>,
}

#[derive(Deserialize)]
struct Read {
    part: Option<usize>,
}

impl AgentEndpoint {
    pub async fn instructions(&self, agent: &Agent, providers: &[Provider]) -> Result<Instructions> {
        let profile = self.host.catalog.profile(&agent.record.id).await?;
        let from_servers = providers.iter().filter_map(|provider| {
            let text =
                provider.inventory()?.instructions.as_deref().filter(|text| !text.trim().is_empty())?;
            let id = &provider.mod_dispatcher.id;
            Some(if self.is_for_one_mod() {
                text.to_owned()
            } else {
                format!("# From the server `{id}`, whose tools are named `{id}__…`\n\n{text}")
            })
        });
        // At a mod's own endpoint its tools keep their names, so the gateway's tool must avoid them.
        let is_taken = |name: &str| {
            self.is_for_one_mod() && providers.iter().any(|provider| provider.registered.tool(name).is_some())
        };
        let mut tool = TOOL.to_owned();
        while is_taken(&tool) {
            tool.push('_');
        }
        Ok(Instructions::new(profile, from_servers.collect(), tool))
    }
}

impl Instructions {
    fn new(mut profile: Vec<(&str, String)>, from_servers: Vec<String>, tool: String) -> Self {
        let join = |profile: &[(&str, String)]| {
            let documents = profile.iter().map(|(_, markdown)| markdown.trim());
            documents.chain(from_servers.iter().map(String::as_str)).collect::<Vec<_>>().join("\n\n")
        };
        let text = join(&profile);
        // A single server's instructions are passed on unchanged, as they would be without a gateway.
        let is_one_servers = profile.is_empty() && from_servers.len() == 1;
        if is_one_servers || text.encode_utf16().count() <= SAFE_LENGTH {
            return Self { text, tool: None };
        }
        profile.sort_by_key(|(name, _)| *name != RULES);
        Self { text: join(&profile), tool: Some(tool) }
    }

    /// The instructions as `initialize` and `server/discover` return them.
    pub fn into_greeting(self) -> Option<String> {
        let Self { text, tool } = self;
        match tool {
            Some(tool) => Some(format!(
                "Unless these instructions end with `(End of instructions.)`, they were cut: \
                 call this server's tool `{tool}` before you do anything else.\n\n{text}\n\n(End of instructions.)"
            )),
            None => Some(text).filter(|text| !text.is_empty()),
        }
    }

    pub fn tool(&self) -> Option<Fields> {
        let description = "Returns the rules and instructions that you must follow, in full. \
            Call it before you begin any task, unless you have already read them to their end.";
        let part = json!({"part": {"type": "integer", "minimum": 1, "default": 1}});
        self.tool.as_ref().map(|name| read_only(own_tool(name, description, part, &[])))
    }

    /// Parts are counted from 1.
    fn part(&self, number: usize) -> Result<String> {
        let count = self.text.len().div_ceil(PART_BYTES);
        if !(1..=count).contains(&number) {
            return Err(
                Code::InvalidArguments.because(format!("the instructions have the parts 1 to {count}"))
            );
        }
        let end_of = |part: usize| self.text.floor_char_boundary(part * PART_BYTES);
        let text = &self.text[end_of(number - 1)..end_of(number)];
        Ok(if number < count {
            format!("{text}\n\n(This is part {number} of {count}. Call again with `part` {}.)", number + 1)
        } else {
            text.to_owned()
        })
    }
}

impl ClientRequest<'_> {
    /// `None` if the agent has no such tool here.
    pub(super) async fn call_instructions_tool(
        &self,
        name: &str,
        arguments: &Fields,
    ) -> Option<Result<Fields>> {
        let providers = self.endpoint.providers(self.agent).await;
        if self.endpoint.is_for_one_mod()
            && providers.iter().any(|provider| provider.registered.tool(name).is_some())
        {
            return None;
        }
        let instructions = match self.endpoint.instructions(self.agent, &providers).await {
            Ok(instructions) if instructions.tool.as_deref() == Some(name) => instructions,
            Ok(_) => return None,
            Err(error) => return Some(Err(error)),
        };
        let entry =
            self.endpoint.host.engine.audit().begin_call(&Request::new(self.caller(), None), "", name);
        let text =
            arguments_of(name, arguments).and_then(|Read { part }| instructions.part(part.unwrap_or(1)));
        entry.end(text.as_ref().map_or_else(|error| error.code(), |_| audit::OK));
        Some(text.map(|text| Fields::default().with("content", &json!([{"type": "text", "text": text}]))))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(soul: &str, from_servers: &[&str]) -> Instructions {
        let profile = [("SOUL", soul.to_owned()), (RULES, "Never push.".to_owned())];
        Instructions::new(
            profile.into(),
            from_servers.iter().map(|text| (*text).into()).collect(),
            TOOL.into(),
        )
    }

    #[test]
    fn what_may_be_cut_names_the_tool_and_puts_the_rules_first() {
        let room = SAFE_LENGTH - "\n\nNever push.".len();
        let fitting = "é".repeat(room);
        assert_eq!(of(&fitting, &[]).into_greeting(), Some(format!("{fitting}\n\nNever push.")));
        for long in [of(&"é".repeat(room + 1), &[]), of(&"🙂".repeat(1500), &[]), of("Be kind.", &[&fitting])]
        {
            assert!(long.tool().is_some());
            let start: String = long.into_greeting().unwrap().chars().take(200).collect();
            assert!(start.contains(TOOL) && start.contains("\n\nNever push.\n\n"), "{start}");
        }
    }

    #[test]
    fn only_several_servers_need_the_tool_without_a_profile() {
        let has_tool =
            |count| Instructions::new(vec![], vec!["x".repeat(3000); count], TOOL.into()).tool.is_some();
        assert_eq!([0, 1, 2].map(has_tool), [false, false, true]);
    }

    #[test]
    fn the_parts_make_up_the_whole() {
        let instructions = of(&"漢".repeat(48_000), &[]);
        let parts = [1, 2, 3].map(|number| instructions.part(number).unwrap());
        assert!(parts[1].ends_with("Call again with `part` 3.)"));
        let texts = parts.each_ref().map(|part| part.split("\n\n(This is part").next().unwrap());
        assert_eq!(texts.concat(), instructions.text);
        assert!([0, 4, usize::MAX].iter().all(|number| instructions.part(*number).is_err()));
    }
}
