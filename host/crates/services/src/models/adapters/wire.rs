//! The parts of providers' JSON that the built-in adapters read and write alike.

use modhost_common::util::random;
use modhost_protocol::services::{Artifact, Generation, ModelError, ModelMessage, ModelToolCall, Usage};
use serde_json::{Value, json};

use super::failure;

/// Servers differ in whether they send a missing text as absent, null or empty.
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// Capped, so that no sum of a provider's counts can overflow.
pub fn count(value: &Value) -> u64 {
    value.as_u64().unwrap_or(0).min(u32::MAX.into())
}

/// Leaves out the fields of an object that are null or an empty list, which some servers refuse.
pub fn without_blanks(mut object: Value) -> Value {
    if let Some(fields) = object.as_object_mut() {
        fields.retain(|_, field| !field.is_null() && !field.as_array().is_some_and(Vec::is_empty));
    }
    object
}

pub fn append(object: &mut Value, field: &str, piece: &str) {
    match object.as_object_mut().map(|fields| fields.entry(field).or_insert(Value::Null)) {
        Some(Value::String(so_far)) => so_far.push_str(piece),
        Some(other) => *other = piece.into(),
        None => {}
    }
}

/// OpenAI's two formats differ only in what they call the input and the output.
pub fn openai_usage(counts: &Value, input: &str, output: &str) -> Usage {
    let mut usage = Usage::default();
    usage.input_tokens = count(&counts[input]);
    usage.output_tokens = count(&counts[output]);
    usage.cached_tokens = count(&counts[format!("{input}_details")]["cached_tokens"]);
    usage.thought_tokens = count(&counts[format!("{output}_details")]["reasoning_tokens"]);
    usage
}

/// Some local servers give no id, and some give the arguments as an object rather than as its text.
pub fn tool_call(id: &Value, name: &Value, arguments: &Value) -> Result<ModelToolCall, ModelError> {
    let name = name.as_str().filter(|name| !name.is_empty());
    let name = name.ok_or_else(|| failure::malformed("asks for a tool without naming it"))?;
    let id = match text(id) {
        "" => format!("call_{}", random::hex::<12>()),
        id => id.into(),
    };
    let arguments = match arguments {
        Value::Object(_) => arguments.clone(),
        Value::Null => json!({}),
        Value::String(written) if written.trim().is_empty() => json!({}),
        Value::String(written) => object_in(written).unwrap_or_else(|| arguments.clone()),
        other => other.to_string().into(),
    };
    Ok(ModelToolCall::new(id, name, arguments))
}

pub fn object_in(written: &str) -> Option<Value> {
    serde_json::from_str(written).ok().filter(Value::is_object)
}

/// Most servers refuse a conversation in which an earlier call's arguments are not an object.
pub fn as_object(arguments: &Value) -> Value {
    if arguments.is_object() { arguments.clone() } else { json!({"invalid_json": arguments}) }
}

/// For the formats that have no flag for a failed call.
pub fn tool_output(message: &ModelMessage) -> String {
    if message.is_error { format!("Error: {}", message.text) } else { message.text.clone() }
}

/// Whether a native turn still says what its message does. If a mod has edited the message, the edit counts.
pub fn agrees(native: &Generation, message: &ModelMessage) -> bool {
    native.text == message.text && native.tool_calls == message.tool_calls
}

pub fn data_url(image: &Artifact) -> String {
    format!("data:{};base64,{}", image.media_type, image.base64)
}

pub fn artifact(media_type: &str, base64: &str) -> Artifact {
    let mut artifact = Artifact::new(media_type, &[]);
    artifact.base64 = base64.into();
    artifact
}
