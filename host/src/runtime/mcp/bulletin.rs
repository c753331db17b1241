//! News from mods for connected agents and consoles, and agents' subscriptions, which outlive any one instance.

use std::{collections::HashMap, sync::Arc};

use modhost_protocol::ModId;
use parking_lot::Mutex;
use tokio::sync::{broadcast, watch};

const BACKLOG: usize = 1024;

/// A mod, and the URI of one of its resources.
type Resource = (ModId, String);

pub struct Bulletin {
    changes: watch::Sender<()>,
    statuses: broadcast::Sender<ModId>,
    updates: broadcast::Sender<Resource>,
    ended: broadcast::Sender<Resource>,
    subscribers: Mutex<HashMap<Resource, usize>>,
}

/// One agent's interest in a resource. The server is told when the last one ends.
pub struct Subscription {
    bulletin: Arc<Bulletin>,
    pub resource: Resource,
}

impl Default for Bulletin {
    fn default() -> Self {
        let (changes, subscribers) = Default::default();
        Self {
            changes,
            statuses: broadcast::Sender::new(BACKLOG),
            updates: broadcast::Sender::new(BACKLOG),
            ended: broadcast::Sender::new(BACKLOG),
            subscribers,
        }
    }
}

impl Bulletin {
    /// What the mod offers may have changed.
    pub fn tell_of_change(&self, id: &ModId) {
        self.changes.send_replace(());
        self.tell_of_status(id);
    }

    /// Anything in the mod's status may have changed.
    pub fn tell_of_status(&self, id: &ModId) {
        _ = self.statuses.send(id.clone());
    }

    pub fn statuses(&self) -> broadcast::Receiver<ModId> {
        self.statuses.subscribe()
    }

    pub fn changes(&self) -> watch::Receiver<()> {
        self.changes.subscribe()
    }

    pub fn updates(&self) -> broadcast::Receiver<Resource> {
        self.updates.subscribe()
    }

    pub fn subscribe(self: &Arc<Self>, resource: Resource) -> Subscription {
        *self.subscribers.lock().entry(resource.clone()).or_default() += 1;
        Subscription { bulletin: Arc::clone(self), resource }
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
        let mut subscribers = self.bulletin.subscribers.lock();
        match subscribers.get_mut(&self.resource) {
            Some(count @ 2..) => *count -= 1,
            _ => {
                subscribers.remove(&self.resource);
                _ = self.bulletin.ended.send(self.resource.clone());
            }
        }
    }
}
