//! The receiving side of a forwarded call, on the host that runs the mod.

use std::{collections::HashMap, io, pin::pin, sync::Arc, time::Duration};

use bytes::Bytes;
use futures_util::{StreamExt, stream, stream::BoxStream};
use modhost_common::{
    error::{Code, Error, Result},
    util::random,
};
use modhost_protocol::{RawJson, peer::Fault};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::{
    io::AsyncRead,
    sync::{mpsc, oneshot},
    time::sleep,
};
use tokio_util::sync::CancellationToken;

use super::forward::{
    wire,
    wire::{CarriedError, CarriedFault, CarriedMessage, Client, ForwardedCall, Head, Work},
};
use crate::{
    dispatch::{
        Dispatcher,
        mod_dispatcher::Availability,
        request::{CallerKey, Request},
        route::{RouteBody, RouteRequest},
    },
    instance::{ClientChannel, ClientMessage},
};

/// How often a host that is working on a call says so.
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(1);

/// An MCP server's questions that have gone to another host's client, by the token of their answer.
#[derive(Default)]
pub(super) struct OpenQuestions(Mutex<HashMap<String, oneshot::Sender<Result<Value, Fault>>>>);

const CLIENT_MESSAGES: usize = 256;

type Frames = mpsc::Sender<Bytes>;

enum Body {
    Whole(Bytes),
    Parts(BoxStream<'static, Result<Bytes>>),
}

impl Dispatcher {
    /// Takes a call from another host, and returns the frames of its answer. Dropping those cancels it, unless it is a
    /// route's write.
    pub async fn take_forwarded(
        self: Arc<Self>,
        id: String,
        mut call: impl AsyncRead + Unpin + Send + 'static,
    ) -> Result<mpsc::Receiver<Bytes>> {
        let read = async {
            let forwarded: ForwardedCall = wire::parse(&wire::read_frame(&mut call).await?.1)?;
            let body = match forwarded.work {
                Work::Upload { .. } => Body::Parts(parts_in(call)),
                _ => Body::Whole(wire::read_frame(&mut call).await?.1),
            };
            io::Result::Ok((forwarded, body))
        };
        let (forwarded, body) = read.await.map_err(|why| Error::invalid_json("the forwarded call", &why))?;
        let (frames, answer) = mpsc::channel(1);
        tokio::spawn(async move {
            let heartbeats = async {
                while frames.send(wire::frame(wire::ALIVE, b"")).await.is_ok() {
                    sleep(HEARTBEAT_INTERVAL).await;
                }
            };
            let is_write = match &forwarded.work {
                Work::Route { method, .. } => !matches!(&**method, "GET" | "HEAD"),
                work => matches!(work, Work::Upload { .. } | Work::Socket(_)),
            };
            let mut answering = pin!(self.answer(&id, forwarded, body, &frames));
            tokio::select! {
                biased;
                () = &mut answering => return,
                () = frames.closed() => {}
                () = heartbeats => {}
            }
            if is_write {
                answering.await;
            }
        });
        Ok(answer)
    }

    /// Takes a client's answer to a question in a forwarded call.
    pub fn take_answer(&self, token: &str, json: &[u8]) {
        let answer = wire::parse::<Option<Result<Value, CarriedFault>>>(json).ok().flatten();
        if let Some((asker, answer)) = self.questions.0.lock().remove(token).zip(answer) {
            _ = asker.send(answer.map_err(Into::into));
        }
    }

    async fn answer(
        &self,
        id: &str,
        ForwardedCall { request_id, caller, address, client, work, trace, is_read_only }: ForwardedCall,
        body: Body,
        frames: &Frames,
    ) {
        let (client_messages, mut messages) = mpsc::channel(CLIENT_MESSAGES);
        let client_channel = client.map(|client: Client| {
            Arc::new(ClientChannel {
                client_messages,
                payer: self.mcp_account.charge(CallerKey::of(&caller, address)),
                has_whole_grant: client.has_whole_grant,
                capabilities: client.capabilities,
                log_level: client.log_level,
                passed_on: client.passed_on,
                roots_edition: client.roots_edition,
                pins: client.pins,
            })
        });
        let mut request = Request::with_id(request_id, caller, address);
        (request.client_channel, request.is_read_only, request.is_forwarded) =
            (client_channel, is_read_only, true);
        let request = Arc::new(request);
        request.continue_trace(trace);
        let answered = CancellationToken::new();
        let passing_on = async {
            loop {
                tokio::select! {
                    biased;
                    Some(charged) = messages.recv() => {
                        let (message, _charge) = *charged;
                        _ = frames.send(self.frame_of(message)).await;
                    }
                    () = answered.cancelled() => return,
                }
            }
        };
        let working = async {
            let _when_done = answered.drop_guard_ref();
            self.work_on(id, &request, work, body, frames).await
        };
        let (outcome, ()) = tokio::join!(working, passing_on);
        let last = match outcome {
            Ok(Some(bytes)) => wire::frame(wire::LAST, &bytes),
            Ok(None) => return,
            Err(error)
                if matches!(error.code, Code::ModUnavailable | Code::ModNotFound) && !self.runs_here(id) =>
            {
                wire::frame(wire::MOVED, b"")
            }
            Err(error) => wire::json_frame(wire::ERROR, &CarriedError::from(&error)),
        };
        _ = frames.send(last).await;
    }

