//! Counts of what the memory has done, and when each memory was last shown.
//!
//! They are gathered in memory and added to the storage in the background, so that a search waits for no disk.

use std::{collections::BTreeMap, time::Duration};

use jiff::{
    Timestamp,
    civil::{Date, Time},
    tz::Offset,
};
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
    /// By day in UTC, and then by one of [`COUNTS`] with its half hour, as in `hits 13:30`, so that they can be summed
    /// by the days of any zone.
    pub days: BTreeMap<Date, Counts>,
    pub shown: BTreeMap<String, Timestamp>,
}

impl Usage {
    pub fn count(&mut self, name: &str) {
        let now = Offset::UTC.to_datetime(Timestamp::now());
        let name = format!("{name} {:02}:{:02}", now.hour(), now.minute() / 30 * 30);
        *self.days.entry(now.date()).or_default().entry(name).or_default() += 1;
    }

    /// These counts, with those that are stored, by the days at that offset.
    pub fn all_days(&self, store: &Store, offset: Offset) -> Result<BTreeMap<Date, Counts>> {
        let stored =
            store.all(DAYS)?.into_iter().filter_map(|(day, counts)| Some((day.parse().ok()?, counts)));
        Ok(by_local_day(stored.chain(self.days.clone()), offset))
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

/// A count with no time stays on its day.
fn by_local_day(days: impl Iterator<Item = (Date, Counts)>, offset: Offset) -> BTreeMap<Date, Counts> {
    let mut all = BTreeMap::<Date, Counts>::new();
    for (day, counts) in days {
        for (key, count) in counts {
            let (name, time) = key.split_once(' ').unwrap_or((&key, ""));
            let time = time.parse::<Time>().and_then(|time| Offset::UTC.to_timestamp(day.to_datetime(time)));
            let day = time.map_or(day, |time| offset.to_datetime(time).date());
            let total = all.entry(day).or_default().entry(name.into()).or_default();
            *total = total.saturating_add(count);
        }
    }
    all
}

#[cfg(test)]
mod tests {
    use jiff::{civil::date, tz::offset};

    use super::*;

    #[test]
    fn counts_are_summed_by_the_days_of_the_reader() {
        let counts =
            [("hits", 1), ("hits 01:30", 10), ("hits 22:00", 100)].map(|(name, count)| (name.into(), count));
        let hits = |hours| {
            let days = by_local_day([(date(2026, 5, 2), counts.clone().into())].into_iter(), offset(hours));
            days.iter().map(|(day, counts)| (day.day(), counts["hits"])).collect::<Vec<_>>()
        };
        assert_eq!(hits(0), [(2, 111)]);
        assert_eq!(hits(2), [(2, 11), (3, 100)]);
        assert_eq!(hits(-2), [(1, 10), (2, 101)]);
    }
}
