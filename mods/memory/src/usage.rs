//! Counts of what the memory has done, and when each memory was last shown.
//!
//! They are gathered in memory and added to the storage in the background, so that a search waits for no disk.

use std::{collections::BTreeMap, time::Duration};

use jiff::{Timestamp, civil::Date, tz::TimeZone};
use mod_sdk::Result;
use serde::{Deserialize, Serialize};

use crate::store::Store;

const DAYS: &str = "usage/";
const SHOWN: &str = "shown/";
const DAY: Duration = Duration::from_secs(24 * 60 * 60);
const DAYS_KEPT: Duration = DAY.saturating_mul(400);
/// Longer than `prune` looks back.
const SHOWN_KEPT: Duration = DAY.saturating_mul(90);
pub const COUNTS: [&str; 9] =
    ["searches", "hits", "captured", "resolved", "helped", "unhelpful", "warned", "blocked", "runs"];

type Counts = BTreeMap<String, u64>;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Usage {
    /// By day in UTC, and then by one of [`COUNTS`].
    pub days: BTreeMap<Date, Counts>,
    pub shown: BTreeMap<String, Timestamp>,
}

impl Usage {
    pub fn count(&mut self, name: &str) {
        *self.days.entry(today()).or_default().entry(name.into()).or_default() += 1;
    }

    /// These counts, with those that are stored.
    pub fn all_days(&self, store: &Store) -> Result<BTreeMap<Date, Counts>> {
        let stored =
            store.all(DAYS)?.into_iter().filter_map(|(day, counts)| Some((day.parse().ok()?, counts)));
        let mut all = BTreeMap::from_iter(stored);
        self.days.iter().for_each(|(day, counts)| add(all.entry(*day).or_default(), counts));
        Ok(all)
    }

    pub fn all_shown(&self, store: &Store) -> Result<BTreeMap<String, Timestamp>> {
        Ok(store.all(SHOWN)?.into_iter().chain(self.shown.clone()).collect())
    }

    /// Commits, and keeps only what a failure has left uncommitted.
    pub fn flush(&mut self, store: &mut Store) -> Result<()> {
        for (day, counts) in &self.days {
            let key = format!("{DAYS}{day}");
            let mut sum = store.get_to_change(&key)?.unwrap_or_default();
            add(&mut sum, counts);
            store.put_for(&key, &sum, DAYS_KEPT);
        }
        store.commit()?;
        self.days.clear();
        for (id, time) in &self.shown {
            let key = format!("{SHOWN}{id}");
            if store.get(&key)? < Some(*time) {
                store.put_for(&key, time, SHOWN_KEPT);
            }
            if store.is_full() {
                store.commit()?;
            }
        }
        store.commit().map(|()| self.shown.clear())
    }
}

fn add(sum: &mut Counts, counts: &Counts) {
    for (name, count) in counts {
        let total = sum.entry(name.clone()).or_default();
        *total = total.saturating_add(*count);
    }
}

pub fn today() -> Date {
    day_of(Timestamp::now())
}

pub fn day_of(time: Timestamp) -> Date {
    TimeZone::UTC.to_datetime(time).date()
}
