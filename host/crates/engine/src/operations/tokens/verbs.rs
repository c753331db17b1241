//! The verbs for named operators' tokens.

use std::time::Duration;

use jiff::Timestamp;
use modhost_common::error::{Code, Result};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{
    engine::{
        Engine,
        verb::{Input, Verb, Verbs},
    },
    operators::{Role, TokenInfo},
};

pub const LIST: Verb<0, TokenList> = Verb::get("list_tokens", "tokens")
    .summary("List the named operators.")
    .answers("Their tokens, without the tokens' text");

pub const ADD: Verb<0, IssuedToken, TokenRequest> = Verb::post("add_token", "tokens")
    .summary("Make a token for a named operator.")
    .answers("The token, which is shown only this once")
    .audit("tokens.add");

pub const REMOVE: Verb<1, TokenName> = Verb::delete("remove_token", "tokens/{name}")
    .summary("End a named operator's token.")
    .answers("The token no longer works, nor do the console's sessions that were opened with it")
    .audit("tokens.remove");

pub const WHO_AM_I: Verb<0, Identity> = Verb::get("who_am_i", "whoami")
    .summary("Show whose token this request carries.")
    .answers("Their name and role")
    .for_viewers();

pub(crate) fn verbs() -> Verbs {
    Verbs::new()
        .add(LIST, async |engine, _| Ok(TokenList { tokens: engine.context().operators.list() }))
        .add(ADD, add)
        .add(REMOVE, async |engine, Input { path: [name], .. }| {
            engine.context().operators.remove(&name).await.map(|()| TokenName { name })
        })
        .add(WHO_AM_I, async |_, Input { operator, .. }| {
            Ok(Identity { name: operator.name, role: operator.role })
        })
}

async fn add(engine: Engine, Input { body, audit, .. }: Input<0, TokenRequest>) -> Result<IssuedToken> {
    let TokenRequest { name, role, ttl_ms } = body;
    audit.set_subject(Some(format!("{name} ({})", role.name())));
    let created_at = Timestamp::now();
    let expiry = |ms| {
        let expiry = created_at.checked_add(Duration::from_millis(ms)).ok().filter(|_| ms > 0);
        expiry.ok_or_else(|| {
            Code::InvalidArguments
                .because("a token cannot last for that time")
                .fix("give it a time such as 30 days, or none")
        })
    };
    let info = TokenInfo { name, role, created_at, expires_at: ttl_ms.map(expiry).transpose()? };
    Ok(IssuedToken { token: engine.context().operators.add(&info).await?, info })
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct TokenRequest {
    pub name: String,
    pub role: Role,
    /// Without it, the token never expires.
    pub ttl_ms: Option<u64>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct IssuedToken {
    pub token: String,
    #[serde(flatten)]
    pub info: TokenInfo,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct TokenList {
    pub tokens: Vec<TokenInfo>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct TokenName {
    pub name: String,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Identity {
    /// `null` for the holder of `operator.token`.
    pub name: Option<String>,
    pub role: Role,
}
