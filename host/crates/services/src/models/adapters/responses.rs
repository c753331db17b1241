//! OpenAI's Responses API. Nothing is stored there, so its reasoning travels with the conversation, encrypted.

use modhost_protocol::services::{Delta, Generation, Incomplete, ModelError, ModelMessage, Role, Usage};
use serde_json::{Value, json};

use super::{
    adapter::ModelExchange,
    failure,
    transport::Dialect,
    wire,
    wire::{list, text},
};

/// These models do not reason, and may refuse to be asked for encrypted reasoning.
const PLAIN_MODELS: [&str; 3] = ["gpt-3", "gpt-4", "chatgpt-"];
const BETWEEN_THOUGHTS: &str = "\n\n";

#[derive(Default)]
pub struct Responses {
    /// For a server whose last event does not repeat the output.
    items: Vec<Value>,
    /// The part that thoughts last came from.
    thinking_in: Option<[Option<u64>; 3]>,
    response: Option<Value>,
}

impl Dialect for Responses {
    const DEFAULT_URL: &str = "https://api.openai.com/v1";
    const PATH: &str = "responses";

    fn body(exchange: &ModelExchange) -> Result<Value, ModelError> {
        let request = exchange.request();
        // Strict mode, which is this API's default, would make every optional argument required.
        let tools = request.tools.iter().map(|tool| {
            json!({
                "type": "function",
                "name": tool.name,
                "description": tool.description,
                "parameters": tool.input_schema,
                "strict": false,
            })
        });
        let may_reason = !PLAIN_MODELS.iter().any(|family| exchange.model().starts_with(family));
        Ok(wire::without_blanks(json!({
            "model": exchange.model(),
            "input": request.messages.iter().flat_map(items).collect::<Value>(),
            "tools": tools.collect::<Value>(),
            "max_output_tokens": request.max_tokens,
            "temperature": request.temperature,
            "reasoning": request.effort.map(|effort| json!({"effort": effort, "summary": "auto"})),
            "store": false,
            "include": may_reason.then_some(["reasoning.encrypted_content"]),
            "stream": exchange.is_streaming().then_some(true),
        })))
    }

    fn read(reply: &Value) -> Result<Generation, ModelError> {
        let output = reply["output"].as_array().ok_or_else(|| failure::unexpected("output"))?;
        let is_cut_off = |item: &Value| {
            item["type"] == "function_call"
                && (matches!(text(&item["status"]), "incomplete" | "in_progress")
                    || reply["status"] == "incomplete" && wire::object_in(text(&item["arguments"])).is_none())
        };
        let mut output: Vec<_> = output.iter().filter(|item| !is_cut_off(item)).cloned().collect();
        let mut generation = read_items(&output)?;
        match (text(&reply["status"]), text(&reply["incomplete_details"]["reason"])) {
            ("" | "completed", _) => {}
            ("failed", _) => {
                return Err(ModelError::new("provider_error", "the provider failed, and gave no reason"));
            }
            (_, "max_output_tokens") => generation.incomplete = Some(Incomplete::MaxTokens),
            (_, "content_filter") => generation.incomplete = Some(Incomplete::Refused),
            _ => generation.incomplete = Some(Incomplete::Other),
        }
        // Reasoning is refused as input without the item that it led to.
        while output.pop_if(|item| item["type"] == "reasoning").is_some() {}
        generation.native = (!output.is_empty() && output.iter().all(can_go_back)).then(|| output.into());
        generation.usage = usage(reply);
        Ok(generation)
    }

    fn take_event(&mut self, mut event: Value) -> Result<Delta, ModelError> {
        let mut delta = Delta::default();
        let piece = text(&event["delta"]);
        match text(&event["type"]) {
            "response.output_text.delta" | "response.refusal.delta" => delta.text = piece.into(),
            "response.reasoning_summary_text.delta" | "response.reasoning_text.delta"
                if !piece.is_empty() =>
            {
                let part =
                    ["output_index", "summary_index", "content_index"].map(|index| event[index].as_u64());
                let is_next_part = self.thinking_in.replace(part).is_some_and(|last| last != part);
                delta.thoughts = [if is_next_part { BETWEEN_THOUGHTS } else { "" }, piece].concat();
            }
            "response.output_item.done" => self.items.push(event["item"].take()),
            "response.completed" | "response.incomplete" | "response.failed" => {
                if let Some(error) = failure::within(self.response.insert(event["response"].take())) {
                    return Err(error);
                }
            }
            _ => {}
        }
        Ok(delta)
    }

