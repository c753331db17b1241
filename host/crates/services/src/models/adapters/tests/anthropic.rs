use super::*;

const ADAPTER: &str = "anthropic";

fn thinking() -> Value {
    json!({"type": "thinking", "thinking": "Hm", "signature": "signed"})
}

fn redacted() -> Value {
    json!({"type": "redacted_thinking", "data": "sealed"})
}

fn said(text: &str) -> Value {
    json!({"type": "text", "text": text})
}

fn call(id: &str) -> Value {
    json!({"type": "tool_use", "id": id, "name": "find", "input": {"q": 1}})
}

fn answer(content: Value, stop_reason: &str) -> Reply {
    let usage = json!({
        "input_tokens": 3,
        "cache_creation_input_tokens": 2,
        "cache_read_input_tokens": 4,
        "output_tokens": 5,
    });
    Reply::json(
        200,
        json!({"type": "message", "content": content, "stop_reason": stop_reason, "usage": usage}),
    )
}

fn start(index: u64, block: Value) -> Value {
    json!({"type": "content_block_start", "index": index, "content_block": block})
}

fn piece(index: u64, kind: &str, field: &str, text: &str) -> Value {
    json!({"type": "content_block_delta", "index": index, "delta": {"type": kind, field: text}})
}

fn message_start() -> Value {
    json!({
        "type": "message_start",
        "message": {"usage": {"input_tokens": 5, "cache_read_input_tokens": 4, "output_tokens": 1}},
    })
}

