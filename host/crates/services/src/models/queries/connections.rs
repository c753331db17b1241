//! The operator's connections to models.

use modhost_common::error::Result;
use modhost_store::{
    Store,
    database::columns::{from_json, storable, to_json},
    keys::MODEL_KEYS_OWNER,
};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use zeroize::Zeroizing;

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct ConnectionRecord {
    pub id: String,
    pub adapter: String,
    pub url: String,
    /// A request that names none gets the first.
    pub models: Vec<String>,
    pub context_tokens: Option<u64>,
    /// It takes the requests that name no connection.
    pub default: bool,
    pub has_key: bool,
}

/// Lists the connections, with the default one first.
pub async fn connections(store: &Store) -> Result<Vec<ConnectionRecord>> {
    let select =
        sqlx::query_as("SELECT definition, is_default FROM model_connections ORDER BY is_default DESC, id");
    let rows: Vec<(String, i64)> = select.fetch_all(store.readers()?).await?;
    let record = |(at, (definition, _)): (usize, &(String, i64))| {
        Ok(ConnectionRecord { default: at == 0, ..from_json(definition)? })
    };
    rows.iter().enumerate().map(record).collect()
}

pub async fn connection_key(store: &Store, id: &str) -> Result<Option<Zeroizing<String>>> {
    let master_key = store.master_key().await?;
    let select = sqlx::query_scalar("SELECT value FROM mod_values WHERE mod_id = $1 AND name = $2");
    let sealed: Option<String> =
        select.bind(MODEL_KEYS_OWNER).bind(id).fetch_optional(store.readers()?).await?;
    sealed.map(|sealed| master_key.open(MODEL_KEYS_OWNER, id, &sealed)).transpose()
}

/// With no `key`, the stored one stays if the record says that it has one.
pub async fn put_connection(store: &Store, record: &ConnectionRecord, key: Option<&str>) -> Result<()> {
    let master_key = if key.is_some() { Some(store.master_key().await?) } else { None };
    let mut transaction = store.writers()?.begin().await?;
    if record.default {
        sqlx::query("UPDATE model_connections SET is_default = 0").execute(&mut *transaction).await?;
    }
    let upsert = sqlx::query(
        "INSERT INTO model_connections (id, definition, is_default) VALUES ($1, $2, $3) \
         ON CONFLICT (id) DO UPDATE SET definition = $2, is_default = $3",
    );
    upsert
        .bind(&record.id)
        .bind(to_json(record))
        .bind(i64::from(record.default))
        .execute(&mut *transaction)
        .await?;
    if key.is_some() || !record.has_key {
        sqlx::query(DELETE_KEY).bind(MODEL_KEYS_OWNER).bind(&record.id).execute(&mut *transaction).await?;
    }
    if let (Some(master_key), Some(key)) = (&master_key, key) {
        let insert = sqlx::query(
            "INSERT INTO mod_values (mod_id, snapshot, kind, name, value) VALUES ($1, -1, 'secret', $2, $3)",
        );
        insert
            .bind(MODEL_KEYS_OWNER)
            .bind(&record.id)
            .bind(master_key.seal(MODEL_KEYS_OWNER, &record.id, key))
            .execute(&mut *transaction)
            .await?;
    }
    Ok(transaction.commit().await?)
}

/// It needs no master key, so that an operator who has lost that can start again.
pub async fn delete_connection(store: &Store, id: &str) -> Result<bool> {
    let id = storable(id);
    let mut transaction = store.writers()?.begin().await?;
    sqlx::query(DELETE_KEY).bind(MODEL_KEYS_OWNER).bind(&id).execute(&mut *transaction).await?;
    let delete = sqlx::query("DELETE FROM model_connections WHERE id = $1").bind(&id);
    let existed = delete.execute(&mut *transaction).await?.rows_affected() > 0;
    transaction.commit().await?;
    Ok(existed)
}

const DELETE_KEY: &str = "DELETE FROM mod_values WHERE mod_id = $1 AND name = $2";
