//! Generations that a mod has submitted, to read later.

use jiff::Timestamp;
use modhost_protocol::{ModId, services::Generation};

use super::{
    Store,
    columns::{self, from_json, to_json},
    storable,
};
use crate::error::Result;

const KEPT: i64 = 1000;

pub struct SubmissionRecord {
    pub request_hash: String,
    pub is_overdue: bool,
    pub generation: Option<Generation>,
}

impl Store {
    /// False if the mod has one of this id.
    pub async fn add_submission(
        &self,
        mod_id: &ModId,
        id: &str,
        request_hash: &str,
        deadline: Timestamp,
    ) -> Result<bool> {
        let mut transaction = self.writers()?.begin().await?;
        let insert = sqlx::query(
            "INSERT INTO submissions (mod_id, id, request_hash, created_micros, deadline_micros, generation) \
             VALUES ($1, $2, $3, $4, $5, '') ON CONFLICT DO NOTHING",
        );
        let insert = insert.bind(mod_id.as_str()).bind(id).bind(request_hash).bind(columns::now());
        let is_new =
            insert.bind(deadline.as_microsecond()).execute(&mut *transaction).await?.rows_affected() > 0;
        let trim = sqlx::query(
            "DELETE FROM submissions WHERE mod_id = $1 AND (generation <> '' OR deadline_micros < $3) AND created_micros <= ( \
                 SELECT created_micros FROM submissions WHERE mod_id = $1 ORDER BY created_micros DESC LIMIT 1 OFFSET $2)",
        );
        trim.bind(mod_id.as_str()).bind(KEPT).bind(columns::now()).execute(&mut *transaction).await?;
        transaction.commit().await?;
        Ok(is_new)
    }

    /// With no generation, it was interrupted.
    pub async fn end_submission(
        &self,
        mod_id: &ModId,
        id: &str,
        generation: Option<&Generation>,
    ) -> Result<()> {
        let update = sqlx::query(
            "UPDATE submissions SET generation = $3, deadline_micros = 0 WHERE mod_id = $1 AND id = $2",
        );
        update
            .bind(mod_id.as_str())
            .bind(id)
            .bind(generation.map(to_json).unwrap_or_default())
            .execute(self.writers()?)
            .await?;
        Ok(())
    }

    pub async fn submission(&self, mod_id: &ModId, id: &str) -> Result<Option<SubmissionRecord>> {
        let select = sqlx::query_as(
            "SELECT request_hash, deadline_micros, generation FROM submissions WHERE mod_id = $1 AND id = $2",
        );
        let row: Option<(String, i64, String)> =
            select.bind(mod_id.as_str()).bind(storable(id)).fetch_optional(self.readers()?).await?;
        let Some((request_hash, deadline, generation)) = row else { return Ok(None) };
        let generation =
            Some(generation).filter(|text| !text.is_empty()).map(|text| from_json(&text)).transpose()?;
        Ok(Some(SubmissionRecord { request_hash, is_overdue: deadline < columns::now(), generation }))
    }
}
