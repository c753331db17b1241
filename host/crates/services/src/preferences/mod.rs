//! The operator's name and time zone, as they are stored.

use jiff::tz::TimeZone;
use modhost_common::error::{Code, Result};
use modhost_protocol::text::{excerpt, nearest};
use modhost_store::Store;

#[derive(Clone, Copy)]
pub enum Preference {
    Name,
    Timezone,
}

impl Preference {
    fn key(self) -> &'static str {
        match self {
            Self::Name => "operator_name",
            Self::Timezone => "operator_timezone",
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
