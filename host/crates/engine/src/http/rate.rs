//! A rate limiter for each client, in bounded memory.

use std::{
    collections::HashMap,
    mem,
    net::IpAddr,
    time::{Duration, Instant},
};

const WINDOW: Duration = Duration::from_secs(60);
/// The size of each of the two generations. A client may be forgotten once this many others have called since it did.
const CLIENTS: usize = 50_000;

/// A client may spend a minute's requests at once, and gets them back evenly.
#[derive(Default)]
pub(super) struct Rates {
    /// When each client will have all its requests back.
    recent: HashMap<IpAddr, Instant>,
    older: HashMap<IpAddr, Instant>,
}

impl Rates {
    /// On refusal, returns how long the client has to wait. A refused request costs nothing.
    pub fn admit(&mut self, client: IpAddr, per_minute: u64, now: Instant) -> Result<(), Duration> {
        let cost = WINDOW / u32::try_from(per_minute).unwrap_or(u32::MAX).max(1);
        if self.recent.len() >= CLIENTS {
            self.older = mem::take(&mut self.recent);
        }
        let refilled_at =
            self.recent.entry(client).or_insert_with(|| self.older.remove(&client).unwrap_or(now));
        let after_this = now.max(*refilled_at) + cost;
        if after_this > now + WINDOW {
            return Err(after_this - (now + WINDOW));
        }
        *refilled_at = after_this;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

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