    /// Returns the last bytes, or `None` for a stream that was cut.
    async fn work_on(
        &self,
        id: &str,
        request: &Arc<Request>,
        work: Work,
        body: Body,
        frames: &Frames,
    ) -> Result<Option<Bytes>> {
        let mut permit = self.for_mod(id)?.admit(request)?;
        let (work, body, upload) = match (work, body) {
            (Work::Upload { route, length }, Body::Parts(parts)) => {
                (*route, Bytes::new(), Some(permit.upload(parts, length)))
            }
            (work, Body::Whole(body)) => (work, body, None),
            (work, Body::Parts(_)) => (work, Bytes::new(), None),
        };
        permit.grow(body.len())?;
        let json = || RawJson::from_slice(&body).map_err(|why| Error::invalid_json("the call", &why));
        let result = match work {
            Work::Tool { name } => permit.call_tool(request, &name, json()?).await,
            Work::Relay { method, params } => permit.relay(request, &method, params).await,
            Work::Job { handler, run } => permit.run_job(request, &handler, run, json()?).await,
            Work::Event(event) => permit.deliver_event(request, event, json()?).await,
            Work::Point { name, timeout_ms } => {
                let timeout = Duration::from_millis(timeout_ms);
                let reply = permit.call_point(request, &name, &json()?, timeout).await?;
                Ok(serde_json::to_vec(&reply).unwrap_or_default().into())
            }
            Work::Socket(socket) => Ok(serde_json::to_vec(&permit.call_socket(request, *socket).await?)
                .unwrap_or_default()
                .into()),
            Work::Upload { .. } => Err(Code::InvalidArguments.because("an upload must be for a route")),
            Work::Hook(call) => permit.call_hook(request, call).await,
            Work::Route { method, path, query, headers, foreign_authorization, is_granted } => {
                let headers =
                    headers.iter().map(|(name, value)| (name.as_str(), value.as_bytes().into())).collect();
                let method = method.as_str();
                let path = path.as_str();
                let query = query.as_str();
                let route = RouteRequest {
                    method,
                    path,
                    query,
                    headers,
                    foreign_authorization,
                    body,
                    upload,
                    is_granted,
                };
                return Ok(send_response(permit.call_route(request, route).await?, frames).await);
            }
        };
        result.map(Some)
    }

    fn frame_of(&self, message: ClientMessage) -> Bytes {
        let carried = match message {
            ClientMessage::Progress(progress) => CarriedMessage::Progress(progress),
            ClientMessage::Log(line) => CarriedMessage::Log(line),
            ClientMessage::Question { method, params, answer } => {
                let token = random::hex::<16>();
                let mut open = self.questions.0.lock();
                open.retain(|_, asker| !asker.is_closed());
                open.insert(token.clone(), answer);
                CarriedMessage::Question { token, method, params }
            }
        };
        wire::json_frame(wire::CLIENT_MESSAGE, &carried)
    }

    fn runs_here(&self, id: &str) -> bool {
        self.for_mod(id).is_ok_and(|mod_dispatcher| {
            let view = mod_dispatcher.view();
            !view.is_leaving && !matches!(view.availability, Availability::Elsewhere(_))
        })
    }
}

/// It ends in an error unless its `LAST` frame has come.
fn parts_in(frames: impl AsyncRead + Unpin + Send + 'static) -> BoxStream<'static, Result<Bytes>> {
    let cut = |_| Code::InvalidArguments.because("the body was cut short").fix("send it again");
    stream::try_unfold(Some(frames), move |frames| async move {
        let Some(mut frames) = frames else { return Ok(None) };
        let (kind, part) = wire::read_frame(&mut frames).await.map_err(cut)?;
        Ok(Some((part, (kind != wire::LAST).then_some(frames))))
    })
    .boxed()
}

async fn send_response(response: http::Response<RouteBody>, frames: &Frames) -> Option<Bytes> {
    let (head, body) = response.into_parts();
    let headers =
        head.headers.iter().map(|(name, value)| (name.to_string(), value.as_bytes().into())).collect();
    let topics = if let RouteBody::Topics(topics, _) = &body { Some(topics.clone()) } else { None };
    let head = Head {
        status: head.status.as_u16(),
        headers,
        is_stream: matches!(body, RouteBody::Stream(_)),
        topics,
    };
    frames.send(wire::json_frame(wire::HEAD, &head)).await.ok()?;
    let mut parts = match body {
        RouteBody::Whole(bytes) | RouteBody::Topics(_, bytes) => return Some(bytes),
        RouteBody::Stream(parts) => Box::pin(parts.take_until(frames.closed())),
    };
    while let Some(part) = parts.next().await {
        frames.send(wire::frame(wire::PART, &part.ok()?)).await.ok()?;
    }
    Some(Bytes::new())
}
