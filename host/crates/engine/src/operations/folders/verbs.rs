//! The verbs that move a mod from one host of a fleet to another.

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::{Contents, Moved, parts_of};
use crate::engine::verb::{Archive, Input, Verb, Verbs};

pub const MOVE: Verb<1, Moved, MoveRequest> = Verb::post("move", "mods/{id}/move")
    .summary("Move a mod and its data folder to another host of the fleet.")
    .answers("The mod runs there")
    .audit("move");

pub const RESTORE_FOLDER: Verb<1, Moved, Archive, Destination> =
    Verb::put("restore_folder", "mods/{id}/folder")
        .summary("Give a host the data folder of a mod whose own host is lost, from the backup in the body.")
        .answers("The mod runs there")
        .audit("move");

pub(crate) fn verbs() -> Verbs {
    Verbs::new()
        .add(MOVE, async |engine, Input { path: [id], body, audit, .. }| {
            audit.set_subject(Some(body.host.clone()));
            let contents = if body.as_is { Contents::AsIs } else { Contents::Current };
            super::move_to(&engine, &id, &body.host, contents).await
        })
        .add(RESTORE_FOLDER, async |engine, Input { path: [id], body: Archive(body), query, audit, .. }| {
            audit.set_subject(Some(query.host.clone()));
            super::move_to(&engine, &id, &query.host, Contents::Backup(parts_of(body))).await
        })
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct MoveRequest {
    /// The host's name.
    pub host: String,
    /// The mod's own host is lost. Run it on what this host has in its folder, which may be nothing.
    #[serde(default)]
    pub as_is: bool,
}

#[derive(Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Destination {
    /// The host's name.
    pub host: String,
}
