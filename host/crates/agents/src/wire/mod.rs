//! The parts of the Model Context Protocol that the gateway and the client share.

pub mod apps;
pub mod repair;

use modhost_common::json::Fields;
use modhost_engine::instance::ClientChannel;
use rmcp::model::ProtocolVersion;
use serde_json::value::RawValue;

/// The first revision with no `initialize`.
pub const STATELESS_REVISION: &str = "2026-07-28";
/// The last revision with `initialize`.
pub const SESSION_REVISION: &str = "2025-11-25";

pub const SESSION_HEADER: &str = "mcp-session-id";
pub const REVISION_HEADER: &str = "mcp-protocol-version";

pub mod method {
    pub const INITIALIZE: &str = "initialize";
    pub const INITIALIZED: &str = "notifications/initialized";
    pub const DISCOVER: &str = "server/discover";
    pub const CALL_TOOL: &str = "tools/call";
    pub const LIST_TOOLS: &str = "tools/list";
    pub const GET_PROMPT: &str = "prompts/get";
    pub const READ_RESOURCE: &str = "resources/read";
    pub const SUBSCRIBE: &str = "resources/subscribe";
    pub const UNSUBSCRIBE: &str = "resources/unsubscribe";
    pub const COMPLETE: &str = "completion/complete";
    pub const LIST_ROOTS: &str = "roots/list";
    pub const ROOTS_CHANGED: &str = "notifications/roots/list_changed";
    pub const LISTEN: &str = "subscriptions/listen";
    pub const LISTENING: &str = "notifications/subscriptions/acknowledged";
    pub const CANCELLED: &str = "notifications/cancelled";
    pub const PROGRESS: &str = "notifications/progress";
    pub const LOG: &str = "notifications/message";
    pub const RESOURCE_UPDATED: &str = "notifications/resources/updated";
}

/// Keys in `_meta`.
pub mod meta {
    pub const REVISION: &str = "io.modelcontextprotocol/protocolVersion";
    pub const CLIENT: &str = "io.modelcontextprotocol/clientInfo";
    pub const CAPABILITIES: &str = "io.modelcontextprotocol/clientCapabilities";
    pub const LOG_LEVEL: &str = "io.modelcontextprotocol/logLevel";
    pub const SERVER: &str = "io.modelcontextprotocol/serverInfo";
    pub const PROGRESS_TOKEN: &str = "progressToken";
}

/// The lists whose changes a server announces.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum List {
    Tools,
    Prompts,
    Resources,
}

impl List {
    pub const ALL: [Self; 3] = [Self::Tools, Self::Prompts, Self::Resources];

    /// The list's name, which is also the name of its capability.
    pub fn name(self) -> &'static str {
        ["tools", "prompts", "resources"][self as usize]
    }

    pub fn notification(self) -> String {
        format!("notifications/{}/list_changed", self.name())
    }

    /// Its flag in a subscription's filter.
    pub fn filter(self) -> String {
        format!("{}ListChanged", self.name())
    }
}

/// Whether it is a known revision with `initialize`.
pub fn has_sessions(revision: &str) -> bool {
    revision <= SESSION_REVISION
        && ProtocolVersion::KNOWN_VERSIONS.iter().any(|known| known.as_str() == revision)
}

/// How modhost introduces itself, to servers and to clients.
pub fn own_identity() -> serde_json::Value {
    serde_json::json!({"name": "modhost", "version": env!("CARGO_PKG_VERSION")})
}

/// The `_meta` that introduces the client in each request of the stateless revision.
pub(crate) fn stateless_meta(client_channel: Option<&ClientChannel>) -> Fields {
    let of_host = || serde_json::json!({"extensions": apps::extensions()});
    let capabilities = client_channel.map_or_else(of_host, |channel| channel.capabilities.clone());
    let mut fields = Fields::default()
        .with(meta::REVISION, STATELESS_REVISION)
        .with(meta::CLIENT, &own_identity())
        .with(meta::CAPABILITIES, &capabilities);
    if let Some(level) = client_channel.and_then(|channel| channel.log_level.as_ref()) {
        fields.set(meta::LOG_LEVEL, level);
    }
    fields
}

/// A value as a tool's result: as text and, if it is an object, as `structuredContent`.
pub fn result_of(value: &RawValue) -> Fields {
    let text = serde_json::from_str::<String>(value.get()).unwrap_or_else(|_| value.get().into());
    let result = Fields::default().with("content", &serde_json::json!([{"type": "text", "text": text}]));
    if value.get().starts_with('{') { result.with("structuredContent", value) } else { result }
}

/// Converts a mod's tool result to MCP's form: if it has no `content`, that is made from its value.
pub fn to_mcp_result(mut result: Fields) -> Fields {
    if !result.has("content") && !result.requires_input() {
        let wrapped =
            result_of(result.raw("json").or(result.raw("structuredContent")).unwrap_or(RawValue::NULL));
        result.remove("json");
        result.extend(wrapped);
    }
    result
}

pub fn can_answer(client_channel: &ClientChannel, method: &str) -> bool {
    let capability = match method {
        "sampling/createMessage" => "sampling",
        "elicitation/create" => "elicitation",
        method::LIST_ROOTS => "roots",
        _ => return false,
    };
    client_channel.capabilities[capability].is_object()
}
