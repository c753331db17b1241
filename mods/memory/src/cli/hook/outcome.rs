//! Whether a tool call succeeded, from each agent's own account of it. In doubt it did: only failures lead to a block.

use serde_json::Value;

use super::Event;
use crate::cli::args::Agent;

/// How compilers, interpreters, test runners and shells begin a line when they give up.
const FAILURE_OPENINGS: &[&str] = &[
    "error: ",
    "error[E",
    "fatal: ",
    "panic: ",
    "Traceback (most recent call last):",
    "Exception in thread \"main\"",
    "Node.js v",
    "npm error ",
    "npm ERR! ",
    "make: *** ",
    "FAIL\t",
    "FAIL ",
    "FAILED ",
    "BUILD FAILED",
    "[INFO] BUILD FAILURE",
    "test result: FAILED",
    "apply_patch verification failed",
];
const FAILURE_PARTS: &[&str] = &[": command not found", ": error: ", ": fatal error: ", ": error TS"];
/// What these print is someone else's error.
const READERS: &[&str] = &[
    "awk",
    "cat",
    "curl",
    "diff",
    "dmesg",
    "echo",
    "gh",
    "grep",
    "head",
    "journalctl",
    "jq",
    "less",
    "nl",
    "printf",
    "rg",
    "sed",
    "sleep",
    "tail",
    "tmux",
];
const READING_VERBS: &[&str] = &["blame", "describe", "diff", "grep", "log", "logs", "show", "status"];

/// Whether it succeeded, and its output. A call that the user stopped is neither.
pub fn of(agent: Agent, event: &Event) -> Option<(bool, String)> {
    let response = &event.tool_response;
    if event.is_interrupt == Some(true) || response["interrupted"] == true {
        return None;
    }
    if event.hook_event_name == "PostToolUseFailure" {
        return Some((false, text_of(&event.error)));
    }
    let output = text_of(response);
    let is_flagged = response["isError"] == true || response["is_error"] == true;
    Some(match agent {
        _ if is_flagged => (false, output),
        Agent::Claude => (true, output),
        // A command that ran out of time has a null for its code.
        Agent::Opencode => (response["metadata"].get("exit").is_none_or(|code| code == 0), output),
        Agent::Codex => codex(event, output),
    })
}

fn codex(event: &Event, output: String) -> (bool, String) {
    let response = &event.tool_response;
    if let Some(code) = response["exit_code"].as_i64().or(response["metadata"]["exit_code"].as_i64()) {
        return (code == 0, output);
    }
    if event.shell_command().is_none() && event.tool_name != "apply_patch" {
        return (true, output);
    }
    if let Some((code, rest)) = unframe(&output) {
        return (code == 0, rest.into());
    }
    // Most versions of Codex give a hook the bare output, and no exit code.
    let gave_up = output.lines().rev().take(30).any(|line| {
        FAILURE_OPENINGS.iter().any(|opening| line.starts_with(opening))
            || FAILURE_PARTS.iter().any(|part| line.contains(part))
    });
    (!gave_up || event.shell_command().is_some_and(only_reads), output)
}

/// Splits off the header that Codex writes for its model, whose times and ids differ at each call.
fn unframe(output: &str) -> Option<(i64, &str)> {
    let (header, rest) = output.split_once("\nOutput:")?;
    let code = header.lines().take(6).find_map(|line| {
        line.strip_prefix("Exit code: ")
            .or(line.strip_prefix("Process exited with code "))?
            .trim()
            .parse()
            .ok()
    })?;
    Some((code, rest.trim_start()))
}

/// Looks at the head of each pipeline, since `cargo test | tail` still shows a failure of its own.
fn only_reads(command: &str) -> bool {
    command.replace("&&", ";").split([';', '\n']).any(|pipeline| {
        let mut words = pipeline.split('|').next().unwrap_or_default().split_whitespace();
        let program = words.next().and_then(|path| path.rsplit('/').next()).unwrap_or_default();
        READERS.contains(&program) || words.take(4).any(|word| READING_VERBS.contains(&word))
    })
}

fn text_of(value: &Value) -> String {
    let join = |parts: Vec<String>| parts.join("\n").trim().to_owned();
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        Value::Array(items) => join(items.iter().map(text_of).collect()),
        _ => {
            let parts =
                ["stdout", "stderr", "output", "content", "text"].iter().filter_map(|name| value.get(name));
            let parts: Vec<_> = parts.map(text_of).collect();
            if parts.is_empty() { value.to_string() } else { join(parts) }
        }
    }
}
