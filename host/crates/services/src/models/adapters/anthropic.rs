//! Anthropic's Messages API.

use std::collections::BTreeMap;

use modhost_protocol::services::{
    Delta, Effort, Generation, Incomplete, ModelError, ModelMessage, ModelToolCall, Role, Usage,
};
use serde_json::{Map, Value, json};

use super::{
    adapter::ModelExchange,
    failure,
    transport::Dialect,
    wire,
    wire::{count, list, text},
};

/// The API has no default for `max_tokens`. If the request has an effort, tokens for thinking are added to this.
const DEFAULT_MAX_TOKENS: u32 = 4096;
const LEAST_THINKING: u32 = 1024;
/// Models up to 4.5 think within a budget. Later ones take an effort, and the newest refuse a budget.
const BUDGETED_MODELS: [&str; 6] = ["claude-3", "-4-0", "-4-1", "-4-5", "-4-2025", "-4@"];
/// The last models that take a temperature. Later ones refuse it.
const LAST_WITH_TEMPERATURE: &str = "-4-6";

#[derive(Default)]
pub struct Messages {
    /// The content blocks by index. Until the stream ends, a tool's input is the text received so far.
    blocks: BTreeMap<u64, Value>,
    stop_reason: Value,
    usage: Map<String, Value>,
    is_over: bool,
}

impl Dialect for Messages {
    const DEFAULT_URL: &str = "https://api.anthropic.com/v1";
    const PATH: &str = "messages";
    const KEY_HEADER: (&str, &str) = ("x-api-key", "");
    const HEADERS: &[(&str, &str)] = &[("anthropic-version", "2023-06-01")];

    fn body(exchange: &ModelExchange) -> Result<Value, ModelError> {
        let request = exchange.request();
        let system = request.messages.iter().filter(|message| message.role == Role::System);
        let system = system.map(|message| message.text.as_str()).collect::<Vec<_>>().join("\n\n");
        let tools = request.tools.iter().map(|tool| {
            json!({"name": tool.name, "description": tool.description, "input_schema": tool.input_schema})
        });
        let model = exchange.model();
        let is_budgeted = BUDGETED_MODELS.iter().any(|part| model.contains(part));
        // From the fifth generation on, a model thinks unasked, and that counts against `max_tokens`.
        let unasked =
            (model.contains("claude-") && !is_budgeted && !model.contains("-4-")).then_some(Effort::High);
        let room = request.effort.or(unasked).map_or(0, room_to_think);
        // Writing to the cache costs extra, so it is done where another turn is likely.
        let goes_on = !request.tools.is_empty()
            || request.messages.iter().any(|message| message.role == Role::Assistant);
        let max_tokens = request.max_tokens.unwrap_or(DEFAULT_MAX_TOKENS + room);
        let mut body = json!({
            "model": exchange.model(),
            "system": (!system.trim().is_empty()).then_some(system),
            "messages": turns(&request.messages),
            "tools": tools.collect::<Value>(),
            "max_tokens": max_tokens,
            "cache_control": goes_on.then(|| json!({"type": "ephemeral"})),
            "stream": exchange.is_streaming().then_some(true),
        });
        match request.effort {
            // A temperature is refused together with thinking.
            None if is_budgeted || model.contains(LAST_WITH_TEMPERATURE) || !model.contains("claude-") => {
                body["temperature"] = json!(request.temperature);
            }
            None => {}
            Some(effort) if !is_budgeted => {
                body["thinking"] = json!({"type": "adaptive", "display": "summarized"});
                body["output_config"] = json!({"effort": effort});
            }
            Some(_) if max_tokens <= LEAST_THINKING => {
                return Err(failure::invalid(format!(
                    "this model needs more than {LEAST_THINKING} tokens to think; raise `maxTokens` or drop `effort`"
                )));
            }
            Some(_) => {
                let answer = DEFAULT_MAX_TOKENS.min(max_tokens / 2);
                let budget = room.min(max_tokens - answer).max(LEAST_THINKING);
                body["thinking"] = json!({"type": "enabled", "budget_tokens": budget});
            }
        }
        Ok(wire::without_blanks(body))
    }

    fn read(reply: &Value) -> Result<Generation, ModelError> {
        let mut blocks = reply["content"].as_array().ok_or_else(|| failure::unexpected("content"))?.clone();
        let incomplete = match text(&reply["stop_reason"]) {
            "" | "end_turn" | "stop_sequence" | "tool_use" => None,
            "max_tokens" | "model_context_window_exceeded" => Some(Incomplete::MaxTokens),
            "refusal" => Some(Incomplete::Refused),
            _ => Some(Incomplete::Other),
        };
        // A call that was cut off can still have an object as its input.
        blocks.pop_if(|block| incomplete.is_some() && block["type"] == "tool_use");
        let mut generation = read_blocks(&blocks)?;
        generation.incomplete = incomplete;
        generation.usage = usage(&reply["usage"]);
        generation.native = blocks.iter().any(is_signed).then(|| blocks.into());
        Ok(generation)
    }

