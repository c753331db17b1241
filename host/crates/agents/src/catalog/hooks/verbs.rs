//! The verbs for mods' hooks.

use modhost_common::error::Result;
use modhost_engine::engine::{
    Engine,
    verb::{Input, Verb, Verbs},
};
use modhost_protocol::{
    ModId,
    listeners::{Hook, Hooks},
};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::Tally;
use crate::catalog::{Catalog, queries};

pub const LIST: Verb<0, HookList> = Verb::get("list_hooks", "hooks")
    .for_viewers()
    .summary("List the enabled mods' hooks.")
    .answers("The hooks, by mod");

pub const PAUSE: Verb<1, HookList> = Verb::post("pause_hooks", "mods/{id}/hooks/pause")
    .summary("Let agents' calls go by a mod's hooks.")
    .answers("All hooks")
    .audit("hooks.pause");

pub const RESUME: Verb<1, HookList> = Verb::post("resume_hooks", "mods/{id}/hooks/resume")
    .summary("Put a mod's hooks back in force.")
    .answers("All hooks")
    .audit("hooks.resume");

pub(crate) fn verbs() -> Verbs {
    Verbs::new()
        .add(LIST, async |engine, _| list(&engine).await)
        .add(PAUSE, async |engine, Input { path: [id], .. }| pause(&engine, &id, true).await)
        .add(RESUME, async |engine, Input { path: [id], .. }| pause(&engine, &id, false).await)
}

async fn list(engine: &Engine) -> Result<HookList> {
    let catalog = engine.service::<Catalog>()?;
    let all = engine
        .listening(|registered| Some(registered.registrations.hooks).filter(|hooks| !hooks.is_empty()))
        .await?;
    let status = |(id, Hooks { before, after }): (ModId, _)| HookStatus {
        mod_id: id.to_string(),
        before,
        after,
        paused: catalog.are_hooks_paused(&id),
        tally: catalog.tally(&id),
    };
    Ok(HookList { hooks: all.into_iter().map(status).collect() })
}

async fn pause(engine: &Engine, name: &str, is_paused: bool) -> Result<HookList> {
    let id = engine.installed_id(name).await?;
    engine.store().edit_cached(queries::pause_hooks(engine.store(), &id, is_paused)).await?;
    list(engine).await
}
#[derive(Serialize, Deserialize, ToSchema)]
pub struct HookList {
    pub hooks: Vec<HookStatus>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct HookStatus {
    #[serde(rename = "mod")]
    pub mod_id: String,
    /// `{timeoutMs, onFailure}`.
    #[schema(value_type = Option<Object>)]
    pub before: Option<Hook>,
    #[schema(value_type = Option<Object>)]
    pub after: Option<Hook>,
    pub paused: bool,
    #[serde(flatten)]
    pub tally: Tally,
}
