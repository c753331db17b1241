//! Carries a call to the host of the fleet that runs its mod, and the answer back.
//!
//! The host that the caller reached has already authenticated them. The receiving host delivers the call like a local
//! one.

mod send;
pub(super) mod wire;

use modhost_common::{
    error::{Code, Result},
    net::web,
};
use serde::{Deserialize, Serialize};
use tokio_util::task::TaskTracker;

pub use self::{
    send::{Answer, Undelivered},
    wire::{CarriedError, Work},
};

/// How the other hosts of a fleet reach a host.
#[derive(Clone, Serialize, Deserialize)]
pub struct Address {
    /// Absent for an application that serves no HTTP.
    pub url: Option<String>,
    /// Generated each time the host starts, so that a host that has since taken over the URL rejects it.
    pub token: String,
}

pub struct OtherHost {
    pub id: String,
    pub name: String,
    address: Address,
    client: Result<reqwest::Client>,
    /// The forwarded calls in flight, which a host waits for when it stops.
    calls: TaskTracker,
}

impl OtherHost {
    pub fn new(id: String, name: String, address: Address, calls: TaskTracker) -> Self {
        let unserved = || Code::InvalidConfig.because("it has no `peer_url`");
        let client = address.url.as_deref().ok_or_else(unserved).and_then(web::for_other_host);
        Self { id, name, address, client, calls }
    }

    /// Builds a request to a path below `/api/fleet/`, with that host's token.
    pub fn request(&self, method: http::Method, path: &str) -> Result<reqwest::RequestBuilder> {
        let url = format!("{}/api/fleet/{path}", self.address.url.as_deref().unwrap_or_default());
        Ok(self.client.clone()?.request(method, url).header(web::FLEET_TOKEN, &self.address.token))
    }
}
