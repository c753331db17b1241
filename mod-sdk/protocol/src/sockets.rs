//! WebSockets and event streams that the host holds for a mod.

use std::{collections::BTreeMap, ops::Not};

use base64::{Engine, engine::general_purpose::STANDARD};
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::{
    Body, Caller, RawJson,
    json::present,
    registrations::{Access, null_as_default},
    services::ServiceError,
    text::excerpt,
};

pub const OPEN: &str = "socket.open";
pub const MESSAGE: &str = "socket.message";
pub const CLOSED: &str = "socket.close";
pub const SEND: &str = "sockets.send";
pub const CLOSE: &str = "sockets.close";
pub const PUBLISH: &str = "sockets.publish";
/// The methods with which a mod reaches its clients.
pub const PUSHES: [&str; 3] = [SEND, CLOSE, PUBLISH];

pub const MAX_MESSAGE_BYTES: usize = 1 << 20;
pub const MAX_STATE_BYTES: usize = 16 * 1024;
const MAX_TOPICS: usize = 64;
const MAX_TOPIC_BYTES: usize = 256;
/// What fits into a WebSocket's close frame.
pub const MAX_REASON_BYTES: usize = 123;

/// A path at which a mod takes WebSockets.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Socket {
    pub path: String,
    #[serde(default, deserialize_with = "null_as_default")]
    pub access: Access,
    #[serde(default, deserialize_with = "null_as_default")]
    pub idempotent: bool,
    #[serde(default, deserialize_with = "null_as_default", skip_serializing_if = "Not::not")]
    pub transactional: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeout_ms: Option<u64>,
}

/// One message of a WebSocket.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Message {
    Text(String),
    Binary(Bytes),
}

/// The parameters of `socket.open`, `socket.message` and `socket.close`.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SocketCall {
    pub socket: String,
    pub route: String,
    pub path: String,
    pub params: BTreeMap<String, String>,
    pub caller: Caller,
    pub timeout_ms: u64,
    pub request_id: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub query: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub headers: Option<BTreeMap<String, String>>,
    #[serde(default, deserialize_with = "present", skip_serializing_if = "Option::is_none")]
    pub state: Option<RawJson>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub text: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub base64: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub code: Option<u16>,
}

/// A mod's answer to a [`SocketCall`]. What it leaves out stays as it is.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(expecting = "null, or an object with `state`, `topics`, `text` or `base64`")]
pub struct SocketReply {
    #[serde(default, deserialize_with = "present", skip_serializing_if = "Option::is_none")]
    pub state: Option<RawJson>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub topics: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub text: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub base64: Option<String>,
    /// One of the subprotocols that the client has offered.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub protocol: Option<String>,
}

/// What a mod sends to its clients by itself.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Push {
    Publish { topic: String, text: String },
    Send { socket: String, message: Message },
    Close { socket: String, code: u16, reason: String },
}

/// The parameters of all [`PUSHES`].
#[derive(Default, Serialize, Deserialize)]
pub struct PushFields {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub topic: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub socket: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub text: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub base64: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub code: Option<u16>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

impl Message {
    fn len(&self) -> usize {
        match self {
            Self::Text(text) => text.len(),
            Self::Binary(bytes) => bytes.len(),
        }
    }

    pub fn from_fields(text: Option<String>, base64: Option<String>) -> Result<Option<Self>, String> {
        let message = match Body::from_fields(None, text, base64)? {
            Body::Text(text) => Self::Text(text),
            Body::Binary(bytes) => Self::Binary(bytes),
            Body::Empty | Body::Json(_) => return Ok(None),
        };
        if message.len() > MAX_MESSAGE_BYTES {
            return Err(format!("a message has at most {MAX_MESSAGE_BYTES} bytes"));
        }
        Ok(Some(message))
    }

    /// `text` and `base64`.
    pub fn into_fields(self) -> (Option<String>, Option<String>) {
        match self {
            Self::Text(text) => (Some(text), None),
            Self::Binary(bytes) => (None, Some(STANDARD.encode(bytes))),
        }
    }
}

impl SocketCall {
    /// With none of the fields that only one method has.
    pub fn new(socket: &str, path: &str, caller: Caller, request_id: &str) -> Self {
        Self {
            socket: socket.into(),
            route: String::new(),
            path: path.into(),
            params: BTreeMap::new(),
            caller,
            timeout_ms: 0,
            request_id: request_id.into(),
            query: None,
            headers: None,
            state: None,
            text: None,
            base64: None,
            code: None,
        }
    }
}

impl SocketReply {
    /// Parses an answer, and checks its limits.
    pub fn parse(result: &[u8]) -> Result<Self, String> {
        // Serde would read a list as the fields in order.
        if result.starts_with(b"[") {
            return Err("it must be null, or an object".into());
        }
        let reply = serde_json::from_slice::<Option<Self>>(result)
            .map_err(|why| why.to_string())?
            .unwrap_or_default();
        if reply.state.as_ref().is_some_and(|state| state.as_str().len() > MAX_STATE_BYTES) {
            return Err(format!(
                "a socket's state has at most {MAX_STATE_BYTES} bytes; keep more in storage"
            ));
        }
        check_topics(reply.topics.as_deref().unwrap_or_default())?;
        Message::from_fields(reply.text.clone(), reply.base64.clone()).map(|_| reply)
    }

