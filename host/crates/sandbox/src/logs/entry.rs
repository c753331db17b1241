use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

/// One line of a mod's log.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = LogEntry)]
pub struct Entry {
    #[schema(value_type = String, format = DateTime)]
    pub time: Timestamp,
    pub source: Origin,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pid: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub level: Option<String>,
    pub message: String,
    /// The call that caused it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub request_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Object>)]
    pub fields: Option<Value>,
}

/// `mod` is a `log` notification; `host` is the host speaking about the mod.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
#[schema(as = LogSource)]
pub enum Origin {
    Stdout,
    Stderr,
    Mod,
    Host,
}

impl Entry {
    pub fn new(source: Origin, message: String) -> Self {
        Self {
            time: Timestamp::now(),
            source,
            pid: None,
            level: None,
            message,
            request_id: None,
            fields: None,
        }
    }
}
