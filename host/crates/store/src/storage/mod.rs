//! Mods' key-value stores: reading them, and committing transactions whose reads still hold.

mod commit;
mod name;
mod users;

use modhost_common::error::Result;
use modhost_protocol::ModId;
use sqlx::AnyConnection;

pub use self::{
    commit::{Commit, Effect, Outcome, Put, RangeRead},
    name::{Name, NameRange, Space},
};
use crate::{
    Store,
    database::columns::{count, now},
};

/// A scan fetches longer values one at a time, so that it can stop at its limit of bytes.
const INLINE_BYTES: i64 = 8 * 1024;
const SCAN_BYTES: usize = 4 << 20;

/// Rises with each commit of a mod.
pub type Version = i64;

#[derive(Debug, PartialEq, Eq)]
pub struct Entry {
    pub name: Name,
    /// JSON text.
    pub value: String,
    pub version: Version,
}

pub struct Scan {
    pub entries: Vec<Entry>,
    /// The range goes on after the last entry.
    pub has_more: bool,
}

macro_rules! scan {
    ($order:literal) => {
        concat!(
            "SELECT name, CASE WHEN size <= $6 THEN value ELSE '' END, version FROM storage ",
            "WHERE mod_id = $1 AND snapshot = -1 AND name >= $2 AND name < $3 AND COALESCE(expires_micros > $4, TRUE) ",
            "ORDER BY name ", $order, " LIMIT $5"
        )
    };
}

impl Store {
    pub async fn stored(&self, id: &ModId, name: &Name) -> Result<Option<Entry>> {
        entry(&mut *self.readers()?.acquire().await?, id, name, now()).await
    }

    /// Reads at one moment. It returns at least one entry if there is any, and fewer than `limit` if they are long.
    pub async fn scan(&self, id: &ModId, range: &NameRange, is_reverse: bool, limit: usize) -> Result<Scan> {
        let mut transaction = self.begin_snapshot().await?;
        let now = now();
        let select = sqlx::query_as(if is_reverse { scan!("DESC") } else { scan!("ASC") });
        let select = select.bind(id.as_str()).bind(range.start.as_str()).bind(range.end.as_str()).bind(now);
        let rows: Vec<(String, String, Version)> =
            select.bind(count(limit + 1)).bind(INLINE_BYTES).fetch_all(&mut *transaction).await?;
        let (found, mut entries, mut bytes) = (rows.len(), Vec::new(), 0);
        for (name, value, version) in rows.into_iter().take(limit) {
            let name = Name(name);
            entries.extend(match value.as_str() {
                "" => entry(&mut transaction, id, &name, now).await?,
                _ => Some(Entry { name, value, version }),
            });
            bytes += entries.last().map_or(0, |entry| entry.value.len());
            if bytes >= SCAN_BYTES {
                break;
            }
        }
        transaction.commit().await?;
        Ok(Scan { has_more: found > entries.len(), entries })
    }

    /// What counts against the mod's quota.
    pub async fn storage_bytes(&self, id: &ModId) -> Result<u64> {
        let select =
            sqlx::query_scalar("SELECT bytes FROM storage_heads WHERE mod_id = $1").bind(id.as_str());
        Ok(select.fetch_optional(self.readers()?).await?.map_or(0, i64::unsigned_abs))
    }

    pub async fn mods_with_expired_keys(&self) -> Result<Vec<ModId>> {
        let select = sqlx::query_scalar(
            "SELECT mod_id FROM storage_heads WHERE EXISTS (SELECT 1 FROM storage \
                 WHERE snapshot = -1 AND storage.mod_id = storage_heads.mod_id AND expires_micros <= $1)",
        );
        let ids: Vec<String> = select.bind(now()).fetch_all(self.readers()?).await?;
        Ok(ids.iter().filter_map(|id| id.parse().ok()).collect())
    }
}

async fn entry(connection: &mut AnyConnection, id: &ModId, name: &Name, now: i64) -> Result<Option<Entry>> {
    let select = sqlx::query_as(
        "SELECT value, version FROM storage \
         WHERE mod_id = $1 AND snapshot = -1 AND name = $2 AND COALESCE(expires_micros > $3, TRUE)",
    );
    let row = select.bind(id.as_str()).bind(name.as_str()).bind(now).fetch_optional(connection).await?;
    Ok(row.map(|(value, version)| Entry { name: name.clone(), value, version }))
}

/// `to` must be empty.
pub(crate) async fn copy(connection: &mut AnyConnection, id: &ModId, from: i64, to: i64) -> Result<()> {
    let insert = sqlx::query(
        "INSERT INTO storage (mod_id, snapshot, name, version, size, expires_micros, value) \
         SELECT mod_id, $3, name, version, size, expires_micros, value FROM storage WHERE mod_id = $1 AND snapshot = $2",
    );
    insert.bind(id.as_str()).bind(from).bind(to).execute(&mut *connection).await?;
    let recount = sqlx::query(
        "UPDATE storage_heads SET \
             bytes = (SELECT COALESCE(SUM(size), 0) FROM storage WHERE mod_id = $1 AND snapshot = -1 AND name >= 'k'), \
             answer_bytes = (SELECT COALESCE(SUM(size), 0) FROM storage WHERE mod_id = $1 AND snapshot = -1 AND name < 'k') \
         WHERE mod_id = $1",
    );
    recount.bind(id.as_str()).execute(connection).await?;
    Ok(())
}
