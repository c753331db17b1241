//! The verbs that show mods and services.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use super::{
    Status,
    command_line::{CommandLine, command_line},
    hosts::HostStatus,
    openapi::document_of,
    services::ServiceStatus,
};
use crate::engine::verb::{AnyObject, Input, Verb, Verbs};

pub const LIST: Verb<0, ModList> =
    Verb::get("list", "mods").for_viewers().summary("List the mods.").answers("The mods, by id");

pub const SHOW: Verb<1, Status> =
    Verb::get("show", "mods/{id}").for_viewers().summary("Show one mod.").answers("The mod's status");

pub const COMMAND_LINE: Verb<1, CommandLine> = Verb::get("command_line", "mods/{id}/cli")
    .summary("Show what `modhost exec` runs. The host itself never runs it.")
    .answers("The command line");

pub const MOD_DOCUMENT: Verb<1, Value> = Verb::get("mod_document", "mods/{id}/openapi.json")
    .for_viewers()
    .summary("Describe a mod's routes.")
    .answers_as::<AnyObject>("An OpenAPI 3.1 document");

pub const LIST_SERVICES: Verb<0, ServiceList> = Verb::get("list_services", "services")
    .for_viewers()
    .summary("List the services, and who may use each.")
    .answers("The host's services, then the application's");

pub(crate) fn verbs() -> Verbs {
    Verbs::new()
        .add(LIST, async |engine, _| {
            Ok(ModList { mods: super::list(&engine).await?, hosts: super::hosts::list(&engine).await? })
        })
        .add(SHOW, async |engine, Input { path: [id], .. }| super::of(&engine, &id).await)
        .add(COMMAND_LINE, async |engine, Input { path: [id], .. }| command_line(&engine, &id).await)
        .add(MOD_DOCUMENT, async |engine, Input { path: [id], .. }| document_of(&engine, &id).await)
        .add(LIST_SERVICES, async |engine, _| {
            Ok(ServiceList { services: super::services::services(&engine).await? })
        })
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct ModList {
    pub mods: Vec<Status>,
    /// In a fleet, its hosts.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub hosts: Vec<HostStatus>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct ServiceList {
    pub services: Vec<ServiceStatus>,
}
