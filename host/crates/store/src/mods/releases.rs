//! A mod's releases, and how one becomes current.

use std::collections::HashMap;

use modhost_common::{
    error::{Code, Result},
    release::{Provenance, Release, overrides::Overrides},
    root::Root,
};
use modhost_protocol::ModId;
use sqlx::{AnyConnection, Row, any::AnyRow};

use super::{Generation, history, overrides_in, probation};
use crate::{
    Store,
    database::columns::{flag, from_json, storable},
};

const DROP_CANDIDATE: &str =
    "UPDATE mods SET candidate_release = NULL WHERE id = $1 AND candidate_release = $2";

/// How many releases are kept besides the current one.
const EARLIER_RELEASES_KEPT: i64 = 2;

#[derive(Clone, Debug)]
pub struct ReleaseRecord {
    pub digest: String,
    pub manifest: String,
    pub source: Source,
    pub provenance: Provenance,
    /// It has served, so a rollback may return to it.
    pub activated: bool,
    /// While it is on probation: the digest of the release to return to.
    pub fallback: Option<String>,
    /// The registrations of its last instance, as JSON.
    pub registrations: Option<String>,
    /// The mod's policy, which holds for all its releases.
    pub overrides: Overrides,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Folder,
    DropIn,
}

/// How a release takes the current one's place.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Replacement {
    /// Nothing runs, so there is nothing to protect.
    AtOnce,
    /// The release becomes current only through [`Store::record_activation`].
    OnTrial,
}

impl Source {
    fn as_str(self) -> &'static str {
        match self {
            Self::Folder => "folder",
            Self::DropIn => "drop-in",
        }
    }
}

impl ReleaseRecord {
    pub fn load(&self, root: &Root, id: &ModId) -> Result<Release> {
        let mut provenance = self.provenance.clone();
        // The root may have been moved or restored since it was installed.
        if self.source == Source::DropIn {
            provenance.location = Some(root.drop_ins().join(id.as_str()).to_string_lossy().into());
        }
        Release::load(root, id, &self.digest, &self.manifest, provenance, self.overrides.clone())
    }

    pub(super) fn from_row(row: &AnyRow) -> sqlx::Result<Self> {
        let is_drop_in = row.try_get::<String, _>("source")? == Source::DropIn.as_str();
        Ok(Self {
            digest: row.try_get("digest")?,
            manifest: row.try_get("manifest")?,
            source: if is_drop_in { Source::DropIn } else { Source::Folder },
            provenance: serde_json::from_str(&row.try_get::<String, _>("provenance")?).unwrap_or_default(),
            activated: flag(row, "activated")?,
            fallback: row.try_get("fallback")?,
            registrations: row.try_get("registrations")?,
            overrides: overrides_in(row)?,
        })
    }
}

impl Store {
    /// The most recently current release comes first.
    pub async fn releases(&self, id: &ModId) -> Result<Vec<ReleaseRecord>> {
        let select = sqlx::query(
            "SELECT releases.*, policy FROM releases JOIN mods ON id = mod_id WHERE id = $1 ORDER BY ordinal DESC",
        );
        let rows = select.bind(id.as_str()).fetch_all(self.readers()?).await?;
        Ok(rows.iter().map(ReleaseRecord::from_row).collect::<sqlx::Result<_>>()?)
    }

    /// The provenance of the current release, or of the last one before an uninstall that kept the mod's values.
    pub async fn last_provenance(&self, id: &ModId) -> Result<Option<Provenance>> {
        if let Some(record) = self.installed(id).await? {
            return Ok(Some(record.current.provenance));
        }
        let select = sqlx::query_scalar("SELECT value FROM meta WHERE name = 'provenance of ' || $1");
        let json: Option<String> = select.bind(id.as_str()).fetch_optional(self.readers()?).await?;
        json.map(|json| from_json(&json)).transpose()
    }

    /// For every mod that the store has known, how many of its releases have been current and are kept.
    pub async fn release_counts(&self) -> Result<HashMap<String, usize>> {
        let select = sqlx::query_as(
            "SELECT id, COUNT(digest) FROM mods LEFT JOIN releases ON mod_id = id AND ordinal > 0 GROUP BY id",
        );
        let rows: Vec<(String, i64)> = select.fetch_all(self.readers()?).await?;
        Ok(rows.into_iter().map(|(id, count)| (id, count.try_into().unwrap_or_default())).collect())
    }

