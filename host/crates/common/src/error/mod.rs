//! The one error type: a code for programs, a cause and a fix for people.

mod code;
mod database;
mod response;

use std::{
    fmt, io,
    path::Path,
    time::{Duration, Instant},
};

use http::HeaderValue;
use modhost_protocol::{contract::code::INVALID_PARAMS, peer::Fault, services::ServiceError, text::one_line};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

pub use self::{
    code::Code,
    database::{CONNECTION_FAILURE, explain, full_disk},
    response::ErrorBody,
};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, and what to do about it. Over HTTP it is `{"error": {"code", "message", "hint"}}`.
#[derive(Clone, Debug)]
pub struct Error {
    #[doc(hidden)]
    pub code: Code,
    #[doc(hidden)]
    pub message: String,
    #[doc(hidden)]
    pub hint: Option<String>,
    /// For `method_not_allowed`: the methods that are allowed.
    #[doc(hidden)]
    pub allowed_methods: Option<Box<HeaderValue>>,
    /// An MCP server's own error, for an MCP client to see as it is.
    #[doc(hidden)]
    pub fault: Option<Box<Fault>>,
    #[doc(hidden)]
    pub rejection: Option<Box<Rejection>>,
    /// With `store_unavailable`: PostgreSQL cannot be reached, so the same work may succeed once it is back.
    #[doc(hidden)]
    pub is_outage: bool,
    /// When the same request may succeed, if that is known.
    #[doc(hidden)]
    pub retry_at: Option<Instant>,
}

/// A mod's refusal of what an extension point was run with.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct Rejection {
    /// The mod's id.
    #[serde(rename = "mod")]
    pub mod_id: String,
    /// The mod's own words, to show to the user as text.
    pub reason: String,
}

impl Error {
    /// A stable name for the kind of error, such as `mod_not_found`.
    pub fn code(&self) -> &str {
        self.code.name_and_status().0
    }

    /// The HTTP status that the host answers this error with.
    pub fn status(&self) -> u16 {
        self.code.name_and_status().1
    }

    /// The cause.
    pub fn message(&self) -> &str {
        &self.message
    }

    /// The fix, when one is known.
    pub fn hint(&self) -> Option<&str> {
        self.hint.as_deref()
    }

    /// Set if the code is `rejected`.
    pub fn rejection(&self) -> Option<&Rejection> {
        self.rejection.as_deref()
    }

    #[doc(hidden)]
    pub fn rejected(mod_id: &str, reason: String) -> Self {
        let error = Code::Rejected.because(format!("`{mod_id}` rejects it: {reason}"));
        Self { rejection: Some(Box::new(Rejection { mod_id: mod_id.into(), reason })), ..error }
    }

    #[doc(hidden)]
    pub fn fix(self, hint: impl Into<String>) -> Self {
        Self { hint: Some(hint.into()), ..self }
    }

    #[doc(hidden)]
    pub fn retry_in(self, wait: Duration) -> Self {
        Self { retry_at: Some(Instant::now() + wait), ..self }
    }

    /// The value of `Retry-After`: whole seconds, rounded up.
    #[doc(hidden)]
    pub fn retry_after(&self) -> Option<u64> {
        let wait = self.retry_at.map(|time| time.saturating_duration_since(Instant::now()));
        let seconds = wait.map(|wait| wait.as_secs() + u64::from(wait.subsec_nanos() > 0));
        seconds.or((self.status() == 503).then_some(1)).map(|seconds| seconds.max(1))
    }

    #[doc(hidden)]
    pub fn unauthenticated() -> Self {
        Code::Unauthenticated
            .because("the request carries no valid token")
            .fix("send `Authorization: Bearer TOKEN`, with the token from operator.token in the host's root")
    }

    #[doc(hidden)]
    pub fn database_unavailable(cause: &str) -> Self {
        let error = Code::StoreUnavailable
            .because(format!("the host's database is away ({cause})"))
            .fix("mods serve on meanwhile; try again once PostgreSQL answers");
        Self { is_outage: true, ..error }
    }

