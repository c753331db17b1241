//! Routes one instance's requests to its values, its storage, other mods and the host's services.

use std::sync::{Arc, Weak};

use futures_util::{FutureExt, future::BoxFuture};
use modhost_protocol::{
    Caller, CallerKind, Scope,
    contract::{code, fault, method, method_not_found},
    messages::{SetValue, ValueKind, ValueRequest},
    mods,
    peer::{Answer, Fault, Responder},
    services::{ServiceError, wire::SET_JOB},
    sockets, storage,
    text::excerpt,
};
use parking_lot::Mutex;

use super::{
    mod_calls::ModCalls,
    registry::ServiceRegistry,
    service::{HostService, InTransaction, MethodCall, Parent, ServiceContext},
};
use crate::{
    context::HostContext,
    dispatch::{Dispatcher, Request, TransactionalCall, sockets::Pusher},
    instance::{Instance, InstanceSpec, Services},
    storage::ModStorage,
    users::CallingUser,
    values::{OwnValues, UserSecrets},
};

pub(super) struct InstanceMethods {
    services: ServiceRegistry,
    values: OwnValues,
    storage: Arc<ModStorage>,
    mod_calls: Arc<ModCalls>,
    pusher: Pusher,
    permitted: Vec<String>,
    is_probe: bool,
    context: Arc<ServiceContext>,
}

/// Where a request belongs, as far as it is allowed to.
struct Placed {
    parent: Parent,
    within: Option<InTransaction>,
    user: Option<CallingUser>,
}

impl Services for InstanceMethods {
    fn request(&self, method: &str, params: &str, responder: Responder) -> BoxFuture<'static, Answer> {
        let scope = Scope::of(params);
        let (scope, placed) =
            match scope.and_then(|scope| self.place(method, &scope).map(|placed| (scope, placed))) {
                Ok(both) => both,
                Err(refusal) => return responder.refuse(refusal.into()),
            };
        match self.service_for(method) {
            Err(refusal) => responder.refuse(refusal),
            Ok(Some(service)) => self.call_service(service, method, params, &scope, placed, responder),
            Ok(None) if service_of(method) == "storage" => {
                self.use_storage(method, params, placed, responder)
            }
            Ok(None) if service_of(method) == "sockets" => {
                self.push(method, params, placed.within, responder)
            }
            Ok(None) => self.use_values(method, params, placed.user, responder),
        }
    }

    fn is_slow(&self, method: &str) -> bool {
        // A push waits for the one before it, which must not wait for its turn to be served.
        sockets::PUSHES.contains(&method)
            || self
                .service_for(method)
                .is_ok_and(|service| service.is_some_and(|service| service.is_slow(method)))
    }

    fn retract(&self) -> BoxFuture<'_, ()> {
        let steps = std::mem::take(&mut *self.context.undo.lock());
        async move {
            for step in steps.into_values() {
                step.await;
            }
        }
        .boxed()
    }
}

impl InstanceMethods {
    pub fn new(
        services: ServiceRegistry,
        spec: &InstanceSpec,
        host: &HostContext,
        dispatcher: Weak<Dispatcher>,
        instance: Arc<Instance>,
    ) -> Self {
        let permissions = &spec.policy.permissions;
        let context = ServiceContext {
            mod_id: spec.release.id().clone(),
            instance: Arc::clone(&instance),
            call_timeout: spec.policy.timeouts.call,
            undo: Mutex::default(),
        };
        Self {
            services: services.clone(),
            values: OwnValues { values: host.values_for(&spec.release, spec.agent_key()), instance },
            storage: host.storage.of(spec.release.id()),
            pusher: Pusher::new(spec, host.store.clone(), dispatcher.clone()),
            mod_calls: Arc::new(ModCalls {
                dispatcher,
                audit: Arc::clone(&host.audit),
                permitted: permissions.mods.clone(),
                depends_on: spec.policy.depends_on.keys().cloned().collect(),
                sole_agent: spec
                    .agent_key()
                    .map(|agent| Caller::new(CallerKind::Agent).with_id(agent.name())),
                services,
            }),
            permitted: if spec.is_probe { Vec::new() } else { permissions.services.clone() },
            is_probe: spec.is_probe,
            context: Arc::new(context),
        }
    }

    /// It runs on the reader, so a request that was sent before its parent's answer finds that call open.
    fn place(&self, method: &str, scope: &Scope) -> Result<Placed, ServiceError> {
        let peer = &self.context.instance.peer;
        let mut within = None;
        let parent = match (scope.call_id(), scope.transaction_id()) {
            (None, _) => Parent::None,
            (Some(id), None) => match peer.context_as::<Request>(id) {
                Some(request) => Parent::Open(request),
                // It is the host's own, such as `activate`.
                None if peer.is_open(id) => Parent::None,
                None => Parent::Ended,
            },
            (Some(id), Some(_)) => {
                storage::check_allowed_in_transaction(method)?;
                let call = peer.context_as::<TransactionalCall>(id);
                if ["storage", "sockets"].contains(&service_of(method)) || method == SET_JOB {
                    let call = call.clone().ok_or_else(storage::transaction_ended)?;
                    within = Some(InTransaction::new(call, method == storage::WRITE));
                }
                call.map_or(Parent::Ended, |call| Parent::Transactional(Arc::clone(&call.request)))
            }
        };
        let request = parent.request();
        if self.is_probe || request.is_some_and(|request| request.is_read_only) {
            storage::check_read_only(method)?;
        }
        let mut user = None;
        if scope.is_users(method)? {
            let id = Scope::user_of(request.map(|request| &*request.caller))?;
            user = Some(self.storage.users.calling(id, request.map_or(0, |request| request.began_at)));
        }
        Ok(Placed { parent, within, user })
    }

