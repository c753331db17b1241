//! The points and services that an application has declared over HTTP. Every host keeps a copy of them.

use modhost_common::error::{Code, Result};
use serde::{Serialize, de::DeserializeOwned};

use crate::{
    Store,
    database::columns::{from_json, to_json},
};

const MAX_OF_A_KIND: usize = 1000;
const MAX_BYTES: usize = 256 * 1024;

impl Store {
    pub async fn declarations<T: DeserializeOwned>(&self, kind: &str) -> Result<Vec<(String, T)>> {
        let select = sqlx::query_as("SELECT name, declaration FROM declarations WHERE kind = $1");
        let rows: Vec<(String, String)> = select.bind(kind).fetch_all(self.readers()?).await?;
        rows.into_iter().map(|(name, json)| Ok((name, from_json(&json)?))).collect()
    }

    /// Returns once every host has it.
    pub async fn declare(&self, kind: &str, name: &str, declaration: &impl Serialize) -> Result<()> {
        let json = to_json(declaration);
        if json.len() > MAX_BYTES {
            return Err(Code::TooLarge
                .because(format!("a {kind}'s declaration has at most {MAX_BYTES} bytes"))
                .fix("shorten it"));
        }
        let change = async {
            let others =
                sqlx::query_scalar("SELECT COUNT(*) FROM declarations WHERE kind = $1 AND name <> $2");
            let others: i64 = others.bind(kind).bind(name).fetch_one(self.readers()?).await?;
            if others.unsigned_abs() >= MAX_OF_A_KIND as u64 {
                return Err(Code::TooLarge
                    .because(format!("a host has at most {MAX_OF_A_KIND} {kind}s"))
                    .fix("delete some"));
            }
            let upsert = sqlx::query(
                "INSERT INTO declarations (kind, name, declaration) VALUES ($1, $2, $3) \
                 ON CONFLICT (kind, name) DO UPDATE SET declaration = excluded.declaration",
            );
            upsert.bind(kind).bind(name).bind(&json).execute(self.writers()?).await?;
            Ok(())
        };
        self.edit_cached(change).await
    }

    /// Returns whether there was one.
    pub async fn undeclare(&self, kind: &str, name: &str) -> Result<bool> {
        let delete =
            sqlx::query("DELETE FROM declarations WHERE kind = $1 AND name = $2").bind(kind).bind(name);
        self.edit_cached(async { Ok(delete.execute(self.writers()?).await?.rows_affected() > 0) }).await
    }
}
