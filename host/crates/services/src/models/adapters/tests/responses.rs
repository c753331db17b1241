use super::*;

const ADAPTER: &str = "openai-responses";

fn reasoning(id: &str) -> Value {
    let summary = json!([{"type": "summary_text", "text": "One"}, {"type": "summary_text", "text": "Two"}]);
    json!({"type": "reasoning", "id": id, "summary": summary, "encrypted_content": "sealed"})
}

fn call(id: &str, status: &str) -> Value {
    json!({
        "type": "function_call",
        "id": "fc_1",
        "call_id": id,
        "name": "find",
        "arguments": "{}",
        "status": status,
    })
}

fn said(text: &str) -> Value {
    let content = json!([{"type": "output_text", "text": text, "annotations": []}]);
    json!({"type": "message", "id": "msg_1", "role": "assistant", "status": "completed", "content": content})
}

fn response(output: Value) -> Value {
    let usage = json!({
        "input_tokens": 9,
        "output_tokens": 5,
        "input_tokens_details": {"cached_tokens": 4},
        "output_tokens_details": {"reasoning_tokens": 3},
    });
    json!({"object": "response", "status": "completed", "error": null, "output": output, "usage": usage})
}

#[tokio::test]
async fn nothing_is_stored_and_images_go_both_ways() {
    let drawn =
        json!({"type": "image_generation_call", "id": "ig_1", "status": "completed", "result": "cG5n"});
    let provider =
        Provider::start(ADAPTER, vec![Reply::json(200, response(json!([drawn, said("Here")])))]).await;
    let mut request = question().system("Draw").max_tokens(70);
    request.messages[1] = ModelMessage::new(Role::User, "This").image("image/png", b"png");
    request.effort = Some(Effort::Low);
    let generation = provider.ask(&request).await;
    assert_eq!((&*generation.text, counts(&generation)), ("Here", [9, 5, 4, 3]));
    assert_eq!(generation.artifacts, request.messages[1].images);
    assert!(provider.head().starts_with("POST /v1/responses "));
    let image = json!({"type": "input_image", "image_url": "data:image/png;base64,cG5n", "detail": "auto"});
    let expected = json!({
        "model": "m",
        "input": [
            {"role": "system", "content": "Draw"},
            {"role": "user", "content": [{"type": "input_text", "text": "This"}, image]},
        ],
        "max_output_tokens": 70,
        "reasoning": {"effort": "low", "summary": "auto"},
        "store": false,
        "include": ["reasoning.encrypted_content"],
    });
    assert_eq!(provider.body(), expected);
}

#[tokio::test]
async fn encrypted_reasoning_goes_back_over_several_rounds() {
    let outputs = [
        json!([reasoning("rs_1"), call("a", "completed")]),
        json!([reasoning("rs_2"), said("More"), call("b", "completed")]),
        json!([said("Done")]),
    ];
    let provider =
        Provider::start(ADAPTER, outputs.map(|output| Reply::json(200, response(output))).into()).await;
    let request = go_on(with_tool(), &provider.ask(&with_tool()).await);
    let request = go_on(request.clone(), &provider.ask(&request).await);
    assert_eq!(provider.ask(&request).await.text, "Done");
    let result = |id| json!({"type": "function_call_output", "call_id": id, "output": "found"});
    let expected = json!([
        {"role": "user", "content": "Hi"},
        reasoning("rs_1"), call("a", "completed"), result("a"),
        reasoning("rs_2"), said("More"), call("b", "completed"), result("b"),
    ]);
    assert_eq!(provider.body()["input"], expected);
    assert_eq!(provider.body()["tools"][0]["strict"], false);
}

#[tokio::test]
async fn an_edited_turn_is_sent_as_it_reads_and_refers_to_nothing_stored() {
    let generation =
        ask_once(ADAPTER, Reply::json(200, response(json!([reasoning("rs_1"), said("Long")])))).await;
    let mut edited = generation.to_message();
    let mut referring = generation.to_message();
    edited.text = "Short".into();
    referring.native.as_mut().unwrap()["turn"][0] = json!({"type": "item_reference", "id": "msg_0"});
    let input = body(ADAPTER, &question().message(edited).message(referring))["input"].take();
    let expected =
        [json!({"role": "assistant", "content": "Short"}), json!({"role": "assistant", "content": "Long"})];
    assert_eq!(input.as_array().unwrap()[1..], expected);
}

#[tokio::test]
async fn a_stream_gives_what_a_whole_reply_does() {
    let output = json!([reasoning("rs_1"), said("On it"), call("a", "completed")]);
    let whole = ask_once(ADAPTER, Reply::json(200, response(output.clone()))).await;
    let thought = |index, text| json!({"type": "response.reasoning_summary_text.delta", "summary_index": index, "delta": text});
    for last_output in [output.clone(), json!([])] {
        let mut events = vec![thought(0, "O"), thought(0, "ne"), thought(1, "Two")];
        events.extend(opening(ADAPTER, "On it"));
        events
            .extend((0..3).map(|index| json!({"type": "response.output_item.done", "item": output[index]})));
        events.push(json!({"type": "response.completed", "response": response(last_output)}));
        assert_eq!(stream_once(ADAPTER, Reply::events(&events).in_chunks_of(3)).await, whole);
    }
    assert_eq!((&*whole.thoughts, &*whole.tool_calls[0].id), ("One\n\nTwo", "a"));
}

#[tokio::test]
async fn an_incomplete_answer_says_why_and_leaves_a_cut_call_out() {
    for (reason, why) in
        [("max_output_tokens", Incomplete::MaxTokens), ("content_filter", Incomplete::Refused)]
    {
        let mut reply = response(json!([reasoning("rs_1"), call("a", "incomplete")]));
        reply["status"] = "incomplete".into();
        reply["incomplete_details"] = json!({"reason": reason});
        let event = json!({"type": "response.incomplete", "response": reply});
        let generation = stream_once(ADAPTER, Reply::events(&[event])).await;
        assert_eq!(
            (generation.incomplete, generation.tool_calls, generation.native),
            (Some(why), vec![], None)
        );
    }
}
