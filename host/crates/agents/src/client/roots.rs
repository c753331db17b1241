//! Keeps a server that serves one agent up to date with the roots of that agent's client.
//!
//! A server asks for them once and keeps them. They can be asked for only during a call, so when they may have changed,
//! or another of the agent's clients calls, the server is told just before that call.

use std::time::Duration;

use modhost_engine::instance::ClientChannel;
use modhost_protocol::peer::Peer;
use parking_lot::Mutex;
use serde_json::json;
use tokio::{sync::watch, time::timeout};

use crate::wire::{can_answer, method};

/// How long a call waits for the server to have its client's roots. It may never ask again.
const UPDATE_WAIT: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Roots {
    /// That of the client whose roots the server has last asked for.
    edition: Mutex<Option<String>>,
    is_awaited: watch::Sender<bool>,
}

impl Roots {
    pub fn note_question(&self, client_channel: &ClientChannel) {
        *self.edition.lock() = Some(client_channel.roots_edition.clone());
        self.is_awaited.send_replace(true);
    }

    pub fn note_answer(&self) {
        self.is_awaited.send_replace(false);
    }

    /// Call it once the call is open, so that the server's question finds its client.
    pub async fn update(&self, peer: &Peer, client_channel: &ClientChannel) {
        let is_stale = |known: &mut String| {
            *known != client_channel.roots_edition && can_answer(client_channel, method::LIST_ROOTS)
        };
        if self.edition.lock().as_mut().is_some_and(is_stale) {
            self.note_question(client_channel);
            peer.notify(method::ROOTS_CHANGED, &json!({}));
        }
        if timeout(UPDATE_WAIT, self.is_awaited.subscribe().wait_for(|is_awaited| !is_awaited)).await.is_err()
        {
            self.note_answer();
        }
    }
}
