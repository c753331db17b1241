//! The secrets that a mod keeps for each user.
//!
//! They are in the mod's storage, since there may be as many as there are users. One ordinary secret of the mod's is the
//! key that seals them, so a backup and a new master key need to know nothing of them.

use std::sync::Arc;

use modhost_common::{
    error::{Code, Result},
    util::token::hash,
};
use modhost_protocol::{
    RawJson,
    contract::{code, fault},
    messages::{SetValue, ValueKind, ValueReply, ValueRequest},
    peer::Fault,
    storage::{Change, Write},
};
use modhost_store::{keys::MasterKey, storage::Space};
use zeroize::Zeroizing;

use super::{Author, Values, check_size, checked, secret_text};
use crate::{storage::ModStorage, users::CallingUser};

const SEALING_KEY: &str = "modhost.user-secrets-key";

pub struct UserSecrets {
    pub values: Values,
    pub storage: Arc<ModStorage>,
    pub user: CallingUser,
}

impl UserSecrets {
    pub async fn serve(&self, request: Result<ValueRequest, Fault>) -> Result<ValueReply, Fault> {
        Ok(match request? {
            ValueRequest::GetSecret(key) => ValueReply::Secret(self.read(&key).await?.0.as_deref().cloned()),
            ValueRequest::HasSecret(key) => ValueReply::Found(self.read(&key).await?.0.is_some()),
            ValueRequest::Delete(ValueKind::Secret, key) => {
                let existed = self.read(&key).await?.0.is_some();
                self.write(Change { key, delete: Some(true), ..Change::default() }).await?;
                ValueReply::Found(existed)
            }
            _ => return Err(fault(code::INVALID_PARAMS, "a user has no settings")),
        })
    }

    pub async fn set(&self, SetValue { key, value, expect }: SetValue) -> Result<()> {
        let secret = secret_text(checked(&key)?, &value)?;
        check_size("secret", &key, &secret, self.values.config.limits().secret_bytes)?;
        self.values.log.users_masks.add_for_a_while(&secret);
        let mut if_version = None;
        if let Some(expected) = expect {
            let (stored, version) = self.read(&key).await?;
            if expected.parse::<Option<String>>().ok() != Some(stored.as_deref().cloned()) {
                return Err(Code::Conflict
                    .because("the stored value is not the expected one")
                    .fix("read it again"));
            }
            if_version = Some(version);
        }
        let sealed =
            self.sealing_key().await?.seal(self.values.release.id().as_str(), &self.owner(&key), &secret);
        let value = RawJson::from_value(&sealed).ok();
        self.write(Change { key, value, if_version, ..Change::default() }).await
    }

    /// The secret, and its version in the storage. One whose sealing key was cleared is gone.
    async fn read(&self, key: &str) -> Result<(Option<Zeroizing<String>>, Option<u64>)> {
        let Some(stored) = self.storage.reader().get(&self.space(), checked(key)?).await? else {
            return Ok((None, None));
        };
        let sealed: String = stored.value.parse().unwrap_or_default();
        let sealing_key = self.stored_key().await?.filter(|sealing_key| sealing_key.has_sealed(&sealed));
        let open = |sealing_key: MasterKey| {
            sealing_key.open(self.values.release.id().as_str(), &self.owner(key), &sealed)
        };
        let secret = sealing_key.map(open).transpose()?;
        secret.iter().for_each(|secret| self.values.log.users_masks.add_for_a_while(secret));
        Ok((secret, Some(stored.version)))
    }

    async fn write(&self, change: Change) -> Result<()> {
        self.storage.write(&self.space(), &Write { changes: vec![change] }, Some(&self.user)).await
    }

    async fn sealing_key(&self) -> Result<MasterKey> {
        loop {
            if let Some(key) = self.stored_key().await? {
                return Ok(key);
            }
            let new = RawJson::from_value(MasterKey::generate().to_base64().as_str())
                .unwrap_or_else(|_| RawJson::null());
            match self
                .values
                .set(ValueKind::Secret, SEALING_KEY, &new, Some(&RawJson::null()), Author::Mod)
                .await
            {
                // Another call was first.
                Err(error) if error.code == Code::Conflict => {}
                outcome => _ = outcome?,
            }
        }
    }

    async fn stored_key(&self) -> Result<Option<MasterKey>> {
        let damaged = || {
            Code::Internal
                .because(format!(
                    "the secret `{SEALING_KEY}`, which seals the users' secrets, was overwritten"
                ))
                .fix("restore a backup, or clear it and let the users set theirs again")
        };
        let stored = self.values.secret(SEALING_KEY).await?;
        stored.map(|text| MasterKey::from_base64(&text).ok_or_else(damaged)).transpose()
    }

    fn space(&self) -> Space {
        Space::of_secrets(&self.user.id)
    }

    /// It is sealed in, so that a row which is moved to another user or key does not open.
    fn owner(&self, key: &str) -> String {
        format!("{}/{key}", hash(&self.user.id))
    }
}
