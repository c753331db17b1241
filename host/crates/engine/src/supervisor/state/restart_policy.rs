//! The restart policy: a function of the policy, the past crashes, this crash and the time.

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

use modhost_protocol::manifest::{Restart, RestartWhen};

const RETRY_FAILED_AFTER: Duration = Duration::from_secs(5 * 60);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Ending {
    /// It exited with status 0, of its own accord.
    pub is_success: bool,
    pub calls_in_flight: usize,
    /// One of those calls had also been in flight at an earlier crash.
    pub during_redelivery: bool,
    /// It is blamed on the call of someone other than the operator. The quarantine bounds such crashes.
    pub is_callers_fault: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Decision {
    Restart { after: Duration },
    Exited,
    Failed { retry_after: Option<Duration> },
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct History {
    /// The crashes that count against `maxRestarts`, oldest first.
    crashes: VecDeque<Instant>,
    /// How many more crashes may be blamed on redelivering the calls that those crashes lost.
    redeliveries_left: usize,
}

pub fn decide(policy: &Restart, mut history: History, ending: Ending, now: Instant) -> (Decision, History) {
    history.crashes.retain(|&crash| now.duration_since(crash) < policy.window);
    let decision = match policy.when {
        RestartWhen::Never => Decision::Failed { retry_after: None },
        RestartWhen::OnFailure if ending.is_success => Decision::Exited,
        _ if ending.is_callers_fault => {
            // A read is blamed only at its last delivery, and the crash at its first has been counted.
            if ending.during_redelivery {
                history.crashes.pop_back();
            }
            Decision::Restart { after: Duration::ZERO }
        }
        // One bad request must not use up the mod's restarts. But under steady reads every crash meets some
        // redelivery, so without the bound a mod that crashes by itself would never back off.
        _ if ending.during_redelivery && history.redeliveries_left > 0 => {
            history.redeliveries_left -= 1;
            Decision::Restart { after: Duration::ZERO }
        }
        _ => {
            history.crashes.push_back(now);
            history.redeliveries_left = history.redeliveries_left.max(2 * ending.calls_in_flight);
            after_crash(policy, history.crashes.len().try_into().unwrap_or(u32::MAX))
        }
    };
    (decision, history)
}

fn after_crash(policy: &Restart, nth: u32) -> Decision {
    if nth > policy.max_restarts {
        return Decision::Failed { retry_after: Some(RETRY_FAILED_AFTER) };
    }
    let delay =
        |doublings| policy.min_delay.saturating_mul(2_u32.saturating_pow(doublings)).min(policy.max_delay);
    Decision::Restart { after: nth.checked_sub(2).map_or(Duration::ZERO, delay) }
}

#[cfg(test)]
mod tests {
    use modhost_protocol::manifest::Policy;

    use super::{Decision::*, *};

    const FAILURE: Ending =
        Ending { is_success: false, calls_in_flight: 1, during_redelivery: false, is_callers_fault: false };
    const SUCCESS: Ending = Ending { is_success: true, ..FAILURE };
    const REDELIVERY: Ending = Ending { during_redelivery: true, ..FAILURE };
    const SUCCESS_IN_REDELIVERY: Ending = Ending { is_success: true, ..REDELIVERY };

    const AT_ONCE: Decision = restart_after(0);
    const GIVEN_UP: Decision = Failed { retry_after: Some(RETRY_FAILED_AFTER) };
    const FOR_GOOD: Decision = Failed { retry_after: None };

    const fn restart_after(milliseconds: u64) -> Decision {
        Decision::Restart { after: Duration::from_millis(milliseconds) }
    }

    /// Each ending happens at its second.
    fn decisions(policy: super::Restart, endings: impl IntoIterator<Item = (u64, Ending)>) -> Vec<Decision> {
        let start = Instant::now();
        let mut history = History::default();
        let next = |(second, ending)| {
            let decision;
            (decision, history) =
                decide(&policy, history.clone(), ending, start + Duration::from_secs(second));
            decision
        };
        endings.into_iter().map(next).collect()
    }

    fn default_policy() -> super::Restart {
        Policy::default().restart
    }

    #[test]
    fn every_policy_meets_every_ending() {
        use RestartWhen::*;

        // As the first crash, as the third, and as one past `maxRestarts`.
        let table = [
            (Always, SUCCESS, [AT_ONCE, restart_after(100), GIVEN_UP]),
            (Always, FAILURE, [AT_ONCE, restart_after(100), GIVEN_UP]),
            (Always, REDELIVERY, [AT_ONCE; 3]),
            (OnFailure, SUCCESS, [Exited; 3]),
            (OnFailure, FAILURE, [AT_ONCE, restart_after(100), GIVEN_UP]),
            (OnFailure, REDELIVERY, [AT_ONCE; 3]),
            (Always, SUCCESS_IN_REDELIVERY, [AT_ONCE; 3]),
            (OnFailure, SUCCESS_IN_REDELIVERY, [Exited; 3]),
            (Never, SUCCESS_IN_REDELIVERY, [FOR_GOOD; 3]),
            (Never, SUCCESS, [FOR_GOOD; 3]),
            (Never, FAILURE, [FOR_GOOD; 3]),
            (Never, REDELIVERY, [FOR_GOOD; 3]),
        ];
        for (when, ending, expected) in table {
            let last_after = |earlier| {
                let endings = std::iter::repeat_n((0, FAILURE), earlier).chain([(0, ending)]);
                decisions(super::Restart { when, ..default_policy() }, endings).pop().unwrap()
            };
            assert_eq!([0, 2, 10].map(last_after), expected, "{when:?} after {ending:?}");
        }
    }

    #[test]
    fn the_delay_doubles_up_to_its_maximum() {
        let policy =
            super::Restart { max_delay: Duration::from_millis(300), max_restarts: 100, ..default_policy() };
        let all = decisions(policy, [(0, FAILURE); 100]);
        assert_eq!(all[..6], [0, 50, 100, 200, 300, 300].map(restart_after));
        assert_eq!(all[99], restart_after(300));
    }

    #[test]
    fn a_long_healthy_run_forgives_earlier_crashes() {
        let all = decisions(default_policy(), [(0, FAILURE), (1, FAILURE), (60, FAILURE), (200, FAILURE)]);
        assert_eq!(all, [0, 50, 50, 0].map(restart_after));
    }

    #[test]
    fn crashes_during_redelivery_add_no_delay() {
        let all = decisions(default_policy(), [FAILURE, REDELIVERY, REDELIVERY, FAILURE].map(|e| (0, e)));
        assert_eq!(all, [0, 0, 0, 50].map(restart_after));
    }

    #[test]
    fn more_crashes_than_the_lost_calls_can_explain_count() {
        let all = decisions(default_policy(), [(0, FAILURE)].into_iter().chain([(0, REDELIVERY); 30]));
        assert_eq!((&all[..7], all[30]), (&[0, 0, 0, 50, 0, 0, 100].map(restart_after)[..], GIVEN_UP));
    }

    #[test]
    fn crashes_that_a_caller_causes_never_add_up() {
        let write = [Ending { is_callers_fault: true, ..FAILURE }];
        let read = [FAILURE, REDELIVERY, Ending { is_callers_fault: true, ..REDELIVERY }];
        for request in [&write[..], &read] {
            let all = decisions(default_policy(), request.repeat(30).into_iter().map(|ending| (0, ending)));
            assert!(all.iter().all(|decision| *decision == AT_ONCE), "{all:?}");
        }
    }

    #[test]
    fn no_restarts_means_the_first_crash_fails() {
        assert_eq!(
            decisions(super::Restart { max_restarts: 0, ..default_policy() }, [(0, FAILURE)]),
            [GIVEN_UP]
        );
    }
}
