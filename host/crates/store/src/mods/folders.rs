//! Which host of a fleet has a mod's data folder.

use modhost_common::error::Result;
use modhost_protocol::ModId;
use serde::{Deserialize, Serialize};
use sqlx::{AssertSqlSafe, Row, any::AnyRow};

use crate::{Change, Store, database::columns::flag};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum FolderHome {
    /// The mod has never written there, so any host may run it.
    #[default]
    Unwritten,
    /// Each host may have data of its own, and goes on running the mod until the operator chooses one.
    Split,
    /// The folder that has the mark. The host's name is only for people, since names can change and repeat.
    Pinned { mark: String, host: String },
}

impl FolderHome {
    pub(super) fn from_row(row: &AnyRow) -> sqlx::Result<Self> {
        Ok(match row.try_get("folder_mark")? {
            Some(mark) => Self::Pinned { mark, host: row.try_get("folder_host")? },
            None if flag(row, "has_split_folders")? => Self::Split,
            None => Self::Unwritten,
        })
    }

    pub fn mark(&self) -> Option<&str> {
        if let Self::Pinned { mark, .. } = self { Some(mark) } else { None }
    }

    pub fn host(&self) -> Option<&str> {
        if let Self::Pinned { host, .. } = self { Some(host) } else { None }
    }
}

/// A change of a folder's home. It is made only if the store still has `from` and `purges`.
pub struct Pin<'a> {
    pub from: &'a FolderHome,
    pub purges: i64,
    pub mark: &'a str,
    pub host: &'a str,
}

impl Store {
    /// The data that an uninstall kept still has a home.
    pub async fn folder_home(&self, id: &ModId) -> Result<FolderHome> {
        let select =
            sqlx::query("SELECT folder_mark, folder_host, has_split_folders FROM mods WHERE id = $1");
        let row = select.bind(id.as_str()).fetch_optional(self.readers()?).await?;
        Ok(row.as_ref().map(FolderHome::from_row).transpose()?.unwrap_or_default())
    }

    pub async fn pinned_ids(&self) -> Result<Vec<ModId>> {
        let select = sqlx::query_scalar("SELECT id FROM mods WHERE folder_mark IS NOT NULL ORDER BY id");
        let ids: Vec<String> = select.fetch_all(self.readers()?).await?;
        Ok(ids.iter().filter_map(|id| id.parse().ok()).collect())
    }

    /// Returns whether the change was made.
    pub async fn pin_folder(&self, id: &ModId, Pin { from, purges, mark, host }: Pin<'_>) -> Result<bool> {
        // Naming `generation` makes a trigger tell the other hosts, to which a mere new mark is no news.
        let is_news = from.host() != Some(host);
        let update = sqlx::query(AssertSqlSafe(format!(
            "UPDATE mods SET folder_mark = $2, folder_host = $3, has_split_folders = 0{} \
             WHERE id = $1 AND COALESCE(folder_mark, '') = $4 AND purges = $5",
            if is_news { ", generation = generation" } else { "" }
        )));
        let update = update.bind(id.as_str()).bind(mark).bind(host);
        let update = update.bind(from.mark().unwrap_or_default()).bind(purges);
        let is_made = update.execute(self.writers()?).await?.rows_affected() == 1;
        if is_news {
            self.announce(&Change::Mod(id.clone()));
        }
        Ok(is_made)
    }
}
