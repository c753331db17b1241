//! What a mod may ask of its host beyond its values. Each service needs its name in `permissions.services`.

mod conversations;
mod models;
mod paging;
mod scheduler;
pub mod wire;

pub use conversations::{Agent, Conversation, ConversationFilter, Message, OperatorInfo};
pub use models::{
    Artifact, Delta, Effort, Generation, Incomplete, Inspection, ModelError, ModelInfo, ModelMessage,
    ModelRequest, ModelTool, ModelToolCall, Role, Usage,
};
pub use paging::{Page, Paging};
pub use scheduler::{Job, Missed, Run, RunStatus, ScheduledJob};

/// The code of a request that the host's store could not serve. A mod that fails for it passes it on as `data.code`.
pub const STORE_UNAVAILABLE: &str = "store_unavailable";

/// A service's refusal.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
#[non_exhaustive]
pub struct ServiceError {
    /// A stable name, such as `scheduled_job_not_found`.
    pub code: String,
    /// The cause, and the fix if one is known.
    pub message: String,
}

impl ServiceError {
    /// An error that the mod is to see.
    pub fn new(code: impl Into<String>, message: impl Into<String>) -> Self {
        Self { code: code.into(), message: message.into() }
    }

    #[doc(hidden)]
    pub fn not_permitted(method: &str, service: &str) -> Self {
        Self::new(
            "permission_denied",
            format!("`{method}` needs the permission `{service}`; {}", how_to_permit(service)),
        )
    }
}

pub(crate) fn how_to_permit(service: &str) -> String {
    format!("add \"{service}\" to `permissions.services` in the manifest, or with `modhost policy set`")
}

/// Fails, with the rule, unless `name` can name a job, a handler, an event or a service's method.
pub fn check_name(name: &str) -> Result<(), &'static str> {
    let is_legal = |byte: u8| byte.is_ascii_alphanumeric() || b"._-:".contains(&byte);
    let fits = name.len() <= 128
        && name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.bytes().all(is_legal);
    fits.then_some(()).ok_or(
        "a name is 1 to 128 letters, digits, `.`, `_`, `-` and `:`, and starts with a letter or a digit",
    )
}
