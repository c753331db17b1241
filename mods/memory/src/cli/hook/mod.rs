//! Puts a coding agent's own tools under the loop guard. Whatever goes wrong here, the agent's call passes.

mod claim;
mod outcome;

use std::{env, io, panic, path::PathBuf, sync::mpsc, thread, time::Duration};

use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    args::Agent,
    client::Client,
    digest, mod_id,
    project::{Project, Scope},
    terminal, text,
};

const DEADLINE: Duration = Duration::from_secs(2);

/// What Claude Code and Codex send. Our OpenCode plugin sends the same.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Event {
    hook_event_name: String,
    session_id: String,
    cwd: Option<PathBuf>,
    prompt: Option<String>,
    tool_name: String,
    tool_use_id: Option<String>,
    tool_input: Value,
    tool_response: Value,
    error: Value,
    is_interrupt: Option<bool>,
}

pub fn run(agent: Agent, via: Option<String>) {
    panic::set_hook(Box::new(|_| {}));
    // On a thread of its own, so that the deadline covers an input that never ends, and a panic ends only that.
    let (sender, receiver) = mpsc::channel();
    _ = thread::Builder::new().spawn(move || sender.send(answer(agent, via.as_deref())));
    if let Ok(Some(output)) = receiver.recv_timeout(DEADLINE) {
        terminal::json(&json!({"hookSpecificOutput": output}));
    }
}

fn answer(agent: Agent, via: Option<&str>) -> Option<Value> {
    let mut input = Vec::new();
    io::copy(&mut io::stdin(), &mut input).ok()?;
    let event: Event = serde_json::from_str(&encoding_rs::UTF_8.decode(&input).0).ok()?;
    let client = Client::new().ok()?;
    let project = Project::around(&event.cwd.clone().or_else(|| env::current_dir().ok())?).ok()?;
    if !project.guard || event.session_id.is_empty() || event.is_ours(agent) {
        return None;
    }

    let name = event.hook_event_name.as_str();
    let run = format!("{}-{}", agent.name(), event.session_id);
    let (path, mut body) = event.request(agent)?;
    let call =
        event.tool_use_id.as_ref().map_or_else(|| digest(&input), |id| digest(format!("{run} {name} {id}")));
    if via.is_some_and(|via| claim::is_taken(&call, via)) {
        return None;
    }
    body["run"] = json!(run);
    body["scope"] = json!(project.scope.over(Scope::default()));

    let answer = client.post(path, body).ok()?;
    let message = answer["message"].as_str().filter(|message| !message.is_empty())?;
    // Never `allow`: that would skip the user's own permission prompt.
    Some(if answer["decision"] == "block" {
        json!({"hookEventName": name, "permissionDecision": "deny", "permissionDecisionReason": message})
    } else {
        json!({"hookEventName": name, "additionalContext": message})
    })
}

impl Event {
    fn request(&self, agent: Agent) -> Option<(&'static str, Value)> {
        let call = || json!({"tool": self.tool_name, "arguments": self.arguments()});
        match self.hook_event_name.as_str() {
            "SessionStart" => Some(("/start", json!({"task": self.prompt.as_deref().map(text::clip)}))),
            _ if self.tool_name.is_empty() => None,
            "PreToolUse" => Some(("/check", call())),
            "PostToolUse" | "PostToolUseFailure" => {
                let (ok, output) = outcome::of(agent, self)?;
                let mut body = call();
                body["ok"] = json!(ok);
                body["output"] = json!(text::clip(&output));
                Some(("/record", body))
            }
            _ => None,
        }
    }

    fn shell_command(&self) -> Option<&str> {
        self.tool_input["command"].as_str().filter(|_| self.tool_name.eq_ignore_ascii_case("bash"))
    }

    /// The host guards its own tools, and asking the memory is the way out of a loop.
    fn is_ours(&self, agent: Agent) -> bool {
        let prefix = if agent == Agent::Opencode { "modhost_" } else { "mcp__modhost__" };
        let words = self.shell_command().unwrap_or_default().split_whitespace();
        let rest: Vec<_> = words.skip_while(|word| !word.contains("modhost")).collect();
        self.tool_name.starts_with(prefix) || rest.windows(2).any(|pair| pair == ["exec", &mod_id()])
    }

    fn arguments(&self) -> Value {
        let mut arguments = if self.tool_input.is_null() { json!({}) } else { self.tool_input.clone() };
        if let Some(fields) = arguments.as_object_mut().filter(|_| self.shell_command().is_some()) {
            // The model words this anew for each try of the same command.
            fields.remove("description");
        }
        shorten(&mut arguments);
        arguments
    }
}

/// An edit too large for the host would go unrecorded, and the test after it would look like a repeat.
fn shorten(value: &mut Value) {
    match value {
        Value::String(whole) => {
            let clipped = text::clip(whole);
            if clipped != *whole {
                *whole = format!("{clipped}\n{}", digest(&whole));
            }
        }
        Value::Array(items) => items.iter_mut().for_each(shorten),
        Value::Object(fields) => fields.values_mut().for_each(shorten),
        _ => {}
    }
}