    /// Creates the mod's row. This precedes its first files, so that the files of a killed install are recognised as
    /// leftovers.
    pub async fn introduce(&self, id: &ModId) -> Result<()> {
        let insert = sqlx::query("INSERT INTO mods (id) VALUES ($1) ON CONFLICT (id) DO NOTHING");
        insert.bind(id.as_str()).execute(self.writers()?).await?;
        Ok(())
    }

    /// Installs a mod in the disabled state, or upgrades one. [`Store::introduce`] must have been called for it.
    pub async fn add_release(
        &self,
        id: &ModId,
        release: &ReleaseRecord,
        replacement: Replacement,
    ) -> Result<Generation> {
        let trial_host = self.trial_host().await?;
        let mut transaction = self.writers()?.begin().await?;
        let forget =
            sqlx::query("UPDATE mods SET probation_failure = NULL WHERE id = $1 AND current_release <> $2");
        forget.bind(id.as_str()).bind(release.digest.as_str()).execute(&mut *transaction).await?;
        sqlx::query(
            "INSERT INTO releases (mod_id, digest, manifest, source, provenance, fallback) \
             VALUES ($1, $2, $3, $4, $5, NULLIF($6, '')) ON CONFLICT (mod_id, digest) \
             DO UPDATE SET source = excluded.source, provenance = excluded.provenance, fallback = excluded.fallback",
        )
        .bind(id.as_str())
        .bind(release.digest.as_str())
        .bind(storable(&release.manifest))
        .bind(release.source.as_str())
        .bind(serde_json::json!(release.provenance).to_string())
        .bind(release.fallback.as_deref().unwrap_or_default())
        .execute(&mut *transaction)
        .await?;
        propose(&mut transaction, id, &release.digest, false, replacement, &trial_host).await?;
        self.commit_change(transaction, id).await
    }

    pub async fn roll_back(&self, id: &ModId, digest: &str, replacement: Replacement) -> Result<Generation> {
        let trial_host = self.trial_host().await?;
        let mut transaction = self.writers()?.begin().await?;
        propose(&mut transaction, id, digest, true, replacement, &trial_host).await?;
        probation::end(&mut transaction, id, digest).await?;
        self.commit_change(transaction, id).await
    }

    /// Rolls back a mod that is not running. Its earlier data must already be back in place.
    pub async fn roll_back_with_data(
        &self,
        id: &ModId,
        digest: &str,
        data_version: u32,
    ) -> Result<Generation> {
        let mut transaction = self.writers()?.begin().await?;
        propose(&mut transaction, id, digest, true, Replacement::AtOnce, "").await?;
        probation::end(&mut transaction, id, digest).await?;
        let accept = sqlx::query(
            "UPDATE mods SET data_version = $2, restore_pending = 0 WHERE id = $1 AND restore_pending = 1",
        );
        let accept = accept.bind(id.as_str()).bind(i64::from(data_version));
        // A host that finds an unfinished migration undoes it, and may have done so meanwhile.
        if accept.execute(&mut *transaction).await?.rows_affected() == 0 {
            return Err(Code::Conflict
                .because(format!("a host undid the restore of `{id}` before it was complete"))
                .fix("roll back again"));
        }
        self.commit_change(transaction, id).await
    }

    /// Makes a release that has activated the current one, and accepts its data, in one step.
    ///
    /// Returns false, and changes nothing, if the release is no longer current or on trial.
    pub async fn record_activation(&self, id: &ModId, digest: &str, data_version: u32) -> Result<bool> {
        let mut transaction = self.writers()?.begin().await?;
        let accept = sqlx::query(
            "UPDATE mods SET data_version = $3, restore_pending = 0 \
             WHERE id = $1 AND (current_release = $2 OR candidate_release = $2)",
        );
        let accept = accept.bind(id.as_str()).bind(digest).bind(i64::from(data_version));
        if accept.execute(&mut *transaction).await?.rows_affected() == 0 {
            return Ok(false);
        }
        promote(&mut transaction, id, digest).await?;
        let mark = sqlx::query("UPDATE releases SET activated = 1 WHERE mod_id = $1 AND digest = $2");
        mark.bind(id.as_str()).bind(digest).execute(&mut *transaction).await?;
        transaction.commit().await?;
        Ok(true)
    }

    pub async fn record_registrations(&self, id: &ModId, digest: &str, json: &str) -> Result<()> {
        let mut transaction = self.writers()?.begin().await?;
        for step in [
            "UPDATE mods SET last_registrations = $3 WHERE id = $1 AND current_release = $2",
            "UPDATE releases SET registrations = $3 WHERE mod_id = $1 AND digest = $2",
        ] {
            sqlx::query(step).bind(id.as_str()).bind(digest).bind(json).execute(&mut *transaction).await?;
        }
        Ok(transaction.commit().await?)
    }

