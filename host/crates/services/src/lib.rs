//! The services that mods use. Each is one folder, with its SQL, its methods for mods, its verbs and its worker.
//!
//! This crate is a part of [`modhost`](https://docs.rs/modhost), and has no stable API of its own.

pub mod agents;
pub mod application;
pub mod conversations;
pub mod events;
mod labels;
#[cfg(feature = "models")]
pub mod models;
#[cfg(feature = "oidc")]
mod oidc;
pub mod operator;
mod preferences;
pub mod scheduler;
mod worker;

use std::sync::Arc;

use modhost_engine::{context::HostContext, engine::HostService};

/// The services that this build includes.
pub fn all(context: &HostContext) -> Vec<Arc<dyn HostService>> {
    vec![
        Arc::new(agents::AgentList::new(context)),
        application::RemoteServices::new(context),
        Arc::new(conversations::Conversations::new(context)),
        Arc::new(events::Events::new(context)),
        #[cfg(feature = "models")]
        Arc::new(models::Models::new(context)),
        #[cfg(feature = "oidc")]
        Arc::new(oidc::OidcService::new(context)),
        Arc::new(operator::OperatorInfoService::new(context)),
        Arc::new(scheduler::Scheduler::new(context)),
    ]
}
