//! OAuth for a remote server: the sign-in, and tokens that are kept in the vault and refreshed.

use std::{net::IpAddr, sync::Arc};

use jiff::Timestamp;
use modhost_common::{
    error::{Code, Error, Result, with_causes},
    release::destination::SIGN_IN_SECRET,
    util::KeyedMutex,
};
use modhost_engine::{agents::AgentKey, values::Values};
use modhost_protocol::messages::ValueKind;
use modhost_store::values::{Effect, ValueWrite, Written};
use rmcp::transport::auth::{
    AuthError, AuthorizationCallback, AuthorizationManager, AuthorizationMetadata, CredentialStore,
    InMemoryCredentialStore, OAuthClientConfig, StoredCredentials,
};
use serde::{Deserialize, Serialize};
use serde_json::json;

/// A token is refreshed this long before it expires, or after three quarters of a shorter life.
const MARGIN_MS: i64 = 30_000;

/// All that a refresh needs. It is stored, so it avoids `rmcp`'s types, except for the server's metadata.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Login {
    /// The tokens are for this URL alone.
    url: String,
    /// What the sign-in has named as its `resource`, which the server's metadata decides.
    resource: Option<String>,
    metadata: AuthorizationMetadata,
    client_id: String,
    client_secret: Option<String>,
    redirect_uri: String,
    issuer: Option<String>,
    scopes: Vec<String>,
    /// The token endpoint's last answer.
    tokens: serde_json::Value,
    received_at_ms: i64,
}

/// A sign-in that waits for its user.
pub struct Pending {
    pub authorization_url: String,
    manager: AuthorizationManager,
    credentials: InMemoryCredentialStore,
    login: Login,
}

/// An application that was registered with the server by hand.
pub struct Registration {
    pub client_id: String,
    pub client_secret: Option<String>,
}

impl Pending {
    pub async fn begin(
        url: &str,
        redirect_uri: &str,
        registration: Option<Registration>,
        scopes: Vec<String>,
    ) -> Result<Self> {
        let (mut manager, credentials) = manager_for(url).await.map_err(failed)?;
        let resolved = manager.resolve_metadata().await.map_err(failed)?;
        manager.set_metadata(resolved.metadata.clone());
        let scopes = if scopes.is_empty() { manager.select_scopes(None, &[]) } else { scopes };
        let scope_names: Vec<_> = scopes.iter().map(String::as_str).collect();
        let client = match registration {
            Some(Registration { client_id, client_secret }) => client_config(client_id, client_secret, redirect_uri),
            None => manager.register_client("modhost", redirect_uri, &scope_names).await.map_err(|error| {
                failed(error).fix("if the server takes OAuth, register an application with it and give --client-id; else set a bearer token")
            })?,
        };
        manager.configure_client(client.clone()).map_err(failed)?;
        let authorization_url = manager.get_authorization_url(&scope_names).await.map_err(failed)?;
        let login = Login {
            url: url.into(),
            resource: parameter_of(&authorization_url, "resource"),
            metadata: resolved.metadata,
            client_id: client.client_id,
            client_secret: client.client_secret,
            redirect_uri: redirect_uri.into(),
            issuer: None,
            scopes,
            tokens: json!({}),
            received_at_ms: 0,
        };
        Ok(Self { authorization_url, manager, credentials, login })
    }

    /// `redirected_to` is the whole URL that the browser was sent to.
    pub async fn finish(&self, redirected_to: &str) -> Result<Login> {
        let parameter = |name| parameter_of(redirected_to, name);
        if let Some(refusal) = parameter("error_description").or(parameter("error")) {
            return Err(Code::Conflict
                .because(format!("the server refused the sign-in: {refusal}"))
                .fix("sign in again"));
        }
        let AuthorizationCallback { code, csrf_token, issuer, .. } =
            AuthorizationCallback::from_redirect_url(redirected_to).map_err(failed)?;
        let asked_at = Timestamp::now();
        self.manager
            .exchange_code_for_token_with_issuer(&code, &csrf_token, issuer.as_deref())
            .await
            .map_err(failed)?;
        self.login.with_tokens_from(&self.credentials, asked_at).await.map_err(failed)
    }
}

