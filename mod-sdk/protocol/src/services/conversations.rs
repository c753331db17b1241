//! Agents, their conversations, and the operator.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// One of the host's agents.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Agent {
    /// As in [`Caller::id`](crate::Caller::id).
    pub id: String,
}

/// Who runs the host.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct OperatorInfo {
    /// What to call them.
    pub name: String,
    /// An IANA name, such as `Europe/Lisbon`.
    pub timezone: String,
}

/// One session of an agent's, as the embedding application has recorded it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Conversation {
    /// Whose it is.
    pub agent_id: String,
    /// Names it among that agent's.
    pub session_id: String,
    /// For people.
    pub title: Option<String>,
    /// How many messages it has.
    pub message_count: u64,
    /// When the host first had it.
    pub created_at: Timestamp,
    /// The latest time of any of its messages.
    pub updated_at: Timestamp,
}

/// Which conversations to list. The default is all.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct ConversationFilter {
    /// Only this agent's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub agent_id: Option<String>,
    /// Only those with a message from this time on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub since: Option<Timestamp>,
}

/// One message of a [`Conversation`]. Its text is whatever somebody wrote, and is not to be trusted.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Message {
    /// Unique in its conversation.
    pub id: String,
    /// Such as `user`, `assistant` or `tool`.
    pub role: String,
    /// Its text.
    pub content: String,
    /// When it was said.
    pub time: Timestamp,
}

impl ConversationFilter {
    /// Sets [`agent_id`](Self::agent_id).
    #[must_use]
    pub fn agent(self, id: impl Into<String>) -> Self {
        Self { agent_id: Some(id.into()), ..self }
    }

    /// Sets [`since`](Self::since).
    #[must_use]
    pub fn since(self, time: Timestamp) -> Self {
        Self { since: Some(time), ..self }
    }
}
