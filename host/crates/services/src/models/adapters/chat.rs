//! OpenAI's chat completions, which Ollama, vLLM and llama.cpp speak too.

use modhost_protocol::services::{
    Artifact, Delta, Generation, Incomplete, ModelError, ModelMessage, Role, Usage,
};
use reqwest::Url;
use serde_json::{Value, json};

use super::{
    adapter::ModelExchange,
    failure,
    transport::Dialect,
    wire,
    wire::{list, text},
};

/// The fields in which servers other than OpenAI's send thoughts. A server gets its thoughts back under the name that
/// it used.
const THOUGHT_FIELDS: [&str; 2] = ["reasoning_content", "reasoning"];
/// Where Gemini signs its thoughts, on a tool call. It refuses a next turn that lacks this.
const EXTRA: &str = "extra_content";

pub struct Chat {
    message: Value,
    calls: Vec<Call>,
    images: Vec<Value>,
    finish_reason: Option<String>,
    usage: Value,
    fingerprint: Value,
}

#[derive(Default)]
struct Call {
    index: Option<u64>,
    id: String,
    name: String,
    arguments: String,
    extra: Value,
}

impl Default for Chat {
    fn default() -> Self {
        Self {
            message: json!({}),
            calls: vec![],
            images: vec![],
            finish_reason: None,
            usage: Value::Null,
            fingerprint: Value::Null,
        }
    }
}

impl Dialect for Chat {
    const DEFAULT_URL: &str = "https://api.openai.com/v1";
    const PATH: &str = "chat/completions";

    fn body(exchange: &ModelExchange) -> Result<Value, ModelError> {
        let request = exchange.request();
        let tools = request.tools.iter().map(|tool| {
            let function =
                json!({"name": tool.name, "description": tool.description, "parameters": tool.input_schema});
            json!({"type": "function", "function": function})
        });
        // OpenAI's reasoning models refuse the old name, and Ollama ignores the new one.
        let limit = if is_openai(exchange.url()) { "max_completion_tokens" } else { "max_tokens" };
        Ok(wire::without_blanks(json!({
            "model": exchange.model(),
            "messages": request.messages.iter().map(message).collect::<Value>(),
            "tools": tools.collect::<Value>(),
            limit: request.max_tokens,
            "temperature": request.temperature,
            "reasoning_effort": request.effort,
            "stream": exchange.is_streaming().then_some(true),
            "stream_options": exchange.is_streaming().then(|| json!({"include_usage": true})),
        })))
    }

    fn read(reply: &Value) -> Result<Generation, ModelError> {
        let choice = &reply["choices"][0];
        let message = Some(&choice["message"]).filter(|message| message.is_object());
        let message = message.ok_or_else(|| failure::unexpected("choices[0].message"))?;
        let mut generation = Generation::of_text(content(message) + text(&message["refusal"]));
        if let Some((field, thoughts)) = thoughts(message) {
            generation.thoughts = thoughts.into();
            generation.native = Some(json!({field: thoughts}));
        }
        generation.incomplete = match text(&choice["finish_reason"]) {
            _ if !text(&message["refusal"]).is_empty() => Some(Incomplete::Refused),
            "" | "stop" | "eos" | "tool_calls" | "function_call" => None,
            "length" => Some(Incomplete::MaxTokens),
            "content_filter" => Some(Incomplete::Refused),
            _ => Some(Incomplete::Other),
        };
        for call in list(&message["tool_calls"]) {
            let name = &call["function"]["name"];
            let arguments = &call["function"]["arguments"];
            if generation.incomplete.is_none()
                || arguments.is_object()
                || wire::object_in(text(arguments)).is_some()
            {
                let read = wire::tool_call(&call["id"], name, arguments)?;
                if call[EXTRA].is_object() {
                    generation.native.get_or_insert_default()[EXTRA][&read.id] = call[EXTRA].clone();
                }
                generation.tool_calls.push(read);
            }
        }
        generation.artifacts =
            list(&message["images"]).iter().chain(list(&message["content"])).filter_map(image).collect();
        generation.usage = usage(&reply["usage"]);
        Ok(generation)
    }

    fn may_cut_prompt(reply: &Value) -> bool {
        reply["system_fingerprint"] == "fp_ollama"
    }

    fn take_event(&mut self, event: Value) -> Result<Delta, ModelError> {
        let choice = &event["choices"][0];
        let mut delta = Delta::default();
        let piece = &choice["delta"];
        let content = content(piece);
        let refusal = text(&piece["refusal"]);
        wire::append(&mut self.message, "content", &content);
        wire::append(&mut self.message, "refusal", refusal);
        delta.text = content + refusal;
        if let Some((field, thoughts)) = thoughts(piece) {
            wire::append(&mut self.message, field, thoughts);
            delta.thoughts = thoughts.into();
        }
        for call in list(&piece["tool_calls"]) {
            self.take_call(call);
        }
        self.images.extend_from_slice(list(&piece["images"]));
        if let Some(reason) = choice["finish_reason"].as_str().filter(|reason| !reason.is_empty()) {
            self.finish_reason = Some(reason.into());
        }
        if event["system_fingerprint"].is_string() {
            self.fingerprint = event["system_fingerprint"].clone();
        }
        if event["usage"].is_object() {
            self.usage = event["usage"].clone();
        }
        Ok(delta)
    }

