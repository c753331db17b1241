//! The host's services, and the routing of an instance's requests to them.

use std::sync::Arc;

use futures_util::{FutureExt, future::BoxFuture};
use modhost_protocol::{
    ModId,
    contract::{code, fault, method},
    messages::{ValueKind, ValueRequest},
    peer::{Answer, Responder},
    services::ServiceError,
    text::excerpt,
};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::Value;
use tokio_util::sync::CancellationToken;

use super::service::{HostService, MethodCall, ServiceContext};
use crate::{
    instance::{Instance, InstanceSpec, Services},
    supervisor::ModServices,
    values::{OwnValues, Values},
};

#[derive(Clone)]
pub struct ServiceRegistry(Arc<[Arc<dyn HostService>]>);

/// The methods that one instance may call on its host.
struct InstanceMethods {
    services: ServiceRegistry,
    values: OwnValues,
    permitted: Vec<String>,
    context: Arc<ServiceContext>,
}

impl ServiceRegistry {
    pub(super) fn new(services: Vec<Arc<dyn HostService>>) -> Self {
        Self(services.into())
    }

    pub fn iter(&self) -> impl Iterator<Item = &Arc<dyn HostService>> {
        self.0.iter()
    }

    /// The service with this name in `permissions.services`.
    pub fn named(&self, name: &str) -> Option<&Arc<dyn HostService>> {
        self.iter().find(|service| service.name() == Some(name))
    }
}

impl ModServices for ServiceRegistry {
    fn for_instance(
        &self,
        spec: &InstanceSpec,
        values: Values,
        instance: Arc<Instance>,
    ) -> Arc<dyn Services> {
        let context = ServiceContext {
            mod_id: spec.release.id().clone(),
            instance: Arc::clone(&instance),
            call_timeout: spec.policy.timeouts.call,
            undo: Mutex::default(),
        };
        Arc::new(InstanceMethods {
            services: self.clone(),
            values: OwnValues { values, instance },
            permitted: spec.policy.permissions.services.clone(),
            context: Arc::new(context),
        })
    }

    fn mod_disabled(&self, id: &ModId) {
        self.iter().for_each(|service| service.mod_disabled(id));
    }
}

impl Services for InstanceMethods {
    fn request(&self, method: &str, params: &str, responder: Responder) -> BoxFuture<'static, Answer> {
        let kind = match method {
            method::SET_SETTING => ValueKind::Setting,
            method::SET_SECRET => ValueKind::Secret,
            _ => return self.other_request(method, params, responder),
        };
        let values = self.values.clone();
        let set = serde_json::from_str(params);
        async move { responder.answer(values.set(kind, set).await) }.boxed()
    }

    fn is_slow(&self, method: &str) -> bool {
        self.services.named(service_of(method)).is_some_and(|service| service.is_slow(method))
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
    fn other_request(&self, method: &str, params: &str, responder: Responder) -> BoxFuture<'static, Answer> {
        let name = service_of(method);
        let is_permitted = self.permitted.iter().any(|permitted| permitted == name);
        let service = match (self.services.named(name), is_permitted) {
            (Some(service), true) => Arc::clone(service),
            (Some(_), false) => {
                return responder.refuse(ServiceError::not_permitted(&excerpt(method), name).into());
            }
            (None, true) => {
                let why = format!(
                    "this host has no service `{name}`; the mod is for an application that embeds one"
                );
                return responder.refuse(fault(code::METHOD_NOT_FOUND, why));
            }
            (None, false) => {
                let values = self.values.clone();
                let request = ValueRequest::parse(method, params);
                return async move { responder.answer_or_oversized(values.serve(request).await) }.boxed();
            }
        };
        let cancelled = responder.cancelled().child_token();
        let call = MethodCall {
            context: Arc::clone(&self.context),
            method: method.into(),
            params: params.into(),
            cancelled: cancelled.clone(),
        };
        async move {
            // Only slow methods are cancelled with their parent call. The rest are brief, and may be writes.
            let parent = service
                .is_slow(&call.method)
                .then(|| cancellation_of_parent(&call))
                .flatten()
                .unwrap_or_default();
            let forward_cancellation = async {
                parent.cancelled().await;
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

/// Fires when the host cancels the call to the mod that this request names as its `parent`.
fn cancellation_of_parent(call: &MethodCall) -> Option<CancellationToken> {
    #[derive(Deserialize)]
    struct WithParent {
        parent: Value,
    }

    call.context.instance.peer.abandonment_of(&serde_json::from_str::<WithParent>(&call.params).ok()?.parent)
}

fn service_of(method: &str) -> &str {
    method.split_once('.').map_or("", |(service, _)| service)
}
