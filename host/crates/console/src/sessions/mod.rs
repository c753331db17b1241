//! Signing in to the console: a link opens one session, and a session stands for the operator until it ends.

mod link;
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
use modhost_engine::engine::TokenHolder;
use modhost_protocol::{Caller, CallerKind};
use modhost_store::{Store, caches::Cache};
use tokio::sync::watch;

pub use self::link::{ConsoleLink, console_link};

const SESSION_PREFIX: &str = "mhc_";
const LINK_PREFIX: &str = "mhl_";
const LINK_LIFE: SignedDuration = SignedDuration::from_hours(1);
const SESSION_LIFE: SignedDuration = SignedDuration::from_hours(30 * 24);

pub struct Sessions {
    store: Store,
    /// When each session expires, by the hash of its token.
    expiries: watch::Sender<HashMap<String, Timestamp>>,
}

struct SessionToken {
    sessions: Arc<Sessions>,
    token: String,
}

#[async_trait]
impl Cache for Sessions {
    async fn reload(&self) -> Result<()> {
        self.expiries.send_replace(queries::sessions(&self.store).await?);
        Ok(())
    }
}

impl TokenHolder for SessionToken {
    fn caller(&self) -> Caller {
        Caller::new(CallerKind::Operator)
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
    pub fn new(store: &Store) -> Arc<Self> {
        let sessions = Arc::new(Self { store: store.clone(), expiries: watch::Sender::default() });
        store.add_cache(Arc::downgrade(&sessions) as _);
        sessions
    }

    pub fn holder_of(self: &Arc<Self>, token: &str) -> Option<Box<dyn TokenHolder>> {
        self.is_session(token)
            .then(|| Box::new(SessionToken { sessions: Arc::clone(self), token: token.into() }) as _)
    }

    pub fn finds_token_in(&self, text: &str) -> bool {
        token::candidates(SESSION_PREFIX, text).any(|token| self.is_session(token))
    }

    /// A link's code, and when it expires.
    pub async fn new_link(&self) -> Result<(String, Timestamp)> {
        let (code, hash) = token::generate(LINK_PREFIX);
        let expires = Timestamp::now() + LINK_LIFE;
        queries::add_sign_in(&self.store, &hash, true, expires).await.map(|()| (code, expires))
    }

    pub async fn use_up_link(&self, code: &str) -> Result<bool> {
        Ok(code.starts_with(LINK_PREFIX) && queries::use_up_link(&self.store, &token::hash(code)).await?)
    }

    /// A session's token, and when it expires.
    pub async fn new_session(&self) -> Result<(String, Timestamp)> {
        let (token, hash) = token::generate(SESSION_PREFIX);
        let expires = Timestamp::now() + SESSION_LIFE;
        self.store
            .edit_cached(queries::add_sign_in(&self.store, &hash, false, expires))
            .await
            .map(|()| (token, expires))
    }

    pub fn is_session(&self, token: &str) -> bool {
        let is_live = |expires: &Timestamp| *expires > Timestamp::now();
        token.starts_with(SESSION_PREFIX)
            && self.expiries.borrow().get(&token::hash(token)).is_some_and(is_live)
    }

    /// Resolves when the session has been signed out.
    async fn session_ended(&self, token: &str) {
        let mut changes = self.expiries.subscribe();
        while self.is_session(token) && changes.changed().await.is_ok() {}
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
