//! Links into the console.

use jiff::Timestamp;
use modhost_common::error::{Code, Result};
use modhost_engine::engine::Engine;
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
pub async fn console_link(engine: &Engine) -> Result<ConsoleLink> {
    engine.dispatcher()?;
    if engine.origin_policy().url.is_empty() {
        return Err(Code::Conflict
            .because("the host does not know where it is served")
            .fix("set `public_url` in modhost.toml"));
    }
    let (code, expires_at) = engine.service::<Console>()?.sessions.new_link().await?;
    Ok(ConsoleLink { url: format!("{}/console#/sign-in/{code}", engine.origin_policy().url), expires_at })
}
