//! The application's own services: those in its process, and those that it serves over HTTP.

mod remote;
mod service;
pub mod verbs;

use std::sync::Arc;

use async_trait::async_trait;
use modhost_common::{
    config::LiveConfig,
    error::{Code, Result},
    util::token::hash,
};
use modhost_engine::{
    context::HostContext,
    engine::{Engine, HostService, verb::Verbs},
};
use modhost_protocol::services::check_name;
use modhost_store::{Store, caches::Cache};
use parking_lot::RwLock;

pub use self::{
    remote::RemoteService,
    service::{ApplicationService, Service, ServiceCall, check_names},
};

const KIND: &str = "service";

/// The services that are declared over HTTP.
pub struct RemoteServices {
    store: Store,
    config: LiveConfig,
    declared: RwLock<Vec<Arc<dyn HostService>>>,
}

impl RemoteServices {
    pub fn new(context: &HostContext) -> Arc<Self> {
        let services = Self {
            store: context.store.clone(),
            config: context.config.clone(),
            declared: RwLock::default(),
        };
        let services = Arc::new(services);
        context.store.add_cache(Arc::downgrade(&services) as _);
        services
    }

    /// Returns the token that the host sends with each call.
    async fn declare(&self, engine: &Engine, name: &str, remote: &RemoteService) -> Result<String> {
        let service = remote.as_service(name, self.token_of(name), self.config.clone());
        service
            .and_then(|service| check_names(&[service]))
            .map_err(|error| Code::InvalidArguments.because(error.to_string()))?;
        if engine.has_own_service(name) {
            return Err(Code::Conflict
                .because(format!("the application declares `{name}` in its code"))
                .fix("change it there"));
        }
        self.store.declare(KIND, name, remote).await?;
        Ok(self.token_of(name))
    }

    async fn remove(&self, name: &str) -> Result<bool> {
        Ok(check_name(name).is_ok() && self.store.undeclare(KIND, name).await?)
    }

    /// It is the same on every host of a fleet, and after a restart.
    fn token_of(&self, name: &str) -> String {
        format!("mhs_{}", hash(&format!("service {name} {}", self.store.url_salt())))
    }
}

#[async_trait]
impl Cache for RemoteServices {
    async fn reload(&self) -> Result<()> {
        let mut stored = self.store.declarations::<RemoteService>(KIND).await?;
        stored.sort_by(|(a, _), (b, _)| a.cmp(b));
        let as_service = |(name, remote): &(String, RemoteService)| {
            let service = remote.as_service(name, self.token_of(name), self.config.clone());
            let service =
                service.inspect_err(|error| tracing::warn!("the service `{name}` cannot be called: {error}"));
            Some(Arc::new(ApplicationService(service.ok()?)) as _)
        };
        *self.declared.write() = stored.iter().filter_map(as_service).collect();
        Ok(())
    }
}

impl HostService for RemoteServices {
    fn declared(&self) -> Vec<Arc<dyn HostService>> {
        self.declared.read().clone()
    }

    fn verbs(&self) -> Verbs {
        verbs::verbs()
    }
}
