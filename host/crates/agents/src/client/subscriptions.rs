//! Agents' subscriptions to servers' resources, which outlive any one instance.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use modhost_engine::{
    agents::AgentKey,
    dispatch::{ModDispatcher, Watcher},
    instance::InstanceSpec,
};
use modhost_protocol::ModId;
use parking_lot::Mutex;
use tokio::sync::broadcast;

const BACKLOG: usize = 1024;

/// A resource of a mod, as one agent has subscribed to it.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Resource {
    pub id: ModId,
    agent: AgentKey,
    pub uri: String,
}

/// One instance of a mod, and whose subscriptions it serves.
#[derive(Clone)]
pub struct Source {
    id: ModId,
    /// Set for an agent's own instance.
    agent: Option<AgentKey>,
    is_shared: bool,
}

/// A resource has changed on one instance.
#[derive(Clone)]
pub struct Update(Source, String);

pub struct ResourceSubscriptions {
    updates: broadcast::Sender<Update>,
    ended: broadcast::Sender<Resource>,
    subscribers: Mutex<HashMap<Resource, usize>>,
}

/// One client's interest in a resource. The server is told when the last one ends.
pub struct Subscription {
    all: Arc<ResourceSubscriptions>,
    pub resource: Resource,
    _keeps_instance: Watcher,
}

impl Source {
    pub(super) fn of(spec: &InstanceSpec) -> Self {
        Self {
            id: spec.release.id().clone(),
            agent: spec.agent_key().cloned(),
            is_shared: !spec.policy.is_per_agent(),
        }
    }

    pub(super) fn serves(&self, resource: &Resource) -> bool {
        self.id == resource.id && (self.is_shared || self.agent.as_ref() == Some(&resource.agent))
    }
}

impl Update {
    pub fn concerns(&self, resource: &Resource) -> bool {
        self.0.serves(resource) && self.1 == resource.uri
    }
}

impl Default for ResourceSubscriptions {
    fn default() -> Self {
        Self {
            updates: broadcast::Sender::new(BACKLOG),
            ended: broadcast::Sender::new(BACKLOG),
            subscribers: Mutex::default(),
        }
    }
}

impl ResourceSubscriptions {
    pub fn updates(&self) -> broadcast::Receiver<Update> {
        self.updates.subscribe()
    }

    pub fn subscribe(
        self: &Arc<Self>,
        mod_dispatcher: &Arc<ModDispatcher>,
        agent: &AgentKey,
        uri: &str,
    ) -> Subscription {
        let resource = Resource { id: mod_dispatcher.id.clone(), agent: agent.clone(), uri: uri.into() };
        *self.subscribers.lock().entry(resource.clone()).or_default() += 1;
        Subscription {
            all: Arc::clone(self),
            resource,
            _keeps_instance: Arc::clone(mod_dispatcher).for_agent(agent).watch(),
        }
    }

    pub(super) fn tell_of_update(&self, source: &Source, uri: String) {
        _ = self.updates.send(Update(source.clone(), uri));
    }

    pub(super) fn subscribed(&self, source: &Source) -> BTreeSet<String> {
        self.subscribers
            .lock()
            .keys()
            .filter(|resource| source.serves(resource))
            .map(|resource| resource.uri.clone())
            .collect()
    }

    pub(super) fn ended_subscriptions(&self) -> broadcast::Receiver<Resource> {
        self.ended.subscribe()
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        let mut subscribers = self.all.subscribers.lock();
        match subscribers.get_mut(&self.resource) {
            Some(count @ 2..) => *count -= 1,
            _ => {
                subscribers.remove(&self.resource);
                _ = self.all.ended.send(self.resource.clone());
            }
        }
    }
}
