//! Holds a process tree to its share of CPU time without a cgroup, by pausing it whenever it is ahead.

use std::{
    collections::HashSet,
    time::{Duration, Instant},
};

use rustix::process::Signal;

use crate::process::tree::{self, Member};

const PERIOD: Duration = Duration::from_millis(100);

pub(crate) struct Throttle {
    account: Account,
    checked_at: Instant,
    due: Instant,
    paused: HashSet<Member>,
}

/// CPU time in seconds.
struct Account {
    cores: f64,
    used: f64,
    /// What it has used beyond its share. It may save up one period's worth.
    debt: f64,
}

impl Throttle {
    pub fn new(millicores: u32) -> Self {
        let account = Account { cores: f64::from(millicores) / 1000.0, used: 0.0, debt: 0.0 };
        let now = Instant::now();
        Self { account, checked_at: now, due: now + PERIOD, paused: HashSet::new() }
    }

    pub fn time_left(&self) -> Duration {
        self.due.saturating_duration_since(Instant::now())
    }

    /// Pauses or resumes the warden's descendants, if either is due.
    pub fn tick(&mut self) {
        let now = Instant::now();
        if now < self.due {
            return;
        }
        let (running, used) = tree::own_cpu_time();
        let pause = self.account.charge(used, now - self.checked_at);
        self.checked_at = now;
        // A long pause is checked too, for processes that were born or resumed meanwhile.
        self.due = now + pause.map_or(PERIOD, |pause| pause.min(PERIOD));
        if pause.is_some() {
            running.iter().for_each(|member| member.signal(Signal::STOP));
            self.paused.extend(running);
        } else {
            self.paused.drain().for_each(|member| member.signal(Signal::CONT));
        }
    }
}

impl Account {
    /// Takes the tree's total so far, and returns how long it must pause.
    fn charge(&mut self, used: Duration, elapsed: Duration) -> Option<Duration> {
        // The total falls when a process ends that nobody waits for.
        let spent = (used.as_secs_f64() - self.used).max(0.0);
        self.used = used.as_secs_f64();
        self.debt =
            (self.debt + spent - self.cores * elapsed.as_secs_f64()).max(-self.cores * PERIOD.as_secs_f64());
        (self.debt > 0.0).then(|| Duration::from_secs_f64(self.debt / self.cores))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The cores' worth of time that a tree gets which would use `wanted`, after it was idle for an hour.
    fn share(cores: f64, wanted: f64) -> f64 {
        let mut account = Account { cores, used: 0.0, debt: 0.0 };
        assert_eq!(account.charge(Duration::ZERO, Duration::from_secs(3600)), None);
        let (mut used, mut total, mut pause) = (Duration::ZERO, Duration::ZERO, Duration::ZERO);
        for _ in 0..500 {
            used += PERIOD.mul_f64(wanted);
            total += pause + PERIOD;
            pause = account.charge(used, pause + PERIOD).unwrap_or_default();
        }
        used.as_secs_f64() / total.as_secs_f64()
    }

    #[test]
    fn a_tree_gets_what_it_wants_up_to_its_share() {
        for (cores, wanted, expected) in [(0.25, 2.0, 0.25), (1.5, 8.0, 1.5), (0.5, 0.4, 0.4)] {
            assert!((share(cores, wanted) - expected).abs() < 0.01, "{cores} {wanted}");
        }
    }
}
