//! Reads what the server sends: an answer as JSON or as events, and the stream on which it speaks first.

use std::{
    io,
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use futures_util::StreamExt;
use http::{Method, header};
use modhost_protocol::text::shorten;
use reqwest::Response;
use serde_json::{Value, json};
use sse_stream::SseStream;
use tokio::time::sleep;

use super::{
    Link, ORIGIN, Role, envelope,
    headers::SESSION,
    outgoing::{Failure, RETRY_AFTER, explain, is_session_gone},
};
use crate::mcp_wire::{Fields, List, meta, method};

const LONGEST_PAUSE: Duration = Duration::from_secs(5);

/// Where a stream of events stands, so that it can be taken up again.
#[derive(Default)]
struct Position {
    last_event: Option<String>,
    pause: Option<Duration>,
}

impl Link {
    /// Returns the answer to a request, and passes on all that comes before it. Empty for any other message.
    pub(super) async fn take_answer(
        &self,
        sent: &Fields,
        response: Response,
        is_repeat: bool,
    ) -> Result<Fields, Failure> {
        let Some(id) = sent.raw("id").filter(|_| sent.has("method")) else { return Ok(Fields::default()) };
        let opens = sent.get("method") == Some(method::INITIALIZE);
        let new_session = response.headers().get(SESSION).cloned().filter(|_| opens);
        let answer = if is_events(&response) {
            self.follow(sent, response, new_session.clone(), is_repeat).await?
        } else {
            self.read_whole(response).await?
        };
        if opens && answer.has("result") {
            let mut state = self.state.lock();
            (state.session, state.revision) = (new_session, answer.object("result").text("protocolVersion"));
        }
        // An error that was made before the request was read has no id.
        Ok(answer.with("id", id))
    }

    async fn read_whole(&self, mut response: Response) -> Result<Fields, Failure> {
        let (status, mut body) = (response.status(), Vec::new());
        while let Some(chunk) = response.chunk().await.map_err(|error| Failure::Lost(explain(error)))? {
            body.extend(chunk);
            if body.len() > self.max_bytes {
                return Ok(failed(&self.too_long()));
            }
        }
        let is_answer =
            |answer: &Fields| answer.has("result") || answer.object("error").get::<i64>("code").is_some();
        if let Some(answer) = Fields::parse(&body).filter(is_answer) {
            return Ok(answer.with("jsonrpc", "2.0"));
        }
        let target = response
            .headers()
            .get(header::LOCATION)
            .and_then(|to| to.to_str().ok())
            .map(|to| format!("use the URL {to}"));
        let detail = target.unwrap_or_else(|| shorten(String::from_utf8_lossy(&body).trim(), 300));
        let why = format!("HTTP {status} came in place of an MCP message: {detail}");
        if status.is_server_error() { Err(Failure::Lost(why)) } else { Ok(failed(&why)) }
    }

    async fn follow(
        &self,
        sent: &Fields,
        mut response: Response,
        new_session: Option<http::HeaderValue>,
        is_repeat: bool,
    ) -> Result<Fields, Failure> {
        let (mut position, lost) =
            (Position::default(), || Failure::Lost("the connection closed before the answer came".into()));
        loop {
            if let Some(answer) = self.pass_events(response, Some(sent), &mut position, is_repeat).await {
                return Ok(answer);
            }
            // A server that numbers its events may hang up, and expects to be asked for the rest.
            let last_event = position.last_event.as_deref().ok_or_else(lost)?;
            sleep(position.pause()).await;
            let session = new_session.clone().or_else(|| self.state.lock().session.clone());
            let resumed = self.request(Method::GET, None, session.as_ref(), Some(last_event)).await;
            response = resumed.ok().filter(is_events).ok_or_else(lost)?;
        }
    }

    /// Keeps the session's own stream open, for a server that has one.
    pub(super) async fn listen(self: Arc<Self>) {
        let (mut position, mut has_heard, mut pause) = (Position::default(), false, RETRY_AFTER);
        loop {
            let session = self.state.lock().session.clone();
            match self.request(Method::GET, None, session.as_ref(), position.last_event.as_deref()).await {
                Ok(response) if is_events(&response) => {
                    if std::mem::replace(&mut has_heard, true) {
                        self.catch_up().await;
                    }
                    let opened = tokio::time::Instant::now();
                    self.pass_events(response, None, &mut position, false).await;
                    if opened.elapsed() > LONGEST_PAUSE {
                        pause = RETRY_AFTER;
                    }
                }
                Ok(response) if has_heard && session.is_some() && is_session_gone(&response) => {
                    position = Position::default();
                    _ = self.reopen(session).await;
                }
                Ok(response) if !has_heard && !response.status().is_server_error() => return,
                _ => {}
            }
            sleep(pause).await;
            // The bridge's server is usually on this machine, and back within moments.
            pause = (pause * 2).min(if self.role == Role::Supervised {
                LONGEST_PAUSE * 12
            } else {
                RETRY_AFTER * 5
            });
        }
    }

    /// Until the stream ends, or brings an answer.
    async fn pass_events(
        &self,
        response: Response,
        sent: Option<&Fields>,
        position: &mut Position,
        is_repeat: bool,
    ) -> Option<Fields> {
        let unparsed = AtomicUsize::new(0);
        let bounded = response.bytes_stream().map(|chunk| match chunk {
            Ok(chunk) if unparsed.fetch_add(chunk.len(), Relaxed) <= self.max_bytes => Ok(chunk),
            _ => Err(io::Error::from(io::ErrorKind::UnexpectedEof)),
        });
        let origin =
            sent.filter(|_| self.role == Role::Supervised).map(|sent| sent.object("params").object("_meta"));
        let mut events = pin!(SseStream::from_bytes_stream(bounded));
        while let Some(Ok(event)) = events.next().await {
            unparsed.store(0, Relaxed);
            position.last_event = event.id.or(position.last_event.take());
            position.pause = event.retry.map(Duration::from_millis).or(position.pause);
            let Some(mut message) = event.data.and_then(Fields::parse) else { continue };
            match message.text("method") {
                None if sent.is_some() => return Some(message),
                Some(name) if is_repeat && name == method::LISTENING => {
                    self.announce_changes(&message.object("params")).await
                }
                _ => {
                    if let Some(token) = origin.as_ref().and_then(|meta| meta.raw(meta::PROGRESS_TOKEN)) {
                        message.set("params", &message.object("params").with(ORIGIN, token));
                    }
                    self.emit(&message).await;
                }
            }
        }
        (unparsed.load(Relaxed) > self.max_bytes).then(|| failed(&self.too_long()))
    }

    /// The client knows of one subscription. When it is opened again, anything may have changed meanwhile.
    async fn announce_changes(&self, acknowledgement: &Fields) {
        let (filter, params) = (
            acknowledgement.object("notifications"),
            json!({"_meta": acknowledgement.get::<Value>("_meta")}),
        );
        for list in List::ALL.into_iter().filter(|list| filter.get(&list.filter()) == Some(true)) {
            self.emit(&envelope().with("method", &list.notification()).with("params", &params)).await;
        }
    }

    fn too_long(&self) -> String {
        format!("the answer is longer than the limit of {} bytes (limits.message_bytes)", self.max_bytes)
    }
}

impl Position {
    fn pause(&self) -> Duration {
        self.pause.unwrap_or(RETRY_AFTER).clamp(RETRY_AFTER / 4, LONGEST_PAUSE)
    }
}

fn is_events(response: &Response) -> bool {
    let kind = response.headers().get(header::CONTENT_TYPE);
    response.status().is_success()
        && kind.is_some_and(|kind| kind.as_bytes().starts_with(b"text/event-stream"))
}

fn failed(why: &str) -> Fields {
    envelope().with("error", &json!({"code": -32603, "message": why}))
}
