//! When each of a mod's releases became current.

use jiff::Timestamp;
use modhost_common::error::Result;
use modhost_protocol::{
    ModId,
    manifest::{Manifest, Trusting},
};
use sqlx::{AnyConnection, Row, any::AnyRow};

use crate::{
    Store,
    database::columns::{flag, storable},
};

const KEPT: i64 = 100;

pub struct Promotion {
    pub time: Timestamp,
    pub digest: String,
    pub version: Option<String>,
    /// `installed`, `upgraded` or `rolled-back`.
    pub replacement: String,
}

/// How a release became the current one.
#[derive(Clone, Copy)]
enum Arrival {
    Installed,
    Upgraded,
    RolledBack,
}

impl Arrival {
    fn as_str(self) -> &'static str {
        match self {
            Self::Installed => "installed",
            Self::Upgraded => "upgraded",
            Self::RolledBack => "rolled-back",
        }
    }
}

impl Store {
    /// Newest first.
    pub async fn promotions(&self, id: &ModId) -> Result<Vec<Promotion>> {
        let select = sqlx::query(
            "SELECT at_micros, digest, version, arrival FROM release_history WHERE mod_id = $1 ORDER BY at_micros DESC",
        );
        let rows = select.bind(id.as_str()).fetch_all(self.readers()?).await?;
        Ok(rows.iter().map(promotion).collect::<sqlx::Result<_>>()?)
    }
}

/// Must be called just before a candidate becomes current. Does nothing if the current release would not change.
pub(super) async fn record(connection: &mut AnyConnection, id: &ModId, digest: &str) -> Result<()> {
    let select = sqlx::query(
        "SELECT manifest, current_release, candidate_is_rollback \
         FROM mods JOIN releases ON mod_id = id AND digest = candidate_release \
         WHERE id = $1 AND digest = $2 AND digest <> COALESCE(current_release, '')",
    );
    let found = select.bind(id.as_str()).bind(digest).fetch_optional(&mut *connection).await?;
    let Some(row) = found else { return Ok(()) };
    let arrival = if row.try_get::<Option<String>, _>("current_release")?.is_none() {
        Arrival::Installed
    } else if flag(&row, "candidate_is_rollback")? {
        Arrival::RolledBack
    } else {
        Arrival::Upgraded
    };
    let manifest: String = row.try_get("manifest")?;
    let manifest = Manifest::read_foreign("mod.json", manifest.as_bytes(), &Trusting).manifest;
    let version = storable(&manifest.and_then(|manifest| manifest.version).unwrap_or_default());
    let insert = sqlx::query(
        "INSERT INTO release_history (mod_id, at_micros, digest, version, arrival) VALUES ($1, $2, $3, $4, $5)",
    );
    let insert = insert.bind(id.as_str()).bind(Timestamp::now().as_microsecond()).bind(digest);
    insert.bind(version).bind(arrival.as_str()).execute(&mut *connection).await?;
    let trim = sqlx::query(
        "DELETE FROM release_history WHERE mod_id = $1 AND at_micros <= ( \
             SELECT at_micros FROM release_history WHERE mod_id = $1 ORDER BY at_micros DESC LIMIT 1 OFFSET $2)",
    );
    trim.bind(id.as_str()).bind(KEPT).execute(connection).await?;
    Ok(())
}

fn promotion(row: &AnyRow) -> sqlx::Result<Promotion> {
    Ok(Promotion {
        time: Timestamp::from_microsecond(row.try_get("at_micros")?).unwrap_or_default(),
        digest: row.try_get("digest")?,
        version: Some(row.try_get::<String, _>("version")?).filter(|version| !version.is_empty()),
        replacement: row.try_get("arrival")?,
    })
}
