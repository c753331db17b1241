mod anthropic;
mod around;
mod chat;
mod failures;
mod provider;
mod requests;
mod responses;

use std::time::Duration;

use modhost_protocol::services::{Delta, Effort, Generation, Incomplete, ModelMessage, ModelRequest, Role};
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use self::provider::{Provider, Reply};
use super::{Adapters, Attempt, Connection};

const KEY: &str = "sk-test-0123456789abcdef";
const BUILT_IN: [&str; 3] = ["anthropic", "openai-chat", "openai-responses"];

fn connection(adapter: &str, url: &str) -> Connection {
    Connection {
        id: "main".into(),
        adapter: adapter.into(),
        url: url.into(),
        key: Some(KEY.to_owned().into()),
    }
}

fn attempt() -> Attempt {
    Attempt {
        max_bytes: 1 << 20,
        timeout: Duration::from_secs(60),
        deltas: None,
        cancelled: CancellationToken::new(),
    }
}

fn question() -> ModelRequest {
    let mut request = ModelRequest::new("Hi");
    request.model = Some("m".into());
    request
}

fn with_tool() -> ModelRequest {
    question().tool("find", "Finds.", json!({"type": "object"}))
}

/// Adds the model's turn, and a result for each of its calls.
fn go_on(request: ModelRequest, generation: &Generation) -> ModelRequest {
    let answers = generation.tool_calls.iter().map(|call| call.answer(Ok("found".into())));
    answers.fold(request.message(generation.to_message()), ModelRequest::message)
}

fn body(adapter: &str, request: &ModelRequest) -> Value {
    Adapters::new(vec![]).body(&connection(adapter, "http://127.0.0.1/v1"), request).unwrap()
}

fn code(generation: &Generation) -> &str {
    assert_eq!(generation.incomplete, Some(Incomplete::Error), "{generation:?}");
    &generation.error.as_ref().unwrap().code
}

fn counts(generation: &Generation) -> [u64; 4] {
    let usage = generation.usage;
    assert!(!usage.is_estimate, "{generation:?}");
    [usage.input_tokens, usage.output_tokens, usage.cached_tokens, usage.thought_tokens]
}

fn chat_answer(message: Value, finish_reason: &str) -> Reply {
    Reply::json(200, json!({"choices": [{"index": 0, "message": message, "finish_reason": finish_reason}]}))
}

fn chat_chunk(delta: Value) -> Value {
    json!({"choices": [{"index": 0, "delta": delta, "finish_reason": null}]})
}

fn chat_end(finish_reason: &str) -> Value {
    json!({"choices": [{"index": 0, "delta": {}, "finish_reason": finish_reason}]})
}

/// The events with which each provider starts to write `text`.
fn opening(adapter: &str, text: &str) -> Vec<Value> {
    match adapter {
        "anthropic" => vec![
            json!({"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}}),
            json!({"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": text}}),
        ],
        "openai-chat" => vec![chat_chunk(json!({"content": text}))],
        _ => vec![json!({"type": "response.output_text.delta", "delta": text})],
    }
}

async fn ask_once(adapter: &str, reply: Reply) -> Generation {
    Provider::start(adapter, vec![reply]).await.ask(&question()).await
}

async fn stream_once(adapter: &str, reply: Reply) -> Generation {
    Provider::start(adapter, vec![reply]).await.stream(&question()).await.0
}

/// Also checks that the deltas add up to the result.
async fn stream(
    adapters: &Adapters,
    connection: &Connection,
    request: &ModelRequest,
) -> (Generation, Vec<Delta>) {
    let (sender, mut receiver) = mpsc::channel(1);
    let watching = async {
        let mut deltas = Vec::new();
        while let Some(delta) = receiver.recv().await {
            deltas.push(delta);
        }
        deltas
    };
    let asking = adapters.generate(connection, request, Attempt { deltas: Some(sender), ..attempt() });
    let (generation, deltas) = tokio::join!(asking, watching);
    assert_eq!(deltas.iter().map(|delta| &*delta.text).collect::<String>(), generation.text);
    assert_eq!(deltas.iter().map(|delta| &*delta.thoughts).collect::<String>(), generation.thoughts);
    (generation, deltas)
}
