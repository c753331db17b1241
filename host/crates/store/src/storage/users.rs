//! The parts of mods' storage that belong to the application's users.

use std::{collections::HashMap, time::Duration};

use modhost_common::error::Result;
use modhost_protocol::ModId;
use sqlx::AnyConnection;

use super::{Name, NameRange};
use crate::{
    Store,
    database::columns::{count, now},
    values::LIVE,
};

impl Store {
    /// The first `limit` users after `after` who have keys or secrets in the mod, in order.
    pub async fn users_of(&self, id: &ModId, after: Option<&str>, limit: usize) -> Result<Vec<String>> {
        let mut users: Vec<String> = Vec::new();
        while users.len() < limit {
            let NameRange { start, end } = NameRange::of_users();
            let last = users.last().map(String::as_str).or(after).map(NameRange::all_of);
            let start = last.map_or(start, |[keys, _]| keys.end);
            let select = sqlx::query_scalar(
                "SELECT MIN(name) FROM storage WHERE mod_id = $1 AND snapshot = -1 AND name >= $2 AND name < $3",
            );
            let select = select.bind(id.as_str()).bind(start.0).bind(end.0);
            let name: Option<String> = select.fetch_one(self.readers()?).await?;
            let Some(user) = name.and_then(|name| Name(name).user()) else { break };
            users.push(user);
        }
        Ok(users)
    }

    /// When each user was last erased, by the hash of their id.
    pub async fn erasures(&self) -> Result<HashMap<String, i64>> {
        let select = sqlx::query_as("SELECT id_hash, at_micros FROM erased_users");
        Ok(select.fetch_all(self.readers()?).await?.into_iter().collect())
    }

    /// Returns once every host knows. It also forgets the erasures that are older than `kept_for`.
    pub async fn record_erasure(&self, id_hash: &str, kept_for: Duration) -> Result<()> {
        let change = async {
            let mut transaction = self.writers()?.begin().await?;
            let forget = sqlx::query("DELETE FROM erased_users WHERE at_micros < $1");
            forget.bind(now() - count(kept_for.as_micros())).execute(&mut *transaction).await?;
            let upsert = sqlx::query(
                "INSERT INTO erased_users (id_hash, at_micros) VALUES ($1, $2) ON CONFLICT (id_hash) DO UPDATE SET \
                 at_micros = CASE WHEN $2 > erased_users.at_micros THEN $2 ELSE erased_users.at_micros + 1 END",
            );
            upsert.bind(id_hash).bind(now()).execute(&mut *transaction).await?;
            Ok(transaction.commit().await?)
        };
        self.edit_cached(change).await
    }

    /// Deletes all that any mod has for the user, in its copies for a rollback too. Returns the mods that had any.
    pub async fn erase_user(&self, user: &str) -> Result<Vec<String>> {
        let mut transaction = self.writers()?.begin().await?;
        // This waits for the commits that are under way.
        let lock = sqlx::query_scalar("UPDATE storage_heads SET version = version RETURNING mod_id");
        let ids: Vec<String> = lock.fetch_all(&mut *transaction).await?;
        let mut erased = Vec::new();
        for id in ids {
            if erase_from(&mut transaction, &id, user).await? {
                erased.push(id);
            }
        }
        transaction.commit().await?;
        erased.sort();
        Ok(erased)
    }
}

/// It goes through the snapshots one by one, since the index has the snapshot before the name.
async fn erase_from(connection: &mut AnyConnection, id: &str, user: &str) -> Result<bool> {
    let (mut next, mut had_any) = (Some(LIVE), false);
    while let Some(snapshot) = next {
        let mut freed = [0; 2];
        for NameRange { start, end } in NameRange::all_of(user) {
            let quota = start.quota_index();
            let delete = sqlx::query_scalar(
                "DELETE FROM storage WHERE mod_id = $1 AND snapshot = $2 AND name >= $3 AND name < $4 RETURNING size",
            );
            let sizes: Vec<i64> =
                delete.bind(id).bind(snapshot).bind(start.0).bind(end.0).fetch_all(&mut *connection).await?;
            freed[quota] = sizes.iter().sum();
        }
        had_any |= freed != [0; 2];
        if snapshot == LIVE && freed != [0; 2] {
            let update = sqlx::query(
                "UPDATE storage_heads SET bytes = bytes - $2, answer_bytes = answer_bytes - $3 WHERE mod_id = $1",
            );
            update.bind(id).bind(freed[0]).bind(freed[1]).execute(&mut *connection).await?;
        }
        let select =
            sqlx::query_scalar("SELECT MIN(snapshot) FROM storage WHERE mod_id = $1 AND snapshot > $2");
        next = select.bind(id).bind(snapshot).fetch_one(&mut *connection).await?;
    }
    Ok(had_any)
}
