//! The one trait through which a feature plugs into the engine.

use std::{any::Any, collections::HashMap, path::Path, sync::Arc, time::Duration};

use async_trait::async_trait;
use axum::Router;
use futures_util::future::BoxFuture;
use modhost_common::error::{Code, Error, Result};
use modhost_protocol::{
    Caller, ModId,
    contract::{code, fault},
    mods::caller_through,
    peer::Fault,
    text::{excerpt, shorten},
};
use parking_lot::Mutex;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::value::RawValue;
use tokio_util::sync::CancellationToken;

use super::{Engine, verb::Verbs};
use crate::{
    dispatch::ModDispatcher,
    dispatch::{Dispatcher, Request, TransactionalCall},
    identity::IdentityProvider,
    instance::{Adapter, Instance},
    operators::Operator,
    storage::{Admission, Transaction},
};

pub type Reply = Result<Box<RawValue>, Fault>;

/// A feature of the host. It implements the parts that it has: methods for mods, verbs for operators, routes of its
/// own, a worker, tokens, or a protocol in which mods can be spoken to.
#[async_trait]
pub trait HostService: Any + Send + Sync {
    /// Its name in a mod's `permissions.services`, with which its methods begin. `None` if mods do not use it.
    fn name(&self) -> Option<&str> {
        None
    }

    fn provider(&self) -> Provider {
        Provider::Host
    }

    /// Answers a mod that has the permission.
    async fn call(self: Arc<Self>, call: MethodCall) -> Reply {
        call.no_such_method()
    }

    /// Whether the method waits for something outside the host. Such a call ends with the call that caused it.
    fn is_slow(&self, _method: &str) -> bool {
        false
    }

    /// Further services, which are declared while the host runs. They have only a name and methods.
    fn declared(&self) -> Vec<Arc<dyn HostService>> {
        Vec::new()
    }

    /// Routes for the application's users, which a public site mounts beside mods' routes. They check their callers by
    /// themselves.
    fn users_router(&self, _engine: &Engine) -> Router {
        Router::new()
    }

    /// Called once a user's data has been erased from all mods.
    async fn user_erased(&self, _engine: &Engine, _id: &str) -> Result<()> {
        Ok(())
    }

    fn verbs(&self) -> Verbs {
        Verbs::new()
    }

    /// Routes outside the operator API. They check their callers by themselves.
    fn router(&self, _engine: &Engine) -> Router {
        Router::new()
    }

    /// Called before a host starts its mods. A command with no host running calls neither this nor [`Self::start`].
    async fn prepare(&self, _engine: &Engine) -> Result<()> {
        Ok(())
    }

    /// Starts its workers, as tasks of the context's `background`.
    fn start(self: Arc<Self>, _engine: &Engine, _dispatcher: &Arc<Dispatcher>) {}

    /// What `doctor` should tell the operator.
    async fn warnings(&self, _engine: &Engine) -> Result<Vec<Warning>> {
        Ok(Vec::new())
    }

    /// Called when a mod is disabled, possibly more than once.
    fn mod_disabled(&self, _id: &ModId) {}

    /// Warnings about the service's own part of a release that is being installed. It may block.
    fn release_warnings(&self, _folder: &Path) -> Vec<String> {
        Vec::new()
    }

    /// The adapter for mods whose manifest has `mcp`.
    fn adapter(&self) -> Option<Arc<dyn Adapter>> {
        None
    }

    fn identity_provider(&self) -> Option<Arc<dyn IdentityProvider>> {
        None
    }

    /// Who has this bearer token, if the service has issued it.
    fn token_holder(self: Arc<Self>, _token: &str) -> Option<Box<dyn TokenHolder>> {
        None
    }

    /// May refuse a call that a mod makes to another's tool while it acts for this agent.
    fn clear_mods_call(&self, _agent: &str, _callee: &ModDispatcher, _tool: &str) -> Result<()> {
        Ok(())
    }

    /// Whether one of its tokens appears anywhere in the text.
    fn finds_token_in(&self, _text: &str) -> bool {
        false
    }
}

