//! Stores releases' archives by digest, for the hosts that lack the files.

use modhost_common::error::{Code, Result};
use modhost_protocol::ModId;
use tokio::io::{AsyncRead, AsyncReadExt};

use super::Fleet;

const PART_BYTES: u64 = 1024 * 1024;

impl Fleet {
    pub async fn has_package(&self, id: &ModId, digest: &str) -> Result<bool> {
        let select = sqlx::query("SELECT 1 FROM packages WHERE mod_id = $1 AND digest = $2 AND part = 0");
        Ok(select.bind(id.as_str()).bind(digest).fetch_optional(self.pool()?).await?.is_some())
    }

    pub async fn insert_package(
        &self,
        id: &ModId,
        digest: &str,
        mut archive: impl AsyncRead + Unpin,
    ) -> Result<()> {
        let mut transaction = self.pool()?.begin().await?;
        for part in 0_i64.. {
            let mut bytes = Vec::new();
            let read = (&mut archive).take(PART_BYTES).read_to_end(&mut bytes).await;
            if read.map_err(|why| Code::Internal.because(format!("cannot read the packed `{id}`: {why}")))?
                == 0
            {
                break;
            }
            let insert =
                sqlx::query("INSERT INTO packages (mod_id, digest, part, bytes) VALUES ($1, $2, $3, $4)");
            insert.bind(id.as_str()).bind(digest).bind(part).bind(bytes).execute(&mut *transaction).await?;
        }
        Ok(transaction.commit().await?)
    }

    pub async fn read_package_part(&self, id: &ModId, digest: &str, part: i64) -> Result<Option<Vec<u8>>> {
        let select =
            sqlx::query_scalar("SELECT bytes FROM packages WHERE mod_id = $1 AND digest = $2 AND part = $3");
        Ok(select.bind(id.as_str()).bind(digest).bind(part).fetch_optional(self.pool()?).await?)
    }

    pub(crate) async fn delete_unused_packages(&self, id: &ModId) -> Result<()> {
        let delete = sqlx::query(
            "DELETE FROM packages WHERE mod_id = $1 AND digest NOT IN (SELECT digest FROM releases WHERE mod_id = $1)",
        );
        delete.bind(id.as_str()).execute(self.pool()?).await?;
        Ok(())
    }
}
