use super::*;
use crate::models::adapters;

const ADAPTER: &str = "openai-chat";

fn call(id: &str, arguments: &str) -> Value {
    json!({"id": id, "type": "function", "function": {"name": "find", "arguments": arguments}})
}

#[tokio::test]
async fn a_plain_question_is_answered_and_counted() {
    let reply = json!({
        "choices": [{"message": {"role": "assistant", "content": "Hello", "refusal": null}, "finish_reason": "stop"}],
        "usage": {
            "prompt_tokens": 9,
            "completion_tokens": 5,
            "prompt_tokens_details": {"cached_tokens": 4},
            "completion_tokens_details": {"reasoning_tokens": 3},
        },
    });
    let provider = Provider::start(ADAPTER, vec![Reply::json(200, reply)]).await;
    let generation = provider.ask(&question()).await;
    assert_eq!((&*generation.text, &*generation.connection, &*generation.model), ("Hello", "main", "m"));
    assert_eq!((counts(&generation), generation.incomplete), ([9, 5, 4, 3], None));
    assert!(provider.head().starts_with("POST /v1/chat/completions "));
    assert!(provider.head().contains(&format!("authorization: Bearer {KEY}\r\n")));
    assert_eq!(provider.body(), json!({"model": "m", "messages": [{"role": "user", "content": "Hi"}]}));
    assert_eq!(provider.body(), body(ADAPTER, &question()));
}

#[tokio::test]
async fn a_local_server_needs_no_key_and_its_url_keeps_its_query() {
    let mut provider = Provider::start(ADAPTER, vec![chat_answer(json!({"content": "Hello"}), "stop")]).await;
    provider.connection.key = None;
    provider.connection.url.push_str("?version=1");
    let usage = provider.ask(&question()).await.usage;
    assert!(provider.head().starts_with("POST /v1/chat/completions?version=1 "));
    assert!(!provider.head().contains("authorization"));
    assert_eq!((usage.input_tokens, usage.output_tokens, usage.is_estimate), (5, 2, true));
}

#[test]
fn only_openai_itself_gets_the_new_name_of_the_limit() {
    let adapters = Adapters::new(vec![]);
    let mut request = question().max_tokens(7);
    request.effort = Some(Effort::High);
    let own = adapters.body(&connection(ADAPTER, &adapters.default_url(ADAPTER).unwrap()), &request).unwrap();
    let local = body(ADAPTER, &request);
    assert_eq!((&own["max_completion_tokens"], own.get("max_tokens")), (&json!(7), None));
    assert_eq!((&local["max_tokens"], local.get("max_completion_tokens")), (&json!(7), None));
    assert_eq!(local["reasoning_effort"], "high");
}