    pub fn take_message(&mut self) -> Option<Message> {
        Message::from_fields(self.text.take(), self.base64.take()).ok().flatten()
    }
}

impl Push {
    pub fn parse(method: &str, params: &str) -> Result<Self, ServiceError> {
        let fields = serde_json::from_str(params).map_err(|why| why.to_string());
        fields.and_then(|fields| Self::of(method, fields)).map_err(|why| {
            ServiceError::new("invalid_arguments", format!("the parameters do not fit `{method}`: {why}"))
        })
    }

    fn of(
        method: &str,
        PushFields { topic, socket, text, base64, code, reason }: PushFields,
    ) -> Result<Self, String> {
        match (method, topic, socket, Message::from_fields(text, base64)?) {
            (PUBLISH, Some(topic), _, Some(Message::Text(text))) => {
                check_topics(std::slice::from_ref(&topic)).map(|()| Self::Publish { topic, text })
            }
            (PUBLISH, ..) => Err("it takes `topic` and `text`".into()),
            (SEND, _, Some(socket), Some(message)) => Ok(Self::Send { socket, message }),
            (SEND, ..) => Err("it takes `socket`, and `text` or `base64`".into()),
            (_, _, None, _) => Err("it takes `socket`".into()),
            (_, _, Some(socket), _) => match (code.unwrap_or(1000), reason.unwrap_or_default()) {
                (_, reason) if reason.len() > MAX_REASON_BYTES => {
                    Err(format!("a reason has at most {MAX_REASON_BYTES} bytes"))
                }
                (code @ (1000..=1003 | 1007..=1013 | 3000..=4999), reason) => {
                    Ok(Self::Close { socket, code, reason })
                }
                (code, _) => {
                    Err(format!("{code} is no close code that may be sent; use 1000, or 4000 to 4999"))
                }
            },
        }
    }
}

pub fn check_topics(topics: &[String]) -> Result<(), String> {
    if topics.len() > MAX_TOPICS {
        return Err(format!("a client has at most {MAX_TOPICS} topics"));
    }
    match topics.iter().find(|topic| !(1..=MAX_TOPIC_BYTES).contains(&topic.len())) {
        Some(topic) => Err(format!("a topic has 1 to {MAX_TOPIC_BYTES} bytes, unlike `{}`", excerpt(topic))),
        None => Ok(()),
    }
}

/// The code that closes a socket whose handler has refused a message with this status.
pub fn code_of_refusal(status: u16) -> u16 {
    4000 + status
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_push_is_refused_unless_a_client_could_take_it() {
        let refusal = |method, params| Push::parse(method, params).unwrap_err().message;
        assert!(refusal(PUBLISH, r#"{"topic": "a", "base64": "AA=="}"#).ends_with("`topic` and `text`"));
        assert!(refusal(PUBLISH, r#"{"topic": "", "text": ""}"#).contains("1 to 256 bytes"));
        assert!(refusal(SEND, r#"{"socket": "s"}"#).contains("`text` or `base64`"));
        assert!(refusal(CLOSE, r#"{"socket": "s", "code": 1006}"#).contains("no close code"));
        let closed = Push::Close { socket: "s".into(), code: 1000, reason: String::new() };
        assert_eq!(Push::parse(CLOSE, r#"{"socket": "s", "parent": 7}"#).unwrap(), closed);
    }

    #[test]
    fn an_answer_tells_a_null_state_from_none() {
        let state =
            |answer: &str| SocketReply::parse(answer.as_bytes()).unwrap().state.map(RawJson::into_string);
        assert_eq!(
            [state("null"), state("{}"), state(r#"{"state": null}"#)],
            [None, None, Some("null".into())]
        );
        let large = format!(r#"{{"state": "{}"}}"#, "x".repeat(MAX_STATE_BYTES));
        assert!(SocketReply::parse(large.as_bytes()).unwrap_err().contains("keep more in storage"));
    }
}