    fn is_over(&self) -> bool {
        self.response.is_some()
    }

    fn usage(&self) -> Usage {
        self.response.as_ref().map(usage).unwrap_or_default()
    }

    fn into_reply(self) -> Option<Value> {
        let mut response = self.response.filter(Value::is_object)?;
        if list(&response["output"]).is_empty() {
            response["output"] = self.items.into();
        }
        Some(response)
    }
}

fn read_items(items: &[Value]) -> Result<Generation, ModelError> {
    let mut generation = Generation::default();
    let mut thoughts = Vec::new();
    for item in items {
        match text(&item["type"]) {
            "message" => {
                for part in list(&item["content"]) {
                    generation.text.extend([text(&part["text"]), text(&part["refusal"])]);
                    if part["type"] == "refusal" {
                        generation.incomplete = Some(Incomplete::Refused);
                    }
                }
            }
            "reasoning" => {
                let parts = list(&item["summary"]).iter().chain(list(&item["content"]));
                thoughts.extend(parts.map(|part| text(&part["text"])).filter(|said| !said.is_empty()));
            }
            "function_call" => {
                generation.tool_calls.push(wire::tool_call(
                    &item["call_id"],
                    &item["name"],
                    &item["arguments"],
                )?);
            }
            "image_generation_call" if item["result"].is_string() => {
                let media_type = format!("image/{}", item["output_format"].as_str().unwrap_or("png"));
                generation.artifacts.push(wire::artifact(&media_type, text(&item["result"])));
            }
            _ => {}
        }
    }
    generation.thoughts = thoughts.join(BETWEEN_THOUGHTS);
    Ok(generation)
}

/// A native turn passes through a mod, which must not use it to refer to what the operator's account has
/// stored.
fn can_go_back(item: &Value) -> bool {
    let all_of =
        |kinds: &[&str]| list(&item["content"]).iter().all(|part| kinds.contains(&text(&part["type"])));
    match text(&item["type"]) {
        "reasoning" => item["encrypted_content"].is_string() || !list(&item["content"]).is_empty(),
        "message" => {
            item["role"] == "assistant" && item["content"].is_array() && all_of(&["output_text", "refusal"])
        }
        "function_call" => true,
        _ => false,
    }
}

fn items(message: &ModelMessage) -> Vec<Value> {
    vec![match message.role {
        Role::Assistant => return assistant(message),
        Role::System => json!({"role": "system", "content": message.text}),
        Role::Tool => {
            json!({
                "type": "function_call_output",
                "call_id": message.tool_call_id,
                "output": wire::tool_output(message),
            })
        }
        _ if message.images.is_empty() => json!({"role": "user", "content": message.text}),
        _ => {
            let words =
                (!message.text.is_empty()).then(|| json!({"type": "input_text", "text": message.text}));
            let image =
                |image| json!({"type": "input_image", "image_url": wire::data_url(image), "detail": "auto"});
            json!({
                "role": "user",
                "content": words.into_iter().chain(message.images.iter().map(image)).collect::<Value>(),
            })
        }
    }]
}

fn assistant(message: &ModelMessage) -> Vec<Value> {
    if let Some(Value::Array(items)) = &message.native
        && items.iter().all(can_go_back)
        && read_items(items).is_ok_and(|native| wire::agrees(&native, message))
    {
        return items.clone();
    }
    let words = (!message.text.is_empty()).then(|| json!({"role": "assistant", "content": message.text}));
    let calls = message.tool_calls.iter().map(|call| {
        let arguments = wire::as_object(&call.arguments).to_string();
        json!({"type": "function_call", "call_id": call.id, "name": call.name, "arguments": arguments})
    });
    words.into_iter().chain(calls).collect()
}

fn usage(response: &Value) -> Usage {
    wire::openai_usage(&response["usage"], "input_tokens", "output_tokens")
}
