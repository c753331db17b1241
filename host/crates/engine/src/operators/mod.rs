//! Operators with names: their roles, and their tokens.

mod queries;

use std::{collections::HashMap, sync::Arc};

use async_trait::async_trait;
use jiff::Timestamp;
use modhost_common::{
    error::{Code, Result},
    util::token,
};
use modhost_protocol::{Caller, CallerKind, text::excerpt};
use modhost_store::{Store, caches::Cache};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use utoipa::ToSchema;

pub const TOKEN_PREFIX: &str = "mht_";
const MAX_NAME: usize = 64;

/// Each role may do all that those before it may.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    /// It reads `/metrics`.
    Metrics,
    /// It reads how the host and its mods are set up and how they fare. It changes nothing, and calls no mod.
    Viewer,
    Admin,
}

/// Who makes a request to the operator API.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Operator {
    /// `None` for the holder of `operator.token`.
    pub name: Option<String>,
    pub role: Role,
    /// Of the named token that they have shown. What they open with it ends with it.
    pub token_hash: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct TokenInfo {
    pub name: String,
    pub role: Role,
    #[schema(value_type = String, format = DateTime)]
    pub created_at: Timestamp,
    /// `null` if it never expires.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub expires_at: Option<Timestamp>,
}

pub struct Operators {
    store: Store,
    /// By the hash of the token. Those that have expired stay until they are removed, so that a list shows them.
    tokens: watch::Sender<HashMap<String, TokenInfo>>,
}

impl Role {
    pub fn name(self) -> &'static str {
        match self {
            Self::Metrics => "metrics",
            Self::Viewer => "viewer",
            Self::Admin => "admin",
        }
    }
}

impl Operator {
    /// The holder of `operator.token`.
    pub const ROOT: Self = Self { name: None, role: Role::Admin, token_hash: None };

    pub fn caller(&self) -> Caller {
        self.name.iter().fold(Caller::new(CallerKind::Operator), |caller, name| caller.with_id(name))
    }

    pub fn require(&self, least: Role) -> Result<()> {
        if self.role >= least {
            return Ok(());
        }
        let name = excerpt(self.name.as_deref().unwrap_or_default());
        Err(Code::Forbidden
            .because(format!(
                "this takes the role {}, and `{name}` has the role {}",
                least.name(),
                self.role.name()
            ))
            .fix("ask an admin"))
    }
}

impl TokenInfo {
    pub fn has_expired(&self) -> bool {
        self.expires_at.is_some_and(|expiry| expiry <= Timestamp::now())
    }
}

#[async_trait]
impl Cache for Operators {
    async fn reload(&self) -> Result<()> {
        self.tokens.send_replace(queries::tokens(&self.store).await?);
        Ok(())
    }
}

impl Operators {
    pub(crate) fn new(store: &Store) -> Arc<Self> {
        let operators = Arc::new(Self { store: store.clone(), tokens: watch::Sender::default() });
        store.add_cache(Arc::downgrade(&operators) as _);
        operators
    }

    /// `None` for any text but a named token that still holds.
    pub fn with_token(&self, token: &str) -> Option<Operator> {
        let hash = token.starts_with(TOKEN_PREFIX).then(|| token::hash(token))?;
        let TokenInfo { name, role, .. } = self.live_token(&hash)?;
        Some(Operator { name: Some(name), role, token_hash: Some(hash) })
    }

    /// Whether the token that they have shown, if it was a named one, still holds.
    pub fn still_admits(&self, operator: &Operator) -> bool {
        operator.token_hash.as_ref().is_none_or(|hash| self.live_token(hash).is_some())
    }

    /// Resolves when the named token that they have shown expires or is removed.
    pub async fn token_ended(&self, operator: &Operator) {
        let Some(hash) = &operator.token_hash else { return std::future::pending().await };
        let mut changes = self.tokens.subscribe();
        while let Some(token) = self.live_token(hash) {
            let left = token.expires_at.unwrap_or(Timestamp::MAX).duration_since(Timestamp::now());
            _ = tokio::time::timeout(left.unsigned_abs(), changes.changed()).await;
        }
    }

    /// In the order of their names.
    pub fn list(&self) -> Vec<TokenInfo> {
        let mut all: Vec<_> = self.tokens.borrow().values().cloned().collect();
        all.sort_by(|a, b| a.name.cmp(&b.name));
        all
    }

    /// Returns the token, which is not kept.
    pub async fn add(&self, info: &TokenInfo) -> Result<String> {
        let name = &info.name;
        let is_legal = |c: char| c.is_ascii_alphanumeric() || "-_.@".contains(c);
        if !name.starts_with(|c: char| c.is_ascii_alphanumeric())
            || name.len() > MAX_NAME
            || !name.chars().all(is_legal)
        {
            return Err(Code::InvalidArguments
                .because(format!("an operator cannot be named `{}`", excerpt(name)))
                .fix(format!("use 1 to {MAX_NAME} letters, digits, `-`, `_`, `.` and `@`, starting with a letter or a digit")));
        }
        let (token, hash) = token::generate(TOKEN_PREFIX);
        if self.store.edit_cached(queries::add(&self.store, info, &hash)).await? {
            return Ok(token);
        }
        Err(Code::Conflict
            .because(format!("`{name}` has a token already"))
            .fix(format!("end it with `modhost tokens remove {name}`, or choose another name")))
    }

    pub async fn remove(&self, name: &str) -> Result<()> {
        if self.store.edit_cached(queries::remove(&self.store, name)).await? {
            return Ok(());
        }
        Err(Code::NotFound("token_not_found")
            .because(format!("no operator is named `{}`", excerpt(name)))
            .fix("`modhost tokens list` shows them"))
    }

    fn live_token(&self, hash: &str) -> Option<TokenInfo> {
        self.tokens.borrow().get(hash).filter(|token| !token.has_expired()).cloned()
    }
}