    fn take_event(&mut self, event: Value) -> Result<Delta, ModelError> {
        let mut delta = Delta::default();
        let index = count(&event["index"]);
        let piece = &event["delta"];
        match text(&event["type"]) {
            "message_start" => self.take_usage(&event["message"]["usage"]),
            "content_block_start" => {
                let block = &event["content_block"];
                delta.text = text(&block["text"]).into();
                delta.thoughts = text(&block["thinking"]).into();
                self.blocks.insert(index, block.clone());
            }
            "content_block_delta" => {
                let block = self.blocks.get_mut(&index);
                let block =
                    block.ok_or_else(|| failure::malformed("adds to a block that it has not started"))?;
                match text(&piece["type"]) {
                    "text_delta" => wire::append(block, "text", text(&piece["text"])),
                    "thinking_delta" => wire::append(block, "thinking", text(&piece["thinking"])),
                    "signature_delta" => wire::append(block, "signature", text(&piece["signature"])),
                    "input_json_delta" => wire::append(block, "input", text(&piece["partial_json"])),
                    _ => {}
                }
                delta.text = text(&piece["text"]).into();
                delta.thoughts = text(&piece["thinking"]).into();
            }
            "message_delta" => {
                if piece["stop_reason"].is_string() {
                    self.stop_reason = piece["stop_reason"].clone();
                }
                self.take_usage(&event["usage"]);
            }
            "message_stop" => self.is_over = true,
            _ => {}
        }
        Ok(delta)
    }

    fn is_over(&self) -> bool {
        self.is_over
    }

    fn usage(&self) -> Usage {
        usage(&self.usage.clone().into())
    }

    fn into_reply(self) -> Option<Value> {
        let content: Value = self.blocks.into_values().collect();
        self.is_over
            .then(|| json!({"content": content, "stop_reason": self.stop_reason, "usage": self.usage}))
    }
}

impl Messages {
    /// The counts are running totals, and a later event may leave some out.
    fn take_usage(&mut self, counts: &Value) {
        let given = counts.as_object().into_iter().flatten().filter(|(_, count)| !count.is_null());
        self.usage.extend(given.map(|(name, count)| (name.clone(), count.clone())));
    }
}

fn room_to_think(effort: Effort) -> u32 {
    match effort {
        Effort::Low => 2048,
        Effort::Medium => 8192,
        _ => 16384,
    }
}

fn read_blocks(blocks: &[Value]) -> Result<Generation, ModelError> {
    let mut generation = Generation::default();
    for block in blocks {
        match text(&block["type"]) {
            "text" => generation.text.push_str(text(&block["text"])),
            "thinking" => generation.thoughts.push_str(text(&block["thinking"])),
            "tool_use" => {
                generation.tool_calls.push(wire::tool_call(&block["id"], &block["name"], &block["input"])?)
            }
            _ => {}
        }
    }
    Ok(generation)
}

/// Consecutive messages of one role become one turn, since all the results of a round have to be in the next turn.
fn turns(messages: &[ModelMessage]) -> Value {
    let mut turns: Vec<(&str, Vec<Value>)> = Vec::new();
    for message in messages {
        let (role, blocks) = match message.role {
            Role::System => continue,
            Role::Assistant => ("assistant", assistant(message)),
            Role::Tool => ("user", vec![tool_result(message)]),
            _ => ("user", user(message)),
        };
        match turns.last_mut() {
            Some((last, so_far)) if *last == role => so_far.extend(blocks),
            _ if blocks.is_empty() => {}
            _ => turns.push((role, blocks)),
        }
    }
    turns.into_iter().map(|(role, content)| json!({"role": role, "content": content})).collect()
}

fn user(message: &ModelMessage) -> Vec<Value> {
    let images = message.images.iter().map(|image| {
        json!({
            "type": "image",
            "source": {"type": "base64", "media_type": image.media_type, "data": image.base64},
        })
    });
    images.chain(text_block(&message.text)).collect()
}

/// Signed blocks go back untouched and in their places. The others are written anew, so a mod can add no kind.
fn assistant(message: &ModelMessage) -> Vec<Value> {
    let native = message.native.as_ref().map(list).unwrap_or_default();
    let mut calls = message.tool_calls.iter().map(tool_use);
    if !read_blocks(native).is_ok_and(|native| wire::agrees(&native, message)) {
        let thoughts = native.iter().filter(|block| is_signed(block)).cloned();
        return thoughts.chain(text_block(&message.text)).chain(calls).collect();
    }
    let again = |block: &Value| match text(&block["type"]) {
        "text" => text_block(text(&block["text"])),
        "tool_use" => calls.next(),
        _ => is_signed(block).then(|| block.clone()),
    };
    native.iter().filter_map(again).collect()
}

fn is_signed(block: &Value) -> bool {
    block["type"] == "redacted_thinking"
        || block["type"] == "thinking" && !text(&block["signature"]).is_empty()
}

/// The API refuses a blank text block.
fn text_block(words: &str) -> Option<Value> {
    (!words.trim().is_empty()).then(|| json!({"type": "text", "text": words}))
}

fn tool_use(call: &ModelToolCall) -> Value {
    json!({
        "type": "tool_use",
        "id": call_id(&call.id),
        "name": call.name,
        "input": wire::as_object(&call.arguments),
    })
}

fn tool_result(message: &ModelMessage) -> Value {
    wire::without_blanks(json!({
        "type": "tool_result",
        "tool_use_id": message.tool_call_id.as_deref().map(call_id),
        "content": if message.is_error && message.text.is_empty() { "Error" } else { &message.text },
        "is_error": message.is_error.then_some(true),
    }))
}

/// Another provider's ids may hold characters that are refused here.
fn call_id(id: &str) -> String {
    id.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_")
}

/// Here `input_tokens` leaves out what was read from the cache or written to it.
fn usage(counts: &Value) -> Usage {
    let mut usage = Usage::default();
    usage.cached_tokens = count(&counts["cache_read_input_tokens"]);
    usage.input_tokens =
        count(&counts["input_tokens"]) + count(&counts["cache_creation_input_tokens"]) + usage.cached_tokens;
    usage.output_tokens = count(&counts["output_tokens"]);
    usage.thought_tokens = count(&counts["output_tokens_details"]["thinking_tokens"]);
    usage
}
