//! What one run has done.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    admission, index, redaction,
    scope::Scope,
    text::{self, pattern},
};

const MAX_ACTIONS: usize = 200;
const MAX_NOTED: usize = 100;
const MAX_SUMMARY_BYTES: usize = 400;
const MAX_ERROR_BYTES: usize = 2000;
/// Agents fill these in beside a command, differently each time.
const INCIDENTAL: [&str; 5] = ["description", "justification", "explanation", "timeout", "timeout_ms"];

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Ledger {
    pub run: String,
    pub agent: Option<String>,
    pub task: String,
    pub scope: Scope,
    pub started: Timestamp,
    pub updated: Timestamp,
    /// The last ones, oldest first.
    pub actions: Vec<Action>,
    pub calls: u64,
    pub failures: u64,
    pub warnings: u64,
    pub blocks: u64,
    /// Keys of the warnings and the playbooks that it has been given.
    pub told: Vec<String>,
    /// Once it has finished.
    pub receipt: Option<String>,
}

/// A tool with its arguments.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Call {
    pub tool: String,
    /// Of the arguments before redaction, so that a call with a corrected secret is another call.
    pub fingerprint: String,
    pub summary: String,
    /// It looks, and changes nothing.
    pub only_reads: bool,
    /// It is the kind of call that is repeated until it says yes.
    pub is_poll: bool,
    /// It may have changed files even if it then failed.
    pub edits: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Action {
    pub call: Call,
    pub time: Timestamp,
    /// `None` if it succeeded.
    pub error: Option<String>,
    /// Equal for the same output, and for the same failure.
    pub outcome: String,
}

impl Ledger {
    pub fn add(&mut self, action: Action) {
        self.calls += 1;
        self.failures += u64::from(action.error.is_some());
        self.actions.push(action);
        self.actions.drain(..self.actions.len().saturating_sub(MAX_ACTIONS));
    }

    /// False if it had been told this before.
    pub fn tell(&mut self, key: &str) -> bool {
        let is_news = !self.was_told(key);
        self.told.extend(is_news.then(|| key.into()));
        self.told.drain(..self.told.len().saturating_sub(MAX_NOTED));
        is_news
    }

    pub fn was_told(&self, key: &str) -> bool {
        self.told.iter().any(|told| told == key)
    }
}

impl Call {
    pub fn new(tool: &str, arguments: &Value) -> Self {
        let (arguments, command) = (canonical(arguments), command_in(arguments));
        let path = ["file_path", "filePath", "path"].iter().find_map(|name| arguments[name].as_str());
        let only_reads = command.as_deref().map_or_else(|| is_reading_tool(tool), is_reading_command);
        let is_poll = match &command {
            Some(command) => pattern!(concat!(
                r"(?:^|[;&|(]\s*)(?:sleep|wait|until|while|watch|ping|pgrep|nc|pg_isready|test|\[\[?|grep -q)\s|",
                r"\b(?:kubectl (?:wait|rollout status)|gh (?:run (?:view|watch)|pr checks)|systemctl is-active)\b|/(?:health|ready)z?\b",
            ))
            .is_match(command),
            None => has_word(tool, &["poll", "wait", "status", "output", "health", "ping", "stdin"]),
        };
        let written = arguments.to_string();
        // An edit's whole text would drown the one thing that a lesson needs: which file.
        let summary =
            command.as_deref().or(path.filter(|_| written.len() > MAX_SUMMARY_BYTES)).unwrap_or(&written);
        Self {
            tool: text::one_line(&redaction::clean(tool, 200), 200),
            fingerprint: text::digest(&[tool, &written]),
            summary: text::one_line(&redaction::clean(summary, MAX_SUMMARY_BYTES), MAX_SUMMARY_BYTES),
            only_reads,
            is_poll,
            edits: command.as_deref().is_some_and(|command| {
                pattern!(r"\b(?:sed -i|perl -p?i|tee|patch|apply_patch|mv|cp|rm|git (?:apply|checkout|stash|pull|merge|rebase))\b|--(?:fix|write)\b|(?:^|[^2&])>[^&]").is_match(command)
            }),
        }
    }

