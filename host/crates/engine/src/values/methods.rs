//! The methods by which an instance reads and writes its own mod's settings and secrets.

use std::sync::Arc;

use modhost_protocol::{
    manifest::check_key,
    messages::{SetValue, ValueKind, ValueReply, ValueRequest},
    peer::Fault,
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

    pub async fn set(&self, kind: ValueKind, SetValue { key, value, expect }: SetValue) -> Result<(), Fault> {
        self.values.set(kind, &key, &value, expect.as_ref(), self.author()).await?;
        Ok(())
    }

    pub async fn serve(&self, request: Result<ValueRequest, Fault>) -> Result<ValueReply, Fault> {
        let values = &self.values;
        Ok(match request? {
            ValueRequest::GetSetting(key) => ValueReply::Setting(values.setting(&key).await?),
            ValueRequest::HasSetting(key) => {
                ValueReply::Found(check_key(&key).is_ok() && values.has(ValueKind::Setting, &key).await?)
            }
            ValueRequest::ListSettings => ValueReply::Settings(values.settings().await?),
            ValueRequest::GetSecret(key) => {
                ValueReply::Secret(values.secret(&key).await?.as_deref().cloned())
            }
            ValueRequest::HasSecret(key) => ValueReply::Found(values.has_secret(&key).await?),
            ValueRequest::Delete(kind, key) => {
                ValueReply::Found(values.delete(kind, &key, self.author()).await?.existed)
            }
        })
    }
}
