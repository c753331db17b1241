//! Passes a mod's messages for its clients on to the other hosts of a fleet, as PostgreSQL notifications.
//!
//! They arrive in the order of their commits, and one that is part of a transaction is sent only if that commits.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use modhost_common::error::Result;
use modhost_protocol::ModId;
use sqlx::AnyConnection;

use crate::{Store, database::columns::to_json};

pub(super) const CHANNEL: &str = "modhost_broadcasts";
/// A notification has fewer than 8,000 bytes, with its head.
const PART_BYTES: usize = 7600;

impl Store {
    /// Does nothing unless the store is a fleet's.
    pub async fn broadcast(&self, id: &ModId, text: &str) -> Result<()> {
        if !self.is_fleet() {
            return Ok(());
        }
        self.unless_outage(async { self.broadcast_in(&mut *self.0.readers.acquire().await?, id, text).await })
            .await
    }

    /// The same, as part of the connection's transaction.
    pub async fn broadcast_in(&self, connection: &mut AnyConnection, id: &ModId, text: &str) -> Result<()> {
        let Some(host) = self.coordination().host_id() else { return Ok(()) };
        let notify = sqlx::query(
            "SELECT CAST(pg_notify($1, part) AS TEXT) FROM json_array_elements_text(CAST($2 AS JSON)) AS part",
        );
        notify.bind(CHANNEL).bind(to_json(&parts(host, id, text))).execute(connection).await?;
        Ok(())
    }
}

/// Each has a serial number, since PostgreSQL drops a notification that is the same as another in its transaction.
fn parts(host: &str, id: &ModId, mut text: &str) -> Vec<String> {
    static SERIAL: AtomicU64 = AtomicU64::new(0);

    let mut parts = Vec::new();
    while !text.is_empty() {
        let part;
        (part, text) = text.split_at(text.floor_char_boundary(PART_BYTES));
        let ending = if text.is_empty() { "last" } else { "more" };
        parts.push(format!("{host} {} {id} {ending} {part}", SERIAL.fetch_add(1, Relaxed)));
    }
    parts
}

/// Joins the parts, which come one after another since they have committed together.
#[cfg(any(test, feature = "postgres"))]
#[derive(Default)]
pub(super) struct Joiner(String);

#[cfg(any(test, feature = "postgres"))]
impl Joiner {
    /// Returns another host's broadcast, once it is whole.
    pub fn take(&mut self, own_host: &str, payload: &str) -> Option<(ModId, String)> {
        let [host, _, id, ending, part] = payload.splitn(5, ' ').collect::<Vec<_>>()[..] else { return None };
        if host == own_host {
            return None;
        }
        self.0.push_str(part);
        let text = (ending == "last").then(|| std::mem::take(&mut self.0))?;
        Some((id.parse().ok()?, text))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_text_arrives_whole_on_other_hosts_alone() {
        let (id, text) = ("chat".parse::<ModId>().unwrap(), "é é".repeat(5000));
        let parts = parts("a", &id, &text);
        assert!(parts.len() > 1 && parts.iter().all(|part| part.len() < 8000));
        let heard_by = |host| {
            let mut joiner = Joiner::default();
            Vec::from_iter(parts.iter().filter_map(|part| joiner.take(host, part)))
        };
        assert_eq!([heard_by("a"), heard_by("b")], [vec![], vec![(id, text)]]);
    }
}
