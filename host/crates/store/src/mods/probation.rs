//! The end of a release's probation.

use jiff::Timestamp;
use modhost_common::error::Result;
use modhost_protocol::ModId;
use serde::{Deserialize, Serialize};
use sqlx::AnyConnection;

use super::{
    raise_generation,
    releases::{Replacement, propose},
};
use crate::Store;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ProbationFailure {
    pub time: Timestamp,
    /// Its digest.
    pub release: String,
    pub is_taken_back: bool,
    pub message: String,
}

/// Returns whether the release was on probation.
pub(super) async fn end(connection: &mut AnyConnection, id: &ModId, digest: &str) -> Result<bool> {
    let end = sqlx::query(
        "UPDATE releases SET fallback = NULL WHERE mod_id = $1 AND digest = $2 AND fallback IS NOT NULL",
    );
    Ok(end.bind(id.as_str()).bind(digest).execute(connection).await?.rows_affected() > 0)
}

impl Store {
    pub async fn pass_probation(&self, id: &ModId, digest: &str) -> Result<()> {
        let mut transaction = self.writers()?.begin().await?;
        // The mod's row is locked first, as in every other change, so that two hosts cannot deadlock.
        raise_generation(&mut transaction, id).await?;
        end(&mut transaction, id, digest).await?;
        self.commit_change(transaction, id).await.map(drop)
    }

    /// Makes `fallback` current, if one is given. If that had not passed its own probation, it takes it up again.
    ///
    /// Returns false, and changes nothing, if the probation is already over or another release is on trial.
    pub async fn fail_probation(
        &self,
        id: &ModId,
        failure: &ProbationFailure,
        fallback: Option<&str>,
    ) -> Result<bool> {
        let mut transaction = self.writers()?.begin().await?;
        let record = sqlx::query(
            "UPDATE mods SET probation_failure = $3 WHERE id = $1 AND current_release = $2 AND candidate_release IS NULL",
        );
        let record =
            record.bind(id.as_str()).bind(&failure.release).bind(serde_json::json!(failure).to_string());
        if record.execute(&mut *transaction).await?.rows_affected() == 0
            || !end(&mut transaction, id, &failure.release).await?
        {
            return Ok(false);
        }
        if let Some(fallback) = fallback {
            propose(&mut transaction, id, fallback, true, Replacement::AtOnce, "").await?;
        }
        self.commit_change(transaction, id).await.map(|_| true)
    }
}
