//! The sending side of a forwarded call, on the host that the caller reached.

use std::{io, pin::Pin, sync::Arc, time::Duration};

use bytes::Bytes;
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use http::{HeaderMap, HeaderName, HeaderValue, Method, Response, StatusCode, header::RETRY_AFTER};
use modhost_common::error::{Error, with_causes};
use modhost_protocol::{Body, ModId, messages::Chunk, trace::TraceParent};
use tokio::{
    io::AsyncRead,
    sync::{mpsc, oneshot},
    task::JoinSet,
    time::timeout,
};
use tokio_util::io::StreamReader;

use super::{
    OtherHost, wire,
    wire::{CarriedError, CarriedFault, CarriedMessage, Client, ForwardedCall, Head, Work},
};
use crate::{
    dispatch::{BodyLimit, Upload, parts::Parts, request::Request},
    instance::ClientMessage,
};

/// A host that sends nothing for this long is considered dead.
const SILENCE_LIMIT: Duration = Duration::from_secs(8);

type Frames = Pin<Box<dyn AsyncRead + Send>>;

pub struct Answer {
    /// A route's status and headers, and any call's bytes.
    pub response: Response<Bytes>,
    pub stream: Option<Parts>,
    pub topics: Option<Vec<String>>,
}

pub enum Undelivered {
    Refused(Error),
    /// The call had no effect. Holds the reason.
    NotTaken(String),
    Lost,
}

impl From<io::Error> for Undelivered {
    fn from(_: io::Error) -> Self {
        Self::Lost
    }
}

impl OtherHost {
    /// Dropping the future cancels the call.
    pub(crate) async fn call(
        self: &Arc<Self>,
        id: &ModId,
        request: &Request,
        trace: Option<TraceParent>,
        (mut work, body): (Work, Bytes),
        upload: Option<Arc<Upload>>,
    ) -> Result<Answer, Undelivered> {
        let _in_flight = self.calls.token();
        let client = request.client_channel.as_ref().map(|channel| Client {
            has_whole_grant: channel.has_whole_grant,
            capabilities: channel.capabilities.clone(),
            log_level: channel.log_level.clone(),
            passed_on: channel.passed_on.clone(),
            roots_edition: channel.roots_edition.clone(),
            pins: channel.pins.clone(),
        });
        if let Some(upload) = &upload {
            work = Work::Upload { route: Box::new(work), length: upload.length };
        }
        let forwarded = ForwardedCall {
            request_id: request.id.clone(),
            caller: (*request.caller).clone(),
            address: request.key.client(),
            client,
            work,
            trace,
            is_read_only: request.is_read_only,
        };
        let call = wire::json_frame(wire::CALL, &forwarded);
        let call = match upload {
            Some(upload) => reqwest::Body::wrap_stream(stream::iter([Ok(call)]).chain(frames_of(upload))),
            None => [call, wire::frame(wire::LAST, &body)].concat().into(),
        };
        let mut frames = self.open(id, call).await?;
        let mut topics = None;
        let mut response = Response::new(Bytes::new());
        let mut questions = JoinSet::new();
        loop {
            match next_frame(&mut frames).await? {
                (wire::CLIENT_MESSAGE, json) => {
                    if let Ok(carried) = wire::parse(&json) {
                        self.pass_on(carried, request, &mut questions);
                    }
                }
                (wire::HEAD, head) => {
                    let head: Head = wire::parse(&head)?;
                    *response.status_mut() = StatusCode::from_u16(head.status).map_err(io::Error::other)?;
                    let header = |(name, value)| {
                        Some((HeaderName::try_from(name).ok()?, HeaderValue::try_from(value).ok()?))
                    };
                    response.headers_mut().extend(head.headers.into_iter().filter_map(header));
                    topics = head.topics;
                    if head.is_stream {
                        return Ok(Answer { response, stream: Some(parts_of(frames)), topics });
                    }
                }
                (wire::LAST, body) => {
                    // Only a connection whose answer was read to its end is used again.
                    tokio::spawn(async move { next_frame(&mut frames).await });
                    return Ok(Answer { response: response.map(|_| body), stream: None, topics });
                }
                (wire::ERROR, error) => {
                    return Err(Undelivered::Refused(wire::parse::<CarriedError>(&error)?.into()));
                }
                (wire::MOVED, _) => return Err(Undelivered::NotTaken("it no longer runs the mod".into())),
                _ => {}
            }
        }
    }

    /// Checks that the other host can be reached, and returns the reason if not.
    pub async fn probe(&self) -> Result<(), String> {
        let request = self.request(Method::GET, "").map_err(|error| error.message)?;
        let response = request.timeout(SILENCE_LIMIT).send().await.map_err(|error| with_causes(&error))?;
        match response.status() {
            StatusCode::NO_CONTENT => Ok(()),
            status => Err(format!("{} answers {status}, so it is not that host", response.url())),
        }
    }

