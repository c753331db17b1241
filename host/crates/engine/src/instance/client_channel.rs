//! The way back from a mod to the client whose call it serves.

use modhost_common::json::Fields;
use modhost_protocol::{messages::Progress, peer::Fault};
use serde_json::Value;
use tokio::sync::{mpsc, oneshot};

pub struct ClientChannel {
    /// Messages that do not fit in the queue are dropped, so that a slow client never holds up a mod.
    pub client_messages: mpsc::Sender<ClientMessage>,
    /// Only an agent that is granted the whole mod is asked questions and shown its log.
    pub has_whole_grant: bool,
    /// The questions that the client can answer, as MCP writes them.
    pub capabilities: Value,
    pub log_level: Option<String>,
    /// The client's `_meta`, and its answers in a call of several rounds.
    pub passed_on: Fields,
}

/// What a mod says to its caller before it answers.
pub enum ClientMessage {
    Progress(Progress),
    Log(Value),
    Question { method: String, params: Value, answer: oneshot::Sender<Result<Value, Fault>> },
}
