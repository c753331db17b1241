//! The provider's endpoints and keys. The last that were fetched are kept in the store, so that tokens can be checked while
//! the provider is down, after a restart of the host too.

use std::{sync::Arc, time::Duration};

use modhost_common::{
    error::{Code, Error, Result, with_causes},
    net::web,
};
use modhost_protocol::text::excerpt;
use modhost_store::Store;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::Value;
use tokio::time::Instant;

/// A key that the provider has withdrawn is trusted for about this long.
const FRESH_FOR: Duration = Duration::from_secs(600);
/// Anyone can send a token that names an unknown key, so the provider is asked no more often than this.
const BETWEEN_FETCHES: Duration = Duration::from_secs(5);
const TIMEOUT: Duration = Duration::from_secs(5);
const MAX_ANSWER_BYTES: usize = 1024 * 1024;

#[derive(Serialize, Deserialize)]
pub struct Published {
    pub issuer: String,
    pub authorization_endpoint: String,
    pub token_endpoint: String,
    pub userinfo_endpoint: Option<String>,
    jwks_uri: String,
    #[serde(default)]
    pub token_endpoint_auth_methods_supported: Vec<String>,
    /// From `jwks_uri`.
    #[serde(default)]
    pub keys: Vec<Value>,
}

pub struct Discovery {
    issuer: String,
    store: Store,
    known: Mutex<Option<Arc<Published>>>,
    /// When the provider was last asked, and why that failed. It is locked while the provider is asked.
    last_fetch: tokio::sync::Mutex<Option<(Instant, Option<Error>)>>,
}

impl Discovery {
    pub fn new(issuer: &str, store: &Store) -> Arc<Self> {
        Arc::new(Self {
            issuer: issuer.into(),
            store: store.clone(),
            known: Mutex::default(),
            last_fetch: Default::default(),
        })
    }

    /// What is known, once the provider has been asked for a key that is not among it.
    pub async fn with_key(self: &Arc<Self>, key_id: Option<&str>) -> Result<Arc<Published>> {
        let has_key =
            |known: &Arc<Published>| key_id.is_none_or(|id| known.keys.iter().any(|key| key["kid"] == id));
        if let Some(known) = self.known().await.filter(has_key) {
            self.refresh_in_background();
            return Ok(known);
        }
        let refreshed = self.refresh_if_older_than(BETWEEN_FETCHES).await;
        match (self.known().await, refreshed) {
            (Some(known), _) => Ok(known),
            (None, refreshed) => {
                Err(refreshed.err().unwrap_or_else(|| unavailable("it has published nothing")))
            }
        }
    }

    pub fn refresh_in_background(self: &Arc<Self>) {
        let age_limit = |failure: &Option<Error>| if failure.is_some() { BETWEEN_FETCHES } else { FRESH_FOR };
        let is_due = |last: &Option<(Instant, Option<Error>)>| {
            last.as_ref().is_none_or(|(at, failure)| at.elapsed() >= age_limit(failure))
        };
        if self.last_fetch.try_lock().is_ok_and(|last| is_due(&last)) {
            let this = Arc::clone(self);
            tokio::spawn(async move { this.refresh_if_older_than(BETWEEN_FETCHES).await });
        }
    }

    pub async fn fetch(&self) -> Result<Published> {
        #[derive(Deserialize)]
        struct Keys {
            keys: Vec<Value>,
        }

        let url = format!("{}/.well-known/openid-configuration", self.issuer.trim_end_matches('/'));
        let published: Published = get(&url, None).await?;
        if published.issuer != self.issuer {
            let why = format!(
                "it calls itself {}, and `oidc.issuer` must say exactly that",
                excerpt(&published.issuer)
            );
            return Err(unavailable(&why));
        }
        let Keys { keys } = get(&published.jwks_uri, None).await?;
        Ok(Published { keys, ..published })
    }

    async fn known(&self) -> Option<Arc<Published>> {
        if let Some(known) = self.known.lock().clone() {
            return Some(known);
        }
        let stored = self.store.unless_outage(self.load()).await.ok()??;
        Some(Arc::clone(self.known.lock().get_or_insert(stored.into())))
    }

