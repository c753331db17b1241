//! One memory.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    index, redaction,
    scope::Scope,
    text::{self, pattern},
};

pub const MAX_ERROR_BYTES: usize = 8000;
pub const MAX_PROSE_BYTES: usize = 4000;
const MAX_TITLE_BYTES: usize = 120;
const MAX_SLUG_BYTES: usize = 48;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    /// An error with a fix that was seen to work.
    #[default]
    Playbook,
    /// An error with no fix yet.
    Signal,
    /// Something that holds in a repository.
    Rule,
    /// A way of using a tool that works.
    Strategy,
    /// Something that did not work.
    Avoid,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Record {
    pub kind: Kind,
    pub title: String,
    pub scope: Scope,
    pub error: String,
    pub cause: String,
    /// Of a rule, a strategy or a thing to avoid: the lesson.
    pub fix: String,
    pub verification: String,
    pub notes: String,
    /// How often it has been learnt.
    pub seen: u32,
    pub helped: u32,
    pub unhelpful: u32,
    pub is_stale: bool,
    /// When it was first learnt. Its file calls this `updated`.
    pub learnt: Option<Timestamp>,
    /// When it was last learnt again, promoted or of help.
    pub last_used: Option<Timestamp>,
    /// The receipts of the last runs that taught it.
    pub runs: Vec<String>,
    /// Lines of front matter that a person has added.
    pub other_fields: Vec<String>,
}

impl Kind {
    pub const ALL: [Self; 5] = [Self::Playbook, Self::Signal, Self::Rule, Self::Strategy, Self::Avoid];

    pub fn name(self) -> &'static str {
        ["playbook", "signal", "rule", "strategy", "avoid"][self as usize]
    }
}

impl Record {
    /// Redacted and bounded, with a title. Nothing is stored that has not been through this.
    pub fn cleaned(mut self) -> Self {
        self.error = redaction::clean(&self.error, MAX_ERROR_BYTES);
        for prose in
            [&mut self.title, &mut self.cause, &mut self.fix, &mut self.verification, &mut self.notes]
        {
            *prose = redaction::clean(prose, MAX_PROSE_BYTES);
        }
        self.other_fields.iter_mut().for_each(|line| *line = redaction::clean(line, MAX_TITLE_BYTES));
        Self { title: self.heading(), scope: self.scope.cleaned(), seen: self.seen.max(1), ..self }
    }

    /// Its title, or else the line that says most.
    pub fn heading(&self) -> String {
        let is_telling = |line: &&str| {
            pattern!(r"(?i)^\S.*(?:error|exception|panic|fatal|fail)|^(?:error|fatal)").is_match(line)
        };
        let lines =
            || self.error.lines().filter(|line| !line.trim().is_empty() && !line.starts_with("Exit code"));
        let own = Some(self.title.as_str()).filter(|title| !title.is_empty());
        let lesson = Some(self.fix.as_str()).filter(|_| !matches!(self.kind, Kind::Playbook | Kind::Signal));
        text::one_line(
            own.or(lesson).or(lines().find(is_telling)).or(lines().next()).unwrap_or(&self.error),
            MAX_TITLE_BYTES,
        )
    }

    /// Starts at two in three. Each time that it is learnt again counts a little, and a miss twice as much as a help.
    pub fn confidence(&self) -> f64 {
        let good = 2.0 + f64::from(self.helped) + f64::from(self.seen.clamp(1, 5) - 1) / 2.0;
        (100.0 * good / (good + 1.0 + 2.0 * f64::from(self.unhelpful))).round() / 100.0
    }

    /// One record with the counts of both. `None` if they do not say the same.
    pub fn merged(self, other: Self) -> Option<Self> {
        let advice = |record: &Self| {
            let Self { kind, title, scope, error, cause, fix, verification, notes, other_fields, .. } =
                record.clone();
            (kind, title, scope, error, cause, fix, verification, notes, other_fields)
        };
        (advice(&self) == advice(&other)).then(|| Self {
            seen: self.seen.saturating_add(other.seen),
            helped: self.helped.saturating_add(other.helped),
            unhelpful: self.unhelpful.saturating_add(other.unhelpful),
            is_stale: self.is_stale && other.is_stale,
            learnt: self.learnt.into_iter().chain(other.learnt).min(),
            last_used: self.last_used.max(other.last_used).max(self.learnt.max(other.learnt)),
            runs: [self.runs, other.runs].concat(),
            ..self
        })
    }

    pub fn signature(&self) -> String {
        Self::signature_of(&self.error)
    }

    pub fn signature_of(error: &str) -> String {
        text::digest(&[&index::signature(error)])
    }

    /// How its id begins: words that people can tell from the others, and a hash of what it says.
    pub fn id_prefix(&self) -> String {
        let lower = self.title.to_ascii_lowercase();
        let slug = lower
            .split(|c: char| !c.is_ascii_alphanumeric())
            .filter(|word| !word.is_empty())
            .collect::<Vec<_>>()
            .join("-");
        let hash = text::digest(&[&self.error, &self.fix, &serde_json::json!(self.scope).to_string()]);
        [self.kind.name(), slug[..slug.len().min(MAX_SLUG_BYTES)].trim_end_matches('-'), &hash[..8]].join("-")
    }
}
