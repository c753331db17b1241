//! The verbs for conversations.

use jiff::Timestamp;
use modhost_engine::engine::verb::{AnyObject, AnyPage, Input, NoBody, Paged, Verb, Verbs};
use modhost_protocol::services::{Conversation, ConversationFilter, Message, Page};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use utoipa::IntoParams;

use super::{Appended, Conversations, queries};

pub const LIST: Verb<0, Page<Conversation>, NoBody, Paged<Filter>> =
    Verb::get("list_conversations", "conversations")
        .summary("List the conversations.")
        .answers_as::<AnyPage>("The conversations, the latest to begin first");

pub const READ: Verb<2, Page<Message>, NoBody, Paged> =
    Verb::get("read_conversation", "conversations/{agent}/{session}")
        .summary("Read a conversation.")
        .answers_as::<AnyPage>("The messages, newest first");

pub const APPEND: Verb<2, Conversation, Appended> =
    Verb::post("append_messages", "conversations/{agent}/{session}")
        .summary("Add messages to a conversation, which is begun if it is new.")
        .answers_as::<AnyObject>("The conversation")
        .audit_as_traffic("conversations.append");

pub const REMOVE: Verb<2, Value> = Verb::delete("remove_conversation", "conversations/{agent}/{session}")
    .summary("Delete a conversation.")
    .answers_as::<AnyObject>("`{agentId, sessionId}`")
    .audit("conversations.remove");

pub(crate) fn verbs() -> Verbs {
    Verbs::new()
        .add(LIST, async |engine, Input { query: Paged { filter: Filter { agent, since }, paging }, .. }| {
            let mut filter = ConversationFilter::default();
            filter.agent_id = agent;
            filter.since = since;
            queries::conversations(engine.store(), &filter, &paging).await
        })
        .add(READ, async |engine, Input { path: [agent, session], query, .. }| {
            engine.service::<Conversations>()?.messages(&agent, &session, &query.paging).await
        })
        .add(APPEND, async |engine, Input { path: [agent, session], body, .. }| {
            engine.service::<Conversations>()?.append(&agent, &session, body).await
        })
        .add(REMOVE, async |engine, Input { path: [agent, session], .. }| {
            engine.service::<Conversations>()?.delete_conversation(&agent, &session).await?;
            Ok(json!({"agentId": agent, "sessionId": session}))
        })
}

#[derive(Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Filter {
    /// Only this agent's.
    pub agent: Option<String>,
    /// Only those with a message from this time on.
    #[param(value_type = Option<String>, format = DateTime)]
    pub since: Option<Timestamp>,
}
