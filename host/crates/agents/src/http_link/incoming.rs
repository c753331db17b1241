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
use http::{HeaderMap, HeaderValue, Method, header};
use modhost_common::json::Fields;
use modhost_protocol::text::{excerpt, shorten};
use reqwest::Response;
use serde_json::{Value, json};
use sse_stream::SseStream;
use tokio::time::sleep;

use super::{
    Link, ORIGIN, Role, envelope,
    failure::{Failure, explain},
    outgoing::{RETRY_AFTER, Received},
    reply::{Reply, failed},
};
use crate::wire::{List, SESSION_HEADER, meta, method, repair::repair};

const LONGEST_PAUSE: Duration = Duration::from_secs(5);

/// The position in a stream of events, from which it can be resumed.
#[derive(Default)]
pub(super) struct Position {
    last_event: Option<String>,
    pause: Option<Duration>,
}

impl Link {
    /// Posts a message once and returns the reply. All that comes before a request's answer is passed on.
    pub(super) async fn round_trip(
        &self,
        sent: &Fields,
        session: Option<&HeaderValue>,
        is_repeat: bool,
    ) -> Result<Reply, Failure> {
        let response = match self.request(Method::POST, Some(sent), session, None).await? {
            Received::Success(_) if self.message_url().is_some() => {
                return Ok(Reply { is_answered_later: true, ..Reply::default() });
            }
            Received::Success(response) if sent.request_id().is_some() => response,
            Received::Success(_) => return Ok(Reply::default()),
            Received::Other(reply) => return Ok(reply),
        };
        let named_session = response.headers().get(SESSION_HEADER).cloned();
        let reply = if is_events(&response) {
            let answer = self.follow(sent, response, session.or(named_session.as_ref()), is_repeat).await?;
            Reply { answer: Some(answer), ..Reply::default() }
        } else {
            self.read_whole(response).await?
        };
        if sent.get("method") == Some(method::INITIALIZE)
            && let Some(answer) = reply.answer.as_ref().filter(|answer| answer.has("result"))
        {
            self.state.lock().revision = answer.object("result").text("protocolVersion");
        }
        Ok(Reply { session: named_session, ..reply })
    }

    pub(super) async fn read_whole(&self, mut response: Response) -> Result<Reply, Failure> {
        let reply = Reply {
            status: response.status(),
            advice: self.advice_in(response.headers()),
            ..Reply::default()
        };
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(|error| Failure::Lost(explain(error)))? {
            body.extend(chunk);
            if body.len() > self.max_bytes {
                return Ok(Reply { answer: Some(failed(&self.too_long())), ..reply });
            }
        }
        let is_answer =
            |answer: &Fields| answer.has("result") || answer.object("error").get::<i64>("code").is_some();
        if let Some(answer) = parse_message(&body).filter(is_answer) {
            return Ok(Reply { answer: Some(answer.with("jsonrpc", "2.0")), ..reply });
        }
        let target = response
            .headers()
            .get(header::LOCATION)
            .and_then(|to| to.to_str().ok())
            .map(|to| format!("use the URL {to}"));
        let text = target.unwrap_or_else(|| shorten(String::from_utf8_lossy(&body).trim(), 300));
        Ok(Reply { text, ..reply })
    }

    /// An event's id means something only in its own `session`, so the stream is never resumed in a later one.
    async fn follow(
        &self,
        sent: &Fields,
        mut response: Response,
        session: Option<&HeaderValue>,
        is_repeat: bool,
    ) -> Result<Fields, Failure> {
        let mut position = Position::default();
        let lost = || Failure::Lost("the connection closed before the answer came".into());
        loop {
            if let Some(answer) = self.pass_events(response, Some(sent), &mut position, is_repeat).await {
                return Ok(answer);
            }
            // A server that numbers its events may hang up, and expects to be asked for the rest.
            let last_event = position.last_event.as_deref().ok_or_else(lost)?;
            sleep(position.pause()).await;
            response = match self.request(Method::GET, None, session, Some(last_event)).await {
                Ok(Received::Success(resumed)) if is_events(&resumed) => resumed,
                _ => return Err(lost()),
            };
        }
    }

