//! What one run has done.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{
    admission,
    call::Call,
    failure, redaction,
    scope::Scope,
    text::{self, pattern},
};

const MAX_ACTIONS: usize = 200;
const MAX_NOTED: usize = 100;
const MAX_ERROR_BYTES: usize = 2000;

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
    /// The summary of the last call that was blocked.
    pub last_blocked: Option<String>,
    /// Keys of the warnings and the playbooks that it has been given.
    pub told: Vec<String>,
    /// Once it has finished.
    pub receipt: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Action {
    pub call: Call,
    pub time: Timestamp,
    /// `None` if it succeeded.
    pub error: Option<String>,
    /// Equal for the same output, and for the same failure.
    pub outcome: String,
    /// A file in its worktree was found changed after it, by whatever means.
    #[serde(default)]
    pub is_outdated: bool,
}

impl Ledger {
    pub fn add(&mut self, action: Action) {
        self.calls += 1;
        self.failures += u64::from(action.error.is_some());
        self.actions.push(action);
        self.actions.drain(..self.actions.len().saturating_sub(MAX_ACTIONS));
    }

    /// Notes that a file changed at `time`, if that was after the last try of `call`. What a try writes itself, such
    /// as a report, is older than its end.
    pub fn note_file_change(&mut self, call: &Call, time: Timestamp) -> bool {
        let last = self.actions.iter_mut().rfind(|action| action.call.repeats(call));
        last.filter(|last| last.time < time).map(|last| last.is_outdated = true).is_some()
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

impl Action {
    pub fn new(call: Call, is_ok: bool, output: &str, time: Timestamp) -> Self {
        let error = (!is_ok).then(|| redaction::clean(output, MAX_ERROR_BYTES));
        let outcome = if is_ok { text::digest(&[output]) } else { failure::digest(output) };
        Self { call, time, error, outcome, is_outdated: false }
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
