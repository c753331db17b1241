//! When each of a mod's releases became current.

use jiff::Timestamp;
use modhost_common::error::Result;
use modhost_protocol::{
    ModId,
    manifest::{Manifest, Trusting},
};
use sqlx::AnyConnection;

use crate::{Store, database::columns::storable};

const KEPT: i64 = 100;

pub struct Promotion {
    pub time: Timestamp,
    pub digest: String,
    pub version: Option<String>,
    /// `installed`, `upgraded` or `rolled-back`.
    pub replacement: String,
}

impl Store {
    /// Newest first.
    pub async fn promotions(&self, id: &ModId) -> Result<Vec<Promotion>> {
        let select = sqlx::query_as(
            "SELECT at_micros, digest, version, arrival FROM release_history WHERE mod_id = $1 ORDER BY at_micros DESC",
        );
        let rows: Vec<(i64, String, String, String)> =
            select.bind(id.as_str()).fetch_all(self.readers()?).await?;
        let promotion = |(micros, digest, version, replacement): (i64, String, String, String)| Promotion {
            time: Timestamp::from_microsecond(micros).unwrap_or_default(),
            digest,
            version: Some(version).filter(|version| !version.is_empty()),
            replacement,
        };
        Ok(rows.into_iter().map(promotion).collect())
    }
}

/// Call it just before a candidate becomes current. It does nothing if that changes no release.
pub(super) async fn record(connection: &mut AnyConnection, id: &ModId, digest: &str) -> Result<()> {
    let select = sqlx::query_as(
        "SELECT manifest, CASE WHEN current_release IS NULL THEN 'installed' \
             WHEN candidate_is_rollback = 1 THEN 'rolled-back' ELSE 'upgraded' END \
         FROM mods JOIN releases ON mod_id = id AND digest = candidate_release \
         WHERE id = $1 AND digest = $2 AND digest <> COALESCE(current_release, '')",
    );
    let found: Option<(String, String)> =
        select.bind(id.as_str()).bind(digest).fetch_optional(&mut *connection).await?;
    let Some((manifest, replacement)) = found else { return Ok(()) };
    let manifest = Manifest::read_foreign("mod.json", manifest.as_bytes(), &Trusting).manifest;
    let version = storable(&manifest.and_then(|manifest| manifest.version).unwrap_or_default());
    let insert = sqlx::query(
        "INSERT INTO release_history (mod_id, at_micros, digest, version, arrival) VALUES ($1, $2, $3, $4, $5)",
    );
    let insert = insert.bind(id.as_str()).bind(Timestamp::now().as_microsecond()).bind(digest);
    insert.bind(version).bind(replacement).execute(&mut *connection).await?;
    let trim = sqlx::query(
        "DELETE FROM release_history WHERE mod_id = $1 AND at_micros <= ( \
             SELECT at_micros FROM release_history WHERE mod_id = $1 ORDER BY at_micros DESC LIMIT 1 OFFSET $2)",
    );
    trim.bind(id.as_str()).bind(KEPT).execute(connection).await?;
    Ok(())
}
