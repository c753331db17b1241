//! The verbs for tools that are new or have changed.

use modhost_engine::engine::verb::{Input, NoBody, Verb, Verbs};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::ToolChange;
use crate::catalog::Catalog;

pub const LIST: Verb<0, ToolChanges, NoBody, OfMod> = Verb::get("list_tool_changes", "tool-changes")
    .summary("List the tools whose definitions have not been accepted.")
    .answers("The changes, by mod and tool")
    .for_viewers();

pub const ACCEPT: Verb<1, ToolChanges, Acceptance> = Verb::post("accept_tools", "mods/{id}/accept-tools")
    .summary("Accept a mod's new and changed tools, so that pinned grants no longer withhold them.")
    .answers("The changes that were accepted")
    .audit("tools.accept");

pub(crate) fn verbs() -> Verbs {
    Verbs::new()
        .add(LIST, async |engine, Input { query: OfMod { mod_id }, .. }| {
            let only = match mod_id {
                Some(name) => Some(engine.installed_id(&name).await?),
                None => None,
            };
            Ok(ToolChanges { changes: engine.service::<Catalog>()?.tool_changes(&engine, only).await? })
        })
        .add(ACCEPT, async |engine, Input { path: [name], body, audit, .. }| {
            let id = engine.installed_id(&name).await?;
            let changes = engine.service::<Catalog>()?.accept_tools(&engine, &id, &body.only).await?;
            audit.set_subject(Some(Vec::from_iter(changes.iter().map(|change| &*change.tool)).join(", ")));
            Ok(ToolChanges { changes })
        })
}

#[derive(Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
pub struct OfMod {
    #[serde(rename = "mod")]
    pub mod_id: Option<String>,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Acceptance {
    /// Tools' names, or the digests of the definitions that were reviewed. With none, every change is accepted.
    #[serde(default)]
    pub only: Vec<String>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct ToolChanges {
    pub changes: Vec<ToolChange>,
}