    /// Resolves with the reason once a probe fails.
    pub async fn until_unreachable(&self) -> String {
        loop {
            tokio::time::sleep(SILENCE_LIMIT / 4).await;
            if let Err(why) = self.probe().await {
                return why;
            }
        }
    }

    async fn open(&self, id: &ModId, call: reqwest::Body) -> Result<Frames, Undelivered> {
        let request = self.request(Method::POST, &format!("calls/{id}"));
        let request = request.map_err(|error| Undelivered::NotTaken(error.message))?;
        match timeout(SILENCE_LIMIT, request.body(call).send()).await.map_err(|_| Undelivered::Lost)? {
            Ok(response) if response.status() == StatusCode::OK => {
                Ok(Box::pin(StreamReader::new(response.bytes_stream().map_err(io::Error::other))))
            }
            Ok(response) if may_have_passed_on(response.status(), response.headers()) => {
                Err(Undelivered::Lost)
            }
            Ok(response) => Err(Undelivered::NotTaken(format!("its URL answers {}", response.status()))),
            Err(error) if error.is_connect() => Err(Undelivered::NotTaken(with_causes(&error.without_url()))),
            Err(_) => Err(Undelivered::Lost),
        }
    }

    fn pass_on(
        self: &Arc<Self>,
        carried: CarriedMessage,
        request: &Request,
        questions: &mut JoinSet<Option<()>>,
    ) {
        let message = match carried {
            CarriedMessage::Progress(progress) => ClientMessage::Progress(progress),
            CarriedMessage::Log(line) => ClientMessage::Log(line),
            CarriedMessage::Question { token, method, params } => {
                let (answer, answered) = oneshot::channel();
                let host = Arc::clone(self);
                questions.spawn(async move {
                    let answer: Option<Result<_, _>> = answered.await.ok();
                    let answer = answer.map(|answer| answer.map_err(|fault| CarriedFault::from(&fault)));
                    let request = host.request(Method::POST, &format!("answers/{token}")).ok()?;
                    request.json(&answer).timeout(SILENCE_LIMIT).send().await.ok().map(drop)
                });
                ClientMessage::Question { method, params, answer }
            }
        };
        if let Some(channel) = &request.client_channel {
            channel.offer(message);
        }
    }
}

/// A proxy can answer with any 5xx after it has passed a call on. Only a 503 with `Retry-After` shows that a host
/// itself refused the call.
fn may_have_passed_on(status: StatusCode, headers: &HeaderMap) -> bool {
    status.is_server_error()
        && !(status == StatusCode::SERVICE_UNAVAILABLE && headers.contains_key(RETRY_AFTER))
}

async fn next_frame(frames: &mut Frames) -> io::Result<(u8, Bytes)> {
    timeout(SILENCE_LIMIT, wire::read_frame(frames)).await?
}

/// The other host knows the route's limit.
fn frames_of(upload: Arc<Upload>) -> impl Stream<Item = io::Result<Bytes>> {
    stream::try_unfold(Some(upload), async |upload| {
        let Some(upload) = upload else { return Ok(None) };
        let (part, is_last) = upload.next(BodyLimit::NONE, usize::MAX).await.map_err(io::Error::other)?;
        Ok(Some((
            wire::frame(if is_last { wire::LAST } else { wire::PART }, &part),
            (!is_last).then_some(upload),
        )))
    })
}

fn parts_of(mut frames: Frames) -> Parts {
    let (sender, parts) = mpsc::channel(1);
    tokio::spawn(async move {
        let pump = async {
            while let Ok((kind, bytes)) = next_frame(&mut frames).await {
                let chunk = Chunk { done: kind == wire::LAST, body: Body::Binary(bytes) };
                if matches!(kind, wire::PART | wire::LAST) && sender.send(chunk).await.is_err() {
                    return;
                }
            }
        };
        tokio::select! {
            () = pump => {}
            () = sender.closed() => {}
        }
    });
    Parts::new(parts)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_proxys_failure_does_not_show_that_a_call_was_not_taken() {
        let judge = |status, headers| may_have_passed_on(StatusCode::from_u16(status).unwrap(), headers);
        let bare = HeaderMap::new();
        assert_eq!([500, 502, 503, 504, 524].map(|status| judge(status, &bare)), [true; 5]);
        let of_a_host = HeaderMap::from_iter([(RETRY_AFTER, HeaderValue::from(1))]);
        assert_eq!([judge(503, &of_a_host), judge(403, &bare), judge(404, &bare)], [false; 3]);
    }
}
