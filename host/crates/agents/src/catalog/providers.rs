//! The mods as one agent sees them.

use std::sync::Arc;

use modhost_engine::{dispatch::ModDispatcher, instance::CheckedRegistrations};
use modhost_protocol::registrations::{Availability, Tool};

use super::{Agent, listing::Listing, queries::Grant};
use crate::client::Inventory;

/// An enabled mod whose registrations are known, with the agent's grant for it.
pub struct Provider {
    pub mod_dispatcher: Arc<ModDispatcher>,
    pub registered: Arc<CheckedRegistrations>,
    grant: Option<Grant>,
}

impl Agent {
    pub fn provider(&self, mod_dispatcher: Arc<ModDispatcher>) -> Option<Provider> {
        Some(Provider {
            registered: mod_dispatcher.registered()?,
            grant: self.record.grants.get(&mod_dispatcher.id).cloned(),
            mod_dispatcher,
        })
    }

    pub fn has_whole(&self, id: &str) -> bool {
        self.record.grants.get(id) == Some(&Grant::Whole)
    }

    /// `name` is the mod's own name for the tool, not its alias.
    pub fn may_call(&self, mod_dispatcher: &ModDispatcher, name: &str) -> bool {
        let is_open_to_all = || {
            mod_dispatcher.registered().is_some_and(|registered| {
                registered.tool(name).is_some_and(|(tool, _)| is_open_to_all(mod_dispatcher, tool))
            })
        };
        covers(self.record.grants.get(&mod_dispatcher.id), name) || is_open_to_all()
    }
}

impl Provider {
    pub fn listing(&self) -> Arc<Listing> {
        self.registered.derived(|registered| Listing::of(&self.mod_dispatcher.id, registered))
    }

    pub fn is_granted(&self, tool: &Tool) -> bool {
        covers(self.grant.as_ref(), &tool.name) || is_open_to_all(&self.mod_dispatcher, tool)
    }

    /// The granted tools, with their positions in the registrations.
    pub fn granted_tools(&self) -> impl Iterator<Item = (usize, &Tool)> {
        self.registered.registrations.tools.iter().enumerate().filter(|(_, tool)| self.is_granted(tool))
    }

    /// An MCP server's prompts, resources and instructions, which come only with the whole mod.
    pub fn inventory(&self) -> Option<&Inventory> {
        self.registered.detail::<Inventory>().filter(|_| self.grant == Some(Grant::Whole))
    }
}

fn covers(grant: Option<&Grant>, name: &str) -> bool {
    match grant {
        Some(Grant::Whole) => true,
        Some(Grant::Tools(names)) => names.contains(name),
        None => false,
    }
}

fn is_open_to_all(mod_dispatcher: &ModDispatcher, tool: &Tool) -> bool {
    tool.availability == Availability::ModAuthorized && mod_dispatcher.has_ungranted_tools()
}
