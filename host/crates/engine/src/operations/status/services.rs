//! The services of this host, and the mods that may use each.

use std::sync::Arc;

use modhost_common::error::Result;
use modhost_protocol::{
    manifest::Permissions,
    text::{excerpt, nearest},
};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::engine::{Engine, HostService, Provider};

#[derive(Serialize, Deserialize, ToSchema)]
pub struct ServiceStatus {
    pub name: String,
    /// Those of a service of the application's. Absent for one of the host's.
    pub methods: Option<Vec<String>>,
    /// The installed mods that may use it.
    pub mods: Vec<String>,
}

pub async fn services(engine: &Engine) -> Result<Vec<ServiceStatus>> {
    let status = |service: Arc<dyn HostService>| {
        let methods = match service.provider() {
            Provider::Host => None,
            Provider::Application { methods } => Some(methods),
            Provider::LeftOut(_) => return None,
        };
        Some(ServiceStatus { name: service.name()?.into(), methods, mods: Vec::new() })
    };
    let mut services: Vec<_> = engine.services().with_declared().filter_map(status).collect();
    // The sort is stable, so an application's own stay in the order in which it added them.
    services.sort_by_key(|service| service.methods.is_none().then(|| service.name.clone()).ok_or(()));
    for record in engine.store().all_installed().await? {
        let Ok(release) = engine.current_release(&record) else { continue };
        let permitted = engine.config().policy_for(&release).permissions.services;
        services
            .iter_mut()
            .filter(|service| permitted.contains(&service.name))
            .for_each(|service| service.mods.push(record.id.to_string()));
    }
    Ok(services)
}

/// Warns of permitted services that this host lacks. With no host running, the application's services are not known, so
/// only a likely misspelling is reported.
pub fn unknown_services(engine: &Engine, permissions: &Permissions) -> Vec<String> {
    let services: Vec<_> = engine.services().with_declared().collect();
    let known = || services.iter().filter_map(|service| service.name());
    let warning = |name: &String| {
        match engine.services().named(name).map(|service| service.provider()) {
            Some(Provider::LeftOut(error)) => return Some(error.to_string()),
            Some(_) => return None,
            None => {}
        }
        let fact = format!("permissions.services has `{}`, and this host has no such service", excerpt(name));
        nearest(name, known())
            .map(|near| format!("{fact}; did you mean `{near}`?"))
            .or(engine.running().is_some().then_some(fact))
    };
    permissions.services.iter().filter_map(warning).collect()
}
