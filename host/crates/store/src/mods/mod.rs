//! Which mods are installed and enabled.

mod folders;
mod history;
mod probation;
mod releases;

use std::collections::BTreeMap;

use modhost_common::{error::Result, release::overrides::Overrides};
use modhost_protocol::ModId;
use sqlx::{Any, AnyConnection, Row, Transaction, any::AnyRow};

pub use self::{
    folders::{FolderHome, Pin},
    probation::ProbationFailure,
    releases::{ReleaseRecord, Replacement, Source},
};
use crate::{
    Change, Store,
    database::columns::{flag, storable},
    schema::{ON_PURGE, ON_UNINSTALL},
};

/// Rises with every change to a mod. A command waits until the supervisor has reached the one that it made.
pub type Generation = i64;

#[derive(Clone, Debug)]
pub struct ModRecord {
    pub id: ModId,
    pub enabled: bool,
    pub generation: Generation,
    pub epoch: i64,
    /// Each is added to `epoch` for that agent's instance.
    pub agent_epochs: BTreeMap<String, i64>,
    pub current: ReleaseRecord,
    /// The digest of a release on trial.
    pub candidate: Option<String>,
    /// In a fleet, the host that tries it.
    pub trial_host: Option<String>,
    pub resets: Resets,
    pub drop_in_release: Option<String>,
    pub data_version: Option<u32>,
    pub restore_pending: bool,
    pub folder: FolderHome,
    /// An earlier release's registrations, while the current one has none of its own.
    pub inherited: Option<String>,
    /// It stays until the next install.
    pub probation_failure: Option<ProbationFailure>,
}

/// Counts the resets of a mod's data, so that each host of a fleet can repeat them on its own folder.
#[derive(Clone, Copy, Debug, Default)]
pub struct Resets {
    pub purges: i64,
    /// How often the data went back to an earlier version. `rewound_to` is the version that it last went back to.
    pub rewinds: i64,
    pub rewound_to: u32,
}

macro_rules! select_mods {
    ($filter:literal) => {
        concat!(
            "SELECT id, enabled, generation, epoch, candidate_release, drop_in_release, data_version, restore_pending, ",
            "policy, trial_host, purges, rewinds, rewound_to, digest, manifest, source, provenance, activated, registrations, ",
            "agent_epochs, fallback, probation_failure, folder_mark, folder_host, has_split_folders, ",
            "CASE WHEN registrations IS NULL THEN last_registrations END AS inherited ",
            "FROM mods JOIN releases ON mod_id = id AND digest = current_release ",
            $filter
        )
    };
}

impl Store {
    pub async fn installed(&self, id: &ModId) -> Result<Option<ModRecord>> {
        let read = async {
            let select = sqlx::query(select_mods!("WHERE id = $1")).bind(id.as_str());
            Ok(select.fetch_optional(self.readers()?).await?.as_ref().map(record).transpose()?)
        };
        self.read_or_mirrored(read, |mirror| Some(mirror.record(id))).await
    }

    /// In the order of their ids.
    pub async fn all_installed(&self) -> Result<Vec<ModRecord>> {
        let read = async {
            let rows = sqlx::query(select_mods!("")).fetch_all(self.readers()?).await?;
            Ok(rows.iter().map(record).collect::<sqlx::Result<Vec<_>>>()?)
        };
        let mut records =
            self.read_or_mirrored(read, |mirror| Some(mirror.records().cloned().collect())).await?;
        records.sort_by(|a, b| a.id.cmp(&b.id));
        Ok(records)
    }

    pub async fn installed_ids(&self) -> Result<Vec<String>> {
        let ids = sqlx::query_scalar("SELECT id FROM mods WHERE current_release IS NOT NULL");
        let read = async { Ok(ids.fetch_all(self.readers()?).await?) };
        self.read_or_mirrored(read, |mirror| {
            Some(mirror.records().map(|record| record.id.to_string()).collect())
        })
        .await
    }

