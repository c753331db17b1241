//! Tells a loop from healthy work. It is a function of the ledger, the next call and the time.

use jiff::{SignedDuration, Timestamp};
use serde::Serialize;

use crate::{
    ledger::{Action, Call, Ledger},
    text,
};

const FAILURES_TO_WARN: usize = 2;
const FAILURES_TO_BLOCK: usize = 3;
const NEAR_FAILURES: usize = 3;
const NEAR: f64 = 0.5;
const CYCLE_LENGTHS: std::ops::RangeInclusive<usize> = 2..=4;
const UNCHANGED_OUTPUTS: usize = 4;
/// A person may have mended something that the ledger cannot see, so a block lets one try through this often.
pub const BLOCK_LASTS: SignedDuration = SignedDuration::from_secs(60);
/// A failure that is older than this is no part of a loop.
const FORGOTTEN_AFTER: SignedDuration = SignedDuration::from_mins(15);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Pattern {
    RepeatedFailure,
    NearRepeat,
    Cycle,
    UnchangedOutput,
}

pub struct Finding {
    pub pattern: Pattern,
    pub blocks: bool,
    pub message: String,
    /// The failure for which a playbook would help.
    pub error: Option<String>,
    /// Names this loop. Once the run has been told it, it has been warned.
    pub key: String,
}

pub fn inspect(ledger: &Ledger, next: &Call, now: Timestamp) -> Option<Finding> {
    let recent = &ledger.actions[ledger
        .actions
        .iter()
        .rposition(|action| action.time < now - FORGOTTEN_AFTER)
        .map_or(0, |at| at + 1)..];
    let unchanged =
        &recent[recent.iter().rposition(Action::may_have_changed_things).map_or(0, |at| at + 1)..];
    // These three are only hints, and are given once.
    let hints = || [near_repeat(unchanged, next), cycle(recent, next), unchanged_output(recent, next)];
    repeated_failure(ledger, unchanged, next, now)
        .or_else(|| hints().into_iter().flatten().find(|hint| !ledger.was_told(&hint.key)))
}

fn repeated_failure(ledger: &Ledger, unchanged: &[Action], next: &Call, now: Timestamp) -> Option<Finding> {
    let is_edit = |action: &&Action| action.call.edits && action.call.fingerprint != next.fingerprint;
    let mut same = unchanged
        .iter()
        .rev()
        .take_while(|action| !is_edit(action))
        .filter(|action| action.call.fingerprint == next.fingerprint)
        .peekable();
    let last = *same.peek()?;
    let streak: Vec<_> =
        same.take_while(|action| action.is_stuck() && action.outcome == last.outcome).collect();
    let (first, count) = (streak.last().filter(|_| streak.len() >= FAILURES_TO_WARN)?, streak.len());
    let key = text::digest(&[&next.fingerprint, &first.time.to_string()]);
    let blocks = count >= FAILURES_TO_BLOCK && ledger.was_told(&key) && now < last.time + BLOCK_LASTS;
    let advice = match blocks {
        true => format!(
            "Change something first. It is let through after any change, or in {} s.",
            BLOCK_LASTS.as_secs()
        ),
        false => "Find the cause before you try it again, or it will be blocked. If you are waiting, sleep between tries.".into(),
    };
    let message = format!(
        "This exact call has failed {count} times with the same error, and nothing has changed since. {advice}"
    );
    Some(Finding { pattern: Pattern::RepeatedFailure, blocks, message, error: last.error.clone(), key })
}

/// It never blocks: the next variation may be the right one.
fn near_repeat(unchanged: &[Action], next: &Call) -> Option<Finding> {
    let is_near = |action: &&Action| {
        action.call.tool == next.tool && text::likeness(&action.call.summary, &next.summary) >= NEAR
    };
    let mut near = unchanged.iter().rev().filter(is_near).peekable();
    let last = *near.peek()?;
    let is_alike = |action: &&Action| {
        action.is_stuck()
            && text::likeness(
                action.error.as_deref().unwrap_or_default(),
                last.error.as_deref().unwrap_or_default(),
            ) >= NEAR
    };
    let streak: Vec<_> = near.take_while(is_alike).collect();
    let is_varied = streak.iter().any(|action| action.call.fingerprint != next.fingerprint);
    let first = streak.last().filter(|_| streak.len() >= NEAR_FAILURES && is_varied)?;
    let message = format!(
        "{} calls much like this one have failed in the same way. Another small variation is unlikely to help.",
        streak.len()
    );
    Some(hint(Pattern::NearRepeat, message, last.error.clone(), &first.time.to_string()))
}

