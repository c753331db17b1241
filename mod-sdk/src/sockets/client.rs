//! What a socket's handlers take and return.

use std::sync::Arc;

use bytes::Bytes;
use modhost_protocol::{
    Body, RawJson,
    sockets::{self as wire, SocketReply},
};
use parking_lot::Mutex;
use serde::{Serialize, de::DeserializeOwned};

use crate::{
    Argument, Error, Result, arguments,
    handler::{Needs, Sources},
};

/// The client of a [`Socket`](crate::Socket). What a handler changes here takes effect if the handler succeeds.
#[derive(Clone, Debug)]
pub struct Client(Arc<Details>);

#[derive(Debug)]
struct Details {
    id: String,
    state: RawJson,
    close_code: Option<u16>,
    changes: Mutex<SocketReply>,
}

/// One message of a WebSocket, of at most 1 MiB.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Message {
    /// UTF-8 text.
    Text(String),
    /// Any bytes.
    Binary(Bytes),
}

/// What a socket's handler can return: a [`Message`], or any `Serialize` type, which is sent as JSON text. `()` and `None`
/// send nothing.
#[diagnostic::on_unimplemented(
    message = "a socket's handler cannot return `{Self}`",
    note = "derive `Serialize` for it, or return a `mod_sdk::Message`"
)]
pub trait IntoMessage {
    /// Makes the message, if there is one.
    fn into_message(self) -> Result<Option<Message>>;
}

impl Client {
    pub(crate) fn new(id: String, state: Option<RawJson>, close_code: Option<u16>) -> Self {
        let state = state.unwrap_or_else(RawJson::null);
        Self(Arc::new(Details { id, state, close_code, changes: Mutex::default() }))
    }

    /// Names this connection to [`Sockets`](crate::Sockets), from any instance and any host.
    pub fn id(&self) -> &str {
        &self.0.id
    }

    /// What was last given to [`set_state`](Self::set_state), perhaps by an earlier release. It is `null` before that.
    pub fn state<T: DeserializeOwned>(&self) -> Result<T> {
        let changes = self.0.changes.lock();
        let parsed = changes.state.as_ref().unwrap_or(&self.0.state).parse();
        Ok(parsed.map_err(|why| format!("the socket's state does not fit: {why}"))?)
    }

    /// Has the host keep up to 16 KiB of JSON for this connection.
    pub fn set_state<T: Serialize + ?Sized>(&self, state: &T) -> Result<()> {
        self.0.changes.lock().state = Some(RawJson::from_value(state)?);
        Ok(())
    }

    /// Replaces its topics, of which it may have 64.
    pub fn subscribe(&self, topics: impl IntoIterator<Item: Into<String>>) {
        self.0.changes.lock().topics = Some(topics.into_iter().map(Into::into).collect());
    }

    /// In `on_open`, chooses one of the subprotocols in the header `Sec-WebSocket-Protocol`.
    pub fn choose_protocol(&self, name: &str) {
        self.0.changes.lock().protocol = Some(name.into());
    }

    /// In `on_close`, the close code. It is 1006 if the connection broke.
    pub fn close_code(&self) -> Option<u16> {
        self.0.close_code
    }

    pub(crate) fn reply(&self, message: Option<Message>) -> SocketReply {
        let (text, base64) =
            message.map(|message| wire::Message::from(message).into_fields()).unwrap_or_default();
        SocketReply { text, base64, ..std::mem::take(&mut self.0.changes.lock()) }
    }
}

impl Message {
    /// Its text. For a binary message it is a refusal, which closes the socket.
    pub fn text(&self) -> Result<&str> {
        match self {
            Self::Text(text) => Ok(text),
            Self::Binary(_) => Err(Error::bad_request("this socket takes only text")),
        }
    }

    /// Its bytes, of either kind.
    pub fn bytes(&self) -> &[u8] {
        match self {
            Self::Text(text) => text.as_bytes(),
            Self::Binary(bytes) => bytes,
        }
    }

    /// Reads it as JSON.
    pub fn json<T: DeserializeOwned>(&self) -> Result<T> {
        let parsed =
            RawJson::from_slice(self.bytes()).map_err(|why| why.to_string()).and_then(|json| json.parse());
        parsed.map_err(|why| Error::bad_request(format!("in the message: {why}")))
    }
}

impl<S> Argument<S> for Client {
    fn describe(needs: &mut Needs) {
        needs.socket = true;
    }

    fn extract(sources: &mut Sources<S>) -> Result<Self> {
        Ok(arguments::call(sources)?.client().ok_or("this handler is no socket's")?.clone())
    }
}

impl<S> Argument<S> for Message {
    fn describe(needs: &mut Needs) {
        needs.socket = true;
        needs.inputs.push(|| true.into());
    }

    fn extract(sources: &mut Sources<S>) -> Result<Self> {
        Ok(match std::mem::take(&mut sources.body) {
            Body::Text(text) => Self::Text(text),
            other => Self::Binary(other.into_bytes()),
        })
    }
}

impl IntoMessage for Message {
    fn into_message(self) -> Result<Option<Message>> {
        Ok(Some(self))
    }
}

#[diagnostic::do_not_recommend]
impl<T: Serialize> IntoMessage for T {
    fn into_message(self) -> Result<Option<Message>> {
        Ok(Some(serde_json::to_string(&self)?).filter(|json| json != "null").map(Message::Text))
    }
}

impl From<String> for Message {
    fn from(text: String) -> Self {
        Self::Text(text)
    }
}

impl From<&str> for Message {
    fn from(text: &str) -> Self {
        Self::Text(text.into())
    }
}

impl From<Vec<u8>> for Message {
    fn from(bytes: Vec<u8>) -> Self {
        Self::Binary(bytes.into())
    }
}

#[doc(hidden)]
impl From<Message> for wire::Message {
    fn from(message: Message) -> Self {
        match message {
            Message::Text(text) => Self::Text(text),
            Message::Binary(bytes) => Self::Binary(bytes),
        }
    }
}

#[doc(hidden)]
impl From<wire::Message> for Message {
    fn from(message: wire::Message) -> Self {
        match message {
            wire::Message::Text(text) => Self::Text(text),
            wire::Message::Binary(bytes) => Self::Binary(bytes),
        }
    }
}
