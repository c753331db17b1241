//! Links into the console.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::Operator;
use crate::error::{Code, Result};

/// It signs one browser in.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct ConsoleLink {
    pub url: String,
    #[schema(value_type = String, format = DateTime)]
    pub expires_at: Timestamp,
}

impl Operator {
    /// The code is in the URL's fragment, which a browser sends to no server and no log.
    pub async fn console_link(&self) -> Result<ConsoleLink> {
        self.supervisor()?;
        if self.site.url.is_empty() {
            return Err(Code::Conflict
                .because("the host does not know where it is served")
                .fix("set `public_url` in modhost.toml"));
        }
        let (code, expires_at) = self.catalog.new_link().await?;
        Ok(ConsoleLink { url: format!("{}/console#/sign-in/{code}", self.site.url), expires_at })
    }
}