    /// The id and current digest of each enabled mod.
    pub async fn enabled_releases(&self) -> Result<Vec<(String, String)>> {
        let select = sqlx::query_as(
            "SELECT id, current_release FROM mods WHERE enabled = 1 AND current_release IS NOT NULL",
        );
        Ok(select.fetch_all(self.readers()?).await?)
    }

    /// The mods whose data migration was interrupted.
    pub async fn mid_migration(&self) -> Result<Vec<ModRecord>> {
        let rows = sqlx::query(select_mods!("WHERE restore_pending = 1")).fetch_all(self.readers()?).await?;
        Ok(rows.iter().map(record).collect::<sqlx::Result<_>>()?)
    }

    /// A mod that is no longer installed still has a generation.
    pub async fn generation(&self, id: &ModId) -> Result<Option<Generation>> {
        let generation = sqlx::query_scalar("SELECT generation FROM mods WHERE id = $1").bind(id.as_str());
        Ok(generation.fetch_optional(self.readers()?).await?)
    }

    /// How often its data was purged. `None` if the store has never known the mod.
    pub async fn purges(&self, id: &ModId) -> Result<Option<i64>> {
        let purges = sqlx::query_scalar("SELECT purges FROM mods WHERE id = $1").bind(id.as_str());
        Ok(purges.fetch_optional(self.readers()?).await?)
    }

    /// The data that an uninstall kept still has a version.
    pub async fn data_version(&self, id: &ModId) -> Result<Option<u32>> {
        let version = sqlx::query_scalar("SELECT data_version FROM mods WHERE id = $1").bind(id.as_str());
        let version: Option<Option<i64>> = version.fetch_optional(self.readers()?).await?;
        Ok(version.flatten().and_then(|version| version.try_into().ok()))
    }

    pub async fn enable(&self, id: &ModId) -> Result<Generation> {
        self.change(id, "UPDATE mods SET enabled = 1 WHERE id = $1 AND current_release IS NOT NULL").await
    }

    /// Also cancels the trial of a candidate release.
    pub async fn disable(&self, id: &ModId) -> Result<Generation> {
        self.change(
            id,
            "UPDATE mods SET enabled = 0, candidate_release = NULL, epoch = epoch + 1 WHERE id = $1",
        )
        .await
    }

    pub async fn restart(&self, id: &ModId) -> Result<Generation> {
        self.change(id, "UPDATE mods SET epoch = epoch + 1 WHERE id = $1").await
    }

    /// Changes nothing, and gives a command a generation to wait for.
    pub async fn touch(&self, id: &ModId) -> Result<Generation> {
        self.commit_change(self.writers()?.begin().await?, id).await
    }

    /// Also returns a policy that an uninstall kept.
    pub async fn policy(&self, id: &ModId) -> Result<Overrides> {
        let select = sqlx::query("SELECT policy FROM mods WHERE id = $1").bind(id.as_str());
        let row = select.fetch_optional(self.readers()?).await?;
        Ok(row.as_ref().map(overrides_in).transpose()?.unwrap_or_default())
    }

    /// The mod's instances are replaced, since its confinement is fixed when one starts.
    pub async fn set_policy(&self, id: &ModId, overrides: &Overrides) -> Result<Generation> {
        let mut transaction = self.writers()?.begin().await?;
        sqlx::query("UPDATE mods SET policy = $2, epoch = epoch + 1 WHERE id = $1")
            .bind(id.as_str())
            .bind(serde_json::json!(overrides).to_string())
            .execute(&mut *transaction)
            .await?;
        self.commit_change(transaction, id).await
    }

    /// Keeps the mod's values and policy unless `purge` is set.
    pub async fn uninstall(&self, id: &ModId, purge: bool) -> Result<Generation> {
        let mut transaction = self.writers()?.begin().await?;
        for &statement in ON_UNINSTALL.iter().chain(if purge { ON_PURGE } else { &[] }) {
            sqlx::query(statement).bind(id.as_str()).execute(&mut *transaction).await?;
        }
        self.commit_change(transaction, id).await
    }

