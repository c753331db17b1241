//! The operator's name and time zone, and whose hooks they have paused.

use std::collections::HashSet;

use modhost_protocol::ModId;

use super::Store;
use crate::error::Result;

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

impl Store {
    pub async fn preference(&self, which: Preference) -> Result<Option<String>> {
        let select = sqlx::query_scalar("SELECT value FROM meta WHERE name = $1 AND value <> ''");
        Ok(select.bind(which.key()).fetch_optional(self.readers()?).await?)
    }

    /// An empty value is none.
    pub async fn set_preference(&self, which: Preference, value: &str) -> Result<()> {
        let upsert = sqlx::query(
            "INSERT INTO meta (name, value) VALUES ($1, $2) ON CONFLICT (name) DO UPDATE SET value = $2",
        );
        upsert.bind(which.key()).bind(value).execute(self.writers()?).await?;
        Ok(())
    }

    pub async fn paused_hooks(&self) -> Result<HashSet<String>> {
        Ok(sqlx::query_scalar("SELECT mod_id FROM paused_hooks")
            .fetch_all(self.readers()?)
            .await?
            .into_iter()
            .collect())
    }

    pub async fn pause_hooks(&self, id: &ModId, is_paused: bool) -> Result<()> {
        let statement = match is_paused {
            true => "INSERT INTO paused_hooks (mod_id) VALUES ($1) ON CONFLICT DO NOTHING",
            false => "DELETE FROM paused_hooks WHERE mod_id = $1",
        };
        sqlx::query(statement).bind(id.as_str()).execute(self.writers()?).await?;
        Ok(())
    }
}
