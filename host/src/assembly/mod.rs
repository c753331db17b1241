//! Which services a host has, given the Cargo features of this build.

#[cfg(not(all(feature = "mcp", feature = "models")))]
mod left_out;

use std::sync::Arc;

use modhost_engine::{context::HostContext, engine::HostService};

/// The services of this build, without an application's own.
pub(crate) fn services(context: &HostContext) -> Vec<Arc<dyn HostService>> {
    let mut services = modhost_services::all(context);
    #[cfg(not(feature = "models"))]
    services.push(Arc::new(left_out::LeftOut {
        name: modhost_protocol::services::wire::MODELS,
        feature: "models",
    }));
    #[cfg(feature = "mcp")]
    services.extend(modhost_agents::all(context));
    #[cfg(not(feature = "mcp"))]
    services
        .push(Arc::new(left_out::LeftOut { name: modhost_protocol::services::wire::HOOKS, feature: "mcp" }));
    services.push(Arc::new(modhost_console::Slots::default()));
    #[cfg(feature = "console")]
    services.push(Arc::new(modhost_console::Console::new(context)));
    #[cfg(feature = "set-up")]
    services.push(Arc::new(modhost_set_up::SetUpService));
    services
}
