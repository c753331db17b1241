//! The mods as one agent sees them.

use std::sync::Arc;

use modhost_engine::{dispatch::ModDispatcher, instance::CheckedRegistrations};
use modhost_protocol::{
    ModId,
    registrations::{Availability, Tool},
};

use super::{Agent, Grant, listing::Listing};
use crate::{client::Inventory, wire::apps};

/// An enabled mod whose registrations are known, and the agent that looks at it.
pub struct Provider {
    pub mod_dispatcher: Arc<ModDispatcher>,
    /// Those of the agent's own instance, or else of the mod's.
    pub registered: Arc<CheckedRegistrations>,
    agent: Arc<Agent>,
}

impl Agent {
    pub fn provider(self: &Arc<Self>, mod_dispatcher: Arc<ModDispatcher>) -> Option<Provider> {
        Some(Provider {
            registered: mod_dispatcher.registered_for(&self.key)?,
            agent: Arc::clone(self),
            mod_dispatcher,
        })
    }

    pub fn has_whole(&self, id: &str) -> bool {
        self.grants.get(id).is_some_and(Grant::is_whole)
    }

    /// Whether the URI is the page of an MCP App whose tool the agent is granted.
    pub fn has_app_page(&self, mod_dispatcher: &ModDispatcher, uri: &str) -> bool {
        let Some(registered) = mod_dispatcher.registered_for(&self.key) else { return false };
        let described = registered.detail::<Inventory>().into_iter().flat_map(|inventory| &inventory.tools);
        described.zip(&registered.registrations.tools).any(|(described, tool)| {
            apps::page_of(described).as_deref() == Some(uri)
                && self.is_granted(mod_dispatcher, &registered, tool)
        })
    }

    /// A route could do what a tool does, and nobody would be asked.
    pub fn may_use_routes(&self, id: &str) -> bool {
        self.grants.get(id).is_some_and(|grant| grant.is_whole() && grant.asked.is_empty())
    }

    /// `name` is the mod's own name for the tool, not its alias.
    pub fn may_call(&self, mod_dispatcher: &ModDispatcher, name: &str) -> bool {
        let grant = self.grants.get(&mod_dispatcher.id);
        if grant.is_some_and(|grant| grant.tools.covers(name) && !grant.is_pinned) {
            return true;
        }
        mod_dispatcher.registered_for(&self.key).is_some_and(|registered| {
            registered.tool(name).is_some_and(|(tool, _)| self.is_granted(mod_dispatcher, &registered, tool))
        })
    }

    pub fn must_ask(&self, id: &ModId, name: &str) -> bool {
        self.grants.get(id).is_some_and(|grant| grant.asked.covers(name))
    }

    /// Under a pinned grant, the digests of the tool's definitions that have been accepted.
    pub fn pins_of(&self, id: &ModId, name: &str) -> Option<&[String]> {
        self.grants.get(id).filter(|grant| grant.is_pinned)?;
        Some(self.pins.get(id).and_then(|pins| pins.get(name)).map_or(&[], Vec::as_slice))
    }

    pub(super) fn is_withheld(&self, id: &ModId, registered: &CheckedRegistrations, name: &str) -> bool {
        self.pins_of(id, name)
            .is_some_and(|pins| pins.iter().all(|pin| Some(pin.as_str()) != registered.digest_of(name)))
    }

    fn is_granted(
        &self,
        mod_dispatcher: &ModDispatcher,
        registered: &CheckedRegistrations,
        tool: &Tool,
    ) -> bool {
        let is_open_to_all =
            tool.availability == Availability::ModAuthorized && mod_dispatcher.has_ungranted_tools();
        (is_open_to_all
            || self.grants.get(&mod_dispatcher.id).is_some_and(|grant| grant.tools.covers(&tool.name)))
            && !self.is_withheld(&mod_dispatcher.id, registered, &tool.name)
    }
}

impl Provider {
    pub fn listing(&self) -> Arc<Listing> {
        self.registered.derived(|registered| Listing::of(&self.mod_dispatcher.id, registered))
    }

    pub fn is_granted(&self, tool: &Tool) -> bool {
        self.agent.is_granted(&self.mod_dispatcher, &self.registered, tool)
    }

    /// Whether the tool at this position has changed under a pinned grant. Its description may then be an attack, so
    /// not even the menu shows it.
    pub fn is_withheld(&self, position: usize) -> bool {
        let name = &self.registered.registrations.tools[position].name;
        self.agent.is_withheld(&self.mod_dispatcher.id, &self.registered, name)
    }

    /// The granted tools, with their positions in the registrations.
    pub fn granted_tools(&self) -> impl Iterator<Item = (usize, &Tool)> {
        self.registered.registrations.tools.iter().enumerate().filter(|(_, tool)| self.is_granted(tool))
    }

    /// An MCP server's prompts, resources and instructions, which come only with the whole mod.
    pub fn inventory(&self) -> Option<&Inventory> {
        self.registered
            .detail::<Inventory>()
            .filter(|_| self.agent.has_whole(self.mod_dispatcher.id.as_str()))
    }
}
