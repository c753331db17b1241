//! Tells others when a mod's state changes: the event stream, and the webhook.

use std::time::Duration;

use jiff::Timestamp;
use modhost_common::{
    error::{Result, with_causes},
    net::web,
};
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
    webhook: Option<(reqwest::Client, String)>,
}

impl Notices {
    pub fn new(webhook_url: Option<&str>) -> Result<Self> {
        let webhook =
            webhook_url.map(|url| web::for_url(url).map(|client| (client, url.into()))).transpose()?;
        Ok(Self { events: broadcast::Sender::new(BACKLOG), webhook })
    }

    pub fn subscribe(&self) -> broadcast::Receiver<Event> {
        self.events.subscribe()
    }

    pub fn announce(&self, event: Event, previous: State) {
        if let Some((client, url)) = &self.webhook
            && event.state == State::Failed
            && previous != State::Failed
        {
            tokio::spawn(post(client.clone(), url.clone(), event.clone()));
        }
        _ = self.events.send(event);
    }
}

async fn post(client: reqwest::Client, url: String, event: Event) {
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
