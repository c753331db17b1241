//! The last few minutes of a mod's calls, for the console's charts. Longer histories are for `/metrics`.

use std::{collections::VecDeque, time::Duration};

use serde::Serialize;
use utoipa::ToSchema;

pub const PERIOD: Duration = Duration::from_secs(10);
const PERIODS: usize = 60;

/// One number for each period, oldest first. The last period is still open.
#[derive(Debug, Default, PartialEq, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Traffic {
    pub calls: Vec<u64>,
    /// Calls that failed through no fault of the caller's.
    pub errors: Vec<u64>,
    /// The mean, or `null` with no calls.
    pub latency_ms: Vec<Option<f64>>,
}

/// Running totals since the host started.
#[derive(Clone, Copy, Default)]
pub(super) struct Totals {
    pub calls: u64,
    pub errors: u64,
    pub micros: u64,
}

/// The totals at the start of each period.
#[derive(Default)]
pub(super) struct History(VecDeque<Totals>);

impl History {
    pub fn begin_period(&mut self, now: Totals) {
        if self.0.len() == PERIODS {
            self.0.pop_front();
        }
        self.0.push_back(now);
    }

    /// The traffic of each period up to `now`, or `None` if there was no call in any of them.
    pub fn until(&self, now: Totals) -> Option<Traffic> {
        let before_first_call = std::iter::repeat_n(Totals::default(), PERIODS - self.0.len());
        let marks: Vec<_> = before_first_call.chain(self.0.iter().copied()).chain([now]).collect();
        let mut traffic = Traffic::default();
        for [start, end] in marks.array_windows() {
            let calls = end.calls.saturating_sub(start.calls);
            let micros = end.micros.saturating_sub(start.micros);
            traffic.calls.push(calls);
            traffic.errors.push(end.errors.saturating_sub(start.errors));
            traffic.latency_ms.push(micros.checked_div(calls).map(|mean| mean as f64 / 1000.0));
        }
        traffic.calls.iter().any(|calls| *calls > 0).then_some(traffic)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_call_stays_in_its_period_until_that_is_too_old() {
        let mut history = History::default();
        let first = Totals { calls: 4, errors: 1, micros: 6000 };
        history.begin_period(first);
        let traffic = history.until(Totals { calls: 5, micros: 6250, ..first }).unwrap();
        assert_eq!(traffic.calls.len(), PERIODS);
        assert_eq!(traffic.calls[PERIODS - 3..], [0, 4, 1]);
        assert_eq!(traffic.errors[PERIODS - 3..], [0, 1, 0]);
        assert_eq!(traffic.latency_ms[PERIODS - 3..], [None, Some(1.5), Some(0.25)]);
        (2..PERIODS).for_each(|_| history.begin_period(first));
        assert_eq!(history.until(first).unwrap().calls[0], 4);
        history.begin_period(first);
        assert_eq!(history.until(first), None);
    }
}
