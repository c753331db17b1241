//! Checking and estimating a request.

use modhost_protocol::services::ModelToolCall;

use super::*;
use crate::models::adapters::{check, estimate};

#[test]
fn each_mistake_is_named() {
    let call = ModelToolCall::new("a", "find", json!({}));
    let mut calling = ModelMessage::new(Role::Assistant, "");
    calling.tool_calls.push(call.clone());
    let called = question().message(calling);
    let result = call.answer(Ok("found".into()));
    let picture =
        |role, media_type| question().message(ModelMessage::new(role, "").image(media_type, b"png"));
    let mut hot = question();
    let mut garbled = picture(Role::User, "image/png");
    hot.temperature = Some(f64::NAN);
    garbled.messages[1].images[0].base64 = "data:image/png;base64,cG5n".into();
    for (request, expected) in [
        (ModelRequest::default().system("Only this"), "no messages"),
        (ModelRequest::new(" "), "messages[0]: the user's message is empty"),
        (question().max_tokens(0), "`maxTokens` is 0"),
        (hot, "`temperature` is NaN"),
        (question().tool("a b", "", json!({"type": "object"})), "tools[0]: `a b` cannot name a tool"),
        (question().tool("find", "", json!(true)), "does not describe an object"),
        (with_tool().tool("find", "", json!({"type": "object"})), "offered twice"),
        (question().message(result.clone()), "no call `a` awaits"),
        (called.clone().message(result.clone()).message(result.clone()), "messages[3]: no call `a` awaits"),
        (called.clone(), "the call `a` has no result"),
        (
            called.message(ModelMessage::new(Role::User, "And?")).message(result),
            "messages[2]: the call `a` has no",
        ),
        (picture(Role::Assistant, "image/png"), "only a user's message"),
        (picture(Role::User, "text/html"), "media type `text/html`"),
        (garbled, "not base64"),
    ] {
        let message = check(&request).unwrap_err();
        assert!(message.contains(expected) && message.contains("; "), "{message}");
    }
}

#[test]
fn an_estimate_goes_by_script_and_not_by_an_images_bytes() {
    let user = |text: &str| ModelMessage::new(Role::User, text.repeat(100));
    let picture = user("").image("image/png", &[0; 100_000]);
    let guess = estimate(
        &[user("word"), user("да"), user("漢"), picture].into_iter().fold(with_tool(), ModelRequest::message),
    );
    assert_eq!(guess.messages, [5, 104, 104, 104, 1604]);
    assert_eq!((guess.tools, guess.total), (12, 1933));
}
