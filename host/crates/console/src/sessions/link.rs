//! Links into the console.

use jiff::Timestamp;
use modhost_common::error::{Code, Result};
use modhost_engine::{engine::Engine, operators::Operator};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::Console;

/// It signs one browser in.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct ConsoleLink {
    pub url: String,
    #[schema(value_type = String, format = DateTime)]
    pub expires_at: Timestamp,
}

/// The code is in the URL's fragment, which a browser sends to no server and no log.
pub async fn console_link(engine: &Engine, operator: Operator) -> Result<ConsoleLink> {
    let url = console_url(engine)?;
    // Each link would open a fresh session, so the provider would never be asked again.
    if super::is_from_provider(&operator) {
        return Err(Code::Forbidden
            .because("a session from the identity provider makes no links")
            .fix("sign in through the provider in the other browser"));
    }
    let (code, expires_at) = engine.service::<Console>()?.sessions.new_link(operator).await?;
    Ok(ConsoleLink { url: format!("{url}#/sign-in/{code}"), expires_at })
}

pub(super) fn console_url(engine: &Engine) -> Result<String> {
    engine.dispatcher()?;
    if engine.origin_policy().url.is_empty() {
        return Err(Code::Conflict
            .because("the host does not know where it is served")
            .fix("set `public_url` in modhost.toml"));
    }
    Ok(format!("{}/console", engine.origin_policy().url))
}
