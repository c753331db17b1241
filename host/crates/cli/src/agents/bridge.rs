//! `modhost mcp`: an MCP server on standard input and output that forwards to the host, even across its restarts.

use std::{env, time::Duration};

use async_trait::async_trait;
use axum::http::{HeaderValue, Method};
use modhost_agents::{
    http_link,
    http_link::{Destination, Role},
};
use modhost_common::{
    error::Code,
    net::web,
    root,
    root::{Claim, Root},
};
use parking_lot::Mutex;
use reqwest::RequestBuilder;

use crate::{Outcome, args::Global};

/// Long enough for a host's restart, and shorter than most clients wait for an answer.
const TIMEOUT: Duration = Duration::from_secs(20);
const MAX_MESSAGE_BYTES: usize = 1 << 30;

struct ToHost {
    location: HostLocation,
    path: String,
    token: String,
    /// The cached client, with the URL that it was made for.
    client: Mutex<Option<(String, reqwest::Client)>>,
}

enum HostLocation {
    Url(String),
    /// Its host may come back on another port, so it is looked up for each request.
    Root(Root),
}

pub async fn run(global: &Global, menu: bool, only: Option<String>) -> Outcome {
    let token = env::var("MODHOST_TOKEN").unwrap_or_default().trim().to_owned();
    if token.is_empty() {
        return Err(Code::Unauthenticated
            .because("MODHOST_TOKEN is not set")
            .fix("set it to an agent's token, from `modhost agents add NAME`")
            .into());
    }
    let location = match &global.host {
        Some(url) => web::for_url(url)
            .map(|_| HostLocation::Url(url.trim_end_matches('/').trim_end_matches("/mcp").into()))?,
        None => HostLocation::Root(Root::open(&global.root()?)?),
    };
    let path = only.map_or(if menu { "/mcp/menu" } else { "/mcp" }.into(), |id| format!("/mcp/mods/{id}"));
    let host = ToHost { location, path, token, client: Mutex::default() };
    let role = Role::Bridge { time_limit: TIMEOUT };
    let bridged =
        http_link::run(tokio::io::stdin(), tokio::io::stdout(), host, role, MAX_MESSAGE_BYTES).await;
    bridged.map_err(|why| Code::TooLarge.because(why).into())
}

#[async_trait]
impl Destination for ToHost {
    async fn request(&self, method: Method) -> Result<RequestBuilder, String> {
        let url = match &self.location {
            HostLocation::Url(url) => url.clone(),
            HostLocation::Root(root) => running_host(root).await.ok_or_else(|| {
                format!("no host is running on {}; start one with `modhost serve`", root.path().display())
            })?,
        };
        let mut kept = self.client.lock();
        let client = match kept.take().filter(|(made_for, _)| *made_for == url) {
            Some((_, client)) => client,
            None => web::for_url(&url).map_err(|error| error.to_string())?,
        };
        let request = client.request(method, format!("{url}{}", self.path)).bearer_auth(&self.token);
        *kept = Some((url, client));
        Ok(request)
    }

    async fn renew(&self, _: Option<HeaderValue>) -> Result<(), String> {
        Err("the host does not know the token in MODHOST_TOKEN; `modhost agents rotate NAME` gives a new one"
            .into())
    }
}

/// A killed host leaves its address behind, and whatever listens there next must not be sent the token.
async fn running_host(root: &Root) -> Option<String> {
    let announcement = root.announcement()?;
    matches!(root.claim(root::Role::Command).await, Ok(Claim::HeldByHost { pid }) if pid == announcement.pid)
        .then_some(announcement.into_local_url())
}