    pub fn describe(&self) -> String {
        format!("{} `{}`", self.tool, self.summary)
    }
}

impl Action {
    pub fn new(call: Call, is_ok: bool, output: &str, time: Timestamp) -> Self {
        let error = (!is_ok).then(|| redaction::clean(output, MAX_ERROR_BYTES));
        let outcome = text::digest(&[error.as_deref().map(index::signature).as_deref().unwrap_or(output)]);
        Self { call, time, error, outcome }
    }

    /// After this, a call that failed may well succeed.
    pub fn may_have_changed_things(&self) -> bool {
        self.error.is_none() && !self.call.only_reads
    }

    /// It failed in a way that waiting will not mend.
    pub fn is_stuck(&self) -> bool {
        // `grep` and `curl -f` say "not yet" by their exit code alone.
        let is_silent_probe = |error: &str| {
            pattern!(r"^(?:Exit code \d+)?$").is_match(error)
                && (self.call.only_reads || self.call.summary.starts_with("curl "))
        };
        !self.call.is_poll
            && self
                .error
                .as_deref()
                .is_some_and(|error| !admission::is_passing(error) && !is_silent_probe(error))
    }
}

/// With keys in order, and without what makes no difference to the call.
fn canonical(value: &Value) -> Value {
    match value {
        Value::Object(fields) => {
            let has_command = command_in(value).is_some();
            let kept = fields.iter().filter(|(name, value)| {
                !(value.is_null() || has_command && INCIDENTAL.contains(&name.as_str()))
            });
            let mut sorted: Vec<_> = kept.map(|(name, value)| (name.clone(), canonical(value))).collect();
            sorted.iter_mut().filter(|(name, _)| name == "command" || name == "cmd").for_each(
                |(_, command)| {
                    *command = command.as_str().map_or(command.clone(), |text| text.trim().into());
                },
            );
            sorted.sort_by(|a, b| a.0.cmp(&b.0));
            Value::Object(sorted.into_iter().collect())
        }
        Value::Array(items) => items.iter().map(canonical).collect(),
        Value::Null => serde_json::json!({}),
        other => other.clone(),
    }
}

fn command_in(arguments: &Value) -> Option<String> {
    match arguments.get("command").or(arguments.get("cmd"))? {
        Value::Array(words) => {
            let line = words.iter().filter_map(Value::as_str).collect::<Vec<_>>().join(" ");
            Some(pattern!(r"^\S*sh -l?c ").replace(&line, "").into())
        }
        command => command.as_str().map(|text| text.trim().into()),
    }
}

/// In doubt it is not, since a call that may have changed something keeps the guard from blocking.
fn is_reading_command(command: &str) -> bool {
    let reader = pattern!(
        r"^(?:cd|find|ls|cat|head|tail|grep|rg|pwd|wc|which|echo|tree|stat|file|diff|sed -n|git (?:status|diff|log|show))(?:\s|$)"
    );
    let command = pattern!(r"2>(?:/dev/null|&1)").replace_all(command, "");
    !pattern!(r"[>`(]| -(?:exec|delete)").is_match(&command)
        && command
            .split(['|', ';', '&', '\n'])
            .map(str::trim)
            .all(|part| part.is_empty() || reader.is_match(part))
}

fn is_reading_tool(tool: &str) -> bool {
    has_word(tool, &["read", "grep", "glob", "ls", "list", "search", "find", "get", "view", "todo"])
        && !has_word(tool, &["replace", "create", "set", "update", "mark", "delete"])
}

/// In the tool's own name, which follows its server's.
fn has_word(tool: &str, words: &[&str]) -> bool {
    let own = tool.rsplit("__").next().unwrap_or(tool);
    pattern!(r"[A-Z]?[a-z]+|[A-Z]+")
        .find_iter(own)
        .any(|word| words.iter().any(|known| word.as_str().eq_ignore_ascii_case(known)))
}