    /// The count comes after the reason for finishing, so only `[DONE]` or the body's end ends the stream.
    fn is_over(&self) -> bool {
        false
    }

    fn usage(&self) -> Usage {
        usage(&self.usage)
    }

    fn into_reply(mut self) -> Option<Value> {
        let call = |call: &Call| json!({"id": call.id, "function": {"name": call.name, "arguments": call.arguments}, EXTRA: call.extra});
        self.message["tool_calls"] = self.calls.iter().map(call).collect();
        self.message["images"] = self.images.into();
        Some(json!({
            "choices": [{"message": self.message, "finish_reason": self.finish_reason?}],
            "usage": self.usage,
            "system_fingerprint": self.fingerprint,
        }))
    }
}

impl Chat {
    /// Some servers give every call the index 0, or none, so a new id starts a new call too.
    fn take_call(&mut self, piece: &Value) {
        let index = piece["index"].as_u64();
        let id = text(&piece["id"]);
        let known =
            self.calls.iter().rposition(|call| call.index == index && (id.is_empty() || call.id == id));
        let position = known.unwrap_or_else(|| {
            self.calls.push(Call { index, id: id.into(), ..Call::default() });
            self.calls.len() - 1
        });
        let call = &mut self.calls[position];
        if call.name.is_empty() {
            call.name = text(&piece["function"]["name"]).into();
        }
        if piece[EXTRA].is_object() {
            call.extra = piece[EXTRA].clone();
        }
        match &piece["function"]["arguments"] {
            Value::Null => {}
            Value::String(more) => call.arguments.push_str(more),
            whole => call.arguments = whole.to_string(),
        }
    }
}

fn is_openai(url: &str) -> bool {
    let host = Url::parse(url).ok().and_then(|url| Some(format!(".{}", url.host_str()?))).unwrap_or_default();
    host.ends_with(".api.openai.com") || host.ends_with(".openai.azure.com")
}

fn message(message: &ModelMessage) -> Value {
    match message.role {
        Role::System => json!({"role": "system", "content": message.text}),
        Role::Assistant => assistant(message),
        Role::Tool => {
            json!({"role": "tool", "tool_call_id": message.tool_call_id, "content": wire::tool_output(message)})
        }
        _ if message.images.is_empty() => json!({"role": "user", "content": message.text}),
        _ => {
            let words = (!message.text.is_empty()).then(|| json!({"type": "text", "text": message.text}));
            let image = |image| json!({"type": "image_url", "image_url": {"url": wire::data_url(image)}});
            json!({
                "role": "user",
                "content": words.into_iter().chain(message.images.iter().map(image)).collect::<Value>(),
            })
        }
    }
}

fn assistant(message: &ModelMessage) -> Value {
    let calls = message.tool_calls.iter().map(|call| {
        let arguments = wire::as_object(&call.arguments).to_string();
        let extra =
            message.native.as_ref().map(|native| &native[EXTRA][&call.id]).filter(|extra| extra.is_object());
        let function = json!({"name": call.name, "arguments": arguments});
        wire::without_blanks(json!({"id": call.id, "type": "function", "function": function, EXTRA: extra}))
    });
    let mut turn =
        json!({"role": "assistant", "content": message.text, "tool_calls": calls.collect::<Value>()});
    if let Some((field, thoughts)) = message.native.as_ref().and_then(thoughts) {
        turn[field] = thoughts.into();
    }
    wire::without_blanks(turn)
}

fn content(message: &Value) -> String {
    match &message["content"] {
        Value::Array(parts) => parts.iter().map(|part| text(&part["text"])).collect(),
        whole => text(whole).into(),
    }
}

fn thoughts(message: &Value) -> Option<(&'static str, &str)> {
    THOUGHT_FIELDS.into_iter().map(|field| (field, text(&message[field]))).find(|(_, said)| !said.is_empty())
}

/// An image that is only linked to is not fetched.
fn image(part: &Value) -> Option<Artifact> {
    let (media_type, base64) =
        text(&part["image_url"]["url"]).strip_prefix("data:")?.split_once(";base64,")?;
    Some(wire::artifact(media_type, base64))
}

fn usage(counts: &Value) -> Usage {
    wire::openai_usage(counts, "prompt_tokens", "completion_tokens")
}
