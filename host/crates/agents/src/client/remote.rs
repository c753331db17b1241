//! A server on the network, as the destination of an [`http_link`].

use std::{collections::BTreeMap, sync::Arc};

use async_trait::async_trait;
use http::{HeaderMap, HeaderName, HeaderValue, Method, header::AUTHORIZATION};
use modhost_common::{error::Error, net::web, release::command, util::KeyedMutex};
use modhost_engine::values::Values;
use modhost_protocol::{
    ModId,
    manifest::{Network, NetworkRule},
    shell::quote,
};
use reqwest::{Client, RequestBuilder, Url, redirect};

use super::login::Tokens;
use crate::http_link;

const MAX_REDIRECTS: usize = 5;

pub struct Remote {
    id: ModId,
    /// The flag that makes a command in a hint concern this instance's agent, if it has one.
    for_agent: String,
    client: Client,
    url: Url,
    headers: HeaderMap,
    tokens: Option<Tokens>,
}

impl Remote {
    pub async fn new(
        values: &Values,
        (url, written): (&str, &BTreeMap<String, String>),
        network: &Network,
        refreshes: &Arc<KeyedMutex>,
    ) -> Result<Self, String> {
        let release = &values.release;
        let for_client = url.to_owned();
        let client = tokio::task::spawn_blocking(move || client_for(&for_client))
            .await
            .map_err(|error| error.to_string())?;
        let client = client.map_err(|error| error.message)?;
        let parsed = Url::parse(url).map_err(|why| why.to_string())?;
        let port = parsed.port_or_known_default().unwrap_or_default();
        let host = parsed.host_str().unwrap_or_default();
        // The operator has named a connected server's address, even if it is on this machine.
        let is_named = network.is_open() && release.is_operators_entry();
        if !is_named && !network.allows_host(host, port) {
            let mut wider = network.clone();
            wider.add(NetworkRule::to(host, port).unwrap_or(NetworkRule::Port(port)));
            let allow = command(release.id(), "permissions.network", &wider.to_json());
            return Err(format!("`permissions.network` does not allow {host}:{port}; `{allow}` would"));
        }
        let mut headers = HeaderMap::new();
        for (name, value) in written {
            let unfit =
                || format!("the value for the header {name} holds a line break or another control character");
            headers.insert(
                HeaderName::try_from(name).map_err(|_| unfit())?,
                HeaderValue::try_from(value.trim()).map_err(|_| unfit())?,
            );
        }
        // An agent's own sign-in counts before the mod's token, and any token before the mod's sign-in.
        let tokens = Tokens::load(values, url, refreshes).await.map_err(|error| error.to_string())?;
        let tokens = tokens.filter(|tokens| tokens.are_agents_own() || !headers.contains_key(AUTHORIZATION));
        if tokens.is_some() {
            headers.remove(AUTHORIZATION);
        }
        let for_agent = values.agent_flag();
        Ok(Self { id: release.id().clone(), for_agent, client, url: parsed, headers, tokens })
    }
}

/// It returns cookies, by which a load balancer keeps a session on its node.
fn client_for(url: &str) -> Result<Client, Error> {
    // The headers hold credentials, and any other status would turn a POST into a GET.
    let within_origin = redirect::Policy::custom(|attempt| {
        let is_same = attempt.previous().iter().all(|before| before.origin() == attempt.url().origin());
        let may_follow = is_same && matches!(attempt.status().as_u16(), 307 | 308);
        if may_follow && attempt.previous().len() <= MAX_REDIRECTS {
            attempt.follow()
        } else {
            attempt.stop()
        }
    });
    web::build(web::builder_for(url)?.cookie_store(true).redirect(within_origin))
}

#[async_trait]
impl http_link::Destination for Remote {
    async fn request(&self, method: Method) -> Result<RequestBuilder, String> {
        let request = self.client.request(method, self.url.clone()).headers(self.headers.clone());
        match &self.tokens {
            Some(tokens) => Ok(request.bearer_auth(tokens.access(None).await?)),
            None => Ok(request),
        }
    }

    fn how_to_get(&self, scope: &str) -> Option<String> {
        let scopes: String =
            scope.split_whitespace().map(|scope| format!(" --scope {}", quote(scope))).collect();
        Some(format!(
            "`modhost login {}{}{scopes}` asks for it; also name the scopes that it is to keep",
            self.id, self.for_agent
        ))
    }

    async fn renew(&self, refused: Option<HeaderValue>) -> Result<(), String> {
        let Self { id, for_agent, .. } = self;
        let refused = refused.as_ref().and_then(|value| value.to_str().ok()?.strip_prefix("Bearer "));
        match &self.tokens {
            Some(tokens) => tokens.access(refused.map(Into::into)).await.map(drop),
            None if self.headers.contains_key(AUTHORIZATION) => Err(format!(
                "it refused its credential (HTTP 401); `modhost secrets list {id}` shows which secret to set again"
            )),
            None => Err(format!(
                "it wants a credential (HTTP 401); run `modhost login {id}{for_agent}`, or give it a bearer token with `modhost secrets set {id} token{for_agent}`"
            )),
        }
    }
}
