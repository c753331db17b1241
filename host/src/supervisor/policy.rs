//! The restart policy: a function of the policy, the past crashes, this crash and the time.

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

use modhost_protocol::manifest::{Restart, RestartWhen};

const RETRY_FAILED_AFTER: Duration = Duration::from_secs(5 * 60);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// It exited with status 0, of its own accord.
    Success,
    /// Any other exit, a failed start, or the host ended it for a fault.
    Failure,
    /// A failure with a call in flight that had been in flight at an earlier one.
    DuringRedelivery,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Decision {
    Restart { after: Duration },
    Exited,
    Failed { retry_after: Option<Duration> },
}

/// The crashes that count, oldest first.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct History(VecDeque<Instant>);

pub fn decide(
    policy: &Restart,
    History(mut crashes): History,
    ending: Ending,
    now: Instant,
) -> (Decision, History) {
    crashes.retain(|&crash| now.duration_since(crash) < policy.window);
    let decision = match (policy.when, ending) {
        (RestartWhen::Never, _) => Decision::Failed { retry_after: None },
        (RestartWhen::OnFailure, Ending::Success) => Decision::Exited,
        // One bad request must not use up the mod's restarts.
        (_, Ending::DuringRedelivery) => Decision::Restart { after: Duration::ZERO },
        _ => {
            crashes.push_back(now);
            after_crash(policy, crashes.len().try_into().unwrap_or(u32::MAX))
        }
    };
    (decision, History(crashes))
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

    use super::{Decision::*, Ending::*, *};

    const AT_ONCE: Decision = restart_after(0);
    const GIVEN_UP: Decision = Failed { retry_after: Some(RETRY_FAILED_AFTER) };
    const FOR_GOOD: Decision = Failed { retry_after: None };

    const fn restart_after(milliseconds: u64) -> Decision {
        Decision::Restart { after: Duration::from_millis(milliseconds) }
    }

    /// Each ending happens at its second.
    fn decisions(policy: super::Restart, endings: impl IntoIterator<Item = (u64, Ending)>) -> Vec<Decision> {
        let (start, mut history) = (Instant::now(), History::default());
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
            (Always, Success, [AT_ONCE, restart_after(100), GIVEN_UP]),
            (Always, Failure, [AT_ONCE, restart_after(100), GIVEN_UP]),
            (Always, DuringRedelivery, [AT_ONCE; 3]),
            (OnFailure, Success, [Exited; 3]),
            (OnFailure, Failure, [AT_ONCE, restart_after(100), GIVEN_UP]),
            (OnFailure, DuringRedelivery, [AT_ONCE; 3]),
            (Never, Success, [FOR_GOOD; 3]),
            (Never, Failure, [FOR_GOOD; 3]),
            (Never, DuringRedelivery, [FOR_GOOD; 3]),
        ];
        for (when, ending, expected) in table {
            let last_after = |earlier| {
                let endings = std::iter::repeat_n((0, Failure), earlier).chain([(0, ending)]);
                decisions(super::Restart { when, ..default_policy() }, endings).pop().unwrap()
            };
            assert_eq!([0, 2, 10].map(last_after), expected, "{when:?} after {ending:?}");
        }
    }

    #[test]
    fn the_delay_doubles_up_to_its_maximum() {
        let policy =
            super::Restart { max_delay: Duration::from_millis(300), max_restarts: 100, ..default_policy() };
        let all = decisions(policy, [(0, Failure); 100]);
        assert_eq!(all[..6], [0, 50, 100, 200, 300, 300].map(restart_after));
        assert_eq!(all[99], restart_after(300));
    }

    #[test]
    fn a_long_healthy_run_forgives_earlier_crashes() {
        let all = decisions(default_policy(), [(0, Failure), (1, Failure), (60, Failure), (200, Failure)]);
        assert_eq!(all, [0, 50, 50, 0].map(restart_after));
    }

    #[test]
    fn crashes_during_redelivery_add_no_delay() {
        let all = decisions(
            default_policy(),
            [Failure, DuringRedelivery, DuringRedelivery, Failure].map(|e| (0, e)),
        );
        assert_eq!(all, [0, 0, 0, 50].map(restart_after));
    }

    #[test]
    fn no_restarts_means_the_first_crash_fails() {
        assert_eq!(
            decisions(super::Restart { max_restarts: 0, ..default_policy() }, [(0, Failure)]),
            [GIVEN_UP]
        );
    }
}