#[tokio::test]
async fn calls_and_thoughts_go_back_over_several_rounds() {
    let replies = vec![
        chat_answer(
            json!({"content": null, "reasoning_content": "One", "tool_calls": [call("a", r#"{"q":1}"#)]}),
            "tool_calls",
        ),
        chat_answer(
            json!({"content": "More", "reasoning": "Two", "tool_calls": [call("b", "{oops")]}),
            "tool_calls",
        ),
        chat_answer(json!({"content": "Done"}), "stop"),
    ];
    let provider = Provider::start(ADAPTER, replies).await;
    let request = go_on(with_tool(), &provider.ask(&with_tool()).await);
    let second = provider.ask(&request).await;
    assert_eq!((&*second.thoughts, &second.tool_calls[0].arguments), ("Two", &json!("{oops")));
    let request =
        request.message(second.to_message()).message(second.tool_calls[0].answer(Err("not JSON".into())));
    assert_eq!(provider.ask(&request).await.text, "Done");
    let expected = json!([
        {"role": "user", "content": "Hi"},
        {"role": "assistant", "content": "", "reasoning_content": "One", "tool_calls": [call("a", r#"{"q":1}"#)]},
        {"role": "tool", "tool_call_id": "a", "content": "found"},
        {"role": "assistant", "content": "More", "reasoning": "Two", "tool_calls": [call("b", r#"{"invalid_json":"{oops"}"#)]},
        {"role": "tool", "tool_call_id": "b", "content": "Error: not JSON"},
    ]);
    assert_eq!(provider.body()["messages"], expected);
    assert_eq!(provider.body()["tools"][0]["function"]["parameters"], json!({"type": "object"}));
}

#[tokio::test]
async fn images_go_in_and_come_out_as_data_urls() {
    let image = json!({"type": "image_url", "image_url": {"url": "data:image/png;base64,cG5n"}});
    let provider = Provider::start(ADAPTER, vec![chat_answer(json!({"images": [image]}), "stop")]).await;
    let request =
        question().system("Draw").message(ModelMessage::new(Role::User, "").image("image/png", b"png"));
    assert_eq!(provider.ask(&request).await.artifacts, request.messages[2].images);
    assert_eq!(provider.body()["messages"][0], json!({"role": "system", "content": "Draw"}));
    assert_eq!(provider.body()["messages"][2]["content"], json!([image]));
}

#[tokio::test]
async fn a_stream_puts_interleaved_calls_together() {
    let piece = |index, id: Option<&str>, arguments| {
        let function = json!({"name": id.map(|_| "find"), "arguments": arguments});
        chat_chunk(json!({"tool_calls": [{"index": index, "id": id, "function": function}]}))
    };
    let events = [
        chat_chunk(json!({"reasoning_content": "Hm"})),
        chat_chunk(json!({"content": "On it"})),
        piece(0, Some("a"), "{\"q\""),
        piece(1, Some("b"), ""),
        piece(0, None, ":1}"),
        piece(0, Some("c"), "{\"q\":3}"),
        chat_end("tool_calls"),
        json!({"choices": [], "usage": {"prompt_tokens": 9, "completion_tokens": 5}}),
    ];
    let reply = Reply::events(&events).then("data: [DONE]\n\n").ending(provider::End::Never);
    let provider = Provider::start(ADAPTER, vec![reply]).await;
    let (generation, deltas) = provider.stream(&with_tool()).await;
    let calls: Vec<_> = generation.tool_calls.iter().map(|call| json!([call.id, call.arguments])).collect();
    assert_eq!(json!(calls), json!([["a", {"q": 1}], ["b", {}], ["c", {"q": 3}]]));
    assert_eq!(json!(deltas), json!([{"thoughts": "Hm"}, {"text": "On it"}]));
    assert_eq!(counts(&generation), [9, 5, 0, 0]);
    assert_eq!(provider.body()["stream"], true);
    assert_eq!(provider.body()["stream_options"], json!({"include_usage": true}));
}

#[tokio::test]
async fn a_stream_may_be_split_at_any_byte_and_use_any_line_ending() {
    let first = chat_chunk(json!({"content": "漢字"}));
    let second = chat_chunk(json!({"content": "🙂"}));
    let text = format!(
        "\u{feff}: hello\n\ndata: {first}\n\ndata:\n\ndata:{second}\n\ndata: {}\n\n",
        chat_end("stop")
    );
    for ending in ["\n", "\r\n", "\r"] {
        for size in [1, 2, 7, 1000] {
            let reply = Reply::new(200, "text/event-stream", text.replace('\n', ending)).in_chunks_of(size);
            let generation = stream_once(ADAPTER, reply).await;
            assert_eq!((&*generation.text, generation.error), ("漢字🙂", None), "{ending:?} in {size}s");
        }
    }
}

#[tokio::test]
async fn plain_json_may_answer_a_request_for_a_stream() {
    let generation = stream_once(ADAPTER, chat_answer(json!({"content": "Whole"}), "stop")).await;
    assert_eq!((&*generation.text, generation.incomplete), ("Whole", None));
}

#[tokio::test]
async fn an_incomplete_answer_says_why_and_leaves_a_cut_call_out() {
    let calls = json!({"tool_calls": [call("a", "{}"), call("b", "{\"q")]});
    let cut = ask_once(ADAPTER, chat_answer(calls, "length")).await;
    assert_eq!((cut.incomplete, cut.tool_calls.len()), (Some(Incomplete::MaxTokens), 1));
    for (message, reason, why) in [
        (json!({"refusal": "No"}), "stop", Incomplete::Refused),
        (json!({"content": "No"}), "content_filter", Incomplete::Refused),
        (json!({"content": "No"}), "abort", Incomplete::Other),
    ] {
        let generation = ask_once(ADAPTER, chat_answer(message, reason)).await;
        assert_eq!((&*generation.text, generation.incomplete), ("No", Some(why)));
    }
}

#[tokio::test]
async fn calls_without_ids_get_distinct_ones() {
    let call = json!({"function": {"name": "find", "arguments": {"q": 1}}});
    let generation = ask_once(ADAPTER, chat_answer(json!({"tool_calls": [call, call]}), "stop")).await;
    assert_eq!(generation.tool_calls[1].arguments, json!({"q": 1}));
    assert_eq!(adapters::check(&go_on(with_tool(), &generation)), Ok(()));
}

#[tokio::test]
async fn a_prompt_that_ollama_has_cut_is_too_long() {
    let request = question().message(ModelMessage::new(Role::User, "some plain words ".repeat(2000)));
    for (fingerprint, counted, is_cut) in
        [("fp_ollama", 2050, true), ("fp_ollama", 6020, false), ("fp_1", 2050, false)]
    {
        let choice =
            json!({"message": {"content": "Hi"}, "delta": {"content": "Hi"}, "finish_reason": "stop"});
        let usage = json!({"prompt_tokens": counted, "completion_tokens": 1});
        let reply = json!({"choices": [choice], "usage": usage, "system_fingerprint": fingerprint});
        for reply in [Reply::json(200, reply.clone()), Reply::events(&[reply])] {
            let generation = Provider::start("openai-chat", vec![reply]).await.ask(&request).await;
            assert_eq!(
                generation.error.as_ref().map(|_| code(&generation)),
                is_cut.then_some("context_too_long")
            );
            assert_eq!(counts(&generation), [counted, 1, 0, 0]);
        }
    }
}

#[tokio::test]
async fn geminis_signature_goes_back_with_its_call_and_its_list_of_errors_is_read() {
    let extra = json!({"google": {"thought_signature": "signed"}});
    let call = json!({"id": "a", "function": {"name": "find", "arguments": "{}"}, "extra_content": extra});
    let whole = ask_once(ADAPTER, chat_answer(json!({"tool_calls": [call]}), "tool_calls")).await;
    let events = [chat_chunk(json!({"tool_calls": [call]})), chat_end("stop")];
    for generation in [whole, stream_once(ADAPTER, Reply::events(&events)).await] {
        let sent = body(ADAPTER, &go_on(with_tool(), &generation));
        assert_eq!(sent["messages"][1]["tool_calls"][0]["extra_content"], extra);
    }
    let refusal = Reply::json(400, json!([{"error": {"code": 400, "message": "API key not valid"}}]));
    assert!(ask_once(ADAPTER, refusal).await.error.unwrap().message.ends_with("API key not valid"));
}
