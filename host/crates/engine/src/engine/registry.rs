//! The host's services.

use std::sync::{Arc, Weak};

use modhost_protocol::ModId;

use super::{instance_methods::InstanceMethods, service::HostService};
use crate::{
    context::HostContext,
    dispatch::Dispatcher,
    instance::{Instance, InstanceSpec, Services},
    supervisor::ModServices,
};

#[derive(Clone)]
pub struct ServiceRegistry(Arc<[Arc<dyn HostService>]>);

impl ServiceRegistry {
    pub(super) fn new(services: Vec<Arc<dyn HostService>>) -> Self {
        Self(services.into())
    }

    /// Those that the host was started with.
    pub fn iter(&self) -> impl Iterator<Item = &Arc<dyn HostService>> {
        self.0.iter()
    }

    /// The same, and then those that were declared since.
    pub fn with_declared(&self) -> impl Iterator<Item = Arc<dyn HostService>> {
        self.iter().cloned().chain(self.iter().flat_map(|service| service.declared()))
    }

    /// The service with this name in `permissions.services`.
    pub fn named(&self, name: &str) -> Option<Arc<dyn HostService>> {
        self.with_declared().find(|service| service.name() == Some(name))
    }
}

impl ModServices for ServiceRegistry {
    fn for_instance(
        &self,
        spec: &InstanceSpec,
        host: &HostContext,
        dispatcher: Weak<Dispatcher>,
        instance: Arc<Instance>,
    ) -> Arc<dyn Services> {
        Arc::new(InstanceMethods::new(self.clone(), spec, host, dispatcher, instance))
    }

    fn mod_disabled(&self, id: &ModId) {
        self.iter().for_each(|service| service.mod_disabled(id));
    }
}
