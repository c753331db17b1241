//! The verbs for agents, their grants and their profiles.

use modhost_common::error::Result;
use modhost_engine::engine::verb::{AuditNote, Input, Markdown, Verb, Verbs};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

pub use super::rate_limits::RateLimit;
use super::{AgentStatus, Catalog, Credential, GrantRequest, Regranted};

pub const LIST_AGENTS: Verb<0, AgentList> =
    Verb::get("list_agents", "agents").for_viewers().summary("List the agents.").answers("The agents, by id");

pub const ADD_AGENT: Verb<0, Credential, AgentId> = Verb::post("add_agent", "agents")
    .summary("Add an agent, with no grants.")
    .answers("The agent's token, which is shown only this once")
    .audit("agents.add");

pub const SHOW_AGENT: Verb<1, AgentStatus> = Verb::get("show_agent", "agents/{agent}")
    .for_viewers()
    .summary("Show one agent.")
    .answers("The agent and its grants");

pub const REMOVE_AGENT: Verb<1, AgentId> = Verb::delete("remove_agent", "agents/{agent}")
    .summary("Remove an agent, with its grants and its profile.")
    .answers("The agent was removed, and its token no longer works")
    .audit("agents.remove");

pub const ROTATE_TOKEN: Verb<1, Credential> = Verb::post("rotate_token", "agents/{agent}/rotate")
    .summary("Give an agent a new token, and end the old one.")
    .answers("The new token, which is shown only this once")
    .audit("agents.rotate");

pub const GRANT: Verb<1, Regranted, GrantRequest> = Verb::post("grant", "agents/{agent}/grant")
    .summary("Grant a mod, or some of its tools, to an agent or to `group:NAME`.")
    .answers("The grant is in force")
    .audit("grant");

pub const REVOKE: Verb<1, Regranted, GrantRequest> = Verb::post("revoke", "agents/{agent}/revoke")
    .summary("Revoke a mod, or some of its tools.")
    .answers("The grant is revoked, for calls in flight too")
    .audit("revoke");

pub const LIMIT_RATE: Verb<1, AgentStatus, RateLimit> = Verb::put("limit_rate", "agents/{agent}/rate-limit")
    .summary(
        "Set or lift a limit on the calls that an agent, or each member of `group:NAME`, makes in a minute.",
    )
    .answers("The limit is in force")
    .audit("agents.limit");

pub const PROFILE: Verb<1, Profile> = Verb::get("profile", "agents/{agent}/profile")
    .for_viewers()
    .summary("Read an agent's profile.")
    .answers("The profile's documents");

pub const SET_PROFILE_DOCUMENT: Verb<2, Profile, Markdown> =
    Verb::put("set_profile_document", "agents/{agent}/profile/{document}")
        .summary("Write a document of an agent's profile. A blank one is deleted.")
        .description("`document` is `SOUL`, `RULES`, `ORIENTATION`, `PREFERENCES` or `TOOLS`.")
        .answers("The profile, which the agent gets when it next connects")
        .audit("profile.set");

pub(crate) fn verbs() -> Verbs {
    Verbs::new()
        .add(LIST_AGENTS, async |engine, _| {
            let catalog = engine.service::<Catalog>()?;
            let agents = catalog.agents().iter().map(|agent| (&agent.record).into()).collect();
            Ok(AgentList { agents, groups: catalog.groups().iter().map(Into::into).collect() })
        })
        .add(ADD_AGENT, async |engine, Input { body: AgentId { id }, audit, .. }| {
            audit.set_agent(&id);
            engine.service::<Catalog>()?.add_agent(&engine, &id).await
        })
        .add(SHOW_AGENT, async |engine, Input { path: [agent], .. }| {
            Ok((&engine.service::<Catalog>()?.grantee(&agent)?).into())
        })
        .add(REMOVE_AGENT, async |engine, Input { path: [id], .. }| {
            engine.service::<Catalog>()?.remove_agent(&engine, &id).await.map(|()| AgentId { id })
        })
        .add(ROTATE_TOKEN, async |engine, Input { path: [agent], .. }| {
            engine.service::<Catalog>()?.rotate_token(&engine, &agent).await
        })
        .add(GRANT, async |engine, Input { path: [agent], body, audit, .. }| {
            note(&audit, &body);
            engine.service::<Catalog>()?.grant(&engine, &agent, body).await
        })
        .add(REVOKE, async |engine, Input { path: [agent], body, audit, .. }| {
            note(&audit, &body);
            engine.service::<Catalog>()?.revoke(&engine, &agent, body).await
        })
        .add(LIMIT_RATE, async |engine, Input { path: [agent], body, audit, .. }| {
            body.mod_id.iter().for_each(|id| audit.set_mod(id));
            audit.set_subject(Some(
                body.calls_per_minute.map_or("none".into(), |calls| format!("{calls} a minute")),
            ));
            engine.service::<Catalog>()?.limit_rate(&engine, &agent, body).await
        })
        .add(PROFILE, async |engine, Input { path: [agent], .. }| {
            profile_of(&*engine.service::<Catalog>()?, &agent).await
        })
        .add(SET_PROFILE_DOCUMENT, async |engine, Input { path: [agent, name], body: Markdown(text), .. }| {
            let catalog = engine.service::<Catalog>()?;
            let change = async {
                catalog.set_profile_document(&catalog.existing_agent(&agent)?.record.id, &name, &text).await
            };
            catalog.edit(change).await?;
            profile_of(&catalog, &agent).await
        })
}

fn note(audit: &AuditNote, GrantRequest { mod_id, tools, ask, pinned }: &GrantRequest) {
    audit.set_mod(mod_id);
    let flag =
        |name, given: &Option<bool>| given.map(|is_on| format!("--{}{name}", if is_on { "" } else { "no-" }));
    let parts = [flag("ask", ask), flag("pinned", pinned), tools.as_ref().map(|tools| tools.join(", "))];
    audit.set_subject(parts.into_iter().flatten().reduce(|all, part| format!("{all} {part}")));
}

async fn profile_of(catalog: &Catalog, agent: &str) -> Result<Profile> {
    let documents = catalog.profile(&catalog.existing_agent(agent)?.record.id).await?;
    let document = |(name, markdown): (&str, String)| ProfileDocument { name: name.into(), markdown };
    Ok(Profile { documents: documents.into_iter().map(document).collect() })
}
#[derive(Serialize, Deserialize, ToSchema)]
pub struct AgentList {
    pub agents: Vec<AgentStatus>,
    /// The identity provider's groups that have a grant or a rate limit.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub groups: Vec<AgentStatus>,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct AgentId {
    pub id: String,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Profile {
    /// Those that it has, in the order in which it reads them.
    pub documents: Vec<ProfileDocument>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct ProfileDocument {
    pub name: String,
    pub markdown: String,
}
