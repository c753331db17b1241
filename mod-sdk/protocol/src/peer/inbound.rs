//! Requests and notifications from the other side.

use std::{collections::HashMap, panic::AssertUnwindSafe, sync::Arc};

use bytes::Bytes;
use futures_util::{FutureExt, future::BoxFuture};
use jsonrpsee::{
    core::server::{ConnectionId, Extensions, MethodCallback, Methods},
    types::{ErrorObjectOwned, Id, Params, TwoPointZero},
};
use parking_lot::Mutex;
use serde::Serialize;
use serde_json::value::RawValue;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use super::{
    CallError, Closed, Limits, Peer,
    frames::{Envelope, encode},
};
use crate::{
    contract::{code, fault, method},
    messages::Progress,
    text::excerpt,
    trace::TraceParent,
};

/// Serves the other side's messages. Both methods run on the reader, in arrival order, so neither may block.
pub trait Handler: Send + Sync + 'static {
    /// The future runs as a task of its own, to its end: it decides what [`Responder::cancelled`] means for it.
    fn request(&self, method: &str, params: &str, responder: Responder) -> BoxFuture<'static, Answer>;

    fn notification(&self, method: &str, params: &str);

    /// Whether such a request waits for others, and so takes no turn among [`Limits::running_requests`].
    fn is_slow(&self, _method: &str) -> bool {
        false
    }

    /// Is offered text that is no message. Unless it takes it, the connection ends.
    fn takes_stray_text(&self, _text: &[u8]) -> bool {
        false
    }
}

/// The means to answer one request.
pub struct Responder {
    id: Id<'static>,
    max_bytes: usize,
    cancelled: CancellationToken,
    attached: Option<Bytes>,
    trace: Option<TraceParent>,
}

/// A serialised response.
pub struct Answer {
    line: Vec<u8>,
    attached: Option<Bytes>,
    once_written: Option<Box<dyn FnOnce() + Send>>,
    sequel: Option<BoxFuture<'static, ()>>,
}

impl Answer {
    fn new(line: Vec<u8>) -> Self {
        Self { line, attached: None, once_written: None, sequel: None }
    }

    /// It reads the whole answer, so it is not for every call.
    pub fn is_error(&self) -> bool {
        Envelope::parse(&self.line).is_ok_and(|envelope| envelope.error.is_some())
    }

    /// For a step that must not overtake this answer, such as exiting.
    #[must_use]
    pub fn once_written(self, step: impl FnOnce() + Send + 'static) -> Self {
        Self { once_written: Some(Box::new(step)), ..self }
    }

    /// Keeps the request open after its answer while `sequel` runs, so that it can still be cancelled.
    #[must_use]
    pub fn followed_by(self, sequel: BoxFuture<'static, ()>) -> Self {
        Self { sequel: Some(sequel), ..self }
    }
}

impl Responder {
    /// The request's JSON-RPC id, if it is a number.
    pub fn id(&self) -> Option<u64> {
        self.id.as_number().copied()
    }

    /// The bytes that came after the request.
    pub fn take_attached(&mut self) -> Option<Bytes> {
        self.attached.take()
    }

    /// The span that the request was made in, if this side has [agreed](Peer::agree_on_traces) to look.
    pub fn trace(&self) -> Option<TraceParent> {
        self.trace
    }

    /// The longest answer that can be sent.
    pub fn max_bytes(&self) -> usize {
        self.max_bytes
    }

    /// Fires when the other side cancels the request or the connection ends.
    pub fn cancelled(&self) -> &CancellationToken {
        &self.cancelled
    }

    /// A result too large to send becomes an error, so that it fails its own call and not the connection.
    pub fn answer<T: Serialize>(self, outcome: Result<T, ErrorObjectOwned>) -> Answer {
        self.answer_attaching(outcome, None)
    }

    /// Attach bytes only if the peer [`attaches`](Peer::attaches).
    pub fn answer_attaching<T: Serialize>(
        self,
        outcome: Result<T, ErrorObjectOwned>,
        attached: Option<Bytes>,
    ) -> Answer {
        #[derive(Serialize)]
        struct Success<'a, T> {
            jsonrpc: TwoPointZero,
            id: &'a Id<'a>,
            result: T,
        }

