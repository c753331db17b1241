//! The verb that reloads.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::ReloadReport;
use crate::engine::verb::{Input, Verb, Verbs};

pub const RELOAD: Verb<0, ReloadReport, ReloadRequest> = Verb::post("reload", "reload")
    .summary("Take up a changed modhost.toml, and new, changed and removed drop-ins.")
    .answers("What has changed, and the outcome for each drop-in")
    .audit("reload");

pub(crate) fn verbs() -> Verbs {
    Verbs::new().add(RELOAD, async |engine, Input { body, .. }| {
        super::reload(&engine, body.allow_new_permissions).await
    })
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ReloadRequest {
    #[serde(default)]
    pub allow_new_permissions: bool,
}
