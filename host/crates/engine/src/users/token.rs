//! A user's bearer token. It holds the user, sealed with the master key, so issuing one writes nothing.

use std::{sync::Arc, time::Duration};

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use jiff::Timestamp;
use modhost_common::error::{Code, Result};
use modhost_protocol::User;
use modhost_store::database::columns::to_json;
use serde::{Deserialize, Serialize};

use super::{MAX_TOKEN_AGE, Users};

pub const TOKEN_PREFIX: &str = "mhu_";
/// No mod can have this id, so no secret opens as a token.
const OWNER: &str = "@users";
/// The token has to fit in a header, through any proxy.
const MAX_BYTES: usize = 4000;

#[derive(Clone, Serialize, Deserialize)]
pub struct UserToken {
    pub user: User,
    expires_ms: i64,
    /// The user's last erasure when it was issued. A later one ends it.
    after_erasure: i64,
}

impl Users {
    pub async fn issue_token(&self, user: User, lifetime: Duration) -> Result<String> {
        User::check_id(user.id())?;
        if !(Duration::from_millis(1)..=MAX_TOKEN_AGE).contains(&lifetime) {
            let why =
                format!("a user's token lasts from 1 to {} ms, which is 30 days", MAX_TOKEN_AGE.as_millis());
            return Err(Code::InvalidArguments.because(why).fix("give it a `ttlMs` in that range"));
        }
        let expires_ms = (Timestamp::now() + lifetime).as_millisecond();
        let json = to_json(&UserToken { after_erasure: self.last_erasure(user.id()), user, expires_ms });
        if json.len() > MAX_BYTES {
            let why = format!("a user's token holds about {MAX_BYTES} bytes of id and claims");
            return Err(Code::TooLarge.because(why).fix("let mods ask a service of yours for the rest"));
        }
        let key = self.store.master_key().await?;
        let sealed = key.seal(OWNER, "", &json);
        Ok(format!("{TOKEN_PREFIX}{}", URL_SAFE_NO_PAD.encode(&sealed[key.id().len()..])))
    }

    /// `None` for any text but a user's token that still holds.
    pub async fn open_token(&self, token: &str) -> Option<UserToken> {
        let sealed = URL_SAFE_NO_PAD.decode(token.strip_prefix(TOKEN_PREFIX)?).ok()?;
        let key = self.store.master_key().await.ok()?;
        let json = key.open(OWNER, "", &format!("{}{}", key.id(), str::from_utf8(&sealed).ok()?)).ok()?;
        serde_json::from_str(&json).ok().filter(|token| !self.time_left(token).is_zero())
    }

    /// Resolves when the token expires, or its user is erased.
    pub async fn token_ended(self: Arc<Self>, token: UserToken) {
        let mut erasures = self.erased_at.subscribe();
        while let left = self.time_left(&token)
            && !left.is_zero()
        {
            _ = tokio::time::timeout(left, erasures.changed()).await;
        }
    }

    fn time_left(&self, token: &UserToken) -> Duration {
        if self.last_erasure(token.user.id()) > token.after_erasure {
            return Duration::ZERO;
        }
        Duration::from_millis((token.expires_ms - Timestamp::now().as_millisecond()).try_into().unwrap_or(0))
    }
}
