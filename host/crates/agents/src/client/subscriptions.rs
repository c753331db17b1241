//! Agents' subscriptions to servers' resources, which outlive any one instance.

use std::{collections::HashMap, sync::Arc};

use modhost_protocol::ModId;
use parking_lot::Mutex;
use tokio::sync::broadcast;

const BACKLOG: usize = 1024;

/// A mod, and the URI of one of its resources.
type Resource = (ModId, String);

pub struct ResourceSubscriptions {
    updates: broadcast::Sender<Resource>,
    ended: broadcast::Sender<Resource>,
    subscribers: Mutex<HashMap<Resource, usize>>,
}

/// One agent's interest in a resource. The server is told when the last one ends.
pub struct Subscription {
    all: Arc<ResourceSubscriptions>,
    pub resource: Resource,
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
    pub fn updates(&self) -> broadcast::Receiver<Resource> {
        self.updates.subscribe()
    }

    pub fn subscribe(self: &Arc<Self>, resource: Resource) -> Subscription {
        *self.subscribers.lock().entry(resource.clone()).or_default() += 1;
        Subscription { all: Arc::clone(self), resource }
    }

    pub(super) fn tell_of_update(&self, id: &ModId, uri: String) {
        _ = self.updates.send((id.clone(), uri));
    }

    pub(super) fn subscribed(&self, id: &ModId) -> Vec<String> {
        self.subscribers.lock().keys().filter(|(owner, _)| owner == id).map(|(_, uri)| uri.clone()).collect()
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
