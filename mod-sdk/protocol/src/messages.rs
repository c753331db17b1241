//! The parameters and results of the protocol's methods. Readers ignore fields that they do not know.

use std::collections::BTreeMap;

use bytes::Bytes;
use jsonrpsee_types::Params;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::{
    Body, Caller, Feature, RawJson, WORTH_ATTACHING,
    contract::{method, method_not_found},
    feature::known_features,
    json::present,
    peer::{Answer, Fault, Reply, Responder},
};

/// Parameters are always an object, even for a method that takes none.
#[derive(Serialize)]
pub struct NoParams {}

#[derive(Serialize, Deserialize)]
pub struct Hello {
    pub protocol: u32,
    pub token: String,
    #[serde(default, deserialize_with = "known_features")]
    pub features: Vec<Feature>,
}

/// The answer to [`Hello`].
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Welcome {
    pub protocol: u32,
    pub id: String,
    pub version: Option<String>,
    pub data_dir: String,
    pub base_url: String,
    /// The mod's own origin, if it has `permissions.site`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub site_url: Option<String>,
    #[serde(default, deserialize_with = "known_features")]
    pub features: Vec<Feature>,
    /// Lets a mod fail one call instead of sending a line that would end it.
    #[serde(default)]
    pub max_message_bytes: Option<usize>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Activate {
    #[serde(alias = "previous_data_version", skip_serializing_if = "Option::is_none")]
    pub previous_data_version: Option<u32>,
}

impl Activate {
    /// Accepts the parameter by name or by position.
    pub fn parse(params: &str) -> Result<Self, Fault> {
        let params = Params::new(Some(params));
        if params.is_object() {
            return params.parse();
        }
        Ok(Self { previous_data_version: params.sequence().optional_next()? })
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", try_from = "RouteCallFields")]
pub struct RouteCall {
    pub method: String,
    /// The path as registered.
    pub route: String,
    /// The request's path below the mod's prefix.
    pub path: String,
    pub params: BTreeMap<String, String>,
    pub query: String,
    pub headers: BTreeMap<String, String>,
    /// In place of `headers`: how much of the attachment is [`HeaderLines`](crate::HeaderLines).
    #[serde(skip_serializing_if = "Option::is_none")]
    pub header_bytes: Option<usize>,
    pub caller: Caller,
    pub timeout_ms: u64,
    pub request_id: String,
    /// The length of a streamed body, if it is known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub body_length: Option<u64>,
    #[serde(flatten)]
    pub body: Body,
}

/// `flatten` cannot read raw JSON, so a body is read as its three fields.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct RouteCallFields {
    method: String,
    route: String,
    path: String,
    params: BTreeMap<String, String>,
    query: String,
    #[serde(default)]
    headers: BTreeMap<String, String>,
    header_bytes: Option<usize>,
    caller: Caller,
    timeout_ms: u64,
    #[serde(default)]
    request_id: String,
    body_length: Option<u64>,
    #[serde(default, deserialize_with = "present")]
    json: Option<RawJson>,
    text: Option<String>,
    base64: Option<String>,
}

impl TryFrom<RouteCallFields> for RouteCall {
    type Error = String;

    fn try_from(fields: RouteCallFields) -> Result<Self, String> {
        let RouteCallFields {
            method,
            route,
            path,
            params,
            query,
            headers,
            header_bytes,
            caller,
            timeout_ms,
            request_id,
            body_length,
            ..
        } = fields;
        let body = Body::from_fields(fields.json, fields.text, fields.base64)?;
        Ok(Self {
            method,
            route,
            path,
            params,
            query,
            headers,
            header_bytes,
            caller,
            timeout_ms,
            request_id,
            body_length,
            body,
        })
    }
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(try_from = "RouteReplyFields")]
pub struct RouteReply {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<u16>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub headers: BTreeMap<String, HeaderValues>,
    /// More of the body follows, in answers to `stream.read`.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub stream: bool,
    /// Makes it an event stream that the host holds. The body is its start.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub topics: Option<Vec<String>>,
    #[serde(flatten)]
    pub body: Body,
}

impl RouteReply {
    /// Takes the body out, to be attached. The content type that its field would have implied stays.
    pub fn detach_body(&mut self) -> Bytes {
        let body = std::mem::take(&mut self.body);
        if let Some(kind) = body.default_type() {
            self.headers.entry("content-type".into()).or_insert_with(|| HeaderValues::One(kind.into()));
        }
        body.into_bytes()
    }
}

#[derive(Deserialize)]
#[serde(expecting = "an object such as {\"status\": 200, \"json\": …}")]
struct RouteReplyFields {
    status: Option<u16>,
    headers: Option<BTreeMap<String, HeaderValues>>,
    /// Any JSON is accepted, since a mod that does not know the feature may use this name for something else.
    stream: Option<Value>,
    /// Likewise.
    topics: Option<Value>,
    #[serde(default, deserialize_with = "present")]
    json: Option<RawJson>,
    text: Option<String>,
    base64: Option<String>,
}

impl TryFrom<RouteReplyFields> for RouteReply {
    type Error = String;

    fn try_from(fields: RouteReplyFields) -> Result<Self, String> {
        let body = Body::from_fields(fields.json, fields.text, fields.base64)?;
        let stream = fields.stream == Some(Value::Bool(true));
        let topics = fields.topics.filter(|_| !stream && !matches!(body, Body::Json(_)));
        let topics: Option<Vec<String>> = topics.and_then(|topics| serde_json::from_value(topics).ok());
        crate::sockets::check_topics(topics.as_deref().unwrap_or_default())?;
        Ok(Self { status: fields.status, headers: fields.headers.unwrap_or_default(), stream, topics, body })
    }
}

/// The parameters of `stream.read` and `body.read`.
#[derive(Debug, Serialize, Deserialize)]
pub struct ReadStream {
    /// The JSON-RPC id of the `route.call` that the stream or the body belongs to.
    pub id: u64,
}

/// The next part of a streamed body.
#[derive(Debug, Serialize, Deserialize)]
#[serde(try_from = "ChunkFields")]
pub struct Chunk {
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub done: bool,
    #[serde(flatten)]
    pub body: Body,
}

#[derive(Deserialize)]
#[serde(expecting = "an object with `text`, `base64` or `done`")]
struct ChunkFields {
    done: Option<bool>,
    text: Option<String>,
    base64: Option<String>,
}

impl Chunk {
    /// Reads the answer to `stream.read` or `body.read`, whose bytes may be attached.
    pub fn of(Reply { result, attached, .. }: Reply) -> Result<Self, String> {
        let fields: ChunkFields = serde_json::from_slice(&result).map_err(|why| why.to_string())?;
        match attached.filter(|bytes| !bytes.is_empty()) {
            Some(bytes) => Ok(Self { done: fields.done == Some(true), body: Body::Binary(bytes) }),
            None => fields.try_into(),
        }
    }

    /// `attaches` is whether the other side takes a part as an attachment.
    pub fn answer(bytes: Bytes, done: bool, attaches: bool, responder: Responder) -> Answer {
        if attaches && bytes.len() >= WORTH_ATTACHING {
            return responder.answer_attaching(Ok(Self { done, body: Body::Empty }), Some(bytes));
        }
        responder.answer(Ok(Self { done, body: Body::from_bytes(&bytes) }))
    }
}

impl TryFrom<ChunkFields> for Chunk {
    type Error = String;

    fn try_from(ChunkFields { done, text, base64 }: ChunkFields) -> Result<Self, String> {
        // Accepting an empty answer would make the host ask again at once, in an endless loop.
        if (&text, &base64) == (&None, &None) && done != Some(true) {
            return Err("a part has `text` or `base64`, or is the last and has `done`".into());
        }
        Ok(Self { done: done == Some(true), body: Body::from_fields(None, text, base64)? })
    }
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(untagged, expecting = "a header's value is a string or a list of strings")]
pub enum HeaderValues {
    One(String),
    Many(Vec<String>),
}

impl HeaderValues {
    pub fn as_slice(&self) -> &[String] {
        match self {
            Self::One(value) => std::slice::from_ref(value),
            Self::Many(values) => values,
        }
    }
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ToolCall {
    pub name: String,
    pub arguments: RawJson,
    pub caller: Caller,
    pub timeout_ms: u64,
    #[serde(default)]
    pub request_id: String,
}

/// A tool's result: `json`, or the fields of an MCP `CallToolResult`.
#[derive(Debug, Serialize, Deserialize)]
#[serde(
    rename_all = "camelCase",
    expecting = "an object such as {\"json\": …}",
    bound(deserialize = "J: Deserialize<'de>")
)]
pub struct ToolReply<J = RawJson> {
    #[serde(default, deserialize_with = "present", skip_serializing_if = "Option::is_none")]
    pub json: Option<J>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub content: Option<Vec<J>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub structured_content: Option<J>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub is_error: Option<bool>,
}

impl Default for ToolReply {
    fn default() -> Self {
        Self { json: None, content: None, structured_content: None, is_error: None }
    }
}

/// How far a call has come.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Progress {
    /// The work done so far, in any unit.
    pub progress: f64,
    /// All the work, in the same unit, if it is known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub total: Option<f64>,
    /// What is being done.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
}

