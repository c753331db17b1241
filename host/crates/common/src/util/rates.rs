//! A rate limiter for each client, in bounded memory.

use std::{
    collections::HashMap,
    hash::Hash,
    mem,
    time::{Duration, Instant},
};

const WINDOW: Duration = Duration::from_secs(60);
/// The size of each of the two generations. A client may be forgotten once this many others have called since it did.
const CLIENTS: usize = 50_000;

/// A client may spend a minute's requests at once, and gets them back evenly.
pub struct Rates<Client> {
    /// When each client will have all its requests back.
    recent: HashMap<Client, Instant>,
    older: HashMap<Client, Instant>,
}

impl<Client> Default for Rates<Client> {
    fn default() -> Self {
        Self { recent: HashMap::new(), older: HashMap::new() }
    }
}

impl<Client: Hash + Eq> Rates<Client> {
    /// On refusal, returns how long the client has to wait. A refused request costs nothing.
    pub fn admit(&mut self, client: Client, per_minute: u64, now: Instant) -> Result<(), Duration> {
        let refilled_at = self.refilled_at(&client, now);
        let outcome = self.check(&client, per_minute, now);
        if self.recent.len() >= CLIENTS {
            self.older = mem::take(&mut self.recent);
        }
        self.older.remove(&client);
        self.recent
            .insert(client, if outcome.is_ok() { refilled_at + cost(per_minute) } else { refilled_at });
        outcome
    }

    /// What [`Rates::admit`] would answer.
    pub fn check(&self, client: &Client, per_minute: u64, now: Instant) -> Result<(), Duration> {
        let wait = (self.refilled_at(client, now) + cost(per_minute)).saturating_duration_since(now + WINDOW);
        if wait.is_zero() { Ok(()) } else { Err(wait) }
    }

    fn refilled_at(&self, client: &Client, now: Instant) -> Instant {
        self.recent.get(client).or_else(|| self.older.get(client)).map_or(now, |at| now.max(*at))
    }
}

fn cost(per_minute: u64) -> Duration {
    WINDOW / u32::try_from(per_minute).unwrap_or(u32::MAX).max(1)
}

#[cfg(test)]
mod tests {
    use std::net::{IpAddr, Ipv4Addr};

    use super::*;

    fn client(number: usize) -> IpAddr {
        Ipv4Addr::from_bits(number as u32).into()
    }

    #[test]
    fn requests_come_back_evenly_and_none_is_saved_up() {
        let mut rates = Rates::default();
        let start = Instant::now();
        let waits = [0, 0, 0, 10, 30, 30, 999, 999, 999].map(|second| {
            rates
                .admit(client(0), 2, start + Duration::from_secs(second))
                .err()
                .map_or(0, |wait| wait.as_secs())
        });
        assert_eq!(waits, [0, 0, 30, 20, 0, 30, 0, 0, 30]);
    }

    #[test]
    fn a_crowd_takes_bounded_memory_and_does_not_free_a_client_that_keeps_calling() {
        let mut rates = Rates::default();
        let now = Instant::now();
        assert!(rates.admit(client(0), 1, now).is_ok());
        for other in 1..3 * CLIENTS {
            assert!(rates.admit(client(other), 1, now).is_ok());
            assert!(other % 10_000 != 0 || rates.admit(client(0), 1, now).is_err());
        }
        assert!(rates.recent.len() + rates.older.len() <= 2 * CLIENTS);
    }
}
