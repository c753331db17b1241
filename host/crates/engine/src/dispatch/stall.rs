//! Notices an instance that answers no calls, though it may answer pings.

use std::{
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::time::Instant;

/// One or two calls may just be slow.
const UNANSWERED_CALLS: usize = 3;

pub(super) struct StallWatch {
    /// It is stuck only after this long without an answer, however short its calls' deadlines are.
    least_silence: Duration,
    created_at: Instant,
    /// In milliseconds since `created_at`.
    last_answer: AtomicU64,
    silence: Mutex<Option<Silence>>,
}

/// The calls that have ended unanswered since one answer.
struct Silence {
    last_answer: u64,
    /// For how long one of them was in flight, up to `until`.
    waited: Duration,
    until: Instant,
    calls: usize,
}

#[derive(Clone, Copy)]
pub(super) struct Sent {
    pub at: Instant,
    pub time_limit: Duration,
}

impl StallWatch {
    pub fn new(least_silence: Duration, now: Instant) -> Self {
        Self { least_silence, created_at: now, last_answer: AtomicU64::new(0), silence: Mutex::default() }
    }

    /// An error counts, and so does a part of a stream.
    pub fn answered(&self, now: Instant) {
        let now = (now - self.created_at).as_millis() as u64;
        // Reading is cheaper than writing what other threads write too.
        if self.last_answer.load(Relaxed) < now {
            self.last_answer.store(now, Relaxed);
        }
    }

    pub fn last_answer(&self) -> Instant {
        self.created_at + Duration::from_millis(self.last_answer.load(Relaxed))
    }

    /// Notes a call that timed out, or whose caller gave up first. Returns whether the instance is stuck.
    pub fn unanswered(&self, sent: Sent, others_waiting: usize, now: Instant) -> bool {
        let last_answer = self.last_answer.load(Relaxed);
        let mut silence = self.silence.lock();
        silence.take_if(|silence| silence.last_answer != last_answer);
        let since = sent.at.max(self.created_at + Duration::from_millis(last_answer));
        let silence =
            silence.get_or_insert(Silence { last_answer, waited: Duration::ZERO, until: since, calls: 0 });
        silence.waited = (silence.waited + (now - since.max(silence.until))).max(now - since);
        silence.until = now;
        silence.calls += 1;
        // The first calls to be caught were sent a little before the last answer.
        let enough = sent.time_limit.max(self.least_silence) * 9 / 10;
        silence.calls + others_waiting >= UNANSWERED_CALLS && silence.waited >= enough
    }
}

#[cfg(test)]
mod tests {
    use self::Step::*;
    use super::*;

    enum Step {
        /// The seconds at which a call is sent, and ends unanswered.
        Call(u64, u64),
        Answer(u64),
    }

    fn is_stuck(steps: &[Step], others_waiting: usize) -> bool {
        let start = Instant::now();
        let watch = StallWatch::new(Duration::from_secs(10), start);
        let at = |second: &u64| start + Duration::from_secs(*second);
        steps.iter().fold(false, |_, step| match step {
            Call(sent, ended) => watch.unanswered(
                Sent { at: at(sent), time_limit: Duration::from_secs(30) },
                others_waiting,
                at(ended),
            ),
            Answer(second) => {
                watch.answered(at(second));
                false
            }
        })
    }

    #[test]
    fn three_calls_and_a_whole_deadline_with_no_answer_make_it_stuck() {
        assert!(is_stuck(&[Call(0, 30), Call(30, 60), Call(60, 90)], 0));
        assert!(is_stuck(&[Answer(1), Call(0, 30)], 2));
        assert!(is_stuck(&[Call(0, 10), Call(15, 25), Call(30, 40)], 0));
        assert!(!is_stuck(&[Call(0, 1), Call(100, 101), Call(200, 201)], 0));
        assert!(!is_stuck(&[Call(0, 30), Call(30, 60)], 0));
        assert!(!is_stuck(&[Answer(20), Call(0, 30)], 9));
        assert!(!is_stuck(&[Call(100, 105), Call(105, 110), Call(110, 115)], 9));
        assert!(!is_stuck(&[Call(0, 30), Call(30, 60), Answer(60), Call(60, 90)], 0));
    }
}