impl Progress {
    /// `done` units of work are done.
    pub fn new(done: f64) -> Self {
        Self { progress: done, total: None, message: None }
    }

    /// Out of `total` units.
    #[must_use]
    pub fn of(self, total: f64) -> Self {
        Self { total: Some(total), ..self }
    }

    /// Says what is being done.
    #[must_use]
    pub fn message(self, message: impl Into<String>) -> Self {
        Self { message: Some(message.into()), ..self }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Log {
    #[serde(default)]
    pub level: String,
    pub message: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fields: Option<Map<String, Value>>,
    /// The call that caused it: its JSON-RPC id (a number) or its `requestId` (a string).
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parent: Option<Value>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ConfigChanged {
    pub kind: ValueKind,
    pub key: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ValueKind {
    Setting,
    Secret,
}

impl ValueKind {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Setting => "setting",
            Self::Secret => "secret",
        }
    }
}

/// The parameters of the methods that read or delete one setting or secret.
#[derive(Serialize, Deserialize)]
pub struct Key {
    pub key: String,
}

/// A mod's request to read or delete values. The connection decides whose values they are.
pub enum ValueRequest {
    GetSetting(String),
    HasSetting(String),
    ListSettings,
    GetSecret(String),
    HasSecret(String),
    Delete(ValueKind, String),
}

impl ValueRequest {
    /// Accepts the key by name or by position. Any other method fails with "method not found".
    pub fn parse(method: &str, params: &str) -> Result<Self, Fault> {
        let params = Params::new(Some(params));
        let key = || {
            if params.is_object() { params.parse().map(|Key { key }| key) } else { params.sequence().next() }
        };
        Ok(match method {
            method::GET_SETTING => Self::GetSetting(key()?),
            method::HAS_SETTING => Self::HasSetting(key()?),
            method::DELETE_SETTING => Self::Delete(ValueKind::Setting, key()?),
            method::LIST_SETTINGS => Self::ListSettings,
            method::GET_SECRET => Self::GetSecret(key()?),
            method::HAS_SECRET => Self::HasSecret(key()?),
            method::CLEAR_SECRET => Self::Delete(ValueKind::Secret, key()?),
            _ => return Err(method_not_found(method)),
        })
    }
}

/// The result of a [`ValueRequest`].
#[derive(Serialize)]
#[serde(untagged)]
pub enum ValueReply {
    Setting(RawJson),
    Settings(BTreeMap<String, RawJson>),
    Secret(Option<String>),
    /// Whether a value was stored when the request came.
    Found(bool),
}

/// The parameters of `settings.set` and `secrets.set`.
#[derive(Serialize, Deserialize)]
pub struct SetValue {
    pub key: String,
    pub value: RawJson,
    /// The write happens only if this is the stored value. `null` means none is stored; absent means no check.
    #[serde(default, deserialize_with = "present", skip_serializing_if = "Option::is_none")]
    pub expect: Option<RawJson>,
}

/// The `data` of a mod's error.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct ErrorData {
    /// A status from 400 to 499 makes the error visible to the caller.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<u16>,
    /// The code of the host's refusal that the mod passes on. It is any JSON, since mods put their own codes here too.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub code: Option<serde_json::Value>,
}