    async fn refresh_if_older_than(&self, age: Duration) -> Result<()> {
        let mut last = self.last_fetch.lock().await;
        if last.as_ref().is_none_or(|(at, _)| at.elapsed() >= age) {
            let had_failed = last.as_ref().is_some_and(|(_, failure)| failure.is_some());
            let fetched = self.fetch().await.map(Arc::new);
            match &fetched {
                Ok(published) => {
                    *self.known.lock() = Some(Arc::clone(published));
                    // They are in force on this host even if they cannot be stored.
                    _ = self.store.unless_outage(self.save(published)).await;
                }
                Err(error) if !had_failed => tracing::warn!("{}", error.message),
                Err(_) => {}
            }
            *last = Some((Instant::now(), fetched.err()));
        }
        last.as_ref().and_then(|(_, failure)| failure.clone()).map_or(Ok(()), Err)
    }

    async fn load(&self) -> Result<Option<Published>> {
        let select = sqlx::query_scalar("SELECT value FROM meta WHERE name = 'identity provider'");
        let json: Option<String> = select.fetch_optional(self.store.readers()?).await?;
        let stored = json.and_then(|json| serde_json::from_str::<Published>(&json).ok());
        Ok(stored.filter(|stored| stored.issuer == self.issuer))
    }

    async fn save(&self, published: &Published) -> Result<()> {
        let upsert = sqlx::query(
            "INSERT INTO meta (name, value) VALUES ('identity provider', $1) \
             ON CONFLICT (name) DO UPDATE SET value = excluded.value WHERE meta.value <> excluded.value",
        );
        upsert.bind(serde_json::json!(published).to_string()).execute(self.store.writers()?).await?;
        Ok(())
    }
}

pub async fn get<T: DeserializeOwned>(url: &str, bearer: Option<&str>) -> Result<T> {
    let mut request = http::Request::get(url).header(http::header::ACCEPT, "application/json");
    if let Some(token) = bearer {
        request = request.header(http::header::AUTHORIZATION, format!("Bearer {token}"));
    }
    let response = send(request.body(Vec::new()).map_err(|why| unavailable(&why.to_string()))?).await?;
    if !response.status().is_success() {
        return Err(unavailable(&format!("{} answers {}", excerpt(url), response.status())));
    }
    serde_json::from_slice(response.body())
        .map_err(|why| unavailable(&format!("{} answers otherwise than it should: {why}", excerpt(url))))
}

/// It follows no redirect, and sends nothing in the clear beyond this machine.
pub async fn send(request: http::Request<Vec<u8>>) -> Result<http::Response<Vec<u8>>> {
    let failed = |error: reqwest::Error| unavailable(&with_causes(&error));
    let mut request = reqwest::Request::try_from(request).map_err(failed)?;
    let url = request.url().clone();
    if url.scheme() != "https" && !web::is_loopback(&url) {
        return Err(unavailable(&format!("it names {}, which is not HTTPS", excerpt(url.as_str()))));
    }
    *request.timeout_mut() = Some(TIMEOUT);
    let client = tokio::task::spawn_blocking(move || web::for_url(url.as_str())).await??;
    let mut response = client.execute(request).await.map_err(failed)?;
    let mut answer = http::Response::new(Vec::new());
    (*answer.status_mut(), *answer.headers_mut()) = (response.status(), response.headers().clone());
    while let Some(part) = response.chunk().await.map_err(failed)? {
        answer.body_mut().extend(part);
        if answer.body().len() > MAX_ANSWER_BYTES {
            return Err(unavailable(&format!("its answer is longer than {MAX_ANSWER_BYTES} bytes")));
        }
    }
    Ok(answer)
}

pub fn unavailable(why: &str) -> Error {
    Code::SourceUnavailable
        .because(format!("the identity provider cannot be used: {why}"))
        .fix("try again shortly, or have the operator check `[oidc]` in modhost.toml")
}
