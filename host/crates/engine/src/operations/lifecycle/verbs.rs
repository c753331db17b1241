//! The verbs of a mod's lifecycle.

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::Uninstalled;
use crate::{
    engine::verb::{Input, NoBody, Verb, Verbs},
    operations::status::Status,
};

pub const ENABLE: Verb<1, Status> = Verb::post("enable", "mods/{id}/enable")
    .summary("Enable a mod.")
    .answers("The mod's status, once it has activated")
    .audit("enable");

pub const DISABLE: Verb<1, Status> = Verb::post("disable", "mods/{id}/disable")
    .summary("Disable a mod.")
    .answers("The mod's status, once its processes are gone")
    .audit("disable");

pub const RESTART: Verb<1, Status> = Verb::post("restart", "mods/{id}/restart")
    .summary("Replace a mod's processes with new ones of the same release.")
    .answers("The mod's status, once the new processes serve")
    .audit("restart");

pub const ROLLBACK: Verb<1, Status, RollbackRequest> = Verb::post("rollback", "mods/{id}/rollback")
    .summary("Return to the last earlier release that had activated.")
    .answers("The mod's status, once the earlier release is current")
    .audit("rollback");

pub const UNINSTALL: Verb<1, Uninstalled, NoBody, UninstallOptions> = Verb::delete("uninstall", "mods/{id}")
    .summary("Uninstall a mod.")
    .answers("The mod was uninstalled")
    .audit("uninstall");

pub(crate) fn verbs() -> Verbs {
    Verbs::new()
        .add(ENABLE, async |engine, Input { path: [id], .. }| super::enable(&engine, &id).await)
        .add(DISABLE, async |engine, Input { path: [id], .. }| super::disable(&engine, &id).await)
        .add(RESTART, async |engine, Input { path: [id], .. }| super::restart(&engine, &id).await)
        .add(ROLLBACK, async |engine, Input { path: [id], body, .. }| {
            super::roll_back(&engine, &id, body.restore_data, body.allow_new_permissions).await
        })
        .add(UNINSTALL, async |engine, Input { path: [id], query, .. }| {
            super::uninstall(&engine, &id, query.purge).await
        })
}

#[derive(Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct UninstallOptions {
    /// Also delete its settings, secrets, data and logs.
    #[serde(default)]
    pub purge: bool,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct RollbackRequest {
    /// Across a `dataVersion`, put back the data and values from before the upgrade.
    #[serde(default)]
    pub restore_data: bool,
    /// Without it, a rollback that regains permissions is refused with `new_permissions`.
    #[serde(default)]
    pub allow_new_permissions: bool,
}
