//! The team's identity provider, over OpenID Connect. The host only checks the provider's tokens, and issues none.

mod claims;
mod discovery;
mod sign_in;

use std::sync::Arc;

use async_trait::async_trait;
use modhost_common::{config::Oidc, error::Result};
use modhost_engine::{
    context::HostContext,
    dispatch::Dispatcher,
    engine::{Engine, HostService, Warning},
    identity::{IdentityProvider, PendingSignIn, Person, SignInCode},
};

use self::{claims::Claims, discovery::Discovery};

/// It has no provider unless `[oidc]` is configured.
pub struct OidcService(Option<Arc<Provider>>);

struct Provider {
    settings: Oidc,
    discovery: Arc<Discovery>,
}

impl OidcService {
    pub fn new(context: &HostContext) -> Self {
        let provider = |settings: Oidc| Provider {
            discovery: Discovery::new(&settings.issuer, &context.store),
            settings,
        };
        Self(context.config.get().oidc.clone().map(provider).map(Arc::new))
    }
}

#[async_trait]
impl HostService for OidcService {
    fn identity_provider(&self) -> Option<Arc<dyn IdentityProvider>> {
        self.0.clone().map(|provider| provider as _)
    }

    /// The keys are fetched now, so that they are known if the provider is down when the first token comes.
    fn start(self: Arc<Self>, _: &Engine, _: &Arc<Dispatcher>) {
        self.0.iter().for_each(|provider| provider.discovery.refresh_in_background());
    }

    async fn warnings(&self, _: &Engine) -> Result<Vec<Warning>> {
        let Some(provider) = &self.0 else { return Ok(Vec::new()) };
        let failure = provider.discovery.fetch().await.err();
        Ok(Vec::from_iter(failure.map(|error| Warning {
            name: "identity provider".into(),
            detail: error.message,
            hint: "nobody can sign in meanwhile; tokens that were issued before still work".into(),
        })))
    }
}

impl Provider {
    async fn verify(&self, token: &str, audiences: &[String]) -> Result<Claims> {
        let header = claims::header_of(token)?;
        let published = self.discovery.with_key(header.kid.as_deref()).await?;
        Claims::verify(token, &header, &published.keys, &self.settings.issuer, audiences)
    }
}

#[async_trait]
impl IdentityProvider for Provider {
    async fn verify_access_token(&self, token: &str, audiences: &[String]) -> Result<Person> {
        let audiences: Vec<_> = audiences.iter().chain(&self.settings.audience).cloned().collect();
        Ok(self.verify(token, &audiences).await?.person(&self.settings))
    }

    async fn begin_sign_in(&self, redirect_uri: &str) -> Result<PendingSignIn> {
        self.authorization_url(redirect_uri).await
    }

    async fn finish_sign_in(&self, redirect_uri: &str, code: SignInCode) -> Result<Person> {
        self.exchange(redirect_uri, code).await
    }
}
