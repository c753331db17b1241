//! Tells `webhook_url` of what needs a person.

use std::time::Duration;

use modhost_common::{config::LiveConfig, error::with_causes, net::web};
use serde::Serialize;
use serde_json::Value;

const TIMEOUT: Duration = Duration::from_secs(10);
/// The seconds to wait before each attempt.
const DELAYS: [u64; 4] = [0, 1, 10, 60];

/// Posts the news of a mod in the background, if a webhook is configured.
pub fn tell(config: &LiveConfig, mod_id: &str, news: &impl Serialize) {
    if let Some(url) = config.get().webhook_url.clone() {
        tokio::spawn(post(url, mod_id.into(), serde_json::json!(news)));
    }
}

async fn post(url: String, mod_id: String, news: Value) {
    let client = match web::for_url(&url) {
        Ok(client) => client,
        Err(error) => return tracing::warn!("the webhook was not told of `{mod_id}`: {error}"),
    };
    for seconds in DELAYS {
        tokio::time::sleep(Duration::from_secs(seconds)).await;
        let sent = client.post(&url).json(&news).timeout(TIMEOUT).send().await;
        match sent.and_then(reqwest::Response::error_for_status) {
            Ok(_) => return,
            // The URL is left out of the log, because it is the webhook's credential.
            Err(error) => tracing::warn!(
                "the webhook was not told of `{mod_id}`: {}",
                with_causes(&error.without_url())
            ),
        }
    }
}