pub struct Warning {
    /// What it is about, such as `mod notes`.
    pub name: String,
    pub detail: String,
    pub hint: String,
}

/// Where a service comes from.
pub enum Provider {
    Host,
    Application {
        methods: Vec<String>,
    },
    /// This build lacks it. The error names the Cargo feature.
    LeftOut(Error),
}

/// A caller with a token that a service has issued.
pub trait TokenHolder: Send + Sync {
    fn caller(&self) -> Caller;

    /// Set if the token stands for an operator.
    fn operator(&self) -> Option<&Operator> {
        None
    }

    /// Counts a call to one of the mod's routes, or refuses it as one too many.
    fn count_call(&self, _mod_id: &str) -> Result<()> {
        Ok(())
    }

    /// Whether they may call the mod's routes.
    fn is_granted(&self, mod_id: &str) -> bool;

    /// Resolves with the refusal once they may no longer call the mod. With no mod, resolves once the token is no
    /// longer valid.
    fn revoked(&self, mod_id: Option<&str>) -> BoxFuture<'static, Error>;
}

/// A request from a mod to a service.
pub struct MethodCall {
    pub context: Arc<ServiceContext>,
    /// In full, such as `scheduler.set`.
    pub method: String,
    pub params: String,
    pub cancelled: CancellationToken,
    pub parent: Parent,
    /// Set for a write that has to commit with a transactional call.
    pub within: Option<InTransaction>,
}

/// The call to the mod that a request names by its JSON-RPC id.
pub enum Parent {
    None,
    Open(Arc<Request>),
    Transactional(Arc<Request>),
    Ended,
}

impl Parent {
    pub fn request(&self) -> Option<&Request> {
        match self {
            Self::Open(request) | Self::Transactional(request) => Some(request),
            Self::None | Self::Ended => None,
        }
    }
}

/// Keeps a call's transaction open while one of its requests is served.
pub struct InTransaction {
    call: Arc<TransactionalCall>,
    pub(super) admission: Admission,
}

impl InTransaction {
    pub(super) fn new(call: Arc<TransactionalCall>, is_write: bool) -> Self {
        Self { admission: call.transaction.admit(is_write), call }
    }

    pub fn transaction(&self) -> &Transaction {
        &self.call.transaction
    }
}

/// The instance that calls a service. Its connection decides this, so no parameter can name another mod.
pub struct ServiceContext {
    pub mod_id: ModId,
    pub instance: Arc<Instance>,
    /// The mod's `timeouts.callMs`.
    pub call_timeout: Duration,
    pub(super) undo: Mutex<HashMap<String, BoxFuture<'static, ()>>>,
}

impl ServiceContext {
    /// Runs `undo` if the instance is on trial and fails to activate. Only the first one for each key is kept.
    pub fn undo_if_rejected(&self, key: String, undo: impl Future<Output = ()> + Send + 'static) {
        self.undo.lock().entry(key).or_insert_with(|| Box::pin(undo));
    }
}

impl MethodCall {
    /// The caller of the open call that it is part of, through this mod. Without one, the mod itself.
    pub fn caller(&self) -> Caller {
        caller_through(self.context.mod_id.as_str(), self.parent.request().map(|request| &*request.caller))
    }

    pub fn parse<T: DeserializeOwned>(&self) -> Result<T> {
        let params = if self.params == "null" { "{}" } else { &self.params };
        serde_json::from_str(params).map_err(|why| {
            let why = shorten(&why.to_string(), 300);
            Code::InvalidArguments
                .because(format!("the parameters do not fit `{}`: {why}", excerpt(&self.method)))
        })
    }

    pub fn no_such_method(&self) -> Reply {
        Err(fault(code::METHOD_NOT_FOUND, format!("there is no method `{}`", excerpt(&self.method))))
    }
}

pub fn reply(result: impl Serialize) -> Reply {
    serde_json::value::to_raw_value(&result).map_err(|why| fault(code::FAILED, why.to_string()))
}
