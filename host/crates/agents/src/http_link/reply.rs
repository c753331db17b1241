//! What a server sent back for one message, and what that says about the session.

use http::{HeaderValue, StatusCode};
use modhost_common::json::Fields;
use serde_json::json;

use super::{Role, envelope, failure::Failure};
use crate::wire::method;

/// What the official SDKs and their examples answer for an unknown session, before they read the message.
const UNKNOWN_SESSION: [(u16, &str); 8] = [
    // TypeScript, Python and Go.
    (404, "Session not found"),
    // Python.
    (404, "Not Found: Session has been terminated"),
    (404, "Not Found: Invalid or expired session ID"),
    // Rust, and its earlier releases.
    (404, "Not Found: Session not found"),
    (401, "Unauthorized: Session not found"),
    // Earlier releases of Python and of the TypeScript examples.
    (400, "Bad Request: No valid session ID provided"),
    (400, "Invalid or missing session ID"),
    // A TypeScript server with one transport, after a restart.
    (400, "Bad Request: Server not initialized"),
];

const METHOD_NOT_FOUND: i64 = -32601;
/// Errors that are usually about the request: an unknown method or resource, bad parameters, and a failure of its handler.
const REQUEST_ERRORS: [i64; 4] = [METHOD_NOT_FOUND, -32002, -32602, -32603];

#[derive(Default)]
pub(super) struct Reply {
    pub status: StatusCode,
    /// The JSON-RPC answer, if it holds one.
    pub answer: Option<Fields>,
    /// The start of any other body, or where a redirect leads.
    pub text: String,
    /// The session that its header names.
    pub session: Option<HeaderValue>,
    /// What its headers say that the caller can act on.
    pub advice: Vec<String>,
    /// The answer comes on the stream of the older transport.
    pub is_answered_later: bool,
}

impl Reply {
    /// Whether it is an answer that names the request, which shows that the server has read it.
    pub fn names(&self, request: &Fields) -> bool {
        let id = self.answer.as_ref().and_then(|answer| answer.raw("id"));
        id.zip(request.raw("id")).is_some_and(|(own, asked)| own.get() == asked.get())
    }

    pub fn has_result(&self) -> bool {
        self.answer.as_ref().is_some_and(|answer| answer.has("result"))
    }

    /// Whether it is, word for word, an SDK's refusal of an unknown session. A tool may use these words too.
    pub fn states_lost_session(&self) -> bool {
        let reason = self.reason();
        let is_known =
            |(status, text): &(u16, &str)| self.status == *status && reason.eq_ignore_ascii_case(text);
        UNKNOWN_SESSION.iter().any(is_known) && !self.is_request_error()
    }

    /// Whether it could be a server's way to report a lost session. It could as well be about the request.
    pub fn suggests_lost_session(&self) -> bool {
        let has_usual_form = match self.status.as_u16() {
            // The specification names this status for it, and no error code.
            404 => self.code() != Some(METHOD_NOT_FOUND),
            400 | 410 => !self.is_request_error(),
            _ => false,
        };
        !self.has_result() && (self.mentions_session() || has_usual_form)
    }

    /// Whether `request` was refused for its session alone, and so has not run. `probe` is how another request was
    /// refused in that session afterwards.
    pub fn is_refusal_like(&self, probe: &Self, request: &Fields) -> bool {
        // The words may differ, since a session that is closing is not yet unknown, and some bodies hold the time.
        let is_general =
            !self.names(request) && (self.status == StatusCode::NOT_FOUND || self.mentions_session());
        self.status == probe.status
            && !self.status.is_server_error()
            && (is_general || self.reason() == probe.reason())
    }

