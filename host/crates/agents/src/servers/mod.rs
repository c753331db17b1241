//! MCP servers as mods: connecting them, signing in to them, and the adapter that runs them.

mod connect;
mod login;
pub mod verbs;

use std::sync::Arc;

use modhost_engine::{
    context::HostContext,
    engine::{HostService, verb::Verbs},
    instance::Adapter,
};

use self::login::Logins;
pub use self::{
    connect::{ConnectRequest, Connected, stage_server},
    login::LoginRequest,
};
use crate::client::{McpAdapter, ResourceSubscriptions};

pub struct McpServers {
    adapter: McpAdapter,
    logins: Logins,
}

impl McpServers {
    pub fn new(context: &HostContext) -> Self {
        Self { adapter: McpAdapter::new(context), logins: Logins::default() }
    }

    pub fn subscriptions(&self) -> &Arc<ResourceSubscriptions> {
        &self.adapter.subscriptions
    }
}

impl HostService for McpServers {
    fn verbs(&self) -> Verbs {
        verbs::verbs()
    }

    fn adapter(&self) -> Option<Arc<dyn Adapter>> {
        Some(Arc::new(self.adapter.clone()))
    }
}
