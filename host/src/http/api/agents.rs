//! Agents, their grants and their profiles.

use axum::{Extension, Json, extract::State};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::extract::{Path, Payload};
use crate::{
    catalog::audit::About,
    error::Result,
    http::App,
    operator::{AgentStatus, Credential, GrantStatus, Regranted},
};

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub struct OneAgent {
    /// The agent's id.
    agent: String,
}

#[derive(Serialize, ToSchema)]
pub struct AgentList {
    agents: Vec<AgentStatus>,
}

/// List the agents.
#[utoipa::path(get, path = "/api/v1/agents", responses((status = OK, description = "By id", body = AgentList)))]
pub async fn list_agents(State(app): State<App>) -> Json<AgentList> {
    Json(AgentList {
        agents: app.operator.catalog.agents().iter().map(|agent| agent.as_ref().into()).collect(),
    })
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct AgentId {
    id: String,
}

/// Add an agent, with no grants.
#[utoipa::path(post, path = "/api/v1/agents", request_body = AgentId,
    responses((status = OK, description = "Its token, this once", body = Credential)))]
pub async fn add_agent(
    State(app): State<App>,
    body: Payload,
) -> Result<(Extension<About>, Result<Json<Credential>>)> {
    let AgentId { id } = body.object()?;
    Ok((
        Extension(About { agent: Some(id.clone()), ..About::default() }),
        app.operator.add_agent(&id).await.map(Json),
    ))
}

/// Show one agent.
#[utoipa::path(get, path = "/api/v1/agents/{agent}", params(OneAgent),
    responses((status = OK, description = "It and its grants", body = AgentStatus)))]
pub async fn show_agent(
    State(app): State<App>,
    Path(OneAgent { agent }): Path<OneAgent>,
) -> Result<Json<AgentStatus>> {
    Ok(Json(app.operator.agent(&agent)?.as_ref().into()))
}

/// Remove an agent, with its grants and its profile.
#[utoipa::path(delete, path = "/api/v1/agents/{agent}", params(OneAgent),
    responses((status = OK, description = "Its token has ended", body = AgentId)))]
pub async fn remove_agent(
    State(app): State<App>,
    Path(OneAgent { agent }): Path<OneAgent>,
) -> Result<Json<AgentId>> {
    app.operator.remove_agent(&agent).await.map(|()| Json(AgentId { id: agent }))
}

/// Give an agent a new token, and end the old one.
#[utoipa::path(post, path = "/api/v1/agents/{agent}/rotate", params(OneAgent),
    responses((status = OK, description = "The new token, this once", body = Credential)))]
pub async fn rotate_token(
    State(app): State<App>,
    Path(OneAgent { agent }): Path<OneAgent>,
) -> Result<Json<Credential>> {
    app.operator.rotate_token(&agent).await.map(Json)
}

type Regranting = Result<(Extension<About>, Result<Json<Regranted>>)>;

/// Grant a mod, or some of its tools.
#[utoipa::path(post, path = "/api/v1/agents/{agent}/grant", params(OneAgent), request_body = GrantStatus,
    responses((status = OK, description = "It is in force", body = Regranted)))]
pub async fn grant(
    State(app): State<App>,
    Path(OneAgent { agent }): Path<OneAgent>,
    body: Payload,
) -> Regranting {
    let grant = body.object()?;
    Ok((about(&grant), app.operator.grant(&agent, grant).await.map(Json)))
}

/// Revoke a mod, or some of its tools.
#[utoipa::path(post, path = "/api/v1/agents/{agent}/revoke", params(OneAgent), request_body = GrantStatus,
    responses((status = OK, description = "It is in force, for calls in flight too", body = Regranted)))]
pub async fn revoke(
    State(app): State<App>,
    Path(OneAgent { agent }): Path<OneAgent>,
    body: Payload,
) -> Regranting {
    let grant = body.object()?;
    Ok((about(&grant), app.operator.revoke(&agent, grant).await.map(Json)))
}

fn about(GrantStatus { mod_id, tools }: &GrantStatus) -> Extension<About> {
    Extension(About {
        agent: None,
        mod_id: Some(mod_id.clone()),
        subject: tools.as_ref().map(|tools| tools.join(", ")),
    })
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

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub struct OneDocument {
    /// The agent's id.
    agent: String,
    /// `SOUL`, `RULES`, `ORIENTATION`, `PREFERENCES` or `TOOLS`.
    document: String,
}

/// Read an agent's profile.
#[utoipa::path(get, path = "/api/v1/agents/{agent}/profile", params(OneAgent),
    responses((status = OK, description = "Its documents", body = Profile)))]
pub async fn profile(
    State(app): State<App>,
    Path(OneAgent { agent }): Path<OneAgent>,
) -> Result<Json<Profile>> {
    let documents = app.operator.catalog.profile(&app.operator.agent(&agent)?.record.id).await?;
    Ok(Json(Profile {
        documents: documents
            .into_iter()
            .map(|(name, markdown)| ProfileDocument { name: name.into(), markdown })
            .collect(),
    }))
}

/// Write a document of an agent's profile. A blank one is deleted.
#[utoipa::path(put, path = "/api/v1/agents/{agent}/profile/{document}", params(OneDocument),
    request_body(content = String, content_type = "text/markdown"),
    responses((status = OK, description = "The profile, which the agent gets when it next connects", body = Profile)))]
pub async fn set_profile_document(
    State(app): State<App>,
    Path(at): Path<OneDocument>,
    body: Payload,
) -> Result<Json<Profile>> {
    let (operator, markdown) = (&app.operator, body.document()?);
    operator
        .catalog
        .edit(async {
            operator
                .catalog
                .set_profile_document(&operator.agent(&at.agent)?.record.id, &at.document, &markdown)
                .await
        })
        .await?;
    profile(State(app), Path(OneAgent { agent: at.agent })).await
}