    /// What is wrong with each drop-in that could not be installed, by the name of its folder.
    pub async fn drop_in_problems(&self) -> Result<BTreeMap<String, String>> {
        if self.is_fleet() {
            return Ok(self.0.refused_drop_ins.lock().clone());
        }
        let rows = sqlx::query_as("SELECT folder, problem FROM drop_in_problems").fetch_all(self.readers()?);
        Ok(rows.await?.into_iter().collect())
    }

    pub async fn replace_drop_in_problems(&self, problems: &BTreeMap<String, String>) -> Result<()> {
        if self.is_fleet() {
            self.0.refused_drop_ins.lock().clone_from(problems);
            return Ok(());
        }
        let mut transaction = self.writers()?.begin().await?;
        sqlx::query("DELETE FROM drop_in_problems").execute(&mut *transaction).await?;
        for (folder, problem) in problems {
            let insert = sqlx::query("INSERT INTO drop_in_problems (folder, problem) VALUES ($1, $2)");
            insert.bind(folder.as_str()).bind(storable(problem)).execute(&mut *transaction).await?;
        }
        Ok(transaction.commit().await?)
    }

    async fn change(&self, id: &ModId, statement: &'static str) -> Result<Generation> {
        let mut transaction = self.writers()?.begin().await?;
        sqlx::query(statement).bind(id.as_str()).execute(&mut *transaction).await?;
        self.commit_change(transaction, id).await
    }

    pub(super) async fn commit_change(
        &self,
        mut transaction: Transaction<'_, Any>,
        id: &ModId,
    ) -> Result<Generation> {
        let generation = raise_generation(&mut transaction, id).await?;
        transaction.commit().await?;
        self.announce(&Change::Mod(id.clone()));
        Ok(generation)
    }
}

pub(super) async fn raise_generation(connection: &mut AnyConnection, id: &ModId) -> Result<Generation> {
    let raise =
        sqlx::query_scalar("UPDATE mods SET generation = generation + 1 WHERE id = $1 RETURNING generation");
    Ok(raise.bind(id.as_str()).fetch_one(connection).await?)
}

fn record(row: &AnyRow) -> sqlx::Result<ModRecord> {
    let id = row.try_get::<String, _>("id")?.parse().map_err(|why| sqlx::Error::Decode(Box::new(why)))?;
    Ok(ModRecord {
        id,
        enabled: flag(row, "enabled")?,
        generation: row.try_get("generation")?,
        epoch: row.try_get("epoch")?,
        agent_epochs: agent_epochs_in(row)?,
        current: ReleaseRecord::from_row(row)?,
        candidate: row.try_get("candidate_release")?,
        trial_host: row.try_get("trial_host")?,
        resets: Resets {
            purges: row.try_get("purges")?,
            rewinds: row.try_get("rewinds")?,
            rewound_to: row.try_get::<i64, _>("rewound_to")?.try_into().unwrap_or_default(),
        },
        drop_in_release: row.try_get("drop_in_release")?,
        data_version: row
            .try_get::<Option<i64>, _>("data_version")?
            .and_then(|version| version.try_into().ok()),
        restore_pending: flag(row, "restore_pending")?,
        folder: FolderHome::from_row(row)?,
        inherited: row.try_get("inherited")?,
        probation_failure: row
            .try_get::<Option<String>, _>("probation_failure")?
            .and_then(|json| serde_json::from_str(&json).ok()),
    })
}

pub(super) fn agent_epochs_in(row: &AnyRow) -> sqlx::Result<BTreeMap<String, i64>> {
    Ok(serde_json::from_str(&row.try_get::<String, _>("agent_epochs")?).unwrap_or_default())
}

pub(super) fn overrides_in(row: &AnyRow) -> sqlx::Result<Overrides> {
    serde_json::from_str(&row.try_get::<String, _>("policy")?).map_err(|why| sqlx::Error::Decode(why.into()))
}
