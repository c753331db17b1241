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
use sqlx::{Row, any::AnyRow};

const KEPT: i64 = 1000;

pub struct SubmissionRecord {
    pub request_hash: String,
    pub is_overdue: bool,
    pub generation: Option<Generation>,
}

/// Returns false if the mod already has a submission with this id.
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

/// Stores the result. No `generation` means that the submission was interrupted.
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
    let select = sqlx::query(
        "SELECT request_hash, deadline_micros, generation FROM submissions WHERE mod_id = $1 AND id = $2",
    );
    let row = select.bind(mod_id.as_str()).bind(storable(id)).fetch_optional(store.readers()?).await?;
    row.as_ref().map(submission_record).transpose()
}

/// Ends the previous host's submissions and frees its reserved tokens. Only for a store with a single host.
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

fn submission_record(row: &AnyRow) -> Result<SubmissionRecord> {
    let generation: String = row.try_get("generation")?;
    Ok(SubmissionRecord {
        request_hash: row.try_get("request_hash")?,
        is_overdue: row.try_get::<i64, _>("deadline_micros")? < columns::now(),
        generation: if generation.is_empty() { None } else { Some(from_json(&generation)?) },
    })
}
