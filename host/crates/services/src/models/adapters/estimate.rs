//! A guess at tokens, made without any model's tokenizer.
//!
//! A token is four ASCII characters, or two of another alphabet, or one CJK character or other three-byte
//! one, or half an emoji. A message, a call and a tool each add 4, and an image is 1,600 whatever its size.

use modhost_protocol::services::{Generation, ModelMessage, ModelRequest, ModelToolCall, Usage};

const FRAMING: u64 = 4;
/// Providers scale a large image down to about this.
const IMAGE: u64 = 1600;

/// The tokens of a request's input.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Estimate {
    /// The sum of the others.
    pub total: u64,
    /// The tokens of each message, in order.
    pub messages: Vec<u64>,
    /// The tokens of the tools' definitions.
    pub tools: u64,
}

/// Native turns are not counted: they mostly repeat their message, and providers drop old thoughts.
pub fn estimate(request: &ModelRequest) -> Estimate {
    let messages: Vec<_> = request.messages.iter().map(message).collect();
    let tools = request.tools.iter();
    let tools = tools
        .map(|tool| {
            FRAMING + tokens(&tool.name) + tokens(&tool.description) + tokens(&tool.input_schema.to_string())
        })
        .sum();
    Estimate { total: messages.iter().sum::<u64>() + tools, messages, tools }
}

/// Completes what the provider had `counted` before it stopped, which may be nothing.
pub fn usage(request: &ModelRequest, generation: &Generation, mut counted: Usage) -> Usage {
    let thoughts = tokens(&generation.thoughts);
    if counted.input_tokens == 0 {
        counted.input_tokens = estimate(request).total;
    }
    counted.output_tokens =
        counted.output_tokens.max(tokens(&generation.text) + thoughts + calls(&generation.tool_calls));
    counted.thought_tokens = counted.thought_tokens.max(thoughts);
    counted.is_estimate = true;
    counted
}

fn message(message: &ModelMessage) -> u64 {
    FRAMING + tokens(&message.text) + IMAGE * message.images.len() as u64 + calls(&message.tool_calls)
}

fn calls(calls: &[ModelToolCall]) -> u64 {
    calls.iter().map(|call| FRAMING + tokens(&call.name) + tokens(&call.arguments.to_string())).sum()
}

fn tokens(text: &str) -> u64 {
    let quarters: u64 = text.chars().map(|c| 1 << (c.len_utf8() - 1)).sum();
    quarters.div_ceil(4)
}
