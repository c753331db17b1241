//! Named operators' tokens, by their hashes.

use std::collections::HashMap;

use jiff::Timestamp;
use modhost_common::error::Result;
use modhost_store::{Store, database::columns::storable};
use sqlx::Row;

use super::TokenInfo;

pub async fn tokens(store: &Store) -> Result<HashMap<String, TokenInfo>> {
    let select =
        sqlx::query("SELECT name, role, token_hash, created_micros, expires_micros FROM operator_tokens");
    let time = |micros| Timestamp::from_microsecond(micros).unwrap_or_default();
    let mut tokens = HashMap::new();
    for row in select.fetch_all(store.readers()?).await? {
        // A role of a later version gives no rights here.
        let Ok(role) = serde_json::from_value(row.try_get::<String, _>("role")?.into()) else { continue };
        let info = TokenInfo {
            name: row.try_get("name")?,
            role,
            created_at: time(row.try_get("created_micros")?),
            expires_at: row.try_get::<Option<i64>, _>("expires_micros")?.map(time),
        };
        tokens.insert(row.try_get("token_hash")?, info);
    }
    Ok(tokens)
}

/// Returns false if the name has a token that has not expired.
pub async fn add(store: &Store, info: &TokenInfo, token_hash: &str) -> Result<bool> {
    let upsert = sqlx::query(
        "INSERT INTO operator_tokens (name, role, token_hash, created_micros, expires_micros) \
         VALUES ($1, $2, $3, $4, NULLIF($5, 0)) \
         ON CONFLICT (name) DO UPDATE SET role = excluded.role, token_hash = excluded.token_hash, \
             created_micros = excluded.created_micros, expires_micros = excluded.expires_micros \
         WHERE operator_tokens.expires_micros <= excluded.created_micros",
    );
    let upsert = upsert.bind(&info.name).bind(info.role.name()).bind(token_hash);
    let upsert = upsert
        .bind(info.created_at.as_microsecond())
        .bind(info.expires_at.map_or(0, Timestamp::as_microsecond));
    Ok(upsert.execute(store.writers()?).await?.rows_affected() > 0)
}

pub async fn remove(store: &Store, name: &str) -> Result<bool> {
    let delete = sqlx::query("DELETE FROM operator_tokens WHERE name = $1").bind(storable(name));
    Ok(delete.execute(store.writers()?).await?.rows_affected() > 0)
}