impl Login {
    /// Stores it as the mod's sign-in, or as the agent's own if `values` are an agent's.
    pub async fn save(&self, values: &Values, effect: Effect) -> Result<Written> {
        self.mask_in(values);
        let json = json!(self).to_string();
        let write = ValueWrite {
            id: values.release.id(),
            kind: ValueKind::Secret,
            key: &stored_name(values),
            value: Some(&json),
            expect: None,
            effect,
            agent: values.agent.as_ref().map(AgentKey::as_str),
            is_operators: true,
            max_keys: usize::MAX,
        };
        values.store.write_value(write).await
    }

    /// The sign-in that is stored for exactly this owner, if it is for this URL.
    async fn load(values: &Values, url: &str) -> Result<Option<Self>> {
        let stored = values.store.value(values.release.id(), ValueKind::Secret, &stored_name(values)).await?;
        let login =
            stored.and_then(|json| serde_json::from_str::<Self>(&json).ok()).filter(|login| login.url == url);
        Ok(login.inspect(|login| login.mask_in(values)))
    }

    fn mask_in(&self, values: &Values) {
        for name in ["access_token", "refresh_token"] {
            values
                .log
                .masks
                .hold(&format!("{}\n{name}", values.own_key(SIGN_IN_SECRET)), self.tokens[name].as_str());
        }
    }

    fn access_token(&self) -> &str {
        self.tokens["access_token"].as_str().unwrap_or_default()
    }

    fn is_due(&self) -> bool {
        let life_ms = self.tokens["expires_in"].as_i64().map(|seconds| seconds.saturating_mul(1000));
        let age_ms = Timestamp::now().as_millisecond() - self.received_at_ms;
        self.tokens["refresh_token"].is_string()
            && life_ms.is_some_and(|life| age_ms >= life - MARGIN_MS.min(life / 4))
    }

    async fn refreshed(&self) -> Result<Self, AuthError> {
        let (mut manager, credentials) = manager_for(&self.url).await?;
        // A refresh must name the same resource, and the manager takes another than the URL only from the server.
        if self.resource.as_ref() != Some(&self.url) {
            manager.resolve_metadata().await?;
        }
        manager.set_metadata(self.metadata.clone());
        manager.configure_client(client_config(
            self.client_id.clone(),
            self.client_secret.clone(),
            &self.redirect_uri,
        ))?;
        let tokens = serde_json::from_value(self.tokens.clone()).ok();
        credentials
            .save(
                StoredCredentials::new(self.client_id.clone(), tokens, self.scopes.clone(), None)
                    .with_issuer(self.issuer.clone()),
            )
            .await?;
        let asked_at = Timestamp::now();
        manager.refresh_token().await?;
        self.with_tokens_from(&credentials, asked_at).await
    }

    async fn with_tokens_from(
        &self,
        credentials: &InMemoryCredentialStore,
        asked_at: Timestamp,
    ) -> Result<Self, AuthError> {
        let StoredCredentials { token_response, granted_scopes: scopes, issuer, .. } =
            credentials.load().await?.ok_or(AuthError::AuthorizationRequired)?;
        Ok(Self {
            tokens: json!(token_response),
            scopes,
            issuer,
            received_at_ms: asked_at.as_millisecond(),
            ..self.clone()
        })
    }
}

/// The tokens of one running instance.
pub(super) struct Tokens(Arc<TokenState>);

struct TokenState {
    login: tokio::sync::Mutex<Login>,
    /// Those of the agent or the mod whose sign-in it is.
    values: Values,
    refreshes: Arc<KeyedMutex>,
}

impl Tokens {
    /// The agent's own sign-in, or else the mod's.
    pub async fn load(values: &Values, url: &str, refreshes: &Arc<KeyedMutex>) -> Result<Option<Self>> {
        let of_mod = values.agent.as_ref().map(|_| Values { agent: None, ..values.clone() });
        for values in std::iter::once(values.clone()).chain(of_mod) {
            if let Some(login) = Login::load(&values, url).await? {
                return Ok(Some(Self(Arc::new(TokenState {
                    login: login.into(),
                    values,
                    refreshes: Arc::clone(refreshes),
                }))));
            }
        }
        Ok(None)
    }

