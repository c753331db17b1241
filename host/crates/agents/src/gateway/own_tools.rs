//! Helpers for the tools that the gateway provides itself: their descriptions, arguments and results.

use modhost_common::{
    error::{Code, Error, Result},
    json::Fields,
};
use modhost_protocol::RawJson;
use serde::Serialize;
use serde_json::{json, value::RawValue};

use crate::wire::result_of;

pub(super) fn of_value(value: &impl Serialize) -> Fields {
    result_of(serde_json::value::to_raw_value(value).as_deref().unwrap_or(RawValue::NULL))
}

/// Reports an error as a tool result rather than a protocol error, so that the model reads it and can correct its call.
pub(super) fn failure(code: &str, error: &Error) -> Fields {
    Fields::default()
        .with("content", &json!([{"type": "text", "text": format!("{code}: {error}")}]))
        .with("isError", &true)
}

/// Describes one of the gateway's own tools.
pub(super) fn own_tool(
    name: &str,
    description: &str,
    properties: serde_json::Value,
    required: &[&str],
) -> Fields {
    let schema = json!({"type": "object", "properties": properties, "required": required});
    Fields::default().with("name", name).with("description", description).with("inputSchema", &schema)
}

pub(super) fn read_only(tool: Fields) -> Fields {
    tool.with("annotations", &json!({"readOnlyHint": true}))
}

pub(super) fn arguments_of<T: serde::de::DeserializeOwned>(tool: &str, arguments: &Fields) -> Result<T> {
    let read = RawJson::from_value(arguments).map_err(|why| why.to_string()).and_then(|json| json.parse());
    read.map_err(|why| {
        Code::InvalidArguments.because(format!("the arguments do not fit the tool `{tool}`: {why}"))
    })
}