    /// The message that answers `request`. It is empty for a notification or an answer, which get none.
    pub fn into_answer(self, request: &Fields, role: Role) -> Result<Fields, Failure> {
        let Some(id) = request.request_id().filter(|_| !self.is_answered_later) else {
            return Ok(Fields::default());
        };
        let why = format!("HTTP {} came in place of an MCP message: {}", self.status, self.text);
        let with_advice = |why: String| [vec![why], self.advice].concat().join("; ");
        let answer = match self.answer {
            Some(answer) if self.status.is_success() || !answer.has("error") => answer,
            Some(answer) => {
                let error = answer.object("error");
                let message = with_advice(error.text("message").unwrap_or_default());
                answer.with("error", &error.with("message", &message))
            }
            // A proxy answers so while the bridge's host restarts.
            None if self.status.is_server_error() && role != Role::Supervised => {
                return Err(Failure::Lost(why));
            }
            None if self.status.is_server_error() && request.get("method") == Some(method::CALL_TOOL) => {
                failed(&with_advice(format!("{why}; the call may or may not have taken effect")))
            }
            None => failed(&with_advice(why)),
        };
        // An error that was made before the request was read has no id.
        Ok(answer.with("id", id))
    }

    fn reason(&self) -> String {
        match &self.answer {
            Some(answer) => {
                answer.object("error").text("message").or(answer.text("error")).unwrap_or_default()
            }
            None => self.text.clone(),
        }
    }

    fn mentions_session(&self) -> bool {
        let reason = self.reason().to_lowercase();
        reason.contains("session") || reason.contains("initializ")
    }

    fn is_request_error(&self) -> bool {
        self.code().is_some_and(|code| REQUEST_ERRORS.contains(&code))
    }

    /// The error's code, if the answer is an error with an id.
    fn code(&self) -> Option<i64> {
        self.answer.as_ref().filter(|answer| answer.has("id"))?.object("error").get("code")
    }
}

pub(super) fn failed(why: &str) -> Fields {
    envelope().with("error", &json!({"code": -32603, "message": why}))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn text(status: u16, text: &str) -> Reply {
        Reply { status: StatusCode::from_u16(status).unwrap(), text: text.into(), ..Reply::default() }
    }

    fn error(status: u16, id: Option<u8>, code: i32, message: &str) -> Reply {
        let answer = envelope().with("id", &id).with("error", &json!({"code": code, "message": message}));
        Reply { answer: Some(answer), ..text(status, "") }
    }

    #[test]
    fn only_an_sdks_own_words_need_no_second_request() {
        let cases = [
            (error(404, None, -32001, "Session not found"), true, true),
            (text(404, "session not found"), true, true),
            (text(401, "Unauthorized: Session not found"), true, true),
            (error(400, None, -32000, "Bad Request: No valid session ID provided"), true, true),
            (text(404, ""), false, true),
            (text(410, "Gone"), false, true),
            (error(200, Some(1), -32000, "Your session has expired"), false, true),
            (error(404, Some(1), -32602, "Session not found"), false, true),
            (error(404, Some(1), -32601, "Method not found"), false, false),
            (error(400, Some(1), -32602, "Invalid params"), false, false),
            (text(429, "Slow down"), false, false),
        ];
        for (reply, is_stated, is_suggested) in cases {
            let found = (reply.states_lost_session(), reply.suggests_lost_session());
            assert_eq!(found, (is_stated, is_suggested), "{} {}", reply.status, reply.reason());
        }
    }

    #[test]
    fn a_request_that_may_have_run_before_its_session_ended_is_not_taken_for_refused() {
        let request = envelope().with("id", &1).with("method", "tools/call");
        let cases = [
            (text(404, "session is closing"), text(404, "session not found"), true),
            (error(400, Some(1), -32000, "Stale"), error(400, Some(2), -32000, "Stale"), true),
            (error(404, Some(1), -32000, "No such order"), text(404, ""), false),
            (text(400, "The order is too large"), text(400, "Unknown session"), false),
            (text(500, "Unknown session"), text(500, "Unknown session"), false),
        ];
        for (reply, probe, is_refusal) in cases {
            assert_eq!(reply.is_refusal_like(&probe, &request), is_refusal, "{}", reply.reason());
        }
    }
}
