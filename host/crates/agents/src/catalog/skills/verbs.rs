//! The verbs for skills.

use modhost_common::error::Result;
use modhost_engine::engine::{
    Engine,
    verb::{Input, Markdown, NoBody, Verb, Verbs},
};
use serde::{Deserialize, Serialize};
use serde_json::json;
use utoipa::{IntoParams, ToSchema};

use super::{Label, LoadedSkill, Survey};
use crate::catalog::{Catalog, manage::AgentStatus};

pub const LIST_SKILLS: Verb<0, Survey, NoBody, ForAgent> = Verb::get("list_skills", "skills")
    .for_viewers()
    .summary("List every copy of every skill.")
    .answers("The skills, and those that are broken");

pub const SHOW_SKILL: Verb<1, LoadedSkill, NoBody, ForAgent> = Verb::get("show_skill", "skills/{skill}")
    .for_viewers()
    .summary("Load a skill.")
    .answers("The skill, from the source that takes precedence");

pub const STORED_SKILL: Verb<1, SkillText> = Verb::get("stored_skill", "skills/{skill}/stored")
    .for_viewers()
    .summary("Read the database's copy of a skill, even if another shadows it.")
    .answers("Its SKILL.md");

pub const STORE_SKILL: Verb<1, SkillChange, Markdown> = Verb::put("store_skill", "skills/{skill}")
    .summary("Store a skill in the database. The body is its SKILL.md.")
    .answers("The stored skill")
    .audit("skills.import");

pub const REMOVE_SKILL: Verb<1, SkillChange> = Verb::delete("remove_skill", "skills/{skill}")
    .summary("Remove a skill from the database.")
    .answers("The skill was removed")
    .audit("skills.remove");

pub const LABEL_SKILL: Verb<1, Labelling, Labelling> = Verb::put("label_skill", "skills/{skill}/label")
    .summary("Label every copy of a skill.")
    .answers("The label")
    .audit("skills.label");

pub const ASSIGN_SKILL: Verb<2, AgentStatus> = Verb::put("assign_skill", "agents/{agent}/skills/{skill}")
    .summary("Give an agent a skill from the database.")
    .answers("The agent")
    .audit("skills.assign");

pub const UNASSIGN_SKILL: Verb<2, AgentStatus> =
    Verb::delete("unassign_skill", "agents/{agent}/skills/{skill}")
        .summary("Take a skill from the database away from an agent.")
        .answers("The agent")
        .audit("skills.unassign");

pub(crate) fn verbs() -> Verbs {
    Verbs::new()
        .add(LIST_SKILLS, async |engine, Input { query, .. }| {
            engine.service::<Catalog>()?.skills_of(&engine, query.agent.as_deref()).await
        })
        .add(SHOW_SKILL, async |engine, Input { path: [id], query, .. }| {
            engine.service::<Catalog>()?.skill(&engine, &id, query.agent.as_deref()).await
        })
        .add(STORED_SKILL, async |engine, Input { path: [id], .. }| {
            Ok(SkillText { markdown: engine.service::<Catalog>()?.stored_skill(&id).await? })
        })
        .add(STORE_SKILL, async |engine, Input { path: [id], body: Markdown(text), .. }| {
            let existed = engine.service::<Catalog>()?.store_skill(&id, &text).await?;
            Ok(SkillChange { id, existed })
        })
        .add(REMOVE_SKILL, async |engine, Input { path: [id], .. }| {
            engine.service::<Catalog>()?.remove_skill(&id).await?;
            Ok(SkillChange { id, existed: true })
        })
        .add(LABEL_SKILL, async |engine, Input { path: [id], body, audit, .. }| {
            engine.service::<Catalog>()?.label_skill(&engine, &id, body.label).await?;
            audit.set_subject(Some(format!("{id}: {}", json!(body.label).as_str().unwrap_or("none"))));
            Ok(body)
        })
        .add(ASSIGN_SKILL, async |engine, Input { path: [agent, id], .. }| {
            assign(&engine, &agent, &id, true).await
        })
        .add(UNASSIGN_SKILL, async |engine, Input { path: [agent, id], .. }| {
            assign(&engine, &agent, &id, false).await
        })
}

async fn assign(engine: &Engine, agent: &str, id: &str, is_assigned: bool) -> Result<AgentStatus> {
    let catalog = engine.service::<Catalog>()?;
    catalog.assign_skill(agent, id, is_assigned).await?;
    Ok((&catalog.existing_agent(agent)?.record).into())
}

#[derive(Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct ForAgent {
    /// As this agent has them. Without one: the shared skills, and all in the database.
    pub agent: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub struct SkillText {
    pub markdown: String,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct SkillChange {
    pub id: String,
    /// Whether the database had it before.
    pub existed: bool,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Labelling {
    /// `null` takes the label away.
    pub label: Option<Label>,
}
