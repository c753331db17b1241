//! Judges a new release against the one before it, for `timeouts.probationMs`.
//!
//! Kills from outside do not count. Nor do strangers' failures and tools' errors while the release serves other calls,
//! or anyone could undo an upgrade.

use std::{collections::VecDeque, time::Duration};

use tokio::time::Instant;

use super::{ModState, Pause, Serving, step::Action};
use crate::{
    dispatch::{CallerKey, LostCall, Tally},
    instance::Crash,
    supervisor::plan::Plan,
};

/// With two, a read that crashes the new release gets its last delivery from the old one.
const CRASHES: usize = 2;
const FAILED_CALLS: u64 = 5;
const MORE_PERCENT_FAILED: u64 = 20;
/// Calls do not wake the supervisor.
const LOOK_EVERY: Duration = Duration::from_millis(250);
const KEPT_CRASHES: usize = 100;

/// How a release has behaved on this host since it began to serve.
pub(super) struct Conduct {
    digest: String,
    /// When it first activated.
    since: Option<Instant>,
    tally_at_start: Tally,
    crashes: VecDeque<Instant>,
    crashes_by_strangers: usize,
    last_crash: String,
    is_last_crash_blamed: bool,
    is_on_probation: bool,
    is_down: bool,
    before: Baseline,
}

#[derive(Default)]
struct Baseline {
    crashes: usize,
    percent_failed: u64,
    was_down: bool,
}

impl Conduct {
    fn calls(&self, now: Tally) -> Tally {
        let start = self.tally_at_start;
        Tally {
            answered: now.answered - start.answered,
            answered_strangers: now.answered_strangers - start.answered_strangers,
            failed: now.failed - start.failed,
            failed_in_doubt: now.failed_in_doubt - start.failed_in_doubt,
            ..now
        }
    }

    /// A release that is replaced on probation passes on its own baseline, so that two bad ones do not excuse each other.
    fn into_baseline(self, tally: Tally, now: Instant, period: Duration) -> Baseline {
        if self.is_on_probation {
            return self.before;
        }
        let calls = self.calls(tally);
        let in_all = percent(calls.failed + calls.failed_in_doubt, calls.answered + calls.answered_strangers);
        Baseline {
            crashes: self.crashes.iter().filter(|crash| now - **crash < period).count(),
            percent_failed: in_all.max(calls.recent_percent_failed),
            was_down: self.is_down,
        }
    }

    /// Why the release is clearly worse than the one before.
    fn fault(&self, tally: Tally) -> Option<String> {
        let Tally { answered, answered_strangers, failed, failed_in_doubt, .. } = self.calls(tally);
        let all_count =
            answered == 0 && failed_in_doubt + self.crashes_by_strangers as u64 >= answered_strangers;
        let crashes = self.crashes.len() + if all_count { self.crashes_by_strangers } else { 0 };
        let failed = failed + if all_count { failed_in_doubt } else { 0 };
        let answered = answered + answered_strangers;
        let Baseline { percent_failed, was_down, .. } = self.before;
        if was_down {
            None
        } else if self.is_down {
            Some(format!("its restart policy gave up after {}", self.last_crash))
        } else if crashes >= CRASHES + 2 * self.before.crashes {
            Some(format!("it crashed {crashes} times, last because {}", self.last_crash))
        } else if failed >= FAILED_CALLS && percent(failed, answered) >= percent_failed + MORE_PERCENT_FAILED
        {
            Some(format!(
                "it failed {failed} of {} calls, where the release before failed {percent_failed}%",
                failed + answered
            ))
        } else {
            None
        }
    }
}

fn percent(failed: u64, answered: u64) -> u64 {
    (100 * failed).checked_div(failed + answered).unwrap_or(0)
}

impl ModState {
    pub(super) fn note_crash_of_release(&mut self, plan: &Plan, crash: &Crash, lost_calls: &[LostCall]) {
        let Some(conduct) = self.conduct.as_mut().filter(|conduct| conduct.digest == plan.key.digest) else {
            return;
        };
        // A restart that fails is a trial, and says nothing of the release.
        if self.serving.as_ref().is_none_or(|serving| serving.plan.key != plan.key) {
            return;
        }
        conduct.last_crash = crash.reason.lines().next().unwrap_or_default().into();
        let was_blamed = std::mem::replace(&mut conduct.is_last_crash_blamed, true);
        match crash.blame.culprit {
            _ if crash.may_be_from_outside || self.facts.is_outage => {}
            Some(CallerKey::Stranger(_)) => conduct.crashes_by_strangers += 1,
            // A stranger's read that is lost again has caused the crash before too.
            None if lost_calls.iter().any(|call| call.is_strangers && call.delivery > 1) => {
                conduct.crashes_by_strangers +=
                    1 + usize::from(!was_blamed && conduct.crashes.pop_back().is_some());
            }
            _ => {
                conduct.crashes.push_back(self.facts.now);
                conduct.is_last_crash_blamed = crash.blame.culprit.is_some();
            }
        }
        conduct.crashes.drain(..conduct.crashes.len().saturating_sub(KEPT_CRASHES));
    }

    /// Returns true if there is a verdict, which the store is then asked to record.
    pub(super) fn judge_probation(&mut self) -> bool {
        self.follow_serving_release();
        let Some((conduct, period)) = self.on_probation() else { return false };
        let failure = conduct.fault(self.facts.tally).filter(|_| !period.is_zero());
        let is_over =
            failure.is_some() || conduct.since.is_some_and(|since| self.facts.now - since >= period);
        if is_over {
            self.ask(Action::EndProbation { digest: conduct.digest.clone(), failure });
        }
        is_over
    }

    pub(super) fn next_look_at_probation(&self) -> Option<Instant> {
        self.on_probation()?.0.since.map(|_| self.facts.now + LOOK_EVERY)
    }

    fn on_probation(&self) -> Option<(&Conduct, Duration)> {
        let plan = self.desired.current_plan().filter(|plan| plan.is_on_probation)?;
        let is_undisturbed = self.stalled.is_none() && self.desired.candidate.is_none();
        let conduct =
            self.conduct.as_ref().filter(|conduct| is_undisturbed && conduct.digest == plan.key.digest)?;
        Some((conduct, plan.spec.policy.timeouts.probation))
    }

    fn follow_serving_release(&mut self) {
        let Some(Serving { plan, pause, ready_since, .. }) = &self.serving else {
            return self.conduct = None;
        };
        let (now, tally) = (self.facts.now, self.facts.tally);
        let earlier = self.conduct.take_if(|conduct| conduct.digest != plan.key.digest);
        let conduct = self.conduct.get_or_insert_with(|| Conduct {
            digest: plan.key.digest.clone(),
            since: None,
            tally_at_start: tally,
            crashes: VecDeque::new(),
            crashes_by_strangers: 0,
            last_crash: String::new(),
            is_last_crash_blamed: true,
            is_on_probation: false,
            is_down: false,
            before: earlier
                .map(|earlier| earlier.into_baseline(tally, now, plan.spec.policy.timeouts.probation))
                .unwrap_or_default(),
        });
        conduct.is_on_probation = plan.is_on_probation;
        conduct.is_down = matches!(pause, Some(Pause::Failed { .. }));
        if ready_since.is_some() || *pause == Some(Pause::Idle) {
            conduct.since.get_or_insert(now);
        }
    }
}
