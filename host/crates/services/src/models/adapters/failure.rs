//! Maps providers' failures to the codes of a `ModelError`.

use std::fmt::Display;

use http::{HeaderMap, header::RETRY_AFTER};
use jiff::{Timestamp, fmt::rfc2822::DateTimeParser};
use modhost_common::{error::with_causes, net::web::with_origins_only};
use modhost_protocol::services::ModelError;
use serde_json::Value;

/// Anthropic's status for `overloaded_error`.
pub const OVERLOADED: u16 = 529;
/// Signs that a prompt is too long. Only some providers have a code for that; the others are known by their wording.
const CONTEXT_TOO_LONG: [&str; 7] = [
    "context_length_exceeded",
    "exceed_context_size",
    "context length",
    "context window",
    "context limit",
    "prompt is too long",
    "maximum model length",
];

pub fn invalid(message: impl Into<String>) -> ModelError {
    ModelError::new("invalid_request", message)
}

pub fn malformed(what: impl Display) -> ModelError {
    ModelError::new("malformed_reply", format!("the provider's reply {what}"))
}

pub fn unexpected(lacking: &str) -> ModelError {
    malformed(format!("has no `{lacking}`; check the connection's adapter and URL"))
}

pub fn too_large(max_bytes: usize) -> ModelError {
    ModelError::new("too_large", format!("the reply is larger than {max_bytes} bytes; ask for fewer tokens"))
}

pub fn panicked() -> ModelError {
    ModelError::new("provider_error", "the connection's adapter panicked")
}

pub fn unreachable(error: &reqwest::Error) -> ModelError {
    let cause = with_origins_only(&with_causes(error));
    ModelError::new("unreachable", format!("cannot reach the provider: {cause}"))
}

pub fn broken_off(error: reqwest::Error) -> ModelError {
    malformed(format!("broke off: {}", with_causes(&error.without_url())))
}

/// A reply whose status is not a success.
pub fn of_status(status: u16, headers: &HeaderMap, body: &[u8]) -> ModelError {
    let reply: Value = serde_json::from_slice(body).unwrap_or_default();
    let (kind, said) = kind_and_message(unwrapped(&reply));
    let said = match status {
        300..400 => "a redirect, which is not followed; give the connection the final URL".into(),
        _ => said.map_or_else(|| describe(body), String::from),
    };
    let code = classify(Some(status), &kind, &said);
    let mut error = ModelError::new(code, format!("the provider answered {status}: {said}"));
    error.status = Some(status);
    error.retry_after_ms = retry_after_ms(headers, Timestamp::now());
    error
}

/// The error in a reply or an event that came under a successful status, if it holds one.
pub fn within(reply: &Value) -> Option<ModelError> {
    let reply = unwrapped(reply);
    if reply["error"].is_null() && reply["type"] != "error" && reply["object"] != "error" {
        return None;
    }
    let (kind, said) = kind_and_message(reply);
    let said = said.unwrap_or("it gave no reason");
    let mut error = ModelError::new(classify(None, &kind, said), format!("the provider failed: {said}"));
    error.status = kind.contains("overloaded_error").then_some(OVERLOADED);
    Some(error)
}

/// Gemini puts an error in a list.
fn unwrapped(reply: &Value) -> &Value {
    reply.get(0).unwrap_or(reply)
}

/// Only plain text is quoted: markup and JSON may hold the key in an escaped form, which masking would miss.
pub fn describe(body: &[u8]) -> String {
    match String::from_utf8_lossy(body).trim() {
        "" => "an empty body".into(),
        text if text.starts_with('<') => "an HTML page; check the connection's URL".into(),
        text if text.contains(['{', '[', '"']) => "a body of an unknown form".into(),
        text => text.replace(char::is_control, " "),
    }
}

pub fn retry_after_ms(headers: &HeaderMap, now: Timestamp) -> Option<u64> {
    let text = |name: &str| Some(headers.get(name)?.to_str().ok()?.trim());
    let number = |name| text(name)?.parse::<f64>().ok().filter(|number| number.is_finite() && *number >= 0.0);
    let until_date = || {
        let date = DateTimeParser::new().parse_timestamp(text(RETRY_AFTER.as_str())?).ok()?;
        Some(u64::try_from(date.as_millisecond() - now.as_millisecond()).unwrap_or(0))
    };
    let given = number("retry-after-ms").or_else(|| Some(number(RETRY_AFTER.as_str())? * 1000.0));
    given.map(|milliseconds| milliseconds.ceil() as u64).or_else(until_date)
}

fn kind_and_message(reply: &Value) -> (String, Option<&str>) {
    let error = if reply["error"].is_object() { &reply["error"] } else { reply };
    let said = [&error["message"], &reply["error"], &reply["detail"]].into_iter().find_map(Value::as_str);
    (format!("{} {}", error["type"], error["code"]), said)
}

fn classify(status: Option<u16>, kind: &str, said: &str) -> &'static str {
    let words = format!("{kind} {said}").to_lowercase();
    match status {
        // It comes as a 429, but waiting does not help.
        _ if kind.contains("insufficient_quota") => "provider_error",
        Some(401 | 403) => "unauthorized",
        Some(429) => "rate_limited",
        _ if CONTEXT_TOO_LONG.iter().any(|phrase| words.contains(phrase)) => "context_too_long",
        Some(408 | 504) => "timeout",
        Some(413) => "too_large",
        Some(400..500) => "invalid_request",
        None if kind.contains("rate_limit") => "rate_limited",
        None if kind.contains("authentication") || kind.contains("permission") => "unauthorized",
        None if kind.contains("invalid_") => "invalid_request",
        _ => "provider_error",
    }
}
