//! The side of the host that the caller reached.

use std::{io, pin::Pin, sync::Arc, time::Duration};

use bytes::Bytes;
use futures_util::TryStreamExt;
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
    wire::{CarriedError, CarriedFault, Client, ForwardedCall, Head, Said, Work},
};
use crate::{
    dispatch::{request::Request, stream::Parts},
    instance::ClientMessage,
};

/// A host that says nothing for this long is taken for dead.
const SILENCE: Duration = Duration::from_secs(8);

type Frames = Pin<Box<dyn AsyncRead + Send>>;

pub struct Answer {
    /// A route's status and headers, and any call's bytes.
    pub response: Response<Bytes>,
    pub stream: Option<Parts>,
}

pub enum Undelivered {
    Refused(Error),
    /// It has had no effect. With the reason.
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
        (work, body): (Work, Bytes),
    ) -> Result<Answer, Undelivered> {
        let _in_flight = self.calls.token();
        let client = request.client_channel.as_ref().map(|client_channel| Client {
            has_whole_grant: client_channel.has_whole_grant,
            capabilities: client_channel.capabilities.clone(),
            log_level: client_channel.log_level.clone(),
            passed_on: client_channel.passed_on.clone(),
        });
        let errand = ForwardedCall {
            request_id: request.id.clone(),
            caller: request.caller.clone(),
            client,
            work,
            trace,
        };
        let mut frames = self
            .open(id, [wire::json_frame(wire::ERRAND, &errand), wire::frame(wire::LAST, &body)].concat())
            .await?;
        let (mut response, mut questions) = (Response::new(Bytes::new()), JoinSet::new());
        loop {
            match next_frame(&mut frames).await? {
                (wire::ASIDE, said) => wire::parse(&said)
                    .into_iter()
                    .for_each(|said| self.pass_on(said, request, &mut questions)),
                (wire::HEAD, head) => {
                    let head: Head = wire::parse(&head)?;
                    *response.status_mut() = StatusCode::from_u16(head.status).map_err(io::Error::other)?;
                    let header = |(name, value)| {
                        Some((HeaderName::try_from(name).ok()?, HeaderValue::try_from(value).ok()?))
                    };
                    response.headers_mut().extend(head.headers.into_iter().filter_map(header));
                    if head.is_stream {
                        return Ok(Answer { response, stream: Some(parts_of(frames)) });
                    }
                }
                (wire::LAST, body) => {
                    // Only a connection whose answer was read to its end is used again.
                    tokio::spawn(async move { next_frame(&mut frames).await });
                    return Ok(Answer { response: response.map(|_| body), stream: None });
                }
                (wire::ERROR, error) => {
                    return Err(Undelivered::Refused(wire::parse::<CarriedError>(&error)?.into()));
                }
                (wire::MOVED, _) => return Err(Undelivered::NotTaken("it no longer runs the mod".into())),
                _ => {}
            }
        }
    }

    /// Fails with why this host cannot reach it.
    pub async fn probe(&self) -> Result<(), String> {
        let request = self.request(Method::GET, "").map_err(|error| error.message)?;
        let response = request.timeout(SILENCE).send().await.map_err(|error| with_causes(&error))?;
        match response.status() {
            StatusCode::NO_CONTENT => Ok(()),
            status => Err(format!("{} answers {status}, so it is not that host", response.url())),
        }
    }

    async fn open(&self, id: &ModId, call: Vec<u8>) -> Result<Frames, Undelivered> {
        let request = self.request(Method::POST, &format!("calls/{id}"));
        let request = request.map_err(|error| Undelivered::NotTaken(error.message))?;
        match timeout(SILENCE, request.body(call).send()).await.map_err(|_| Undelivered::Lost)? {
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

    fn pass_on(self: &Arc<Self>, said: Said, request: &Request, questions: &mut JoinSet<Option<()>>) {
        let aside = match said {
            Said::Progress(progress) => ClientMessage::Progress(progress),
            Said::Log(line) => ClientMessage::Log(line),
            Said::Question { token, method, params } => {
                let ((answer, answered), host) = (oneshot::channel(), Arc::clone(self));
                questions.spawn(async move {
                    let answer: Option<Result<_, _>> = answered.await.ok();
                    let answer = answer.map(|answer| answer.map_err(|fault| CarriedFault::from(&fault)));
                    let request = host.request(Method::POST, &format!("answers/{token}")).ok()?;
                    request.json(&answer).timeout(SILENCE).send().await.ok().map(drop)
                });
                ClientMessage::Question { method, params, answer }
            }
        };
        _ = request
            .client_channel
            .as_ref()
            .map(|client_channel| client_channel.client_messages.try_send(aside));
    }
}

/// A proxy can answer with any 5xx after it has passed a call on. A host that turns one away says when to retry.
fn may_have_passed_on(status: StatusCode, headers: &HeaderMap) -> bool {
    status.is_server_error()
        && !(status == StatusCode::SERVICE_UNAVAILABLE && headers.contains_key(RETRY_AFTER))
}

async fn next_frame(frames: &mut Frames) -> io::Result<(u8, Bytes)> {
    timeout(SILENCE, wire::read_frame(frames)).await?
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
