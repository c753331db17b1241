//! A mod's own messages to its clients: at once, or with a commit, and on every host.

use std::sync::{Arc, Weak};

use async_trait::async_trait;
use modhost_common::error::Result;
use modhost_protocol::{ModId, peer::Fault, sockets::Push};
use modhost_store::{Store, storage::Effect};
use parking_lot::Mutex;
use sqlx::AnyConnection;
use tokio::sync::oneshot;

use super::{Ending, Sockets, close_code};
use crate::{dispatch::Dispatcher, instance::InstanceSpec, storage::Transaction};

/// Serves one instance's `sockets` methods.
pub struct Pusher {
    id: ModId,
    /// The agent whose own the instance is. It publishes only to that agent's clients.
    agent: Option<String>,
    store: Store,
    dispatcher: Weak<Dispatcher>,
    /// Closes when the latest push is done.
    last: Mutex<Option<oneshot::Receiver<()>>>,
}

/// One push, in its place among the instance's others.
pub struct Pushing {
    delivery: Delivery,
    earlier: Option<oneshot::Receiver<()>>,
    _done: oneshot::Sender<()>,
}

struct Delivery {
    id: ModId,
    store: Store,
    sockets: Option<Arc<Sockets>>,
    push: Push,
    agent: Option<String>,
    /// The method, the agent if there is one, and the parameters, if other hosts need them.
    broadcast: Option<String>,
    bytes: usize,
}

impl Pusher {
    pub fn new(spec: &InstanceSpec, store: Store, dispatcher: Weak<Dispatcher>) -> Self {
        let agent = spec.agent_key().map(ToString::to_string);
        Self { id: spec.release.id().clone(), agent, store, dispatcher, last: Mutex::default() }
    }

    /// Must be called in the order in which the mod sent its requests.
    pub fn begin(&self, method: &str, params: &str) -> Result<Pushing, Fault> {
        let push = Push::parse(method, params)?;
        let sockets = self.dispatcher.upgrade().and_then(|dispatcher| dispatcher.sockets_of(&self.id));
        let needs_other_hosts = sockets.as_ref().is_some_and(|sockets| match &push {
            Push::Publish { .. } => true,
            Push::Send { socket, .. } | Push::Close { socket, .. } => !sockets.holds(socket),
        });
        let broadcast = (needs_other_hosts && self.store.is_fleet())
            .then(|| format!("{method}@{} {params}", self.agent.as_deref().unwrap_or_default()));
        let (id, store) = (self.id.clone(), self.store.clone());
        let delivery = Delivery {
            id,
            store,
            sockets,
            push,
            agent: self.agent.clone(),
            broadcast,
            bytes: 2 * params.len(),
        };
        let (_done, next) = oneshot::channel();
        Ok(Pushing { delivery, earlier: self.last.lock().replace(next), _done })
    }
}

impl Pushing {
    pub async fn finish(self, transaction: Option<&Transaction>) -> Result<()> {
        let Self { delivery, earlier, _done } = self;
        if let Some(earlier) = earlier {
            _ = earlier.await;
        }
        if let Some(transaction) = transaction {
            let bytes = delivery.bytes;
            return transaction.add_effect(Box::new(delivery), bytes).await;
        }
        if let Some(text) = &delivery.broadcast {
            delivery.store.broadcast(&delivery.id, text).await?;
        }
        if let Some(sockets) = delivery.sockets {
            sockets.push(delivery.push, delivery.agent.as_deref());
        }
        Ok(())
    }
}

#[async_trait]
impl Effect for Delivery {
    async fn apply(&mut self, connection: &mut AnyConnection) -> Result<()> {
        let Some(text) = &self.broadcast else { return Ok(()) };
        self.store.broadcast_in(connection, &self.id, text).await
    }

    fn committed(&self) {
        self.sockets.iter().for_each(|sockets| sockets.push(self.push.clone(), self.agent.as_deref()));
    }
}

impl Dispatcher {
    /// Takes what the mod has pushed on another host.
    pub fn take_broadcast(&self, id: &ModId, text: &str) {
        let Some(((method, agent), params)) =
            text.split_once(' ').and_then(|(head, params)| Some((head.split_once('@')?, params)))
        else {
            return;
        };
        if let Some(sockets) = self.sockets_of(id).filter(|sockets| sockets.count() > 0) {
            let agent = Some(agent).filter(|name| !name.is_empty());
            Push::parse(method, params).into_iter().for_each(|push| sockets.push(push, agent));
        }
    }

    /// No client may go on as if it had missed nothing.
    pub fn note_missed_broadcasts(&self) {
        let ending = Ending::new(close_code::TRY_AGAIN, "the host may have missed messages; connect again");
        self.by_id.load().values().for_each(|dispatcher| dispatcher.sockets.close_all(&ending));
    }

    fn sockets_of(&self, id: &ModId) -> Option<Arc<Sockets>> {
        self.by_id.load().get(id).map(|dispatcher| Arc::clone(&dispatcher.sockets))
    }
}
