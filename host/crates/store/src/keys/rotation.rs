//! Moving every secret to a new master key.
//!
//! The new key is saved beside the old, the secrets move in one transaction, and then the new key replaces the
//! old. Wherever that is cut short, one of the two opens every secret, and the next start keeps that one.

use modhost_common::error::{Code, Result};
use sqlx::{Row, any::AnyRow};

use super::sealing::MasterKey;
use crate::{Store, values::LIVE};

struct SecretRow {
    mod_id: String,
    snapshot: i64,
    name: String,
    sealed: String,
}

impl SecretRow {
    fn from_row(row: &AnyRow) -> sqlx::Result<Self> {
        Ok(Self {
            mod_id: row.try_get("mod_id")?,
            snapshot: row.try_get("snapshot")?,
            name: row.try_get("name")?,
            sealed: row.try_get("value")?,
        })
    }
}

impl Store {
    /// Returns how many secrets are in use. A key from a variable is replaced only by a `supplied` one.
    pub async fn rotate_key(&self, supplied: Option<&str>) -> Result<usize> {
        self.check_alone().await?;
        let home = &self.0.key_home;
        let next_home = self.0.key_home.next();
        let new = match supplied {
            Some(text) => MasterKey::from_base64(text).ok_or_else(|| {
                Code::InvalidArguments
                    .because("the new key is not 32 bytes in base64")
                    .fix("`openssl rand -base64 32` makes one")
            })?,
            None if next_home.is_some() => MasterKey::generate(),
            None => {
                return Err(Code::InvalidArguments
                    .because("the master key comes from MODHOST_MASTER_KEY, where modhost cannot put a new one")
                    .fix("give the new key in MODHOST_NEW_MASTER_KEY, then make it the value of MODHOST_MASTER_KEY"));
            }
        };
        let mut slot = self.0.key.write().await;
        let old = match (&*slot, &next_home) {
            (Some(key), None) => key.clone(),
            // Finishes an earlier rotation first, whose new key would otherwise be overwritten.
            _ => self.load_master_key().await?,
        };
        if old.to_base64() == new.to_base64() {
            return Err(Code::InvalidArguments.because("the new key is the one in use").fix("make another"));
        }
        if let Some(next_home) = &next_home {
            // If the outcome of the commit is unknown, the next use finds out which key fits.
            *slot = None;
            next_home.write(&new).await?;
        }
        let count = self.reseal(&old, &new).await?;
        *slot = Some(new.clone());
        if let Some(next_home) = next_home {
            home.write(&new).await?;
            next_home.remove().await?;
        }
        Ok(count)
    }

    pub(crate) async fn reseal(&self, old: &MasterKey, new: &MasterKey) -> Result<usize> {
        let mut transaction = self.writers()?.begin().await?;
        sqlx::query(
            "UPDATE mods SET revision = revision + 1 WHERE id IN (SELECT mod_id FROM mod_values WHERE kind = 'secret')",
        )
        .execute(&mut *transaction)
        .await?;
        let select =
            sqlx::query("SELECT mod_id, snapshot, name, value FROM mod_values WHERE kind = 'secret'");
        let rows = select.fetch_all(&mut *transaction).await?;
        let secrets = rows.iter().map(SecretRow::from_row).collect::<sqlx::Result<Vec<_>>>()?;
        for SecretRow { mod_id, snapshot, name, sealed } in &secrets {
            sqlx::query(
                "UPDATE mod_values SET value = $4, revision = COALESCE((SELECT revision FROM mods WHERE id = $1), 0) \
                 WHERE mod_id = $1 AND snapshot = $2 AND kind = 'secret' AND name = $3",
            )
            .bind(mod_id.as_str())
            .bind(snapshot)
            .bind(name.as_str())
            .bind(new.seal(mod_id, name, &old.open(mod_id, name, sealed)?))
            .execute(&mut *transaction)
            .await?;
        }
        transaction.commit().await?;
        Ok(secrets.iter().filter(|secret| secret.snapshot == LIVE).count())
    }

    /// Fails if other hosts are running, since they would go on sealing secrets with the old key.
    async fn check_alone(&self) -> Result<()> {
        let own_id = self.coordination().host_id();
        let hosts = self.coordination().hosts().await?;
        let others = hosts.into_iter().filter(|host| !host.is_lost && Some(host.id.as_str()) != own_id);
        let names: Vec<_> = others.map(|host| host.name).collect();
        if names.is_empty() {
            return Ok(());
        }
        Err(Code::Conflict
            .because(format!("other hosts of the fleet use the master key: {}", names.join(", ")))
            .fix("stop them, rotate it, and start them with the new key"))
    }
}