    #[doc(hidden)]
    pub fn cancelled() -> Self {
        Code::Cancelled.because("the call was cancelled")
    }

    #[doc(hidden)]
    pub fn ungranted_route() -> Self {
        Code::Forbidden
            .because("a mod's routes are open only to an agent that is granted the whole mod")
            .fix("the operator grants it with `modhost grant AGENT ID`")
    }

    /// Wraps an MCP server's error. `clean` masks the server's secrets.
    #[doc(hidden)]
    pub fn of_server(fault: &Fault, clean: impl Fn(&str) -> String) -> Self {
        let code = if fault.code() == INVALID_PARAMS { Code::ModRefused(400) } else { Code::ModError };
        let data =
            fault.data().and_then(|data| serde_json::value::RawValue::from_string(clean(data.get())).ok());
        let fault = Fault::owned(fault.code(), clean(fault.message()), data);
        let message = format!("the server answered with the error {}: {}", fault.code(), fault.message());
        Self { fault: Some(Box::new(fault)), ..code.because(message) }
    }

    #[doc(hidden)]
    pub fn method_not_allowed(method: &str, path: &str, allowed: &str) -> Self {
        let error = Code::MethodNotAllowed.because(format!("{path} does not take {method}"));
        Self { allowed_methods: allowed.parse().ok().map(Box::new), ..error.fix(format!("use {allowed}")) }
    }

    #[doc(hidden)]
    pub fn invalid_json(what: &str, why: &impl fmt::Display) -> Self {
        Code::InvalidJson.because(format!("{what} is not valid JSON: {why}")).fix("correct it there")
    }

    /// The error for a Cargo feature that this build lacks. `what` is the subject of the sentence.
    #[doc(hidden)]
    pub fn left_out(what: &str, feature: &str) -> Self {
        Code::InvalidConfig
            .because(format!(
                "{what} needs modhost's Cargo feature `{feature}`, which this program was built without"
            ))
            .fix(format!("build it with the feature `{feature}`"))
    }

    /// Says what was being done when this happened.
    #[doc(hidden)]
    pub fn during(self, activity: impl fmt::Display) -> Self {
        Self { message: format!("{activity}: {}", self.message), ..self }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)?;
        if let Some(hint) = &self.hint {
            write!(f, "; {hint}")?;
        }
        Ok(())
    }
}

impl std::error::Error for Error {}

pub trait IoContext<T> {
    /// Reads as "cannot `verb` `path`".
    fn cannot(self, verb: &str, path: &Path) -> Result<T>;
}

impl<T> IoContext<T> for io::Result<T> {
    fn cannot(self, verb: &str, path: &Path) -> Result<T> {
        self.map_err(|cause| {
            let error =
                Code::Internal.because(one_line(&format!("cannot {verb} {}: {cause}", path.display())));
            match cause.kind() {
                io::ErrorKind::PermissionDenied => error.fix("check its owner and mode"),
                io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => {
                    error.fix("the disk is full: free some disk space, and try again")
                }
                _ => error,
            }
        })
    }
}

impl From<tokio::task::JoinError> for Error {
    fn from(error: tokio::task::JoinError) -> Self {
        Code::Internal.because(format!("a task of the host ended early: {error}"))
    }
}

/// An error with all its causes, on one line.
pub fn with_causes(error: &(dyn std::error::Error + 'static)) -> String {
    let mut text = error.to_string();
    for cause in std::iter::successors(error.source(), |cause| cause.source()).map(ToString::to_string) {
        if !text.contains(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    text
}

impl From<ServiceError> for Error {
    fn from(ServiceError { code, message, .. }: ServiceError) -> Self {
        match code.as_str() {
            "conflict" => Code::Conflict,
            "too_large" => Code::TooLarge,
            "in_transaction" => Code::InTransaction,
            _ => Code::InvalidArguments,
        }
        .because(message)
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        ServiceError::new(error.code(), error.to_string()).into()
    }
}
