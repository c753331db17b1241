//! Signing in to the console: a link opens one session, and a session stands for an operator until it ends.

mod link;
mod provider;
mod queries;
pub mod verbs;

use std::{collections::HashMap, sync::Arc};

use async_trait::async_trait;
use futures_util::future::BoxFuture;
use jiff::{SignedDuration, Timestamp};
use modhost_common::{
    error::{Error, Result},
    util::token,
};
use modhost_engine::{
    context::HostContext,
    engine::TokenHolder,
    operators::{Operator, Operators},
};
use modhost_protocol::Caller;
use modhost_store::{Store, caches::Cache};
use tokio::sync::watch;

pub use self::link::{ConsoleLink, console_link};

const SESSION_PREFIX: &str = "mhc_";
const LINK_PREFIX: &str = "mhl_";
const LINK_LIFE: SignedDuration = SignedDuration::from_hours(1);
const SESSION_LIFE: SignedDuration = SignedDuration::from_hours(30 * 24);
/// A person's groups are read only when they sign in, so they do that again each day.
const PROVIDER_SESSION_LIFE: SignedDuration = SignedDuration::from_hours(12);

pub struct Sessions {
    store: Store,
    operators: Arc<Operators>,
    /// By the hash of the session's token.
    open: watch::Sender<HashMap<String, SignIn>>,
}

/// A session or a link.
#[derive(Clone)]
pub struct SignIn {
    operator: Operator,
    expires: Timestamp,
}

struct SessionToken {
    sessions: Arc<Sessions>,
    token: String,
    operator: Operator,
}

#[async_trait]
impl Cache for Sessions {
    async fn reload(&self) -> Result<()> {
        self.open.send_replace(queries::sessions(&self.store).await?);
        Ok(())
    }
}

impl TokenHolder for SessionToken {
    fn caller(&self) -> Caller {
        self.operator.caller()
    }

    fn operator(&self) -> Option<&Operator> {
        Some(&self.operator)
    }

    fn is_granted(&self, _: &str) -> bool {
        true
    }

    fn revoked(&self, _: Option<&str>) -> BoxFuture<'static, Error> {
        let sessions = Arc::clone(&self.sessions);
        let token = self.token.clone();
        Box::pin(async move {
            sessions.session_ended(&token).await;
            Error::unauthenticated()
        })
    }
}

impl Sessions {
    pub fn new(context: &HostContext) -> Arc<Self> {
        let (store, operators) = (context.store.clone(), Arc::clone(&context.operators));
        let sessions = Arc::new(Self { store, operators, open: watch::Sender::default() });
        context.store.add_cache(Arc::downgrade(&sessions) as _);
        sessions
    }

    pub fn holder_of(self: &Arc<Self>, token: &str) -> Option<Box<dyn TokenHolder>> {
        let SignIn { operator, .. } = self.session(token)?;
        Some(Box::new(SessionToken { sessions: Arc::clone(self), token: token.into(), operator }))
    }

    pub fn finds_token_in(&self, text: &str) -> bool {
        token::candidates(SESSION_PREFIX, text).any(|token| self.session(token).is_some())
    }

    /// A link's code, and when it expires. It signs in as the operator who has made it.
    pub async fn new_link(&self, operator: Operator) -> Result<(String, Timestamp)> {
        let (code, hash) = token::generate(LINK_PREFIX);
        let link = SignIn { operator, expires: Timestamp::now() + LINK_LIFE };
        queries::add_sign_in(&self.store, &hash, true, &link).await.map(|()| (code, link.expires))
    }

    /// Returns who has made the link, if it is still good.
    pub async fn use_up_link(&self, code: &str) -> Result<Option<Operator>> {
        if !code.starts_with(LINK_PREFIX) {
            return Ok(None);
        }
        let maker = queries::use_up_link(&self.store, &token::hash(code)).await?;
        Ok(maker.filter(|operator| self.operators.still_admits(operator)))
    }

    /// A session's token, and when it expires.
    pub async fn new_session(&self, operator: Operator) -> Result<(String, Timestamp)> {
        let (token, hash) = token::generate(SESSION_PREFIX);
        let life = if is_from_provider(&operator) { PROVIDER_SESSION_LIFE } else { SESSION_LIFE };
        let session = SignIn { operator, expires: Timestamp::now() + life };
        self.store.edit_cached(queries::add_sign_in(&self.store, &hash, false, &session)).await?;
        Ok((token, session.expires))
    }

    fn session(&self, token: &str) -> Option<SignIn> {
        let hash = token.starts_with(SESSION_PREFIX).then(|| token::hash(token))?;
        let is_live = |session: &SignIn| {
            session.expires > Timestamp::now() && self.operators.still_admits(&session.operator)
        };
        self.open.borrow().get(&hash).cloned().filter(is_live)
    }

    /// Resolves when the session has been signed out or has expired, or the token that opened it has ended.
    async fn session_ended(&self, token: &str) {
        let mut changes = self.open.subscribe();
        while let Some(SignIn { operator, expires }) = self.session(token) {
            tokio::select! {
                _ = changes.changed() => {}
                () = self.operators.token_ended(&operator) => {}
                () = tokio::time::sleep(expires.duration_since(Timestamp::now()).unsigned_abs()) => {}
            }
        }
    }

    /// The operator's token is changed to lock out whoever had it, and they may have opened sessions with it.
    pub async fn sign_out_if_token_changed(&self, operator_token: &str) -> Result<()> {
        let salted = token::hash(&format!("{}{operator_token}", self.store.url_salt()));
        queries::end_sign_ins_of_other_token(&self.store, &salted).await?;
        self.store.reload_caches().await
    }

    /// Ends one session, or every session and link if there is no token. Returns how many ended.
    pub async fn sign_out(&self, token: Option<&str>) -> Result<u64> {
        self.store.edit_cached(queries::end_sign_ins(&self.store, token.map(token::hash).as_deref())).await
    }
}

/// Only the identity provider names an operator who has no token.
fn is_from_provider(operator: &Operator) -> bool {
    operator.name.is_some() && operator.token_hash.is_none()
}