    /// `None` for the methods that need no permission.
    fn service_for(&self, method: &str) -> Result<Option<Arc<dyn HostService>>, Fault> {
        let name = service_of(method);
        match method {
            storage::GET | storage::LIST | storage::WRITE => return Ok(None),
            sockets::SEND | sockets::CLOSE | sockets::PUBLISH => return Ok(None),
            mods::CALL => return Ok(Some(self.mod_calls.clone())),
            _ if ["settings", "secrets"].contains(&name) => return Ok(None),
            _ => {}
        }
        match (self.services.named(name), self.permitted.iter().any(|permitted| permitted == name)) {
            (Some(service), true) => Ok(Some(service)),
            (Some(_), false) => Err(ServiceError::not_permitted(&excerpt(method), name).into()),
            (None, true) => {
                let why = format!(
                    "this host has no service `{name}`; the mod is for an application that embeds one"
                );
                Err(fault(code::METHOD_NOT_FOUND, why))
            }
            (None, false) => Err(method_not_found(method)),
        }
    }

    fn use_storage(
        &self,
        method: &str,
        params: &str,
        placed: Placed,
        responder: Responder,
    ) -> BoxFuture<'static, Answer> {
        let (storage, method, params) = (Arc::clone(&self.storage), method.to_owned(), params.to_owned());
        let Placed { within, user, .. } = placed;
        async move {
            if let Some(within) = &within {
                within.admission.after_earlier_writes().await;
            }
            let transaction = within.as_ref().map(InTransaction::transaction);
            responder
                .answer(storage.serve(&method, &params, transaction, user.as_ref()).await.map_err(Into::into))
        }
        .boxed()
    }

    fn push(
        &self,
        method: &str,
        params: &str,
        within: Option<InTransaction>,
        responder: Responder,
    ) -> BoxFuture<'static, Answer> {
        let pushing = match self.pusher.begin(method, params) {
            Ok(pushing) => pushing,
            Err(refusal) => return responder.refuse(refusal),
        };
        async move {
            let transaction = within.as_ref().map(InTransaction::transaction);
            responder.answer(pushing.finish(transaction).await.map_err(Into::into))
        }
        .boxed()
    }

    fn use_values(
        &self,
        method: &str,
        params: &str,
        user: Option<CallingUser>,
        responder: Responder,
    ) -> BoxFuture<'static, Answer> {
        let own = self.values.clone();
        let users = user.map(|user| UserSecrets {
            values: own.values.clone(),
            storage: Arc::clone(&self.storage),
            user,
        });
        let kind = match method {
            method::SET_SETTING => ValueKind::Setting,
            method::SET_SECRET => ValueKind::Secret,
            _ => {
                let request = ValueRequest::parse(method, params);
                return async move {
                    responder.answer_or_oversized(match users {
                        Some(users) => users.serve(request).await,
                        None => own.serve(request).await,
                    })
                }
                .boxed();
            }
        };
        let set: SetValue = match serde_json::from_str(params) {
            Ok(set) => set,
            Err(why) => {
                return responder
                    .refuse(fault(code::INVALID_PARAMS, format!("it takes {{key, value, expect?}}: {why}")));
            }
        };
        async move {
            responder.answer(match users {
                Some(users) => users.set(set).await.map_err(Into::into),
                None => own.set(kind, set).await,
            })
        }
        .boxed()
    }

    fn call_service(
        &self,
        service: Arc<dyn HostService>,
        method: &str,
        params: &str,
        scope: &Scope,
        Placed { parent, within, .. }: Placed,
        responder: Responder,
    ) -> BoxFuture<'static, Answer> {
        let cancelled = responder.cancelled().child_token();
        // Only slow methods are cancelled with their parent call. The rest are brief, and may be writes.
        let named = scope.parent().filter(|_| service.is_slow(method));
        let abandoned =
            named.and_then(|parent| self.context.instance.peer.abandonment_of(&parent)).unwrap_or_default();
        let call = MethodCall {
            context: Arc::clone(&self.context),
            method: method.into(),
            params: params.into(),
            cancelled: cancelled.clone(),
            parent,
            within,
        };
        async move {
            let forward_cancellation = async {
                abandoned.cancelled().await;
                cancelled.cancel();
                std::future::pending().await
            };
            let reply = tokio::select! {
                reply = service.call(call) => reply,
                never = forward_cancellation => never,
            };
            responder.answer(reply)
        }
        .boxed()
    }
}

fn service_of(method: &str) -> &str {
    method.split_once('.').map_or("", |(service, _)| service)
}
