//! The way back from a mod to the client whose call it serves.

use std::sync::{Arc, Weak};

use modhost_common::json::Fields;
use modhost_protocol::{messages::Progress, peer::Fault};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::{mpsc, oneshot};

use crate::dispatch::{Charge, Resource};

/// Longer progress reports and log lines are not passed on.
const MAX_NOTICE_BYTES: usize = 64 * 1024;

pub struct ClientChannel {
    /// Boxed, since a channel sets room aside for 32, and most calls send none.
    pub client_messages: mpsc::Sender<Box<(ClientMessage, Charge)>>,
    /// Names the caller who is charged for the messages that wait.
    pub payer: Charge,
    /// Only an agent that is granted the whole mod is asked questions and shown its log.
    pub has_whole_grant: bool,
    /// The questions that the client can answer, as MCP writes them.
    pub capabilities: Value,
    pub log_level: Option<String>,
    /// The client's `_meta`, and its answers in a call of several rounds.
    pub passed_on: Fields,
    /// Differs from an earlier call's if the client's roots may differ.
    pub roots_edition: String,
    /// Under a pinned grant, the digests of which the tool's definition must have one, on the instance that serves the call.
    pub pins: Option<Vec<String>>,
}

/// The client of an agent's newest call to a mod, while that call is open. It is asked what the agent's instance asks as
/// it starts, when the call is still held.
#[derive(Default)]
pub struct LatestClient(Mutex<Weak<ClientChannel>>);

impl LatestClient {
    pub fn set(&self, client_channel: &Arc<ClientChannel>) {
        *self.0.lock() = Arc::downgrade(client_channel);
    }

    pub fn get(&self) -> Option<Arc<ClientChannel>> {
        self.0.lock().upgrade()
    }
}

/// What a mod says to its caller before it answers.
pub enum ClientMessage {
    Progress(Progress),
    Log(Value),
    Question { method: String, params: Value, answer: oneshot::Sender<Result<Value, Fault>> },
}

impl ClientChannel {
    /// Returns false if there is no room. The message is then dropped, so that a slow client never holds up a mod.
    pub fn offer(&self, message: ClientMessage) -> bool {
        let (bytes, limit) = match &message {
            ClientMessage::Progress(progress) => {
                (progress.message.as_ref().map_or(0, String::len), MAX_NOTICE_BYTES)
            }
            ClientMessage::Log(line) => (line.to_string().len(), MAX_NOTICE_BYTES),
            ClientMessage::Question { params, .. } => (params.to_string().len(), usize::MAX),
        };
        let mut charge = self.payer.another();
        bytes <= limit
            && charge.add(Resource::Bytes, bytes).is_ok()
            && self.client_messages.try_send(Box::new((message, charge))).is_ok()
    }
}
