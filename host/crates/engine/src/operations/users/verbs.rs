//! The verbs for an application's users.

use std::time::Duration;

use modhost_protocol::User;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use utoipa::ToSchema;

use crate::engine::verb::{Input, Verb, Verbs};

pub const ISSUE_TOKEN: Verb<0, IssuedToken, TokenRequest> = Verb::post("issue_user_token", "user-tokens")
    .summary("Issue a token with which a user calls mods' routes.")
    .answers("The token");

pub const ERASE: Verb<1, Erased> = Verb::delete("erase_user", "users/{user}")
    .summary("Erase a user's data and secrets from every mod, and end their tokens.")
    .answers("The mods that had anything of theirs")
    .audit("users.erase");

pub(crate) fn verbs() -> Verbs {
    Verbs::new()
        .add(ISSUE_TOKEN, async |engine, Input { body: TokenRequest { id, claims, ttl_ms }, .. }| {
            let user = claims
                .into_iter()
                .flatten()
                .fold(User::new(id), |user, (name, value)| user.claim(name, value));
            Ok(IssuedToken {
                token: engine.context().users.issue_token(user, Duration::from_millis(ttl_ms)).await?,
            })
        })
        .add(ERASE, async |engine, Input { path: [user], .. }| {
            Ok(Erased { mods: super::erase(&engine, &user).await? })
        })
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct TokenRequest {
    pub id: String,
    #[schema(value_type = Option<Object>)]
    pub claims: Option<Map<String, Value>>,
    /// At most 30 days.
    pub ttl_ms: u64,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct IssuedToken {
    pub token: String,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Erased {
    pub mods: Vec<String>,
}
