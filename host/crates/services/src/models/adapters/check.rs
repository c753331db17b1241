//! The mistakes in a request that can be found without asking a provider.

use std::collections::{BTreeSet, HashSet};

use modhost_protocol::{
    services::{Artifact, ModelMessage, ModelRequest, ModelTool, Role},
    text::excerpt,
};

const IMAGE_TYPES: [&str; 4] = ["image/png", "image/jpeg", "image/gif", "image/webp"];
const MAX_NAME_BYTES: usize = 64;

/// Fails with the first mistake and its fix.
pub fn check(request: &ModelRequest) -> Result<(), String> {
    if request.messages.iter().all(|message| message.role == Role::System) {
        return Err("the request has no messages to answer; add one with the role `user`".into());
    }
    if request.max_tokens == Some(0) {
        return Err("`maxTokens` is 0; give at least 1, or leave it out".into());
    }
    if let Some(temperature) = request.temperature.filter(|given| !(0.0..=2.0).contains(given)) {
        return Err(format!("`temperature` is {temperature}; give a number from 0 to 2, or leave it out"));
    }
    let mut names = HashSet::new();
    for (index, tool) in request.tools.iter().enumerate() {
        check_tool(tool, &mut names).map_err(|why| format!("tools[{index}]: {why}"))?;
    }
    let mut unanswered = BTreeSet::new();
    for (index, message) in request.messages.iter().enumerate() {
        check_message(message)
            .and_then(|()| follow_calls(message, &mut unanswered))
            .map_err(|why| format!("messages[{index}]: {why}"))?;
    }
    all_answered(&unanswered)
}

fn check_tool<'a>(tool: &'a ModelTool, names: &mut HashSet<&'a str>) -> Result<(), String> {
    let name = excerpt(&tool.name);
    let is_legal = |byte: u8| byte.is_ascii_alphanumeric() || b"_-".contains(&byte);
    if !(1..=MAX_NAME_BYTES).contains(&tool.name.len()) || !tool.name.bytes().all(is_legal) {
        return Err(format!(
            "`{name}` cannot name a tool; use 1 to {MAX_NAME_BYTES} letters, digits, `_` and `-`"
        ));
    }
    if !names.insert(&tool.name) {
        return Err(format!("`{name}` is offered twice; rename one"));
    }
    let schema = &tool.input_schema;
    let is_well_formed = schema.get("properties").is_none_or(|properties| properties.is_object())
        && schema.get("required").is_none_or(|required| required.is_array());
    if schema["type"] != "object" || !is_well_formed {
        let example = r#"{"type": "object", "properties": {}, "required": []}"#;
        return Err(format!(
            "the `inputSchema` of `{name}` does not describe an object; write it like {example}"
        ));
    }
    Ok(())
}

fn check_message(message: &ModelMessage) -> Result<(), String> {
    if message.role != Role::User && !message.images.is_empty() {
        return Err("only a user's message can have images; move them to one".into());
    }
    if message.role != Role::Assistant && !message.tool_calls.is_empty() {
        return Err("only the assistant calls tools; give the message the role `assistant`".into());
    }
    if message.role != Role::Tool && message.tool_call_id.is_some() {
        return Err("only a tool's result has a `toolCallId`; give the message the role `tool`".into());
    }
    if message.role == Role::User && message.text.trim().is_empty() && message.images.is_empty() {
        return Err("the user's message is empty; give it text or an image".into());
    }
    message.images.iter().try_for_each(check_image)
}

fn check_image(image: &Artifact) -> Result<(), String> {
    if !IMAGE_TYPES.contains(&image.media_type.as_str()) {
        let given = excerpt(&image.media_type);
        let known = IMAGE_TYPES.join(", ");
        return Err(format!("models do not read the media type `{given}`; use one of: {known}"));
    }
    if image.bytes().is_none_or(|bytes| bytes.is_empty()) {
        return Err(
            "an image is empty or not base64; use padded standard base64, without a `data:` prefix".into()
        );
    }
    Ok(())
}

/// Every provider wants a round's results straight after its calls.
fn follow_calls<'a>(message: &'a ModelMessage, unanswered: &mut BTreeSet<&'a str>) -> Result<(), String> {
    if message.role == Role::Tool {
        let id = message.tool_call_id.as_deref().ok_or("the result names no call; set `toolCallId`")?;
        return unanswered.remove(id).then_some(()).ok_or_else(|| {
            let id = excerpt(id);
            format!("no call `{id}` awaits a result; put the assistant's turn that made it first, and answer it once")
        });
    }
    all_answered(unanswered)?;
    match message.tool_calls.iter().find(|call| call.id.is_empty() || !unanswered.insert(&call.id)) {
        Some(call) => {
            Err(format!("the call id `{}` is empty or repeated; keep the model's ids", excerpt(&call.id)))
        }
        None => Ok(()),
    }
}

fn all_answered(unanswered: &BTreeSet<&str>) -> Result<(), String> {
    unanswered.first().map_or(Ok(()), |id| {
        Err(format!("the call `{}` has no result; add a `tool` message straight after the call", excerpt(id)))
    })
}
