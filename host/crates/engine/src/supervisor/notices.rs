//! Tells others when a mod's state changes: the event stream, and the webhook.

use jiff::Timestamp;
use modhost_common::config::LiveConfig;
use serde::{Deserialize, Serialize};
use tokio::sync::broadcast;
use utoipa::ToSchema;

use super::observed::State;
use crate::webhook;

const BACKLOG: usize = 1024;

/// A mod's state, version or count of restarts has changed.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[schema(as = StateChange)]
pub struct Event {
    #[schema(value_type = String, format = DateTime)]
    pub time: Timestamp,
    pub id: String,
    pub state: State,
    pub version: Option<String>,
    pub restarts: u64,
    pub error: Option<String>,
}

pub(super) struct Notices {
    events: broadcast::Sender<Event>,
    config: LiveConfig,
}

impl Notices {
    pub fn new(config: LiveConfig) -> Self {
        Self { events: broadcast::Sender::new(BACKLOG), config }
    }

    pub fn subscribe(&self) -> broadcast::Receiver<Event> {
        self.events.subscribe()
    }

    pub fn announce(&self, event: Event, previous: State) {
        if event.state == State::Failed && previous != State::Failed {
            self.tell_webhook(event.clone());
        }
        _ = self.events.send(event);
    }

    pub fn tell_webhook(&self, event: Event) {
        webhook::tell(&self.config, &event.id, &event);
    }
}
