//! Agents and MCP: tokens, grants, skills and hooks; the gateway that agents connect to; and the client that runs MCP
//! servers as mods.
//!
//! This crate is a part of [`modhost`](https://docs.rs/modhost), and has no stable API of its own.

pub mod catalog;
pub mod client;
pub mod gateway;
pub mod http_link;
pub mod servers;
pub mod wire;

use std::sync::Arc;

use modhost_engine::{context::HostContext, engine::HostService};

use self::{catalog::Catalog, gateway::McpGateway, servers::McpServers};

pub fn all(context: &HostContext) -> Vec<Arc<dyn HostService>> {
    vec![Catalog::new(context), Arc::new(McpServers::new(context)), Arc::new(McpGateway)]
}
