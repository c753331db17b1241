//! Agents' conversations, as the application records them.

use axum::{Json, extract::State};
use jiff::Timestamp;
use modhost_protocol::services::{Conversation, ConversationFilter, Message, Page};
use serde::Deserialize;
use serde_json::{Value, json};
use utoipa::IntoParams;

use super::{
    extract::{Path, Payload, Query},
    pages::{AnyPage, PageOptions, Paged},
};
use crate::{error::Result, http::App, services::Appended};

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub struct OneConversation {
    /// The agent's id.
    agent: String,
    /// Names the conversation among that agent's.
    session: String,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Filter {
    /// Only this agent's.
    agent: Option<String>,
    /// Only those with a message from this time on.
    #[param(value_type = Option<String>, format = DateTime)]
    since: Option<Timestamp>,
}

/// List the conversations.
#[utoipa::path(get, path = "/api/v1/conversations", params(Filter, PageOptions),
    responses((status = OK, description = "The latest to begin first", body = AnyPage)))]
pub async fn list_conversations(
    State(app): State<App>,
    Query(Filter { agent, since }): Query<Filter>,
    Paged(paging): Paged,
) -> Result<Json<Page<Conversation>>> {
    let mut filter = ConversationFilter::default();
    (filter.agent_id, filter.since) = (agent, since);
    app.operator.base.store.conversations(&filter, &paging).await.map(Json)
}

/// Read a conversation.
#[utoipa::path(get, path = "/api/v1/conversations/{agent}/{session}", params(OneConversation, PageOptions),
    responses((status = OK, description = "Its messages, newest first", body = AnyPage)))]
pub async fn read_conversation(
    State(app): State<App>,
    Path(OneConversation { agent, session }): Path<OneConversation>,
    Paged(paging): Paged,
) -> Result<Json<Page<Message>>> {
    app.operator.base.hub.messages(&agent, &session, &paging).await.map(Json)
}

/// Add messages to a conversation, which is begun if it is new.
#[utoipa::path(post, path = "/api/v1/conversations/{agent}/{session}", params(OneConversation), request_body = Appended,
    responses((status = OK, description = "The conversation", body = Object)))]
pub async fn append_messages(
    State(app): State<App>,
    Path(OneConversation { agent, session }): Path<OneConversation>,
    body: Payload,
) -> Result<Json<Conversation>> {
    app.operator.base.hub.append(&agent, &session, body.object()?).await.map(Json)
}

/// Delete a conversation.
#[utoipa::path(delete, path = "/api/v1/conversations/{agent}/{session}", params(OneConversation),
    responses((status = OK, description = "`{agentId, sessionId}`", body = Object)))]
pub async fn remove_conversation(
    State(app): State<App>,
    Path(OneConversation { agent, session }): Path<OneConversation>,
) -> Result<Json<Value>> {
    app.operator.base.hub.delete_conversation(&agent, &session).await?;
    Ok(Json(json!({"agentId": agent, "sessionId": session})))
}