    pub fn are_agents_own(&self) -> bool {
        self.0.values.agent.is_some()
    }

    /// Returns an access token other than the `refused` one. Concurrent calls share one refresh.
    pub async fn access(&self, refused: Option<String>) -> Result<String, String> {
        let state = Arc::clone(&self.0);
        // This runs in its own task, because a refresh token may work only once: its successor must be stored even if
        // the call is cancelled.
        let access = tokio::spawn(async move {
            let mut login = state.login.lock().await;
            let is_spent = |login: &Login| refused.as_deref() == Some(login.access_token()) || login.is_due();
            if is_spent(&login) {
                *login = state.renew(&login, is_spent).await?;
            }
            Ok(login.access_token().to_owned())
        });
        access.await.map_err(|error| error.to_string())?
    }
}

impl TokenState {
    /// Other instances have the same sign-in, on other hosts too, and only one may use its refresh token.
    async fn renew(&self, spent: &Login, is_spent: impl Fn(&Login) -> bool) -> Result<Login, String> {
        let Self { values, refreshes, .. } = self;
        let id = values.release.id();
        let name = format!("{id} {}", stored_name(values));
        let _here = refreshes.take(&name).await;
        // In an outage the lock cannot be had, and the tokens are still needed.
        let _everywhere = values.store.coordination().lock(&name).await;
        let stored = Login::load(values, &spent.url).await;
        let was_cleared = matches!(stored, Ok(None));
        let newer = stored.ok().flatten().filter(|stored| stored.received_at_ms > spent.received_at_ms);
        let latest = newer.as_ref().unwrap_or(spent);
        if !is_spent(latest) {
            return Ok(latest.clone());
        }
        let fresh = latest.refreshed().await.map_err(|error| match error {
            AuthError::AuthorizationRequired | AuthError::TokenRefreshRejected(_) => {
                let for_agent = values.agent_flag();
                format!("its sign-in has expired; run `modhost login {id}{for_agent}`")
            }
            other => format!("its token could not be refreshed: {}", with_causes(&other)),
        })?;
        if !was_cleared && let Err(error) = fresh.save(values, Effect::None).await {
            values.log.note("error", &format!("its refreshed token was not stored: {error}"), None);
        }
        Ok(fresh)
    }
}

fn stored_name(values: &Values) -> String {
    values.release.stored_name(ValueKind::Secret, &values.own_key(SIGN_IN_SECRET))
}

async fn manager_for(url: &str) -> Result<(AuthorizationManager, InMemoryCredentialStore), AuthError> {
    // A server on the internet must not send the host to an address on the intranet, but one that is there itself may.
    let mut manager = if is_on_intranet(url).await {
        AuthorizationManager::new_allowing_private_addresses(url).await?
    } else {
        AuthorizationManager::new(url).await?
    };
    let credentials = InMemoryCredentialStore::new();
    manager.set_credential_store(credentials.clone());
    Ok((manager, credentials))
}

async fn is_on_intranet(url: &str) -> bool {
    let Ok(url) = reqwest::Url::parse(url) else { return false };
    let found = tokio::net::lookup_host((url.host_str().unwrap_or_default(), 0)).await;
    found.is_ok_and(|addresses| addresses.map(|address| is_private(address.ip())).min() == Some(true))
}

fn is_private(address: IpAddr) -> bool {
    match address {
        // The second range is that of carrier-grade NAT, which Tailscale uses.
        IpAddr::V4(address) => address.is_private() || matches!(address.octets(), [100, 64..128, ..]),
        IpAddr::V6(address) => address.is_unique_local(),
    }
}

fn parameter_of(url: &str, name: &str) -> Option<String> {
    let url = reqwest::Url::parse(url).ok()?;
    url.query_pairs().find(|(key, _)| key == name).map(|(_, value)| value.into_owned())
}

fn client_config(id: String, secret: Option<String>, redirect_uri: &str) -> OAuthClientConfig {
    secret.into_iter().fold(OAuthClientConfig::new(id, redirect_uri), OAuthClientConfig::with_client_secret)
}

fn failed(error: AuthError) -> Error {
    Code::Conflict
        .because(format!("the sign-in failed: {}", with_causes(&error)))
        .fix("check the server's URL, and try again")
}
