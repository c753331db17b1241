//! An application's own services.

use std::{collections::BTreeMap, fmt, sync::Arc};

use async_trait::async_trait;
use futures_util::{FutureExt, future::BoxFuture};
use modhost_common::error::{Code, Error, Result};
use modhost_engine::engine::{HostService, MethodCall, Provider, Reply, reply};
use modhost_protocol::{
    Caller,
    services::{
        ServiceError, check_name,
        wire::{BUILT_IN, OwnCall},
    },
    text::{excerpt, shorten},
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;

/// The prefixes of the protocol's other methods, which a service's name must not collide with.
const RESERVED: [&str; 7] = ["settings", "secrets", "registrations", "storage", "mods", "sockets", "body"];

type Handler = dyn Fn(ServiceCall, Value) -> BoxFuture<'static, Result<Value, ServiceError>> + Send + Sync;

/// Methods of the application's, for the mods that have its name in `permissions.services`.
///
/// ```
/// use modhost::{Service, ServiceCall, ServiceError};
///
/// async fn price(_: ServiceCall, item: String) -> Result<u32, ServiceError> {
///     (item == "tea").then_some(250).ok_or_else(|| ServiceError::new("no_such_item", "we sell only tea"))
/// }
///
/// // A mod calls it as `shop.price`.
/// let shop = Service::new("shop").method("price", price);
/// ```
#[derive(Clone)]
#[must_use]
pub struct Service {
    name: String,
    methods: BTreeMap<String, Arc<Handler>>,
}

/// Who calls a method of a [`Service`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ServiceCall {
    /// The mod. Its connection decides this, so it cannot be forged.
    pub mod_id: String,
    /// Whom the mod acts for: the caller of the call that it is serving, with the mod at the end of `via`. Outside a
    /// call, it is the mod itself. The host alone sets it.
    pub caller: Caller,
}

impl Service {
    /// A service with no methods yet. Its name holds no `.`, and is not that of one of the host's.
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: name.into(), methods: BTreeMap::new() }
    }

    /// Adds a method. An input that is not an `I` is refused before it is called.
    ///
    /// Its future is dropped when the mod cancels it or ends, when the call that it serves is cancelled, or after
    /// the mod's `timeouts.callMs`. A panic fails that call alone.
    pub fn method<I, O, F>(
        mut self,
        name: impl Into<String>,
        handler: impl Fn(ServiceCall, I) -> F + Send + Sync + 'static,
    ) -> Self
    where
        I: DeserializeOwned,
        O: Serialize,
        F: Future<Output = Result<O, ServiceError>> + Send + 'static,
    {
        let untyped = move |call, input| {
            let unfit = |why: serde_json::Error| {
                ServiceError::new(
                    "invalid_arguments",
                    format!("the input does not fit: {}", shorten(&why.to_string(), 300)),
                )
            };
            let answering = serde_json::from_value(input).map(|input| handler(call, input)).map_err(unfit);
            async {
                serde_json::to_value(answering?.await?)
                    .map_err(|why| ServiceError::new("internal", why.to_string()))
            }
            .boxed()
        };
        self.methods.insert(name.into(), Arc::new(untyped));
        self
    }
}

impl fmt::Debug for Service {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Service").field("name", &self.name).field("methods", &self.methods.keys()).finish()
    }
}

pub fn check_names(services: &[Service]) -> Result<()> {
    for (at, Service { name, methods }) in services.iter().enumerate() {
        let is_taken = BUILT_IN.contains(&name.as_str())
            || RESERVED.contains(&name.as_str())
            || services[..at].iter().any(|other| other.name == *name);
        let why = match std::iter::once(name).chain(methods.keys()).try_for_each(|name| check_name(name)) {
            Err(rule) => rule,
            Ok(()) if name.contains('.') => "a service's name holds no `.`",
            Ok(()) if is_taken => "the host already has one of that name",
            Ok(()) => continue,
        };
        return Err(Code::InvalidConfig
            .because(format!("the service `{}` cannot be added: {why}", excerpt(name)))
            .fix("rename it"));
    }
    Ok(())
}

/// A [`Service`] as the engine sees it. A newtype, so that the engine's trait stays out of the public API.
pub struct ApplicationService(pub Service);

#[async_trait]
impl HostService for ApplicationService {
    fn name(&self) -> Option<&str> {
        Some(&self.0.name)
    }

    fn provider(&self) -> Provider {
        Provider::Application { methods: self.0.methods.keys().cloned().collect() }
    }

    fn is_slow(&self, _: &str) -> bool {
        true
    }

    async fn call(self: Arc<Self>, call: MethodCall) -> Reply {
        let MethodCall { context, method, cancelled, .. } = &call;
        let Some(handler) = method.split_once('.').and_then(|(_, name)| self.0.methods.get(name)) else {
            return call.no_such_method();
        };
        let OwnCall { input } = call.parse()?;
        let calling = tokio::time::timeout(
            context.call_timeout,
            handler(ServiceCall { mod_id: context.mod_id.to_string(), caller: call.caller() }, input),
        );
        let late = |_| {
            let limit = context.call_timeout.as_millis();
            Code::Timeout.because(format!("`{method}` did not answer within {limit} ms (timeouts.callMs)"))
        };
        reply(cancelled.run_until_cancelled(calling).await.ok_or_else(Error::cancelled)?.map_err(late)??)
    }
}
