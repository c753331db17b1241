//! The console's one-time links and sessions, by the hashes of their tokens.

use std::collections::HashMap;

use jiff::Timestamp;
use modhost_common::error::Result;
use modhost_engine::operators::Operator;
use modhost_store::{Store, database::columns::to_json};

use super::SignIn;

/// Adds a session or a link, and deletes those that have expired.
pub async fn add_sign_in(store: &Store, token_hash: &str, is_link: bool, sign_in: &SignIn) -> Result<()> {
    let mut transaction = store.writers()?.begin().await?;
    let sweep = sqlx::query("DELETE FROM sign_ins WHERE expires_micros <= $1");
    sweep.bind(Timestamp::now().as_microsecond()).execute(&mut *transaction).await?;
    let insert = sqlx::query(
        "INSERT INTO sign_ins (token_hash, is_link, expires_micros, operator) VALUES ($1, $2, $3, $4)",
    );
    let insert = insert.bind(token_hash).bind(i64::from(is_link)).bind(sign_in.expires.as_microsecond());
    insert.bind(to_json(&sign_in.operator)).execute(&mut *transaction).await?;
    Ok(transaction.commit().await?)
}

/// Deletes the link. Returns its maker to at most one caller, and only if the link has not expired.
pub async fn use_up_link(store: &Store, token_hash: &str) -> Result<Option<Operator>> {
    let delete = sqlx::query_scalar(
        "DELETE FROM sign_ins WHERE token_hash = $1 AND is_link = 1 AND expires_micros > $2 RETURNING operator",
    );
    let delete = delete.bind(token_hash).bind(Timestamp::now().as_microsecond());
    let stored: Vec<String> = delete.fetch_all(store.writers()?).await?;
    Ok(stored.first().and_then(|json| operator_in(json)))
}

pub async fn sessions(store: &Store) -> Result<HashMap<String, SignIn>> {
    let select =
        sqlx::query_as("SELECT token_hash, expires_micros, operator FROM sign_ins WHERE is_link = 0");
    let rows: Vec<(String, i64, String)> = select.fetch_all(store.readers()?).await?;
    let session = |(hash, micros, json): (String, i64, String)| {
        Some((
            hash,
            SignIn { operator: operator_in(&json)?, expires: Timestamp::from_microsecond(micros).ok()? },
        ))
    };
    Ok(rows.into_iter().filter_map(session).collect())
}

/// A row from before operators had names is that of the holder of `operator.token`.
fn operator_in(json: &str) -> Option<Operator> {
    if json.is_empty() { Some(Operator::ROOT) } else { serde_json::from_str(json).ok() }
}

/// Notes the hash of the operator's token, and ends every session and link if another was noted before.
pub async fn end_sign_ins_of_other_token(store: &Store, token_hash: &str) -> Result<()> {
    const END: &str = "DELETE FROM sign_ins \
        WHERE EXISTS (SELECT 1 FROM meta WHERE name = 'operator_token' AND value <> $1)";
    const NOTE: &str = "INSERT INTO meta (name, value) VALUES ('operator_token', $1) \
        ON CONFLICT (name) DO UPDATE SET value = excluded.value WHERE meta.value <> excluded.value";
    for statement in [END, NOTE] {
        sqlx::query(statement).bind(token_hash).execute(store.writers()?).await?;
    }
    Ok(())
}

/// Ends one session or link, or all of them if there is no hash. Returns how many ended.
pub async fn end_sign_ins(store: &Store, token_hash: Option<&str>) -> Result<u64> {
    let delete = sqlx::query("DELETE FROM sign_ins WHERE $1 IN ('', token_hash)");
    Ok(delete.bind(token_hash.unwrap_or_default()).execute(store.writers()?).await?.rows_affected())
}