        let encoded = match outcome {
            Ok(result) => encode(&Success { jsonrpc: TwoPointZero, id: &self.id, result }, self.max_bytes),
            Err(error) => encode(&Failure { jsonrpc: TwoPointZero, id: &self.id, error }, self.max_bytes),
        };
        let answer = encoded.and_then(|mut line| {
            attached
                .iter()
                .try_for_each(|attached| super::frames::announce(&mut line, attached, self.max_bytes))?;
            Ok(Answer { attached, ..Answer::new(line) })
        });
        answer.unwrap_or_else(|why| {
            let code = if matches!(why, CallError::TooLarge(_)) { code::TOO_LARGE } else { code::FAILED };
            Answer::new(refusal(&self.id, fault(code, format!("the answer could not be sent: {why}"))))
        })
    }

    pub fn refuse(self, error: ErrorObjectOwned) -> BoxFuture<'static, Answer> {
        std::future::ready(self.answer::<()>(Err(error))).boxed()
    }

    /// Answers from a `jsonrpsee` method table, or with "method not found".
    pub fn dispatch(self, methods: &Methods, method: &str, params: &str) -> BoxFuture<'static, Answer> {
        let Some(MethodCallback::Async(callback)) = methods.method(method) else {
            return self
                .refuse(fault(code::METHOD_NOT_FOUND, format!("there is no method `{}`", excerpt(method))));
        };
        let params = Params::new(Some(params)).into_owned();
        callback(self.id, params, ConnectionId(0), self.max_bytes, Extensions::new())
            .map(|response| Answer::new(Box::<str>::from(response.into_json()).into_boxed_bytes().into()))
            .boxed()
    }
}

#[derive(Serialize)]
struct Failure<'a, I: ?Sized> {
    jsonrpc: TwoPointZero,
    id: &'a I,
    error: ErrorObjectOwned,
}

fn refusal<I: Serialize + ?Sized>(id: &I, error: ErrorObjectOwned) -> Vec<u8> {
    // An id and a short error always serialise.
    encode(&Failure { jsonrpc: TwoPointZero, id, error }, usize::MAX).unwrap_or_default()
}

/// The requests that are being served.
pub(super) struct Inbound {
    pub limits: Limits,
    /// The parent of every request's token, including one that a reused id has pushed out of the map.
    ended: CancellationToken,
    serving: Mutex<Serving>,
    turns: Semaphore,
}

#[derive(Default)]
struct Serving {
    cancellations: HashMap<Id<'static>, CancellationToken>,
    /// Counted apart from the map, where a reused id would hide a request.
    count: usize,
    bytes: usize,
}

impl Inbound {
    pub fn new(limits: Limits) -> Self {
        let turns = Semaphore::new(limits.running_requests.min(Semaphore::MAX_PERMITS));
        Self { limits, ended: CancellationToken::new(), serving: Mutex::default(), turns }
    }

    pub fn count(&self) -> usize {
        self.serving.lock().count
    }

    pub fn cancel_all(&self) {
        self.ended.cancel();
    }

    fn admit(&self, id: &Id<'static>, bytes: usize) -> Option<CancellationToken> {
        let mut serving = self.serving.lock();
        if serving.count >= self.limits.open_requests || serving.bytes > self.limits.open_request_bytes {
            return None;
        }
        let token = self.ended.child_token();
        serving.cancellations.insert(id.clone(), token.clone());
        serving.count += 1;
        serving.bytes += bytes;
        Some(token)
    }

    fn release(&self, id: &Id<'static>, bytes: usize) {
        let mut serving = self.serving.lock();
        serving.cancellations.remove(id);
        serving.count -= 1;
        serving.bytes -= bytes;
    }
}

