//! Counts how a mod answers its calls, so that a release can be compared with the one before.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::request::CallerKey;

/// The recent share of failures is a moving average over about this many calls.
const RECENT_CALLS: u64 = 16;
const PERCENT: u64 = 1 << 10;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Answered {
    Well,
    /// With a tool's `isError`, which may be the caller's fault or the mod's.
    ToolError,
    /// With an error of the mod's own, or not in time.
    Failure,
}

/// Each call is in one of the counts.
#[derive(Clone, Copy, Default)]
pub struct Tally {
    pub answered: u64,
    pub answered_strangers: u64,
    pub failed: u64,
    /// Strangers' failures, and tools' errors.
    pub failed_in_doubt: u64,
    /// Of both kinds.
    pub recent_percent_failed: u64,
}

#[derive(Default)]
pub(super) struct Counts {
    answered: AtomicU64,
    answered_strangers: AtomicU64,
    failed: AtomicU64,
    failed_in_doubt: AtomicU64,
    /// In units of which [`PERCENT`] make one percent.
    recent: AtomicU64,
}

impl Counts {
    pub fn note(&self, answered: Answered, caller: &CallerKey) {
        let count = match (answered, caller) {
            (Answered::Well, CallerKey::Stranger(_)) => &self.answered_strangers,
            (Answered::Well, _) => &self.answered,
            (Answered::ToolError, _) | (_, CallerKey::Stranger(_)) => &self.failed_in_doubt,
            (Answered::Failure, _) => &self.failed,
        };
        count.fetch_add(1, Relaxed);
        // A lost update only leaves one call out of an average.
        let before = self.recent.load(Relaxed);
        let this = if answered == Answered::Well { 0 } else { 100 * PERCENT };
        if before + this > 0 {
            self.recent.store((before * (RECENT_CALLS - 1) + this) / RECENT_CALLS, Relaxed);
        }
    }

    pub fn tally(&self) -> Tally {
        Tally {
            answered: self.answered.load(Relaxed),
            answered_strangers: self.answered_strangers.load(Relaxed),
            failed: self.failed.load(Relaxed),
            failed_in_doubt: self.failed_in_doubt.load(Relaxed),
            recent_percent_failed: self.recent.load(Relaxed) / PERCENT,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_recent_share_follows_the_last_calls() {
        let counts = Counts::default();
        let after = |answered, calls| {
            (0..calls).for_each(|_| counts.note(answered, &CallerKey::Operator));
            counts.tally().recent_percent_failed
        };
        assert_eq!(
            [after(Answered::Well, 1000), after(Answered::Failure, 50), after(Answered::Well, 100)],
            [0, 96, 0]
        );
    }
}