/// The same few calls twice over, with the same outcomes, and about to begin a third time.
fn cycle(recent: &[Action], next: &Call) -> Option<Finding> {
    CYCLE_LENGTHS.into_iter().find_map(|length| {
        let (before, last) = recent.get(recent.len().checked_sub(2 * length)?..)?.split_at(length);
        let repeats = before.iter().zip(last).all(|(a, b)| (&a.call.fingerprint, &a.outcome) == (&b.call.fingerprint, &b.outcome));
        let is_one_call = last.iter().all(|action| action.call.fingerprint == next.fingerprint);
        let waits = last.iter().any(|action| action.call.is_poll || (action.error.is_some() && !action.is_stuck()));
        if !repeats || is_one_call || waits || last[0].call.fingerprint != next.fingerprint {
            return None;
        }
        let mut members: Vec<_> = last.iter().map(|action| action.call.fingerprint.as_str()).collect();
        members.sort_unstable();
        let message = format!("The last {length} calls repeated the {length} before them, with the same results, and this one begins the circle again.");
        Some(hint(Pattern::Cycle, message, last.iter().find_map(|action| action.error.clone()), &members.concat()))
    })
}

fn unchanged_output(recent: &[Action], next: &Call) -> Option<Finding> {
    let last = recent.last().filter(|last| last.error.is_none() && !next.is_poll)?;
    let is_same =
        |action: &&Action| action.call.fingerprint == next.fingerprint && action.outcome == last.outcome;
    let count = recent.iter().rev().take_while(is_same).count();
    let message = format!(
        "This call has given the same output {count} times in a row. Unless you are waiting for something, use what it said."
    );
    (count >= UNCHANGED_OUTPUTS).then(|| {
        hint(Pattern::UnchangedOutput, message, None, &[next.fingerprint.as_str(), &last.outcome].concat())
    })
}