    /// Ends the trial of a candidate from outside the supervisor.
    pub async fn withdraw_candidate(&self, id: &ModId, digest: &str) -> Result<Generation> {
        let mut transaction = self.writers()?.begin().await?;
        sqlx::query(DROP_CANDIDATE).bind(id.as_str()).bind(digest).execute(&mut *transaction).await?;
        self.commit_change(transaction, id).await
    }

    pub async fn drop_candidate(&self, id: &ModId, digest: &str) -> Result<()> {
        sqlx::query(DROP_CANDIDATE).bind(id.as_str()).bind(digest).execute(self.writers()?).await?;
        Ok(())
    }

    /// Only for a store with a single host, where a trial ends with the host that ran it.
    pub async fn drop_all_candidates(&self) -> Result<()> {
        let update =
            sqlx::query("UPDATE mods SET candidate_release = NULL WHERE candidate_release IS NOT NULL");
        update.execute(self.writers()?).await?;
        Ok(())
    }

    /// Forgets failed candidates and all but the last few releases, preferring to keep those that have served.
    pub async fn prune_releases(&self, id: &ModId) -> Result<()> {
        let deleted = sqlx::query(
            "WITH spare AS ( \
                 SELECT digest, activated, ordinal FROM releases JOIN mods ON id = mod_id \
                 WHERE id = $1 AND digest <> current_release AND digest <> COALESCE(candidate_release, '')) \
             DELETE FROM releases WHERE mod_id = $1 AND digest IN (SELECT digest FROM spare) AND digest NOT IN ( \
                 SELECT digest FROM spare WHERE ordinal > 0 ORDER BY activated DESC, ordinal DESC LIMIT $2)",
        )
        .bind(id.as_str())
        .bind(EARLIER_RELEASES_KEPT)
        .execute(self.writers()?)
        .await?;
        if self.is_fleet() && deleted.rows_affected() > 0 {
            // This changes nothing, but its trigger tells the other hosts, which then remove their copies.
            let touch = sqlx::query("UPDATE mods SET generation = generation WHERE id = $1");
            touch.bind(id.as_str()).execute(self.writers()?).await?;
        }
        self.coordination().prune_packages(id).await
    }

    async fn trial_host(&self) -> Result<String> {
        Ok(self.coordination().running_host().await?.unwrap_or_default())
    }
}

pub(super) async fn propose(
    connection: &mut AnyConnection,
    id: &ModId,
    digest: &str,
    is_rollback: bool,
    replacement: Replacement,
    trial_host: &str,
) -> Result<()> {
    let update = sqlx::query(
        "UPDATE mods SET candidate_release = $2, candidate_is_rollback = $3, trial_host = $4 WHERE id = $1",
    );
    let update = update.bind(id.as_str()).bind(digest).bind(i64::from(is_rollback)).bind(trial_host);
    update.execute(&mut *connection).await?;
    match replacement {
        Replacement::AtOnce => promote(connection, id, digest).await,
        Replacement::OnTrial => Ok(()),
    }
}

/// Does nothing unless `digest` is the candidate.
async fn promote(connection: &mut AnyConnection, id: &ModId, digest: &str) -> Result<()> {
    const STEPS: [&str; 4] = [
        // A second rollback goes further back, not forward again.
        "UPDATE releases SET activated = 0 WHERE mod_id = $1 AND digest IN ( \
             SELECT current_release FROM mods WHERE id = $1 AND candidate_release = $2 AND candidate_is_rollback = 1)",
        "UPDATE releases SET ordinal = 1 + (SELECT MAX(ordinal) FROM releases WHERE mod_id = $1) \
         WHERE mod_id = $1 AND digest IN (SELECT candidate_release FROM mods WHERE id = $1 AND candidate_release = $2)",
        // A rollback leaves this alone, so that the next reload does not undo it.
        "UPDATE mods SET drop_in_release = $2 WHERE id = $1 AND candidate_release = $2 AND candidate_is_rollback = 0 \
         AND EXISTS (SELECT 1 FROM releases WHERE mod_id = $1 AND digest = $2 AND source = 'drop-in')",
        "UPDATE mods SET current_release = $2, candidate_release = NULL WHERE id = $1 AND candidate_release = $2",
    ];
    history::record(connection, id, digest).await?;
    for step in STEPS {
        sqlx::query(step).bind(id.as_str()).bind(digest).execute(&mut *connection).await?;
    }
    Ok(())
}
