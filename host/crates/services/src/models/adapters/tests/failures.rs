use http::HeaderMap;
use modhost_protocol::services::{ModelError, Usage};

use super::{provider::End, *};
use crate::models::adapters::{attempt::wait_before_retry, failure::retry_after_ms};

const CHAT: &str = "openai-chat";

fn busy(status: u16, seconds: &str) -> Reply {
    Reply::json(status, json!({"error": {"message": "Later"}})).header("retry-after", seconds)
}

#[tokio::test]
async fn a_refusal_has_a_code_and_costs_nothing() {
    let error = |kind, message| json!({"error": {"type": kind, "message": message}});
    for (status, body, expected) in [
        (401, error("authentication_error", "Why"), "unauthorized"),
        (404, json!({"error": "Why: no such model"}), "invalid_request"),
        (400, json!({"error": {"code": "context_length_exceeded", "message": "Why"}}), "context_too_long"),
        (
            400,
            error("invalid_request_error", "Why: prompt is too long: 9 tokens > 8 maximum"),
            "context_too_long",
        ),
        (
            400,
            json!({"object": "error", "message": "Why: the maximum context length is 8"}),
            "context_too_long",
        ),
        (400, error("exceed_context_size_error", "Why"), "context_too_long"),
        (413, error("request_too_large", "Why"), "too_large"),
        (429, error("insufficient_quota", "Why"), "provider_error"),
        (520, error("api_error", "Why"), "provider_error"),
    ] {
        let generation = ask_once(CHAT, Reply::json(status, body)).await;
        assert_eq!((code(&generation), generation.usage), (expected, Usage::default()));
        let error = generation.error.unwrap();
        assert!(error.status == Some(status) && error.message.contains("Why"), "{error:?}");
    }
}

#[tokio::test]
async fn a_reply_of_another_form_is_malformed() {
    for adapter in BUILT_IN {
        for body in ["", "{\"cho", "[]", "{}", "null", "<html>Sign in</html>"] {
            assert_eq!(code(&ask_once(adapter, Reply::new(200, "text/html", body)).await), "malformed_reply");
        }
        let gateway = ask_once(adapter, Reply::new(520, "text/html", "<html>Bad gateway</html>")).await;
        assert_eq!(code(&gateway), "provider_error");
        assert!(gateway.error.unwrap().message.contains("520: an HTML page"));
    }
}

#[tokio::test]
async fn a_stream_that_goes_wrong_keeps_its_text_and_is_not_asked_again() {
    let event = |data: Value| format!("data: {data}\n\n");
    for adapter in BUILT_IN {
        let begun = Reply::events(&opening(adapter, "So far"));
        let failed = match adapter {
            "anthropic" => json!({"type": "error", "error": {"type": "overloaded_error", "message": "Busy"}}),
            CHAT => json!({"error": {"message": "Busy"}}),
            _ => {
                json!({
                    "type": "response.failed",
                    "response": {"error": {"code": "server_error", "message": "Busy"}},
                })
            }
        };
        let limited = json!({"type": "error", "code": "rate_limit_exceeded", "message": "Slow down"});
        for (reply, expected) in [
            (begun.clone(), "malformed_reply"),
            (begun.clone().ending(End::Abruptly), "malformed_reply"),
            (begun.clone().then("data: {\"cut\n\n"), "malformed_reply"),
            (begun.clone().then("nonsense\n"), "malformed_reply"),
            (begun.clone().then(&event(failed)), "provider_error"),
            (begun.then(&event(limited)), "rate_limited"),
        ] {
            let generation = stream_once(adapter, reply).await;
            assert_eq!((code(&generation), &*generation.text), (expected, "So far"), "{adapter}");
            assert!(generation.usage.is_estimate && generation.usage.output_tokens > 0);
        }
    }
}

