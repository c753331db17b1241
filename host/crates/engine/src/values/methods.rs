//! A mod's settings and secrets, as its own instance calls for them.

use std::{collections::BTreeMap, sync::Arc};

use async_trait::async_trait;
use jsonrpsee::core::RpcResult;
use modhost_protocol::{
    RawJson,
    contract::{ValuesServer, code, fault},
    messages::{SetValue, ValueKind},
};

use super::{Author, Values};
use crate::instance::Instance;

#[derive(Clone)]
pub struct OwnValues {
    pub values: Values,
    pub instance: Arc<Instance>,
}

impl OwnValues {
    fn author(&self) -> Author {
        if self.instance.is_activating() { Author::ActivatingMod } else { Author::Mod }
    }

    pub async fn set(&self, kind: ValueKind, set: serde_json::Result<SetValue>) -> RpcResult<()> {
        let malformed = |why| fault(code::INVALID_PARAMS, format!("it takes {{key, value, expect?}}: {why}"));
        let SetValue { key, value, expect } = set.map_err(malformed)?;
        self.values.set(kind, &key, &value, expect.as_ref(), self.author()).await?;
        Ok(())
    }
}

#[async_trait]
impl ValuesServer for OwnValues {
    async fn get_setting(&self, key: String) -> RpcResult<RawJson> {
        Ok(self.values.setting(&key).await?)
    }

    async fn has_setting(&self, key: String) -> RpcResult<bool> {
        Ok(self.values.store.has_value(self.values.release.id(), ValueKind::Setting, &key).await?)
    }

    async fn delete_setting(&self, key: String) -> RpcResult<bool> {
        Ok(self.values.delete(ValueKind::Setting, &key, self.author()).await?.existed)
    }

    async fn list_settings(&self) -> RpcResult<BTreeMap<String, RawJson>> {
        Ok(self.values.settings().await?)
    }

    async fn get_secret(&self, key: String) -> RpcResult<Option<String>> {
        Ok(self.values.secret(&key).await?.as_deref().cloned())
    }

    async fn has_secret(&self, key: String) -> RpcResult<bool> {
        Ok(self.values.has_secret(&key).await?)
    }

    async fn clear_secret(&self, key: String) -> RpcResult<bool> {
        Ok(self.values.delete(ValueKind::Secret, &key, self.author()).await?.existed)
    }
}