    /// Keeps the session's own stream open, for a server that has one.
    pub(super) async fn listen(self: Arc<Self>) {
        let mut position = Position::default();
        let mut was_open = false;
        let mut pause = RETRY_AFTER;
        let mut session = self.session();
        loop {
            let current = self.session();
            if current != session {
                session = current;
                position = Position::default();
            }
            match self.request(Method::GET, None, session.as_ref(), position.last_event.as_deref()).await {
                Ok(Received::Success(response)) if is_events(&response) => {
                    if std::mem::replace(&mut was_open, true) {
                        self.catch_up().await;
                    }
                    let opened = tokio::time::Instant::now();
                    self.pass_events(response, None, &mut position, false).await;
                    if opened.elapsed() > LONGEST_PAUSE {
                        pause = RETRY_AFTER;
                    }
                }
                Ok(Received::Other(reply)) if was_open => {
                    // The server may be refusing only the place from which it was asked to resume.
                    if reply.status.is_client_error() {
                        position = Position::default();
                    }
                    if let Some(session) = &session {
                        self.recover_stream(&reply, session).await;
                    }
                }
                Ok(Received::Other(reply)) if reply.status.is_server_error() => {}
                Ok(_) if !was_open => return,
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

    /// Forwards events until the stream ends or brings an answer.
    pub(super) async fn pass_events(
        &self,
        response: Response,
        sent: Option<&Fields>,
        position: &mut Position,
        is_repeat: bool,
    ) -> Option<Fields> {
        let (unparsed, url) = (AtomicUsize::new(0), response.url().clone());
        // An event stream is decoded with replacement, as the HTML standard says.
        let mut decoder = encoding_rs::UTF_8.new_decoder_with_bom_removal();
        let bounded = response.bytes_stream().map(|chunk| match chunk {
            Ok(chunk) if unparsed.fetch_add(chunk.len(), Relaxed) <= self.max_bytes => {
                let mut text =
                    String::with_capacity(decoder.max_utf8_buffer_length(chunk.len()).unwrap_or(0));
                _ = decoder.decode_to_string(&chunk, &mut text, false);
                Ok(bytes::Bytes::from(text))
            }
            _ => Err(io::Error::from(io::ErrorKind::UnexpectedEof)),
        });
        let origin =
            sent.filter(|_| self.role == Role::Supervised).map(|sent| sent.object("params").object("_meta"));
        let mut events = pin!(SseStream::from_bytes_stream(bounded));
        while let Some(Ok(event)) = events.next().await {
            unparsed.store(0, Relaxed);
            position.last_event = event.id.or(position.last_event.take());
            position.pause = event.retry.map(Duration::from_millis).or(position.pause);
            if event.event.as_deref() == Some("endpoint") {
                self.take_endpoint(&url, event.data.as_deref().unwrap_or_default());
            }
            let Some(mut message) = event.data.and_then(|data| parse_message(data.as_bytes())) else {
                continue;
            };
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

    /// Announces that the lists have changed. The client does not know that its subscription was reopened, and may have
    /// missed changes.
    async fn announce_changes(&self, acknowledgement: &Fields) {
        let filter = acknowledgement.object("notifications");
        let params = json!({"_meta": acknowledgement.get::<Value>("_meta")});
        for list in List::ALL.into_iter().filter(|list| filter.get(&list.filter()) == Some(true)) {
            self.emit(&envelope().with("method", &list.notification()).with("params", &params)).await;
        }
    }

    /// What a refusal's headers say that its caller can act on.
    fn advice_in(&self, headers: &HeaderMap) -> Vec<String> {
        let text = |name| headers.get(name).and_then(|value| value.to_str().ok()).map(excerpt);
        let wait = text(header::RETRY_AFTER).map(|wait| format!("Retry-After: {wait}"));
        let challenge = headers.get(header::WWW_AUTHENTICATE).and_then(|value| value.to_str().ok());
        let scope = challenge.and_then(|challenge| match challenge.split_once("scope=")?.1 {
            quoted if let Some(rest) = quoted.strip_prefix('"') => rest.split('"').next(),
            bare => bare.split([',', ' ']).next(),
        });
        let fix = scope.and_then(|scope| self.destination.how_to_get(scope));
        [wait, scope.map(|scope| format!("it wants the scope `{scope}`")), fix]
            .into_iter()
            .flatten()
            .collect()
    }

    fn too_long(&self) -> String {
        format!("the answer is longer than the limit of {} bytes (limits.message_bytes)", self.max_bytes)
    }
}

fn parse_message(json: &[u8]) -> Option<Fields> {
    Fields::parse(json).or_else(|| Some(repair(json)?.message))
}

impl Position {
    fn pause(&self) -> Duration {
        self.pause.unwrap_or(RETRY_AFTER).clamp(RETRY_AFTER / 4, LONGEST_PAUSE)
    }
}

pub(super) fn is_events(response: &Response) -> bool {
    let kind = response.headers().get(header::CONTENT_TYPE);
    kind.is_some_and(|kind| kind.as_bytes().starts_with(b"text/event-stream"))
}
