//! The way between an MCP client and the mod that serves one of its calls.

use modhost_protocol::{messages::Progress, peer::Fault};
use serde_json::Value;
use tokio::sync::{mpsc, oneshot};

use crate::mcp_wire::Fields;

pub struct Dialogue {
    /// What does not fit is dropped, so that a slow client never holds up a mod.
    pub asides: mpsc::Sender<Aside>,
    /// Only an agent that is granted the whole mod is asked questions and shown its log.
    pub has_whole_grant: bool,
    /// The questions that the client can answer, as MCP writes them.
    pub capabilities: Value,
    pub log_level: Option<String>,
    /// The client's `_meta`, and its answers in a call of several rounds.
    pub passed_on: Fields,
}

/// What a mod says to its caller before it answers.
pub enum Aside {
    Progress(Progress),
    Log(Value),
    Question { method: String, params: Value, answer: oneshot::Sender<Result<Value, Fault>> },
}

impl Dialogue {
    pub fn can_answer(&self, method: &str) -> bool {
        let capability = match method {
            "sampling/createMessage" => "sampling",
            "elicitation/create" => "elicitation",
            "roots/list" => "roots",
            _ => return false,
        };
        self.capabilities[capability].is_object()
    }
}
