//! Tells others when a mod's state changes: the event stream, and the webhook.

use std::time::Duration;

use jiff::Timestamp;
use modhost_common::{config::LiveConfig, error::with_causes, net::web};
use serde::{Deserialize, Serialize};
use tokio::sync::broadcast;
use utoipa::ToSchema;

use super::observed::State;

const BACKLOG: usize = 1024;
const WEBHOOK_TIMEOUT: Duration = Duration::from_secs(10);
/// The seconds to wait before each attempt.
const WEBHOOK_DELAYS: [u64; 4] = [0, 1, 10, 60];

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
        if let Some(url) = self.config.get().webhook_url.clone() {
            tokio::spawn(post(url, event));
        }
    }
}

async fn post(url: String, event: Event) {
    let client = match web::for_url(&url) {
        Ok(client) => client,
        Err(error) => return tracing::warn!("the webhook was not told of `{}`: {error}", event.id),
    };
    for seconds in WEBHOOK_DELAYS {
        tokio::time::sleep(Duration::from_secs(seconds)).await;
        let sent = client.post(&url).json(&event).timeout(WEBHOOK_TIMEOUT).send().await;
        match sent.and_then(reqwest::Response::error_for_status) {
            Ok(_) => return,
            // The URL is left out of the log, because it is the webhook's credential.
            Err(error) => tracing::warn!(
                "the webhook was not told of `{}`: {}",
                event.id,
                with_causes(&error.without_url())
            ),
        }
    }
}
