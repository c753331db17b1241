//! Copies of a mod's values and storage, by data version. The supervisor keeps the copies of its files.

use modhost_common::error::Result;
use modhost_protocol::ModId;
use sqlx::AnyConnection;

use super::LIVE;
use crate::{Store, storage};

impl Store {
    /// Copies the live values, and marks the copy as the one to restore unless a release activates.
    ///
    /// With `load`, that earlier copy then replaces the live values.
    pub async fn begin_migration(&self, id: &ModId, from: u32, load: Option<u32>) -> Result<()> {
        let _no_rotation = self.0.key.read().await;
        let mut transaction = self.writers()?.begin().await?;
        let mark = sqlx::query("UPDATE mods SET restore_pending = 1 WHERE id = $1");
        mark.bind(id.as_str()).execute(&mut *transaction).await?;
        copy(&mut transaction, id, LIVE, from.into()).await?;
        if let Some(earlier) = load {
            copy(&mut transaction, id, earlier.into(), LIVE).await?;
        }
        Ok(transaction.commit().await?)
    }

    pub async fn undo_migration(&self, id: &ModId, from: u32) -> Result<()> {
        let _no_rotation = self.0.key.read().await;
        let mut transaction = self.writers()?.begin().await?;
        let unmark = sqlx::query("UPDATE mods SET restore_pending = 0 WHERE id = $1 AND restore_pending = 1");
        if unmark.bind(id.as_str()).execute(&mut *transaction).await?.rows_affected() == 0 {
            return Ok(());
        }
        copy(&mut transaction, id, from.into(), LIVE).await?;
        Ok(transaction.commit().await?)
    }

    /// A setting as JSON text, as the copy of this data version has it.
    pub async fn copied_setting(&self, id: &ModId, version: u32, key: &str) -> Result<Option<String>> {
        let select = sqlx::query_scalar(
            "SELECT value FROM mod_values WHERE mod_id = $1 AND snapshot = $2 AND kind = 'setting' AND name = $3",
        );
        Ok(select
            .bind(id.as_str())
            .bind(i64::from(version))
            .bind(key)
            .fetch_optional(self.readers()?)
            .await?)
    }

    pub async fn delete_snapshot(&self, id: &ModId, version: u32) -> Result<()> {
        delete(&mut *self.writers()?.acquire().await?, id, version.into()).await
    }
}

async fn delete(connection: &mut AnyConnection, id: &ModId, snapshot: i64) -> Result<()> {
    for statement in [
        "DELETE FROM mod_values WHERE mod_id = $1 AND snapshot = $2",
        "DELETE FROM storage WHERE mod_id = $1 AND snapshot = $2",
    ] {
        sqlx::query(statement).bind(id.as_str()).bind(snapshot).execute(&mut *connection).await?;
    }
    Ok(())
}

async fn copy(connection: &mut AnyConnection, id: &ModId, from: i64, to: i64) -> Result<()> {
    delete(connection, id, to).await?;
    let insert = sqlx::query(
        "INSERT INTO mod_values (mod_id, snapshot, kind, name, value, is_own, revision) \
         SELECT mod_id, $3, kind, name, value, is_own, (SELECT revision + 1 FROM mods WHERE id = $1) \
         FROM mod_values WHERE mod_id = $1 AND snapshot = $2",
    );
    insert.bind(id.as_str()).bind(from).bind(to).execute(&mut *connection).await?;
    storage::copy(connection, id, from, to).await?;
    recount(connection, id).await
}

pub(super) async fn recount(connection: &mut AnyConnection, id: &ModId) -> Result<()> {
    let recount = sqlx::query(
        "UPDATE mods SET key_count = (SELECT COUNT(*) FROM mod_values WHERE mod_id = $1 AND snapshot = -1), \
         revision = revision + 1 WHERE id = $1",
    );
    recount.bind(id.as_str()).execute(connection).await?;
    Ok(())
}
