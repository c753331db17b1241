//! What a test gets back.

use std::{borrow::Cow, collections::BTreeMap, fmt};

use bytes::Bytes;
use modhost_protocol::{
    RawJson,
    contract::method,
    messages::{Chunk, ReadStream, RouteReply},
    peer::Peer,
};
use serde::de::DeserializeOwned;

use super::{Link, sockets::Inbox};
use crate::{Event, Progress, Result};

/// A whole answer.
#[derive(Clone, Debug, Default)]
pub struct Reply {
    status: u16,
    headers: BTreeMap<String, String>,
    body: Vec<u8>,
    error: Option<String>,
    progress: Vec<Progress>,
}

/// An answer whose body is read as it comes. Dropping it is the client leaving.
pub struct OpenReply {
    /// Its body is what has arrived and not been taken.
    head: Reply,
    stream: Option<(Peer, u64)>,
    published: Option<Inbox>,
}

impl Reply {
    /// The status that a caller would get.
    pub fn status(&self) -> u16 {
        self.status
    }

    /// A header, named in any letter case. Repeated ones are joined by commas.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(&name.to_ascii_lowercase()).map(String::as_str)
    }

    /// The body.
    pub fn bytes(&self) -> &[u8] {
        &self.body
    }

    /// The body as text.
    pub fn text(&self) -> Cow<'_, str> {
        String::from_utf8_lossy(&self.body)
    }

    /// The body as JSON. If the call failed, this fails with its status and its message.
    pub fn json<T: DeserializeOwned>(&self) -> Result<T> {
        match &self.error {
            Some(message) => Err(format!("the call failed with {}: {message}", self.status).into()),
            None => Ok(RawJson::from_slice(&self.body)?.parse()?),
        }
    }

    /// Why the call failed. For a 500 it is the detail that a real host puts only in the log.
    pub fn error(&self) -> Option<&str> {
        self.error.as_deref()
    }

    /// What the handler reported, but for what [`next_progress`](super::PendingCall::next_progress) has taken.
    pub fn progress(&self) -> &[Progress] {
        &self.progress
    }

    pub(super) fn with_progress(self, progress: Vec<Progress>) -> Self {
        Self { progress, ..self }
    }
}

impl OpenReply {
    pub(super) fn new(
        RouteReply { status, headers, stream, topics, body }: RouteReply,
        link: &Link,
        id: u64,
    ) -> Self {
        let default_type = topics
            .as_ref()
            .map(|_| "text/event-stream")
            .or(body.default_type())
            .map(|kind| ("content-type".into(), kind.into()));
        let headers = headers.into_iter().map(|(name, values)| (name, values.as_slice().join(", ")));
        let headers = default_type.into_iter().chain(headers).collect();
        let head = Reply {
            status: status.unwrap_or(200),
            headers,
            body: body.into_bytes().into(),
            ..Reply::default()
        };
        let published = topics.map(|topics| link.memory.clients.lock().connect(topics));
        Self { head, stream: stream.then(|| (link.peer.clone(), id)), published }
    }

    pub(super) fn failed(status: u16, message: String) -> Self {
        Self {
            head: Reply { status, error: Some(message), ..Reply::default() },
            stream: None,
            published: None,
        }
    }

    /// The status that a caller would get.
    pub fn status(&self) -> u16 {
        self.head.status()
    }

    /// A header, named in any letter case.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.head.header(name)
    }

    /// The next part of the body, or `None` at its end. Parts that were sent close together may come as one.
    pub async fn next_part(&mut self) -> Result<Option<Bytes>> {
        while self.head.body.is_empty() && self.read_more().await? {}
        Ok(Some(std::mem::take(&mut self.head.body)).filter(|part| !part.is_empty()).map(Into::into))
    }

    /// The next server-sent event, or `None` at the end.
    pub async fn next_event(&mut self) -> Result<Option<Event>> {
        loop {
            if let Some(end) = self.head.body.windows(2).position(|pair| pair == b"\n\n") {
                let event =
                    Event::decode(&String::from_utf8_lossy(self.head.body.drain(..end + 2).as_slice()));
                if event.is_some() {
                    return Ok(event);
                }
            } else if !self.read_more().await? {
                return Ok(None);
            }
        }
    }

    pub(super) async fn read_to_end(mut self) -> Result<Reply> {
        while self.read_more().await? {}
        Ok(std::mem::take(&mut self.head))
    }

    /// False if the body had already ended.
    async fn read_more(&mut self) -> Result<bool> {
        if let Some(inbox) = &mut self.published {
            let Ok(message) = inbox.next().await? else { return Ok(false) };
            self.head.body.extend_from_slice(Event::text(message.text()?).encode().as_bytes());
            return Ok(true);
        }
        let Some((peer, id)) = &self.stream else { return Ok(false) };
        let Chunk { done, body } = peer.ask(method::READ_STREAM, &ReadStream { id: *id }).await?;
        self.head.body.extend_from_slice(&body.into_bytes());
        self.stream.take_if(|_| done);
        Ok(true)
    }
}

impl Drop for OpenReply {
    fn drop(&mut self) {
        if let Some((peer, id)) = &self.stream {
            peer.cancel(*id);
        }
    }
}

impl fmt::Debug for OpenReply {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("OpenReply").field("head", &self.head).finish_non_exhaustive()
    }
}
