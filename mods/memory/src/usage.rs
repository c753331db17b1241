//! Counts of what the memory has done, and when each memory was last shown.
//!
//! They are gathered in memory and added to their file in the background, so that a search waits for no disk.

use std::collections::BTreeMap;

use jiff::{Timestamp, civil::Date, tz::TimeZone};
use serde::{Deserialize, Serialize};

use crate::vault::Folder;

const FILE: &str = "usage.json";
const DAYS_KEPT: usize = 400;
pub const COUNTS: [&str; 9] =
    ["searches", "hits", "captured", "resolved", "helped", "unhelpful", "warned", "blocked", "runs"];

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Usage {
    /// By day in UTC, and then by one of [`COUNTS`].
    pub days: BTreeMap<Date, BTreeMap<String, u64>>,
    pub shown: BTreeMap<String, Timestamp>,
}

impl Usage {
    pub fn count(&mut self, name: &str) {
        *self.days.entry(today()).or_default().entry(name.into()).or_default() += 1;
    }

    pub fn is_empty(&self) -> bool {
        self.days.is_empty() && self.shown.is_empty()
    }

    /// These counts, with those in the file.
    pub fn total(&self, data: &Folder) -> Self {
        let mut total: Self = data.read_json(FILE).unwrap_or_default();
        for (day, counts) in &self.days {
            for (name, count) in counts {
                let sum = total.days.entry(*day).or_default().entry(name.clone()).or_default();
                *sum = sum.saturating_add(*count);
            }
        }
        total.shown.extend(self.shown.clone());
        total
    }

    pub fn flush(&mut self, data: &Folder, is_kept: impl Fn(&str) -> bool) -> std::io::Result<()> {
        let mut total = self.total(data);
        total.shown.retain(|id, _| is_kept(id));
        while total.days.len() > DAYS_KEPT {
            total.days.pop_first();
        }
        data.write_json(FILE, &total).map(|()| *self = Self::default())
    }
}

pub fn today() -> Date {
    day_of(Timestamp::now())
}

pub fn day_of(time: Timestamp) -> Date {
    TimeZone::UTC.to_datetime(time).date()
}
