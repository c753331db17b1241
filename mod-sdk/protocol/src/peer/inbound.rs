//! Requests and notifications from the other side.

use std::{
    panic::AssertUnwindSafe,
    sync::{Arc, atomic::Ordering::Relaxed},
};

use bytes::Bytes;
use foldhash::HashMap;
use futures_util::{FutureExt, future::BoxFuture};
use jsonrpsee_types::{
    ErrorObjectOwned, Id, TwoPointZero,
    error::{OVERSIZED_RESPONSE_CODE, OVERSIZED_RESPONSE_MSG},
};
use parking_lot::Mutex;
use serde::Serialize;
use serde_json::value::RawValue;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use super::{
    CallError, Closed, Limits, Peer,
    frames::{Envelope, announce, encode},
};
use crate::{
    contract::{code, fault, method},
    messages::Progress,
    trace::TraceParent,
};

/// Bulky requests are served one at a time, so fewer of them may wait.
const BULKY_FACTOR: usize = 4;

/// Serves the other side's messages. Both methods run on the reader, in arrival order, so neither may block.
pub trait Handler: Send + Sync + 'static {
    /// The future is spawned and never aborted. It should watch [`Responder::cancelled`] if it can stop early.
    fn request(&self, method: &str, params: &str, responder: Responder) -> BoxFuture<'static, Answer>;

    fn notification(&self, method: &str, params: &str);

    fn cost(&self, _method: &str) -> Cost {
        Cost::Brief
    }

    /// Whether a request's future is first polled on the reader, which spares most a task. It is for a runtime with
    /// one thread, where a future that blocks stops the reader anyway.
    fn starts_on_reader(&self) -> bool {
        false
    }

    /// Called first with a line that is not a message. Returns the message that it was meant to be.
    fn repair(&self, _line: &[u8]) -> Option<Bytes> {
        None
    }

    /// Called with text that is not a message. Returning false ends the connection.
    fn takes_stray_text(&self, _text: &[u8]) -> bool {
        false
    }
}

/// What serving a request takes, which decides how many are served at once.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Cost {
    /// As many as [`Limits::running_requests`].
    Brief,
    /// It may take as much memory as the longest message, or more. One is served at a time.
    Bulky,
    /// It waits for others, so it must not keep them waiting.
    Slow,
}

/// Builds the answer to one request.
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
    continuation: Option<BoxFuture<'static, ()>>,
}

impl Answer {
    fn new(line: Vec<u8>) -> Self {
        Self { line, attached: None, once_written: None, continuation: None }
    }

    /// Parses the whole answer, so keep it off the hot path.
    pub fn is_error(&self) -> bool {
        Envelope::parse(&self.line).is_ok_and(|envelope| envelope.error.is_some())
    }

    /// Runs `step` after this answer has been written. Use it for what must not overtake the answer, such as exiting.
    #[must_use]
    pub fn once_written(self, step: impl FnOnce() + Send + 'static) -> Self {
        Self { once_written: Some(Box::new(step)), ..self }
    }

    /// Keeps the request open after its answer while `continuation` runs, so that it can still be cancelled.
    #[must_use]
    pub fn followed_by(self, continuation: BoxFuture<'static, ()>) -> Self {
        Self { continuation: Some(continuation), ..self }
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

    /// The span that the request was made in, if this side has [agreed](Peer::agree_on_traces) on traces.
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
        self.encode(outcome, attached).unwrap_or_else(|why| self.unsendable(&why))
    }

    /// [`Responder::answer`] for `activate`, `deactivate` and a [`ValueRequest`](crate::messages::ValueRequest).
    /// On the wire, these report a result that is too large as -32008 instead of [`code::TOO_LARGE`].
    pub fn answer_or_oversized<T: Serialize>(self, outcome: Result<T, ErrorObjectOwned>) -> Answer {
        self.encode(outcome, None).unwrap_or_else(|why| {
            let CallError::TooLarge(limit) = why else { return self.unsendable(&why) };
            let data = Some(format!("Exceeded max limit of {limit}"));
            let error = ErrorObjectOwned::owned(OVERSIZED_RESPONSE_CODE, OVERSIZED_RESPONSE_MSG, data);
            Answer::new(refusal(&self.id, error))
        })
    }

