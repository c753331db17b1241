//! What a verified run has to teach. Whether each lesson is new is for the library to say.

use std::collections::HashSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    admission,
    ledger::{Action, Ledger},
    record::{Kind, Record},
    scope::Scope,
    text,
};

pub const MAX_STATED: usize = 20;
const MAX_INFERRED: usize = 20;
const MAX_STEPS: usize = 8;
const FAILURES_TO_AVOID: usize = 3;
/// From this on, a call that worked is a variation of one that failed.
const VARIATION: f64 = 0.4;

/// Something that the agent has learnt, in its own words.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct Lesson {
    /// `rule`, `strategy` or `avoid`.
    kind: Kind,
    text: String,
}

/// What the agent says as it finishes.
pub struct Account {
    pub evidence: String,
    pub command: Option<String>,
    pub cause: Option<String>,
    pub fix: Option<String>,
    pub lessons: Vec<Lesson>,
}

pub struct Candidate {
    pub record: Record,
    /// Its fix is only the ledger's list of steps, so any playbook for the same error says more.
    pub is_inferred: bool,
    pub dropped: Option<String>,
}

pub fn candidates(ledger: &Ledger, account: Account) -> Vec<Candidate> {
    let Account { evidence, command, cause, fix, lessons } = account;
    let mut explained = fix.filter(|fix| !fix.trim().is_empty()).map(|fix| (cause.unwrap_or_default(), fix));
    let mut found: Vec<_> = lessons.into_iter().map(|lesson| stated(lesson, &ledger.scope)).collect();
    if let Some(command) = command.filter(|_| ledger.scope.repository.is_some()) {
        found.push(stated(
            Lesson { kind: Kind::Rule, text: format!("Check changes with `{command}`.") },
            &ledger.scope,
        ));
    }
    let limit = found.len() + MAX_INFERRED;
    // Newest first: the agent's own cause and fix are about the last thing that it mended.
    let mut errors = HashSet::new();
    for (at, failed) in ledger.actions.iter().enumerate().rev() {
        if failed.error.is_some() && errors.insert(&failed.outcome) {
            found.extend(of_failure(ledger, at, &mut explained));
        }
    }
    found.truncate(limit);
    found.extend(explained.map(|(_, fix)| Candidate {
        record: Record { title: fix, ..Record::default() },
        is_inferred: false,
        dropped: Some(
            "the run has recorded no failure for this fix; give it to `resolve`, with the error".into(),
        ),
    }));
    let finished = |Candidate { record, is_inferred, dropped }| Candidate {
        record: Record { verification: evidence.clone(), ..record }.cleaned(),
        is_inferred,
        dropped,
    };
    found.into_iter().map(finished).collect()
}

fn stated(Lesson { kind, text }: Lesson, scope: &Scope) -> Candidate {
    let dropped = match kind {
        Kind::Playbook | Kind::Signal => {
            Some("a lesson is a rule, a strategy or a thing to avoid; `resolve` keeps a playbook")
        }
        _ if text.split_whitespace().count() < 3 && text.len() < 20 => Some("it says too little"),
        Kind::Rule if scope.repository.is_none() => {
            Some("a rule is a repository's, and the run's scope names none")
        }
        _ => None,
    };
    Candidate {
        record: Record { kind, fix: text, scope: scope.clone(), ..Record::default() },
        is_inferred: false,
        dropped: dropped.map(Into::into),
    }
}

/// `at` is the last time that this error was seen.
fn of_failure(ledger: &Ledger, at: usize, explained: &mut Option<(String, String)>) -> Option<Candidate> {
    let (failed, later) = ledger.actions[at..].split_first()?;
    let error = failed.error.clone()?;
    let is_same_call = |action: &Action| action.call.fingerprint == failed.call.fingerprint;
    let next_try = later.iter().position(is_same_call);
    let worked = |action: &&Action| action.error.is_none();
    let variation = later.iter().filter(worked).take(5).find(|action| {
        action.call.tool == failed.call.tool
            && text::likeness(&action.call.summary, &failed.call.summary) >= VARIATION
    });
    let steps: Vec<_> = later[..next_try.unwrap_or(later.len())]
        .iter()
        .filter(|action| action.may_have_changed_things())
        .collect();
    let times = ledger
        .actions
        .iter()
        .filter(|action| is_same_call(action) && action.outcome == failed.outcome)
        .count();
    let mut dropped = admission::noise(&error).map(|why| format!("it is local noise: {why}"));
    let (mut cause, mut is_inferred) = (String::new(), false);

    let is_mended = later.iter().filter(worked).any(is_same_call);
    let (kind, fix) =
        if let Some((why, fix)) = explained.take_if(|_| dropped.is_none() && !failed.call.only_reads) {
            cause = why;
            (Kind::Playbook, fix)
        } else if is_mended {
            let listed: String = steps
                .iter()
                .rev()
                .take(MAX_STEPS)
                .rev()
                .map(|step| format!("\n- {}", step.call.describe()))
                .collect();
            is_inferred = true;
            dropped =
                dropped.or((steps.is_empty() || !failed.is_stuck()).then(|| "it went away by itself".into()));
            (Kind::Playbook, format!("{} stopped failing in this way after:{listed}", failed.call.describe()))
        } else if let Some(variation) = variation.filter(|_| !failed.call.only_reads) {
            (
                Kind::Strategy,
                format!("Where {} fails, {} works.", failed.call.describe(), variation.call.describe()),
            )
        } else if times >= FAILURES_TO_AVOID && failed.is_stuck() {
            (
                Kind::Avoid,
                format!(
                    "Do not repeat {}: it kept failing, and the task was done without it.",
                    failed.call.describe()
                ),
            )
        } else {
            return None;
        };
    Some(Candidate {
        record: Record { kind, error, cause, fix, scope: ledger.scope.clone(), ..Record::default() },
        is_inferred,
        dropped,
    })
}