fn hint(pattern: Pattern, message: String, error: Option<String>, subject: &str) -> Finding {
    Finding { pattern, blocks: false, message, error, key: text::digest(&[&format!("{pattern:?}"), subject]) }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// An agent that does as it likes, but for a blocked call.
    #[derive(Default)]
    struct Agent {
        ledger: Ledger,
        now: Timestamp,
        /// A letter for each call: `.` passed, `w` warned, `B` blocked.
        verdicts: String,
        patterns: Vec<Pattern>,
    }

    impl Agent {
        fn call(&mut self, tool: &str, arguments: Value, outcome: Result<&str, &str>) {
            self.now += SignedDuration::from_secs(1);
            let call = Call::new(tool, &arguments);
            let finding = inspect(&self.ledger, &call, self.now);
            self.verdicts
                .push(finding.as_ref().map_or('.', |finding| if finding.blocks { 'B' } else { 'w' }));
            self.patterns.extend(finding.iter().map(|finding| finding.pattern));
            finding.iter().for_each(|finding| _ = self.ledger.tell(&finding.key));
            if !finding.is_some_and(|finding| finding.blocks) {
                self.ledger.add(Action::new(
                    call,
                    outcome.is_ok(),
                    outcome.unwrap_or_else(|error| error),
                    self.now,
                ));
            }
        }

        fn shell(&mut self, command: &str, outcome: Result<&str, &str>) {
            self.call(
                "Bash",
                json!({"command": command, "description": format!("try {}", self.verdicts.len())}),
                outcome,
            );
        }
    }

    fn after(times: usize, step: impl Fn(&mut Agent, usize)) -> Agent {
        let mut agent = Agent::default();
        (0..times).for_each(|n| step(&mut agent, n));
        agent
    }

    const FAULT: Result<&str, &str> = Err("error[E0716]: temporary value dropped while borrowed");

    #[test]
    fn the_same_failure_is_warned_and_then_blocked_until_something_changes() {
        let mut agent = after(5, |agent, n| {
            agent.shell("npm test", Err(&format!("TypeError at /tmp/r{n}/a.js:{n} after {n}ms")))
        });
        agent.shell("cd app && git status 2>/dev/null | head", Ok("clean"));
        agent.shell("npm test ", FAULT);
        agent.call("Edit", json!({"file_path": "a.js"}), Ok(""));
        agent.shell("npm test", FAULT);
        assert_eq!(agent.verdicts, "..wBB.B..");
    }

    #[test]
    fn nothing_is_blocked_that_was_not_warned_and_a_block_lets_a_try_through_in_time() {
        let mut agent = Agent::default();
        (0..9).for_each(|_| {
            agent.ledger.add(Action::new(
                Call::new("Bash", &json!({"command": "make"})),
                false,
                FAULT.unwrap_err(),
                agent.now,
            ))
        });
        for wait in [0, 0, 60, 0, 3600] {
            agent.now += SignedDuration::from_secs(wait);
            agent.shell("make", FAULT);
        }
        assert_eq!(agent.verdicts, "wBwB.");
    }

    #[test]
    fn healthy_work_hears_nothing() {
        let workloads: [fn(&mut Agent, usize); 9] = [
            |agent, n| agent.shell(&format!("cat src/file{n}.rs"), Ok("text")),
            |agent, n| agent.shell(["make", "ls x", "go vet", "tox -e a"][n % 4], Err(&"bad ".repeat(n + 1))),
            |agent, _| {
                agent.shell("curl localhost:3000", Err("curl: (7) Failed to connect to localhost port 3000"))
            },
            |agent, _| agent.shell("test -f done", Err("Exit code 1")),
            |agent, _| agent.shell("grep 'Server ready' log", Err("Exit code 1")),
            |agent, n| match n % 2 {
                0 => {
                    agent.shell(&format!("sed -i s/a/b{n}/ x.js && lint"), Err(&format!("rule{n} rule{n}x")))
                }
                _ => agent.shell("npm test", FAULT),
            },
            |agent, _| agent.call("ci__get_status", json!({"id": 1}), Ok("running")),
            |agent, n| agent.shell(["sleep 5", "./check"][n % 2], [Ok(""), FAULT][n % 2]),
            |agent, n| match n % 2 {
                0 => agent.call("Edit", json!({"file_path": "a.js", "new_string": n}), Ok("")),
                _ => agent.shell("npm test", FAULT),
            },
        ];
        for (at, workload) in workloads.into_iter().enumerate() {
            assert_eq!(after(40, workload).verdicts, ".".repeat(40), "workload {at}");
        }
    }

    #[test]
    fn near_repeats_cycles_and_unchanged_output_are_warned_once_and_never_blocked() {
        let near = after(6, |agent, n| {
            agent.shell(&format!("pip install left-pad --retries {n}"), Err("No matching distribution found"))
        });
        assert_eq!((near.verdicts.as_str(), near.patterns), ("...w..", vec![Pattern::NearRepeat]));
        let circling = after(12, |agent, n| match n % 2 {
            0 => agent.call("Edit", json!({"new_string": n % 4}), Ok("")),
            _ => agent.shell("npm test", FAULT),
        });
        assert_eq!((circling.verdicts.as_str(), circling.patterns), ("........w...", vec![Pattern::Cycle]));
        let staring = after(7, |agent, _| agent.call("Read", json!({"file_path": "a"}), Ok("text")));
        assert_eq!(
            (staring.verdicts.as_str(), staring.patterns),
            ("....w..", vec![Pattern::UnchangedOutput])
        );
    }

    #[test]
    fn a_fingerprint_ignores_the_order_of_keys_and_not_a_corrected_secret() {
        let of = |arguments: &str| Call::new("t", &serde_json::from_str(arguments).unwrap());
        assert_eq!(
            of(r#"{"a": 1, "b": {"c": 2, "d": 3}}"#).fingerprint,
            of(r#"{"b": {"d": 3, "c": 2}, "a": 1, "e": null}"#).fingerprint
        );
        let [wrong, right] = [r#"{"password": "one1"}"#, r#"{"password": "two2"}"#].map(of);
        assert!(wrong.summary == right.summary && wrong.fingerprint != right.fingerprint);
    }
}
