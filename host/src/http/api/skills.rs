//! Skills.

use axum::{Extension, Json, extract::State};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::extract::{Path, Payload, Query};
use crate::{
    catalog::{
        audit::About,
        skills::{Label, LoadedSkill, Survey},
    },
    error::Result,
    http::App,
    operator::AgentStatus,
};

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct ForAgent {
    /// As this agent has them. Without one: the shared skills, and all in the database.
    agent: Option<String>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub struct OneSkill {
    /// The skill's id.
    skill: String,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub struct Assignment {
    /// The agent's id.
    agent: String,
    /// The id of a skill in the database.
    skill: String,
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
    label: Option<Label>,
}

/// List every copy of every skill.
#[utoipa::path(get, path = "/api/v1/skills", params(ForAgent),
    responses((status = OK, description = "The skills, and those that are broken", body = Survey)))]
pub async fn list_skills(
    State(app): State<App>,
    Query(ForAgent { agent }): Query<ForAgent>,
) -> Result<Json<Survey>> {
    app.operator.skills_of(agent.as_deref()).await.map(Json)
}

/// Load a skill.
#[utoipa::path(get, path = "/api/v1/skills/{skill}", params(OneSkill, ForAgent),
    responses((status = OK, description = "The copy that wins", body = LoadedSkill)))]
pub async fn show_skill(
    State(app): State<App>,
    Path(OneSkill { skill }): Path<OneSkill>,
    Query(ForAgent { agent }): Query<ForAgent>,
) -> Result<Json<LoadedSkill>> {
    app.operator.skill(&skill, agent.as_deref()).await.map(Json)
}

/// Store a skill in the database. The body is its SKILL.md.
#[utoipa::path(put, path = "/api/v1/skills/{skill}", params(OneSkill), request_body(content = String, content_type = "text/markdown"),
    responses((status = OK, description = "It is stored", body = SkillChange)))]
pub async fn store_skill(
    State(app): State<App>,
    Path(OneSkill { skill }): Path<OneSkill>,
    body: Payload,
) -> Result<Json<SkillChange>> {
    let existed = app.operator.store_skill(&skill, &body.document()?).await?;
    Ok(Json(SkillChange { id: skill, existed }))
}

/// Remove a skill from the database.
#[utoipa::path(delete, path = "/api/v1/skills/{skill}", params(OneSkill),
    responses((status = OK, description = "It is gone", body = SkillChange)))]
pub async fn remove_skill(
    State(app): State<App>,
    Path(OneSkill { skill }): Path<OneSkill>,
) -> Result<Json<SkillChange>> {
    app.operator.remove_skill(&skill).await.map(|()| Json(SkillChange { id: skill, existed: true }))
}

/// Label every copy of a skill.
#[utoipa::path(put, path = "/api/v1/skills/{skill}/label", params(OneSkill), request_body = Labelling,
    responses((status = OK, description = "The label", body = Labelling)))]
pub async fn label_skill(
    State(app): State<App>,
    Path(OneSkill { skill }): Path<OneSkill>,
    body: Payload,
) -> Result<(Extension<About>, Json<Labelling>)> {
    let Labelling { label } = body.object()?;
    app.operator.label_skill(&skill, label).await?;
    let subject = Some(format!("{skill}: {}", serde_json::json!(label).as_str().unwrap_or("none")));
    Ok((Extension(About { subject, ..About::default() }), Json(Labelling { label })))
}

/// Give an agent a skill from the database.
#[utoipa::path(put, path = "/api/v1/agents/{agent}/skills/{skill}", params(Assignment),
    responses((status = OK, description = "The agent", body = AgentStatus)))]
pub async fn assign_skill(
    State(app): State<App>,
    Path(assignment): Path<Assignment>,
) -> Result<Json<AgentStatus>> {
    assign(&app, assignment, true).await
}

/// Take a skill from the database away from an agent.
#[utoipa::path(delete, path = "/api/v1/agents/{agent}/skills/{skill}", params(Assignment),
    responses((status = OK, description = "The agent", body = AgentStatus)))]
pub async fn unassign_skill(
    State(app): State<App>,
    Path(assignment): Path<Assignment>,
) -> Result<Json<AgentStatus>> {
    assign(&app, assignment, false).await
}

async fn assign(
    app: &App,
    Assignment { agent, skill }: Assignment,
    is_assigned: bool,
) -> Result<Json<AgentStatus>> {
    app.operator.assign_skill(&agent, &skill, is_assigned).await?;
    Ok(Json(app.operator.agent(&agent)?.as_ref().into()))
}
