//! Reads a message that a server has written almost as JSON, so that its call does not wait for an answer that has come.

use modhost_common::json::Fields;
use serde_json::json;

/// Each start that is tried costs a reading of the line.
const MAX_STARTS: usize = 8;
/// How far from `"jsonrpc"` the id of an unreadable answer is looked for.
const NEAR_BYTES: usize = 48;
/// Without it, the line is more likely a log entry in JSON.
const MARK: &str = r#""jsonrpc""#;

pub struct Repaired {
    /// What was printed on the same line, before the message.
    pub before: String,
    pub message: Fields,
}

/// An answer that cannot be repaired becomes an error with its id.
pub fn repair(line: &[u8]) -> Option<Repaired> {
    let line = String::from_utf8_lossy(line);
    let mark = line.find(MARK)?;
    let read = |(start, _): (usize, &str)| {
        let strict = strict_json(&line[start..]);
        let message: Fields = serde_json::Deserializer::from_str(&strict).into_iter().next()?.ok()?;
        message
            .has("jsonrpc")
            .then(|| Repaired { before: line[..start].into(), message: message.with("jsonrpc", "2.0") })
    };
    line[..mark].match_indices('{').take(MAX_STARTS).find_map(read).or_else(|| {
        // After other text it may be a log's excerpt of an answer that is still to come.
        let is_answer =
            line.starts_with('{') && ["\"result\"", "\"error\""].iter().any(|key| line.contains(key));
        let id = id_near(&line, mark).filter(|_| is_answer)?;
        let error =
            json!({"code": -32700, "message": "the server's answer is not JSON; the mod's log has it"});
        let message = Fields::default().with("jsonrpc", "2.0").with("id", &id).with("error", &error);
        Some(Repaired { before: line.to_string(), message })
    })
}

/// Escapes control characters in strings, and writes `null` for the numbers that JSON lacks.
fn strict_json(text: &str) -> String {
    let mut strict = String::with_capacity(text.len());
    let (mut rest, mut is_in_string, mut is_escaped) = (text, false, false);
    while let Some(c) = rest.chars().next() {
        let after_number =
            || ["NaN", "Infinity", "-Infinity"].iter().find_map(|word| rest.strip_prefix(word));
        if !is_in_string && let Some(after) = after_number() {
            strict.push_str("null");
            rest = after;
            continue;
        }
        if is_in_string && c < ' ' {
            strict.push_str(&format!("\\u{:04x}", u32::from(c)));
        } else {
            strict.push(c);
        }
        is_in_string ^= c == '"' && !is_escaped;
        is_escaped = c == '\\' && !is_escaped;
        rest = &rest[c.len_utf8()..];
    }
    strict
}

fn id_near(line: &str, mark: usize) -> Option<u64> {
    let (at, key) = line.match_indices(r#""id""#).min_by_key(|(at, _)| at.abs_diff(mark))?;
    let value = line[at + key.len()..].trim_start_matches([' ', ':', '"']);
    value
        .split(|c: char| !c.is_ascii_digit())
        .next()?
        .parse()
        .ok()
        .filter(|_| at == 1 || at.abs_diff(mark) <= NEAR_BYTES)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_answer_is_repaired_or_fails_and_a_log_line_is_neither() {
        let read = |line: &[u8]| repair(line).map(|repaired| json!(repaired.message));
        let answer = |before: &str, result: &[u8]| {
            read(&[before.as_bytes(), br#"{"jsonrpc":"2.0","id":7,"result":"#, result, b"}"].concat())
        };
        let cases = [
            ("", &b"\"caf\xe9\""[..], json!("caf\u{fffd}")),
            ("", b"\"a\tb \\\" NaN\"", json!("a\tb \" NaN")),
            ("", b"[NaN, -Infinity, \"\\\\\", Infinity]", json!([null, null, "\\", null])),
            (r#"DEBUG {"a": 1} "#, b"1} and more", json!(1)),
        ];
        for (before, result, expected) in cases {
            assert_eq!(answer(before, result).unwrap()["result"], expected);
        }
        let failed = answer("", br#"{'id': 3, "id": 4"#).unwrap();
        assert_eq!([&failed["id"], &failed["error"]["code"]], [7, -32700]);
        assert_eq!(answer("DEBUG sending ", br#"{"cont..."#), None);
        assert_eq!(read(br#"{"level":"info","id":7,"result":NaN}"#), None);
    }
}
