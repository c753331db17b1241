//! The services' names and methods, and the parameters that are not types of their own.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    ConversationFilter, Delta, Generation, ModelMessage, ModelRequest, Paging, Role, RunStatus, ServiceError,
};
use crate::{Caller, RawJson, contract::code, peer::Fault};

pub const AGENTS: &str = "agents";
pub const CONVERSATIONS: &str = "conversations";
pub const EVENTS: &str = "events";
pub const HOOKS: &str = "hooks";
pub const MODELS: &str = "models";
pub const OPERATOR: &str = "operator";
pub const SCHEDULER: &str = "scheduler";

/// The services that every host has.
pub const BUILT_IN: [&str; 7] = [AGENTS, CONVERSATIONS, EVENTS, HOOKS, MODELS, OPERATOR, SCHEDULER];

pub const LIST_AGENTS: &str = "agents.list";
pub const GET_OPERATOR: &str = "operator.get";
pub const LIST_CONVERSATIONS: &str = "conversations.list";
pub const READ_CONVERSATION: &str = "conversations.read";
pub const SET_JOB: &str = "scheduler.set";
pub const GET_JOB: &str = "scheduler.get";
pub const LIST_JOBS: &str = "scheduler.list";
pub const DELETE_JOB: &str = "scheduler.delete";
pub const TRIGGER_JOB: &str = "scheduler.trigger";
pub const LIST_RUNS: &str = "scheduler.runs";
pub const LIST_MODELS: &str = "models.list";
pub const GENERATE: &str = "models.generate";
pub const INSPECT: &str = "models.inspect";
pub const SUBMIT: &str = "models.submit";
pub const READ_SUBMITTED: &str = "models.read";

/// From the host to a mod.
pub const DELTA: &str = "models.delta";
pub const RUN_JOB: &str = "job.run";
pub const DELIVER_EVENT: &str = "event.deliver";
pub const BEFORE_TOOL: &str = "hook.before";
pub const AFTER_TOOL: &str = "hook.after";

#[derive(Serialize, Deserialize)]
pub struct ById {
    pub id: String,
    #[serde(flatten)]
    pub paging: Paging,
}

#[derive(Serialize, Deserialize)]
pub struct ListConversations {
    #[serde(flatten)]
    pub filter: ConversationFilter,
    #[serde(flatten)]
    pub paging: Paging,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ReadConversation {
    pub agent_id: String,
    pub session_id: String,
    #[serde(flatten)]
    pub paging: Paging,
}

/// The parameters of `models.generate`, `.inspect` and `.submit`.
#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Generate {
    #[serde(flatten)]
    pub request: ModelRequest,
    /// Appended to the messages as a last user message.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prompt: Option<String>,
    /// Asks for `models.delta` notifications that carry this number.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stream: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub idempotency_key: Option<String>,
}

impl Generate {
    pub fn into_request(self) -> ModelRequest {
        let turn = self.prompt.map(|prompt| ModelMessage::new(Role::User, prompt));
        turn.into_iter().fold(self.request, ModelRequest::message)
    }
}

#[derive(Serialize, Deserialize)]
pub struct StreamedDelta {
    pub stream: u64,
    #[serde(flatten)]
    pub delta: Delta,
}

/// A generation that goes on whatever becomes of the call that asked for it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Submission {
    /// By which it is read.
    pub id: String,
    /// `Running`, `Succeeded`, `Failed` or `Interrupted`.
    pub status: RunStatus,
    /// Once it has ended.
    pub generation: Option<Generation>,
    /// Its key had been submitted before, so nothing new was begun.
    pub replayed: bool,
}

/// The job's run or the event that a handler is serving.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Delivery {
    /// The run's or the event's id. It is the same each time that it is delivered.
    pub id: String,
    /// The job's id, or the event's name.
    pub name: String,
    /// 1 the first time.
    pub attempt: u32,
    /// When the run was due, or the event was emitted.
    pub time: Timestamp,
}

impl Delivery {
    #[doc(hidden)]
    pub fn new(id: String, name: String, attempt: u32, time: Timestamp) -> Self {
        Self { id, name, attempt, time }
    }
}

/// The parameters of `job.run` and `event.deliver`.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ListenerCall {
    /// The `name` of the registration that takes it.
    pub handler: String,
    pub delivery: Delivery,
    pub payload: RawJson,
    pub caller: Caller,
    pub timeout_ms: u64,
    pub request_id: String,
}

/// The parameters of `hook.before` and `hook.after`.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct HookCall {
    #[serde(rename = "mod")]
    pub mod_id: String,
    pub tool: String,
    pub arguments: RawJson,
    /// Present only in `hook.after`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub outcome: Option<RawJson>,
    /// The agent.
    pub caller: Caller,
    pub timeout_ms: u64,
    /// The request id of the tool call.
    pub request_id: String,
}

/// What a hook says of a tool call that is about to be made.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "decision", content = "message", rename_all = "lowercase")]
#[non_exhaustive]
pub enum Verdict {
    /// It goes ahead.
    Pass,
    /// It goes ahead, and the agent reads this with its result.
    Warn(String),
    /// It is not made, and the agent reads this instead.
    Block(String),
}

/// A hook that has nothing to say.
impl From<()> for Verdict {
    fn from((): ()) -> Self {
        Self::Pass
    }
}

/// The parameters of a method of the embedding application's.
#[derive(Serialize, Deserialize)]
pub struct OwnCall {
    #[serde(default)]
    pub input: Value,
}

#[derive(Serialize, Deserialize)]
struct Coded {
    code: String,
}

impl From<ServiceError> for Fault {
    fn from(ServiceError { code: name, message }: ServiceError) -> Self {
        let number = match name.as_str() {
            "invalid_arguments" | "invalid_json" => code::INVALID_PARAMS,
            "conflict" => code::CONFLICT,
            "too_large" => code::TOO_LARGE,
            "overloaded" => code::OVERLOADED,
            "permission_denied" => code::NOT_PERMITTED,
            _ => code::FAILED,
        };
        Fault::owned(number, message, Some(Coded { code: name }))
    }
}

impl From<Fault> for ServiceError {
    fn from(fault: Fault) -> Self {
        let coded = fault.data().and_then(|data| serde_json::from_str::<Coded>(data.get()).ok());
        let otherwise = if fault.code() == code::METHOD_NOT_FOUND { "method_not_found" } else { "failed" };
        Self::new(coded.map_or(otherwise.into(), |coded| coded.code), fault.message())
    }
}