impl Peer {
    /// Acts on one line without waiting for anything, or returns how many attached bytes it needs first.
    pub(super) fn receive(
        &self,
        line: &Bytes,
        attached: Option<Bytes>,
        handler: &dyn Handler,
    ) -> Result<Option<usize>, Closed> {
        if line.trim_ascii().is_empty() {
            return Ok(None);
        }
        let envelope = match Envelope::parse(line) {
            Ok(envelope) => envelope,
            Err((why, quoted)) => {
                // Text that was printed with no line break stands before the next message.
                let is_message = |start: &usize| Envelope::parse(&line[*start..]).is_ok();
                let end = memchr::memmem::find(line, b"{\"").filter(is_message).unwrap_or(line.len());
                return match handler.takes_stray_text(&line[..end]) {
                    true => self.receive(&line.slice(end..), attached, handler),
                    false => Err(Closed::NotJsonRpc { why, line: quoted }),
                };
            }
        };
        if let Some(count) = envelope.attached.filter(|_| attached.is_none() && self.attaches()) {
            let why = "`attached` is not a number of bytes";
            return count
                .get()
                .parse()
                .map(Some)
                .map_err(|_| Closed::NotJsonRpc { why: why.into(), line: Bytes::new() });
        }
        let params = envelope.params.map_or("{}", RawValue::get);
        match (envelope.method.as_deref(), envelope.id.filter(|id| id.get() != "null")) {
            (Some(method), Some(id)) => self.serve(id, method, params, attached, handler)?,
            (Some(method), None) => self.take_notice(method, params, handler),
            (None, id) => {
                if let Some(id) = id.and_then(|id| id.get().parse().ok()) {
                    self.complete(
                        id,
                        envelope.outcome(line).map(|result| super::Reply { id, result, attached }),
                    );
                }
            }
        }
        Ok(None)
    }

    fn take_notice(&self, method: &str, params: &str, handler: &dyn Handler) {
        let about = |field: &str| {
            let params: HashMap<&str, &RawValue> = serde_json::from_str(params).ok()?;
            serde_json::from_str(params.get(field)?.get()).ok().map(Id::into_owned)
        };
        match method {
            _ if method == self.0.cancellation.method => {
                let id = about(self.0.cancellation.field);
                let token = id.and_then(|id| self.0.inbound.serving.lock().cancellations.get(&id).cloned());
                token.iter().for_each(CancellationToken::cancel);
            }
            method::PROGRESS => {
                let context = about("id").and_then(|id| self.context_of(*id.as_number()?));
                if let (Some(context), Ok(progress)) = (context, serde_json::from_str::<Progress>(params)) {
                    context.progress(progress);
                }
            }
            _ => handler.notification(method, params),
        }
    }

    fn serve(
        &self,
        raw_id: &RawValue,
        method: &str,
        params: &str,
        attached: Option<Bytes>,
        handler: &dyn Handler,
    ) -> Result<(), Closed> {
        let refuse = |code, message: &str| {
            if self.0.outbox.force(&refusal(raw_id, fault(code, message))) {
                Ok(())
            } else {
                Err(Closed::NotReading)
            }
        };
        // `Id` is an untagged enum, which words an error for each variant that it passes over.
        let number = raw_id.get().parse().map(Id::Number);
        let Ok(id) = number.or_else(|_| serde_json::from_str(raw_id.get()).map(Id::into_owned)) else {
            return refuse(code::INVALID_REQUEST, "an id is a string or a whole number from 0 up");
        };
        let bytes = raw_id.get().len() + params.len() + attached.as_ref().map_or(0, Bytes::len);
        let Some(cancelled) = self.0.inbound.admit(&id, bytes) else {
            return refuse(code::OVERLOADED, "too many requests are unanswered; wait for some answers first");
        };
        let responder = Responder {
            id: id.clone(),
            max_bytes: self.max_message_bytes(),
            cancelled: cancelled.clone(),
            attached,
            trace: self.traces().then(|| TraceParent::in_params(params)).flatten(),
        };
        let answering = handler.request(method, params, responder);
        let (shared, is_slow) = (Arc::clone(&self.0), handler.is_slow(method));
        tokio::spawn(async move {
            // The turn is kept until the answer is queued, which bounds the answers that wait in memory.
            let _turn = if is_slow { None } else { Some(shared.inbound.turns.acquire().await) };
            let Answer { line, attached, once_written, sequel } = AssertUnwindSafe(answering)
                .catch_unwind()
                .await
                .unwrap_or_else(|_| Answer::new(refusal(&id, fault(code::FAILED, "the handler panicked"))));
            if !cancelled.is_cancelled() {
                shared.outbox.send(&line, attached.as_ref()).await;
            }
            drop((line, attached));
            if let Some(sequel) = sequel {
                sequel.await;
            }
            shared.inbound.release(&id, bytes);
            if let Some(step) = once_written {
                shared.outbox.flushed().await;
                step();
            }
        });
        Ok(())
    }
}