    pub fn refuse(self, error: ErrorObjectOwned) -> BoxFuture<'static, Answer> {
        std::future::ready(self.answer::<()>(Err(error))).boxed()
    }

    fn encode<T: Serialize>(
        &self,
        outcome: Result<T, ErrorObjectOwned>,
        attached: Option<Bytes>,
    ) -> Result<Answer, CallError> {
        #[derive(Serialize)]
        struct Success<'a, T> {
            jsonrpc: TwoPointZero,
            id: &'a Id<'a>,
            result: T,
        }

        let mut line = match outcome {
            Ok(result) => encode(&Success { jsonrpc: TwoPointZero, id: &self.id, result }, self.max_bytes),
            Err(error) => encode(&Failure { jsonrpc: TwoPointZero, id: &self.id, error }, self.max_bytes),
        }?;
        if let Some(attached) = &attached {
            announce(&mut line, attached, self.max_bytes)?;
        }
        Ok(Answer { attached, ..Answer::new(line) })
    }

    fn unsendable(&self, why: &CallError) -> Answer {
        let code = if matches!(why, CallError::TooLarge(_)) { code::TOO_LARGE } else { code::FAILED };
        Answer::new(refusal(&self.id, fault(code, format!("the answer could not be sent: {why}"))))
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
    permits: Semaphore,
    bulky_permit: Semaphore,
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
        let permits = Semaphore::new(limits.running_requests.min(Semaphore::MAX_PERMITS));
        Self {
            limits,
            ended: CancellationToken::new(),
            serving: Mutex::default(),
            permits,
            bulky_permit: Semaphore::new(1),
        }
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
    /// Acts on one line without waiting for anything, or returns how many attached bytes it needs first. `at_hand` gives
    /// that many, if they have come.
    pub(super) fn receive(
        &self,
        line: &Bytes,
        at_hand: &mut dyn FnMut(usize) -> Option<Bytes>,
        handler: &dyn Handler,
    ) -> Result<Option<usize>, Closed> {
        if line.trim_ascii().is_empty() {
            return Ok(None);
        }
        let envelope = match Envelope::parse(line) {
            Ok(envelope) => envelope,
            Err((why, quoted)) => {
                return match handler.repair(line).filter(|message| Envelope::parse(message).is_ok()) {
                    Some(message) => self.receive(&message, at_hand, handler),
                    None if handler.takes_stray_text(line) => Ok(None),
                    None => Err(Closed::NotJsonRpc { why, line: quoted }),
                };
            }
        };
        let mut attached = None;
        if let Some(count) = envelope.attached.filter(|_| self.attaches()) {
            let why = "`attached` is not a number of bytes";
            let count = count
                .get()
                .parse()
                .map_err(|_| Closed::NotJsonRpc { why: why.into(), line: Bytes::new() })?;
            let Some(bytes) = at_hand(count) else { return Ok(Some(count)) };
            attached = Some(bytes);
        }
        let params = envelope.params.map_or("{}", RawValue::get);
        match (envelope.method.as_deref(), envelope.id.filter(|id| id.get() != "null")) {
            (Some(method), Some(id)) => self.serve(id, method, params, attached, handler)?,
            (Some(method), None) => {
                self.handle_notification(method, params, handler);
                self.0.may_have_woken_tasks.store(handler.starts_on_reader(), Relaxed);
            }
            (None, id) => {
                if let Some(id) =
                    id.and_then(|id| id.get().trim_matches('"').trim_end_matches(".0").parse().ok())
                {
                    self.complete(
                        id,
                        envelope.outcome(line).map(|result| super::Reply { id, result, attached }),
                    );
                }
            }
        }
        Ok(None)
    }

    pub(super) fn refuse_long(&self, envelope: &Envelope<'_>, limit: usize) -> Result<(), Closed> {
        match (&envelope.method, envelope.id.filter(|id| id.get() != "null")) {
            (Some(_), Some(id)) => {
                return self.refuse_now(id, code::TOO_LARGE, &CallError::TooLarge(limit).to_string());
            }
            (None, Some(id)) => id
                .get()
                .parse()
                .into_iter()
                .for_each(|id| self.complete(id, Err(CallError::AnswerTooLarge(limit)))),
            (_, None) => {}
        }
        Ok(())
    }

    fn refuse_now(&self, id: &RawValue, code: i32, message: &str) -> Result<(), Closed> {
        if self.0.outbox.force(&refusal(id, fault(code, message))) { Ok(()) } else { Err(Closed::NotReading) }
    }

    fn handle_notification(&self, method: &str, params: &str, handler: &dyn Handler) {
        let id_in = |field: &str| {
            let params: HashMap<&str, &RawValue> = serde_json::from_str(params).ok()?;
            serde_json::from_str(params.get(field)?.get()).ok().map(Id::into_owned)
        };
        match method {
            _ if method == self.0.cancellation.method => {
                let id = id_in(self.0.cancellation.field);
                let token = id.and_then(|id| self.0.inbound.serving.lock().cancellations.get(&id).cloned());
                if let Some(token) = token {
                    token.cancel();
                }
            }
            method::PROGRESS => {
                let context = id_in("id").and_then(|id| self.context_of(*id.as_number()?));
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
        let refuse = |code, message| self.refuse_now(raw_id, code, message);
        // Numbers are tried first: `Id` is an untagged enum, which formats an error for each variant that fails.
        let number = raw_id.get().parse().map(Id::Number);
        let Ok(id) = number.or_else(|_| serde_json::from_str(raw_id.get()).map(Id::into_owned)) else {
            return refuse(code::INVALID_REQUEST, "an id is a string or a whole number from 0 up");
        };
        let bytes = raw_id.get().len() + params.len() + attached.as_ref().map_or(0, Bytes::len);
        let cost = handler.cost(method);
        let bytes = if cost == Cost::Bulky { bytes * BULKY_FACTOR } else { bytes };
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
        let shared = Arc::clone(&self.0);
        let mut serving = Box::pin(async move {
            // The permit is kept until the answer is queued, which bounds the answers that wait in memory.
            let _permit = match cost {
                Cost::Brief if shared.inbound.limits.running_requests == usize::MAX => None,
                Cost::Brief => Some(shared.inbound.permits.acquire().await),
                Cost::Bulky => Some(shared.inbound.bulky_permit.acquire().await),
                Cost::Slow => None,
            };
            let Answer { line, attached, once_written, continuation } = AssertUnwindSafe(answering)
                .catch_unwind()
                .await
                .unwrap_or_else(|_| Answer::new(refusal(&id, fault(code::FAILED, "the handler panicked"))));
            if !cancelled.is_cancelled() {
                shared.outbox.send(&line, attached.as_ref()).await;
            }
            drop((line, attached));
            if let Some(continuation) = continuation {
                continuation.await;
            }
            shared.inbound.release(&id, bytes);
            if let Some(step) = once_written {
                shared.outbox.flushed().await;
                step();
            }
        });
        if !handler.starts_on_reader() || serving.as_mut().now_or_never().is_none() {
            tokio::spawn(serving);
        }
        Ok(())
    }
}
