//! The verbs for MCP servers.

use modhost_engine::{
    engine::verb::{Input, Verb, Verbs},
    operations::{status::Status, values::verbs::Whose},
};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{
    connect::{ConnectRequest, Connected, connect},
    login::{LoginRequest, begin_login, finish_login},
};

pub const CONNECT: Verb<0, Connected, ConnectRequest> = Verb::post("connect", "servers")
.summary("Install an MCP server as a mod. Its variables and headers, and arguments that look secret, go into the vault.")
.answers("What was done, and what the server will lack")
.audit("connect");

pub const BEGIN_LOGIN: Verb<1, BrowserUrl, LoginRequest, Whose> =
    Verb::post("begin_login", "mods/{id}/login")
        .summary("Begin an OAuth sign-in to a remote server.")
        .answers("Where the user signs in")
        .audit("login");

pub const FINISH_LOGIN: Verb<1, Status, BrowserUrl, Whose> = Verb::put("finish_login", "mods/{id}/login")
    .summary("Finish the sign-in, with the URL that the browser was sent to.")
    .answers("The tokens are in the vault")
    .audit("login");

pub(crate) fn verbs() -> Verbs {
    Verbs::new()
        .add(CONNECT, async |engine, Input { body, audit, .. }| {
            audit.set_mod(&body.id);
            if body.dry_run {
                audit.skip();
            }
            connect(&engine, body).await
        })
        .add(BEGIN_LOGIN, async |engine, Input { path: [id], body, query, audit, .. }| {
            let url = begin_login(&engine, query.owner(&id, &audit), body).await?;
            // Nothing has changed until the sign-in is finished.
            audit.skip();
            Ok(BrowserUrl { url })
        })
        .add(FINISH_LOGIN, async |engine, Input { path: [id], body, query, audit, .. }| {
            finish_login(&engine, query.owner(&id, &audit), &body.url).await
        })
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct BrowserUrl {
    pub url: String,
}
