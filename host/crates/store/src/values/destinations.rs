//! Secrets, stored under the [destination] that they were set for.

use modhost_common::{error::Result, release::destination};
use modhost_protocol::{ModId, messages::ValueKind};
use sqlx::AnyConnection;

use super::{Effect, ValueWrite, snapshots::recount};
use crate::{Store, mods::Generation};

/// Selects the secrets to move or copy from one destination to another.
pub struct Transfer<'a> {
    pub from: &'a str,
    pub to: &'a str,
    /// The keys that it leaves out.
    pub except: &'a [&'a str],
}

impl Store {
    /// The mods whose secrets were stored before secrets had destinations.
    pub async fn with_unbound_secrets(&self) -> Result<Vec<ModId>> {
        let select = sqlx::query_scalar("SELECT id FROM mods WHERE has_unbound_secrets = 1");
        let ids: Vec<String> = select.fetch_all(self.readers()?).await?;
        Ok(ids.iter().filter_map(|id| id.parse().ok()).collect())
    }

    /// Binds a mod's unbound secrets to a destination. This needs no master key, since the destination is not sealed
    /// into a secret.
    pub async fn bind_secrets(&self, id: &ModId, destination: Option<&str>) -> Result<()> {
        let mut transaction = self.writers()?.begin().await?;
        let claim = sqlx::query_scalar(
            "UPDATE mods SET has_unbound_secrets = 0, revision = revision + 1 \
             WHERE id = $1 AND has_unbound_secrets = 1 RETURNING revision",
        );
        let revision: Option<i64> = claim.bind(id.as_str()).fetch_optional(&mut *transaction).await?;
        let Some(revision) = revision else { return Ok(()) };
        sqlx::query(
            "UPDATE mod_values SET name = name || $2, revision = $3 WHERE mod_id = $1 AND kind = 'secret'",
        )
        .bind(id.as_str())
        .bind(destination::name("", destination))
        .bind(revision)
        .execute(&mut *transaction)
        .await?;
        Ok(transaction.commit().await?)
    }

    /// Replaces any secrets that the target destination has under the same keys.
    pub async fn move_secrets(&self, id: &ModId, transfer: Transfer<'_>) -> Result<()> {
        let mut transaction = self.writers()?.begin().await?;
        let revision = raise_revision(&mut transaction, id).await?;
        for (old, new) in transfer.names(&mut transaction, id).await? {
            sqlx::query("DELETE FROM mod_values WHERE mod_id = $1 AND snapshot = -1 AND kind = 'secret' AND name = $2")
                .bind(id.as_str())
                .bind(new.as_str())
                .execute(&mut *transaction)
                .await?;
            let rename = sqlx::query(
                "UPDATE mod_values SET name = $3, revision = $4 \
                 WHERE mod_id = $1 AND snapshot = -1 AND kind = 'secret' AND name = $2",
            );
            rename.bind(id.as_str()).bind(old).bind(new).bind(revision).execute(&mut *transaction).await?;
        }
        recount(&mut transaction, id).await?;
        Ok(transaction.commit().await?)
    }

    /// Keeps the secrets that the target destination already has. If any is copied, the mod's instances are replaced.
    pub async fn copy_secrets(&self, id: &ModId, transfer: Transfer<'_>) -> Result<Option<Generation>> {
        let _no_rotation = self.0.key.read().await;
        let mut transaction = self.writers()?.begin().await?;
        let revision = raise_revision(&mut transaction, id).await?;
        let mut copied = 0;
        for (old, new) in transfer.names(&mut transaction, id).await? {
            let copy = sqlx::query(
                "INSERT INTO mod_values (mod_id, snapshot, kind, name, value, is_own, revision) \
                 SELECT mod_id, snapshot, kind, $3, value, is_own, $4 FROM mod_values \
                 WHERE mod_id = $1 AND snapshot = -1 AND kind = 'secret' AND name = $2 \
                 ON CONFLICT (mod_id, snapshot, kind, name) DO NOTHING",
            );
            let copy = copy.bind(id.as_str()).bind(old).bind(new).bind(revision);
            copied += copy.execute(&mut *transaction).await?.rows_affected();
        }
        if copied == 0 {
            return Ok(None);
        }
        recount(&mut transaction, id).await?;
        let restart = sqlx::query("UPDATE mods SET epoch = epoch + 1 WHERE id = $1");
        restart.bind(id.as_str()).execute(&mut *transaction).await?;
        self.commit_change(transaction, id).await.map(Some)
    }

    /// Deletes a secret under every destination, and from the mod's snapshots. Returns whether any had it.
    pub async fn erase_secret(&self, id: &ModId, key: &str) -> Result<bool> {
        let mut existed = false;
        for name in self.keys(id, ValueKind::Secret).await? {
            if destination::split(&name).0 == key {
                let write = ValueWrite {
                    id,
                    kind: ValueKind::Secret,
                    key: &name,
                    value: None,
                    expect: None,
                    effect: Effect::None,
                    agent: None,
                    is_operators: true,
                    max_keys: 0,
                };
                existed |= self.write_value(write).await?.existed;
            }
        }
        let delete = sqlx::query(
            "DELETE FROM mod_values WHERE mod_id = $1 AND snapshot <> -1 AND kind = 'secret' \
             AND (name = $2 OR substr(name, 1, length($3)) = $3)",
        );
        let delete = delete.bind(id.as_str()).bind(key).bind(destination::name(key, Some("")));
        Ok(delete.execute(self.writers()?).await?.rows_affected() > 0 || existed)
    }

    /// Deletes the settings and secrets whose names contain this text, of every mod and from the snapshots too.
    pub async fn erase_values_containing(&self, text: &str) -> Result<()> {
        let mut transaction = self.writers()?.begin().await?;
        let select =
            sqlx::query_scalar("SELECT DISTINCT mod_id FROM mod_values WHERE replace(name, $1, '') <> name");
        let ids: Vec<String> = select.bind(text).fetch_all(&mut *transaction).await?;
        for id in ids.iter().filter_map(|id| id.parse::<ModId>().ok()) {
            raise_revision(&mut transaction, &id).await?;
            let delete =
                sqlx::query("DELETE FROM mod_values WHERE mod_id = $2 AND replace(name, $1, '') <> name");
            delete.bind(text).bind(id.as_str()).execute(&mut *transaction).await?;
            recount(&mut transaction, &id).await?;
        }
        Ok(transaction.commit().await?)
    }
}

impl Transfer<'_> {
    /// Returns the old and the new stored name of each selected secret.
    async fn names(&self, connection: &mut AnyConnection, id: &ModId) -> Result<Vec<(String, String)>> {
        let select = sqlx::query_scalar(
            "SELECT name FROM mod_values WHERE mod_id = $1 AND snapshot = -1 AND kind = 'secret'",
        );
        let names: Vec<String> = select.bind(id.as_str()).fetch_all(connection).await?;
        let with_new_name = |name: &String| {
            let (key, destination) = destination::split(name);
            let is_taken = destination == Some(self.from) && !self.except.contains(&key);
            is_taken.then(|| (name.clone(), destination::name(key, Some(self.to))))
        };
        Ok(names.iter().filter_map(with_new_name).collect())
    }
}

/// This also locks the mod's row, so that the mod's writes run one at a time.
async fn raise_revision(connection: &mut AnyConnection, id: &ModId) -> Result<i64> {
    let raise =
        sqlx::query_scalar("UPDATE mods SET revision = revision + 1 WHERE id = $1 RETURNING revision");
    Ok(raise.bind(id.as_str()).fetch_one(connection).await?)
}
