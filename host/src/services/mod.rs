//! What a mod may ask of its host. The connection decides which mod asks: no parameter can name another.

mod values;

use std::{collections::BTreeMap, sync::Arc};

use futures_util::{FutureExt, future::BoxFuture};
use jsonrpsee::core::{RpcResult, async_trait, server::Methods};
use modhost_protocol::{
    RawJson,
    contract::{ValuesServer, code, fault, method},
    messages::{SetValue, ValueKind},
    peer::{Answer, Fault, Responder},
};
pub use values::{Author, Values};

use crate::{
    error::{Code, Error},
    runtime::{Instance, Services},
};

/// The services of one instance.
pub fn for_instance(values: Values, instance: Arc<Instance>) -> Arc<dyn Services> {
    let own = OwnValues { values, instance };
    Arc::new(Table { methods: own.clone().into_rpc().into(), own })
}

struct Table {
    methods: Methods,
    own: OwnValues,
}

#[derive(Clone)]
struct OwnValues {
    values: Values,
    instance: Arc<Instance>,
}

impl Services for Table {
    fn request(&self, method: &str, params: &str, responder: Responder) -> BoxFuture<'static, Answer> {
        let kind = match method {
            method::SET_SETTING => ValueKind::Setting,
            method::SET_SECRET => ValueKind::Secret,
            _ => return responder.dispatch(&self.methods, method, params),
        };
        let (own, set) = (self.own.clone(), serde_json::from_str(params));
        async move { responder.answer(own.set(kind, set).await) }.boxed()
    }
}

impl OwnValues {
    fn author(&self) -> Author {
        if self.instance.is_activating() { Author::ActivatingMod } else { Author::Mod }
    }

    async fn set(&self, kind: ValueKind, set: serde_json::Result<SetValue>) -> RpcResult<()> {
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

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        let code = match error.code {
            Code::InvalidArguments | Code::InvalidJson => code::INVALID_PARAMS,
            Code::Conflict => code::CONFLICT,
            Code::TooLarge => code::TOO_LARGE,
            _ => code::FAILED,
        };
        fault(code, error.to_string())
    }
}