#[tokio::test]
async fn instructions_stand_apart_and_there_is_always_a_limit() {
    let provider = Provider::start(ADAPTER, vec![answer(json!([said("Hello")]), "end_turn")]).await;
    let picture = ModelMessage::new(Role::User, "").image("image/png", b"png");
    let generation = provider.ask(&question().system("Two").system("One").message(picture)).await;
    assert_eq!((&*generation.text, counts(&generation)), ("Hello", [9, 5, 4, 0]));
    let head = provider.head();
    assert!(head.starts_with("POST /v1/messages ") && head.contains("anthropic-version: 2023-06-01"));
    assert!(head.contains(&format!("x-api-key: {KEY}\r\n")) && !head.contains("authorization"));
    let image =
        json!({"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "cG5n"}});
    let messages = json!([{"role": "user", "content": [said("Hi"), image]}]);
    assert_eq!(
        provider.body(),
        json!({"model": "m", "system": "One\n\nTwo", "messages": messages, "max_tokens": 4096})
    );
}

#[tokio::test]
async fn signed_thoughts_go_back_in_place_and_results_share_a_turn() {
    let first = json!([thinking(), said("On it"), redacted(), call("a"), call("b")]);
    let replies =
        [first.clone(), json!([call("c")]), json!([said("Done")])].map(|content| answer(content, "tool_use"));
    let provider = Provider::start(ADAPTER, replies.into()).await;
    let request = go_on(with_tool(), &provider.ask(&with_tool()).await);
    let second = provider.ask(&request).await;
    let request = request.message(second.to_message()).message(second.tool_calls[0].answer(Err("no".into())));
    assert_eq!(provider.ask(&request).await.text, "Done");
    let result = |id| json!({"type": "tool_result", "tool_use_id": id, "content": "found"});
    let expected = json!([
        {"role": "user", "content": [said("Hi")]},
        {"role": "assistant", "content": first},
        {"role": "user", "content": [result("a"), result("b")]},
        {"role": "assistant", "content": [call("c")]},
        {
            "role": "user",
            "content": [{"type": "tool_result", "tool_use_id": "c", "content": "no", "is_error": true}],
        },
    ]);
    assert_eq!(provider.body()["messages"], expected);
}

#[tokio::test]
async fn a_stream_gives_what_a_whole_reply_does() {
    let events = [
        message_start(),
        start(0, json!({"type": "thinking", "thinking": ""})),
        piece(0, "thinking_delta", "thinking", "Hm"),
        piece(0, "signature_delta", "signature", "signed"),
        json!({"type": "ping"}),
        start(1, redacted()),
        start(2, said("")),
        piece(2, "text_delta", "text", "On it"),
        start(3, json!({"type": "tool_use", "id": "a", "name": "find", "input": {}})),
        piece(3, "input_json_delta", "partial_json", "{\"q\""),
        piece(3, "input_json_delta", "partial_json", ": 1}"),
        json!({"type": "content_block_stop", "index": 3}),
        json!({
            "type": "message_delta",
            "delta": {"stop_reason": "tool_use"},
            "usage": {"input_tokens": null, "output_tokens": 5},
        }),
        json!({"type": "message_stop"}),
    ];
    let generation = stream_once(ADAPTER, Reply::events(&events).in_chunks_of(5)).await;
    assert_eq!((&*generation.thoughts, counts(&generation)), ("Hm", [9, 5, 4, 0]));
    let sent = body(ADAPTER, &go_on(with_tool(), &generation));
    assert_eq!(sent["messages"][1]["content"], json!([thinking(), redacted(), said("On it"), call("a")]));
}

#[tokio::test]
async fn a_broken_stream_keeps_the_count_of_its_input() {
    let events = [vec![message_start()], opening(ADAPTER, "Twelve chars")].concat();
    let usage = stream_once(ADAPTER, Reply::events(&events)).await.usage;
    assert_eq!(
        (usage.input_tokens, usage.cached_tokens, usage.output_tokens, usage.is_estimate),
        (9, 4, 3, true)
    );
}

#[tokio::test]
async fn an_incomplete_answer_says_why_and_leaves_a_cut_call_out() {
    for (reason, why) in [
        ("max_tokens", Incomplete::MaxTokens),
        ("model_context_window_exceeded", Incomplete::MaxTokens),
        ("refusal", Incomplete::Refused),
        ("pause_turn", Incomplete::Other),
    ] {
        let generation = ask_once(ADAPTER, answer(json!([call("a"), call("b")]), reason)).await;
        assert_eq!((generation.incomplete, generation.tool_calls.len()), (Some(why), 1));
    }
}

#[test]
fn effort_is_a_budget_for_older_models_only() {
    let mut request = question();
    request.effort = Some(Effort::Medium);
    request.temperature = Some(0.5);
    let sent = body(ADAPTER, &request);
    assert_eq!(
        (&sent["thinking"]["type"], &sent["output_config"]["effort"]),
        (&json!("adaptive"), &json!("medium"))
    );
    assert_eq!(sent.get("temperature"), None);

    request.model = Some("claude-haiku-4-5".into());
    for (given, max_tokens, budget) in
        [(None, 12288, 8192), (Some(4000), 4000, 2000), (Some(1025), 1025, 1024)]
    {
        request.max_tokens = given;
        let sent = body(ADAPTER, &request);
        assert_eq!(
            (&sent["max_tokens"], &sent["thinking"]["budget_tokens"]),
            (&json!(max_tokens), &json!(budget))
        );
    }
    let refused = Adapters::new(vec![]).body(&connection(ADAPTER, ""), &request.max_tokens(1024));
    assert_eq!(refused.unwrap_err().code, "invalid_request");
}

#[tokio::test]
async fn another_adapters_turn_is_rebuilt_from_its_message() {
    let generation = ask_once(ADAPTER, answer(json!([thinking(), call("find:0")]), "tool_use")).await;
    let mut request = go_on(with_tool(), &generation);
    request.messages[1].native.as_mut().unwrap()["adapter"] = "other".into();
    let sent = body(ADAPTER, &request);
    assert_eq!(sent["messages"][1]["content"], json!([call("find_0")]));
    assert_eq!(sent["messages"][2]["content"][0]["tool_use_id"], "find_0");
}

#[test]
fn a_current_model_gets_no_temperature_and_room_to_think_unasked() {
    for (model, temperature, max_tokens) in [
        ("claude-haiku-4-5", json!(0.5), 4096),
        ("claude-sonnet-4-6", json!(0.5), 4096),
        ("claude-opus-4-7", Value::Null, 4096),
        ("claude-sonnet-5-6", Value::Null, 20480),
    ] {
        let mut request = with_tool();
        (request.model, request.temperature) = (Some(model.into()), Some(0.5));
        let sent = body(ADAPTER, &request);
        assert_eq!(
            [&sent["temperature"], &sent["max_tokens"]],
            [&temperature, &json!(max_tokens)],
            "{model}"
        );
        assert_eq!(sent["cache_control"]["type"], "ephemeral");
    }
}

#[tokio::test]
async fn a_server_error_and_an_overloaded_stream_are_tried_again_unless_words_have_come() {
    let overloaded = json!({"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}});
    let replies = vec![
        Reply::json(500, json!({"type": "error", "error": {"type": "api_error", "message": "Internal"}})),
        Reply::events(&[message_start(), overloaded.clone()]),
        answer(json!([said("Hello")]), "end_turn"),
    ];
    assert_eq!(Provider::start(ADAPTER, replies).await.stream(&question()).await.0.text, "Hello");
    let cut =
        stream_once(ADAPTER, Reply::events(&[opening(ADAPTER, "Hel"), vec![overloaded]].concat())).await;
    assert_eq!((&*cut.text, code(&cut)), ("Hel", "provider_error"));
}
