//! The verbs with which an application in another process offers its services.

use modhost_engine::{
    engine::verb::{Input, Verb, Verbs},
    operations::values::verbs::Deleted,
};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{RemoteService, RemoteServices};

pub const DECLARE: Verb<1, DeclaredService, RemoteService> = Verb::put("declare_service", "services/{name}")
    .summary("Offer mods a service that the application serves over HTTP.")
    .answers("The bearer token that the host sends with each call")
    .audit("services.set");

pub const REMOVE: Verb<1, Deleted> = Verb::delete("remove_service", "services/{name}")
    .summary("Remove such a service.")
    .answers("Whether it was declared")
    .audit("services.remove");

pub(super) fn verbs() -> Verbs {
    Verbs::new()
        .add(DECLARE, async |engine, Input { path: [name], body, .. }| {
            Ok(DeclaredService {
                token: engine.service::<RemoteServices>()?.declare(&engine, &name, &body).await?,
            })
        })
        .add(REMOVE, async |engine, Input { path: [name], .. }| {
            Ok(Deleted { existed: engine.service::<RemoteServices>()?.remove(&name).await? })
        })
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct DeclaredService {
    pub token: String,
}
