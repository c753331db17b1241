//! Generations that a mod has submitted, to read later.

use jiff::Timestamp;
use modhost_common::error::Result;
use modhost_protocol::{ModId, services::Generation};
use modhost_store::{
    Store,
    database::{
        columns,
        columns::{from_json, storable, to_json},
    },
};

const KEPT: i64 = 1000;

pub struct SubmissionRecord {
    pub request_hash: String,
    pub is_overdue: bool,
    pub generation: Option<Generation>,
}

/// False if the mod has one of this id.
pub async fn add_submission(
    store: &Store,
    mod_id: &ModId,
    id: &str,
    request_hash: &str,
    deadline: Timestamp,
) -> Result<bool> {
    let mut transaction = store.writers()?.begin().await?;
    let insert = sqlx::query(
        "INSERT INTO submissions (mod_id, id, request_hash, created_micros, deadline_micros, generation) \
         VALUES ($1, $2, $3, $4, $5, '') ON CONFLICT DO NOTHING",
    );
    let insert = insert.bind(mod_id.as_str()).bind(id).bind(request_hash).bind(columns::now());
    let is_new = insert.bind(deadline.as_microsecond()).execute(&mut *transaction).await?.rows_affected() > 0;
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
    store: &Store,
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
        .execute(store.writers()?)
        .await?;
    Ok(())
}

pub async fn submission(store: &Store, mod_id: &ModId, id: &str) -> Result<Option<SubmissionRecord>> {
    let select = sqlx::query_as(
        "SELECT request_hash, deadline_micros, generation FROM submissions WHERE mod_id = $1 AND id = $2",
    );
    let row: Option<(String, i64, String)> =
        select.bind(mod_id.as_str()).bind(storable(id)).fetch_optional(store.readers()?).await?;
    let Some((request_hash, deadline, generation)) = row else { return Ok(None) };
    let generation =
        Some(generation).filter(|text| !text.is_empty()).map(|text| from_json(&text)).transpose()?;
    Ok(Some(SubmissionRecord { request_hash, is_overdue: deadline < columns::now(), generation }))
}

/// For a store that no other host can have: what the host before was generating is over.
pub async fn release_claims(store: &Store) -> Result<()> {
    const STEPS: [&str; 2] = [
        "UPDATE submissions SET deadline_micros = 0 WHERE generation = '' AND deadline_micros > 0",
        "UPDATE model_usage SET reserved_tokens = 0 WHERE reserved_tokens <> 0",
    ];
    let mut transaction = store.writers()?.begin().await?;
    for step in STEPS {
        sqlx::query(step).execute(&mut *transaction).await?;
    }
    Ok(transaction.commit().await?)
}
