//! The verbs for calls that wait for a person.

use modhost_common::error::Result;
use modhost_engine::engine::{
    Engine,
    verb::{Input, Verb, Verbs},
};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Approval, Verdict};
use crate::catalog::Catalog;

pub const LIST: Verb<0, ApprovalList> = Verb::get("list_approvals", "approvals")
    .summary("List the calls that wait for a person, on every host.")
    .answers("The calls, oldest first");

pub const ALLOW: Verb<1, Decided> = Verb::post("allow_call", "approvals/{approval}/allow")
    .summary("Let a waiting call go on, with the arguments that it was listed with.")
    .answers("The call")
    .audit("approvals.allow");

pub const DENY: Verb<1, Decided> = Verb::post("deny_call", "approvals/{approval}/deny")
    .summary("Refuse a waiting call.")
    .answers("The call")
    .audit("approvals.deny");

pub(crate) fn verbs() -> Verbs {
    Verbs::new()
        .add(LIST, async |engine, _| {
            Ok(ApprovalList(engine.service::<Catalog>()?.waiting_approvals().await?))
        })
        .add(ALLOW, async |engine, input| decide(engine, input, Verdict::Allowed).await)
        .add(DENY, async |engine, input| decide(engine, input, Verdict::Denied).await)
}

async fn decide(
    engine: Engine,
    Input { path: [id], audit, .. }: Input<1>,
    verdict: Verdict,
) -> Result<Decided> {
    let (agent, mod_id, tool) = engine.service::<Catalog>()?.decide(&id, verdict).await?;
    audit.set_agent(&agent);
    audit.set_mod(&mod_id);
    audit.set_subject(Some(tool.clone()));
    Ok(Decided { id, agent, mod_id, tool })
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct ApprovalList(pub Vec<Approval>);

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Decided {
    pub id: String,
    pub agent: String,
    #[serde(rename = "mod")]
    pub mod_id: String,
    pub tool: String,
}
