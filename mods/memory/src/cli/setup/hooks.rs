//! Our entries in the hooks of Claude Code and Codex, with all around them left as the user wrote it.

use anyhow::{Context, Result};
use jsonc_parser::{
    cst::{CstInputValue, CstNode, CstObject, CstRootNode},
    json,
};

use crate::cli::{args::Agent, text};

/// With modhost gone or failing the call must pass, and exit code 2 would block it.
const FAIL_OPEN: &str = " 2>/dev/null || true";
const TIMEOUT_SECONDS: u32 = 5;

pub struct Hooks {
    agent: Agent,
    command: String,
}

/// A handler that runs our hook.
struct Entry {
    group: CstObject,
    handler: CstObject,
    command: String,
}

impl Hooks {
    pub fn new(agent: Agent, words: &[String]) -> Result<Self> {
        Ok(Self { agent, command: shlex::try_join(words.iter().map(String::as_str))? + FAIL_OPEN })
    }

    pub fn add(&self, old: &[u8]) -> Result<Vec<u8>> {
        let root = parse(old)?;
        let settings = root.object_value_or_create().context("it is not a JSON object")?;
        let hooks = settings.object_value_or_create("hooks").context("its `hooks` is not an object")?;
        for event in self.events() {
            let groups =
                hooks.array_value_or_create(event).with_context(|| format!("its `{event}` is not a list"))?;
            let entries = self.entries(&hooks, event);
            if entries.is_empty() {
                let command = self.command.clone();
                // With no matcher, a group is for every tool.
                let handler = json!({"type": "command", "command": command, "timeout": TIMEOUT_SECONDS});
                groups.append(CstInputValue::Object(vec![("hooks".into(), vec![handler].into())]));
            }
            for entry in entries.iter().filter(|entry| entry.is_unedited() && entry.command != self.command) {
                entry
                    .handler
                    .get("command")
                    .inspect(|command| command.set_value(self.command.as_str().into()));
            }
        }
        Ok(text::encode_like(old, &root.to_string()))
    }

    pub fn remove(&self, old: &[u8]) -> Result<Vec<u8>> {
        let root = parse(old)?;
        let Some(settings) = root.object_value() else { return Ok(old.into()) };
        let Some(hooks) = settings.object_value("hooks") else { return Ok(old.into()) };
        // A container goes only if it is this removal that leaves it empty.
        let is_empty = |of: &CstObject, list| of.array_value(list).is_some_and(|it| it.elements().is_empty());
        for event in self.events() {
            for Entry { group, handler, .. } in
                self.entries(&hooks, event).into_iter().filter(Entry::is_unedited)
            {
                handler.remove();
                if is_empty(&group, "hooks") {
                    group.remove();
                }
                if let Some(groups) = hooks.get(event).filter(|_| is_empty(&hooks, event)) {
                    groups.remove();
                }
                if let Some(all) = settings.get("hooks").filter(|_| hooks.properties().is_empty()) {
                    all.remove();
                }
            }
        }
        Ok(text::encode_like(old, &root.to_string()))
    }

    pub fn is_edited(&self, bytes: &[u8]) -> bool {
        let hooks = parse(bytes).ok().and_then(|root| root.object_value()?.object_value("hooks"));
        let mut entries =
            hooks.iter().flat_map(|hooks| self.events().iter().flat_map(|it| self.entries(hooks, it)));
        entries.any(|entry| !entry.is_unedited())
    }

    fn events(&self) -> &'static [&'static str] {
        match self.agent {
            Agent::Claude => &["SessionStart", "PreToolUse", "PostToolUse", "PostToolUseFailure"],
            _ => &["SessionStart", "PreToolUse", "PostToolUse"],
        }
    }

    fn entries(&self, hooks: &CstObject, event: &str) -> Vec<Entry> {
        let objects = |of: &CstObject, list| -> Vec<CstObject> {
            let elements = of.array_value(list).map(|list| list.elements()).unwrap_or_default();
            elements.iter().filter_map(CstNode::as_object).collect()
        };
        let mark = format!(" hook {} --via ", self.agent.name());
        let entry = |group: &CstObject, handler: CstObject| {
            let command = handler.get("command")?.value()?.as_string_lit()?.decoded_value().ok()?;
            (command.contains(" exec ") && command.contains(&mark)).then(|| Entry {
                group: group.clone(),
                handler,
                command,
            })
        };
        let mut entries = Vec::new();
        for group in objects(hooks, event) {
            entries.extend(objects(&group, "hooks").into_iter().filter_map(|handler| entry(&group, handler)));
        }
        entries
    }
}

impl Entry {
    /// Whether the command has the shape that we write, whatever its paths.
    fn is_unedited(&self) -> bool {
        let words = self.command.strip_suffix(FAIL_OPEN).and_then(shlex::split).unwrap_or_default();
        let words: Vec<_> = words.iter().map(String::as_str).collect();
        matches!(words[..], [program, "--root", _, "exec", _, "hook", _, "--via", _] | [program, "--root", _, "--host", _, "exec", _, "hook", _, "--via", _] if program.starts_with('/'))
    }
}

fn parse(bytes: &[u8]) -> Result<CstRootNode> {
    Ok(CstRootNode::parse(&text::decode(bytes)?, &text::json_syntax())?)
}
