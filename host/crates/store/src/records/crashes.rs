//! Crash records, which log rotation cannot erase.

use modhost_common::error::Result;
use modhost_protocol::ModId;

use crate::Store;

const KEPT: i64 = 100;

impl Store {
    pub async fn add_crash(&self, id: &ModId, at: jiff::Timestamp, json: &str) -> Result<()> {
        let mut transaction = self.writers()?.begin().await?;
        let insert = sqlx::query("INSERT INTO crashes (mod_id, at_micros, description) VALUES ($1, $2, $3)");
        insert.bind(id.as_str()).bind(at.as_microsecond()).bind(json).execute(&mut *transaction).await?;
        let trim = sqlx::query(
            "DELETE FROM crashes WHERE mod_id = $1 AND at_micros <= ( \
                 SELECT at_micros FROM crashes WHERE mod_id = $1 ORDER BY at_micros DESC LIMIT 1 OFFSET $2)",
        );
        trim.bind(id.as_str()).bind(KEPT).execute(&mut *transaction).await?;
        Ok(transaction.commit().await?)
    }

    /// As JSON, newest first.
    pub async fn crashes(&self, id: &ModId) -> Result<Vec<String>> {
        let select =
            sqlx::query_scalar("SELECT description FROM crashes WHERE mod_id = $1 ORDER BY at_micros DESC");
        Ok(select.bind(id.as_str()).fetch_all(self.readers()?).await?)
    }
}
