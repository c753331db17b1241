//! The kinds of error, each with its stable name and its HTTP status.

use super::Error;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Code {
    InvalidJson,
    InvalidArguments,
    InvalidPackage,
    InvalidConfig,
    Unauthenticated,
    Forbidden,
    ModNotFound,
    RouteNotFound,
    ToolNotFound,
    AgentNotFound,
    SkillNotFound,
    /// A service's 404. It holds the full error code.
    NotFound(&'static str),
    Blocked,
    /// A person has denied the call, or nobody has allowed it in time.
    NotApproved,
    BudgetExceeded,
    Cancelled,
    MethodNotAllowed,
    RequestTimeout,
    Conflict,
    KeyReused,
    /// A mod has rejected the input of an extension point.
    Rejected,
    InTransaction,
    UnmetDependency,
    NeedsConfig,
    NewPermissions,
    StartFailed,
    SourceUnavailable,
    TooLarge,
    UnsupportedEncoding,
    RateLimited,
    /// The mod itself refused the call, with this HTTP status.
    ModRefused(u16),
    ModError,
    Internal,
    OutcomeUnknown,
    ModUnavailable,
    StoreUnavailable,
    Overloaded,
    Quarantined,
    Timeout,
}

impl Code {
    pub fn because(self, message: impl Into<String>) -> Error {
        Error {
            code: self,
            message: message.into(),
            hint: None,
            allowed_methods: None,
            fault: None,
            rejection: None,
            is_outage: false,
            retry_at: None,
        }
    }

    pub fn name_and_status(self) -> (&'static str, u16) {
        match self {
            Self::InvalidJson => ("invalid_json", 400),
            Self::InvalidArguments => ("invalid_arguments", 400),
            Self::InvalidPackage => ("invalid_package", 400),
            Self::InvalidConfig => ("invalid_config", 500),
            Self::Unauthenticated => ("unauthenticated", 401),
            Self::Forbidden => ("forbidden", 403),
            Self::ModNotFound => ("mod_not_found", 404),
            Self::RouteNotFound => ("route_not_found", 404),
            Self::ToolNotFound => ("tool_not_found", 404),
            Self::AgentNotFound => ("agent_not_found", 404),
            Self::SkillNotFound => ("skill_not_found", 404),
            Self::NotFound(name) => (name, 404),
            Self::NotApproved => ("not_approved", 403),
            Self::Blocked => ("blocked", 403),
            Self::BudgetExceeded => ("budget_exceeded", 429),
            Self::Cancelled => ("cancelled", 409),
            Self::MethodNotAllowed => ("method_not_allowed", 405),
            Self::RequestTimeout => ("request_timeout", 408),
            Self::Conflict => ("conflict", 409),
            Self::KeyReused => ("idempotency_key_reused", 422),
            Self::Rejected => ("rejected", 422),
            Self::InTransaction => ("in_transaction", 409),
            Self::UnmetDependency => ("unmet_dependency", 409),
            Self::NeedsConfig => ("needs_config", 409),
            Self::NewPermissions => ("new_permissions", 409),
            Self::StartFailed => ("start_failed", 409),
            Self::SourceUnavailable => ("source_unavailable", 502),
            Self::TooLarge => ("too_large", 413),
            Self::UnsupportedEncoding => ("unsupported_encoding", 415),
            Self::RateLimited => ("rate_limited", 429),
            Self::ModRefused(status) => ("mod_refused", status),
            Self::ModError => ("mod_error", 500),
            Self::Internal => ("internal", 500),
            Self::OutcomeUnknown => ("outcome_unknown", 502),
            Self::ModUnavailable => ("mod_unavailable", 503),
            Self::StoreUnavailable => ("store_unavailable", 503),
            Self::Overloaded => ("overloaded", 503),
            Self::Quarantined => ("quarantined", 503),
            Self::Timeout => ("timeout", 504),
        }
    }
}