#[tokio::test]
async fn no_body_is_read_beyond_its_bound() {
    let endless = "x".repeat(100_000);
    for (reply, expected, text) in [
        (Reply::new(200, "application/json", &*endless), "too_large", ""),
        (Reply::events(&opening(CHAT, "So far")).then(&endless), "too_large", "So far"),
        (Reply::new(520, "text/plain", &*endless), "provider_error", ""),
    ] {
        let provider = Provider::start(CHAT, vec![reply.ending(End::Never)]).await;
        let generation = provider.attempt(&question(), Attempt { max_bytes: 1000, ..attempt() }).await;
        assert_eq!((code(&generation), &*generation.text), (expected, text));
    }
}

#[tokio::test]
async fn a_redirect_is_not_followed() {
    let elsewhere = Provider::start(CHAT, vec![chat_answer(json!({}), "stop")]).await;
    let generation =
        ask_once(CHAT, Reply::new(307, "text/plain", "").header("location", &elsewhere.connection.url)).await;
    assert!(generation.error.unwrap().message.contains("redirect"));
    assert_eq!(elsewhere.times_asked(), 0);
}

#[tokio::test]
async fn an_unreachable_provider_is_named_by_its_origin_alone() {
    // Bound but not listening, so nothing else can take the port.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let origin = format!("http://{}", socket.local_addr().unwrap());
    let connection = connection(CHAT, &format!("{origin}/v1?token=hidden"));
    let generation = Adapters::new(vec![]).generate(&connection, &question(), attempt()).await;
    assert_eq!((code(&generation), generation.usage), ("unreachable", Usage::default()));
    let message = generation.error.unwrap().message;
    assert!(message.contains(&origin) && !message.contains("hidden"), "{message}");
}

#[tokio::test]
async fn a_busy_provider_is_asked_twice_more() {
    let answer = chat_answer(json!({"content": "Now"}), "stop");
    let provider = Provider::start(CHAT, vec![busy(529, "0"), busy(503, "0"), answer]).await;
    assert_eq!(provider.ask(&question()).await.text, "Now");

    let provider = Provider::start(CHAT, vec![busy(429, "0"); 4]).await;
    assert_eq!((code(&provider.ask(&question()).await), provider.times_asked()), ("rate_limited", 3));
}

#[tokio::test]
async fn a_long_wait_is_reported() {
    let provider = Provider::start(CHAT, vec![busy(429, "30"); 2]).await;
    let error = provider.ask(&question()).await.error.unwrap();
    assert_eq!((error.retry_after_ms, provider.times_asked()), (Some(30_000), 1));
}

#[test]
fn a_wait_has_to_be_short_and_to_fit() {
    let wait = |asked, retries, left| {
        let mut error = ModelError::new("rate_limited", "");
        error.retry_after_ms = asked;
        wait_before_retry(&error, retries, Duration::from_secs(left)).map(|wait| wait.as_millis())
    };
    assert_eq!([wait(None, 0, 60), wait(None, 1, 60), wait(None, 2, 60)], [Some(500), Some(1000), None]);
    assert_eq!(
        [wait(Some(10_000), 0, 60), wait(Some(10_001), 0, 60), wait(Some(2000), 0, 2)],
        [Some(10_000), None, None]
    );
}

#[test]
fn a_wait_is_read_in_each_of_its_forms() {
    let read = |headers: &[(&'static str, &str)]| {
        let headers = headers.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()));
        retry_after_ms(&headers.collect::<HeaderMap>(), "2015-10-21T07:28:00Z".parse().unwrap())
    };
    assert_eq!(read(&[("retry-after", "1.5")]), Some(1500));
    assert_eq!(read(&[("retry-after", "2"), ("retry-after-ms", "1200")]), Some(1200));
    assert_eq!(read(&[("retry-after", "Wed, 21 Oct 2015 07:28:07 GMT")]), Some(7000));
    assert_eq!(read(&[("retry-after", "Wed, 21 Oct 2015 07:00:00 GMT")]), Some(0));
    assert_eq!(["soon", "-1", "NaN"].map(|value| read(&[("retry-after", value)])), [None; 3]);
}
