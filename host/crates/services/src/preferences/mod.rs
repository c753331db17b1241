//! The operator's name and time zone, as they are stored.

use jiff::{Timestamp, civil::Date, tz::TimeZone};
use modhost_common::error::{Code, Result};
use modhost_protocol::text::{excerpt, nearest};
use modhost_store::Store;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy)]
pub enum Preference {
    Name,
    Timezone,
    /// The day of budgets that was in progress when the time zone last changed, with its end.
    DayAtChange,
}

impl Preference {
    fn key(self) -> &'static str {
        match self {
            Self::Name => "operator_name",
            Self::Timezone => "operator_timezone",
            Self::DayAtChange => "day_at_timezone_change",
        }
    }
}

pub async fn preference(store: &Store, which: Preference) -> Result<Option<String>> {
    let select = sqlx::query_scalar("SELECT value FROM meta WHERE name = $1 AND value <> ''");
    Ok(select.bind(which.key()).fetch_optional(store.readers()?).await?)
}

/// An empty value clears the preference.
pub async fn set_preference(store: &Store, which: Preference, value: &str) -> Result<()> {
    let upsert = sqlx::query(
        "INSERT INTO meta (name, value) VALUES ($1, $2) ON CONFLICT (name) DO UPDATE SET value = $2",
    );
    upsert.bind(which.key()).bind(value).execute(store.writers()?).await?;
    Ok(())
}

pub fn zone_named(name: &str) -> Result<TimeZone> {
    TimeZone::get(name).ok().filter(|zone| zone.iana_name().is_some()).ok_or_else(|| {
        let known: Vec<_> = jiff::tz::db().available().map(|name| name.to_string()).collect();
        let hint = match nearest(name, known.iter().map(String::as_str)) {
            Some(near) => format!("did you mean `{near}`?"),
            None => "use an IANA name, such as `Europe/Lisbon`".into(),
        };
        Code::InvalidArguments.because(format!("there is no time zone `{}`", excerpt(name))).fix(hint)
    })
}

/// The operator's time zone, or else this machine's if that has a name, or else UTC.
pub async fn timezone(store: &Store) -> Result<TimeZone> {
    let chosen = preference(store, Preference::Timezone).await?.and_then(|name| TimeZone::get(&name).ok());
    let system = || TimeZone::try_system().ok().filter(|zone| zone.iana_name().is_some());
    Ok(chosen.or_else(system).unwrap_or(TimeZone::UTC))
}

/// A day of the budgets.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Day {
    pub date: Date,
    ends: Timestamp,
}

impl Day {
    /// The day that was in progress at a change of zone lasts to its end, and no date comes back, since either would
    /// give a spent budget anew.
    fn at(now: Timestamp, zone: TimeZone, at_change: Option<Self>) -> Self {
        if let Some(day) = at_change.filter(|day| now < day.ends) {
            return day;
        }
        let date = zone.to_datetime(now).date().max(at_change.map_or(Date::MIN, |day| day.date));
        let next = date.tomorrow().and_then(|next| zone.to_timestamp(next.into()));
        Self { date, ends: next.unwrap_or(Timestamp::MAX) }
    }
}

pub async fn today(store: &Store) -> Result<Day> {
    let at_change = preference(store, Preference::DayAtChange).await?;
    let at_change = at_change.and_then(|json| serde_json::from_str(&json).ok());
    Ok(Day::at(Timestamp::now(), timezone(store).await?, at_change))
}

pub async fn set_timezone(store: &Store, name: &str) -> Result<()> {
    set_preference(store, Preference::DayAtChange, &serde_json::json!(today(store).await?).to_string())
        .await?;
    set_preference(store, Preference::Timezone, name).await
}

#[cfg(test)]
mod tests {
    use jiff::{SignedDuration, tz::offset};

    use super::*;

    #[test]
    fn a_change_of_zone_neither_ends_the_day_nor_brings_one_back() {
        let changed: Timestamp = "2026-03-01T10:30:00Z".parse().unwrap();
        for (from, to) in [(14, -12), (-12, 14), (0, 14), (0, -11), (0, 0)] {
            let before = Day::at(changed, offset(from).to_time_zone(), None);
            let times = (0..100).map(|hours| changed + SignedDuration::from_hours(hours));
            let days: Vec<_> =
                times.map(|now| (now, Day::at(now, offset(to).to_time_zone(), Some(before)))).collect();
            assert!(days.iter().all(|(now, day)| *now >= before.ends || *day == before), "{from} to {to}");
            assert!(days.is_sorted_by_key(|(_, day)| day.date), "{from} to {to}");
            let (now, last) = days[99];
            assert_eq!(last, Day::at(now, offset(to).to_time_zone(), None));
        }
    }
}
