//! One end of a two-way JSON-RPC connection.
//!
//! The reader never waits for a handler or for the writer, so a handler can call back without deadlock.
//! Frames, the outgoing queue and the unanswered requests are all bounded.

mod deadlines;
mod frames;
mod inbound;
mod outbox;
mod outline;
mod reader;
mod socket;

use std::{
    any::Any,
    io,
    pin::pin,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed},
    },
};

use bytes::Bytes;
use foldhash::HashMap;
pub use frames::{LineError, LineReader};
pub use inbound::{Answer, Cost, Handler, Responder};
pub use jsonrpsee_types::ErrorObjectOwned as Fault;
use parking_lot::Mutex;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;
pub use socket::{enlarge_send_buffer, split_socket};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    sync::{Notify, oneshot},
    time::{Instant, timeout_at},
};
use tokio_util::sync::CancellationToken;

use self::{frames::encode_request, inbound::Inbound, outbox::Outbox};
use crate::{contract::method, messages::Progress, storage::FIRST_TRANSACTIONAL_ID, trace::TraceParent};

/// A handle for sending. Clones share the connection, which [`Peer::run`] drives.
#[derive(Clone)]
pub struct Peer(Arc<Shared>);

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// The longest line, in either direction.
    pub message_bytes: usize,
    /// Past this count, or past `open_request_bytes`, the other side's requests are refused.
    pub open_requests: usize,
    pub open_request_bytes: usize,
    /// How many of them are served at once. Lower it only where handlers never call back.
    pub running_requests: usize,
}

impl Limits {
    /// No limits. A mod uses this, since its host already bounds what it sends.
    pub const NONE: Self = Self {
        message_bytes: usize::MAX,
        open_requests: usize::MAX,
        open_request_bytes: usize::MAX,
        running_requests: usize::MAX,
    };
}

/// How a protocol says that a request is no longer wanted.
#[derive(Clone, Copy, Debug)]
pub struct Cancellation {
    pub method: &'static str,
    /// The parameter that holds the request's id.
    pub field: &'static str,
}

/// Links an outgoing call to its caller, for logs and progress reports.
pub trait CallContext: Any + Send + Sync {
    fn request_id(&self) -> &str;

    fn is_transactional(&self) -> bool {
        false
    }

    /// Runs on the reader, so it must not block.
    fn progress(&self, progress: Progress);
}

#[derive(Debug, thiserror::Error)]
pub enum CallError {
    #[error("{}", .0.message())]
    Remote(Fault),
    #[error("the message is malformed: {0}")]
    Malformed(String),
    #[error("the message is longer than the limit of {0} bytes")]
    TooLarge(usize),
    #[error("the answer is longer than the limit of {0} bytes")]
    AnswerTooLarge(usize),
    /// The connection had already ended.
    #[error("the connection is closed")]
    NotSent,
    /// The connection ended, and the other side cannot have read the whole request.
    #[error("the connection closed before the request arrived")]
    Unread,
    /// The connection ended, and the other side may have acted on the request.
    #[error("the connection closed before the answer came")]
    Lost,
    /// The deadline passed, and the request was cancelled.
    #[error("no answer came in time")]
    Late,
}

/// Why a connection ended.
#[derive(Debug, thiserror::Error)]
pub enum Closed {
    #[error("closed its socket")]
    Hangup,
    #[error("sent a line that is no JSON-RPC 2.0 message ({why})")]
    NotJsonRpc { why: String, line: Bytes },
    #[error("sent a message longer than the limit of {0} bytes")]
    TooLong(usize),
    #[error("kept sending requests without reading the answers")]
    NotReading,
}

struct Shared {
    cancellation: Cancellation,
    outbox: Outbox,
    inbound: Inbound,
    calls: Mutex<Calls>,
    sweep_moved: Notify,
    next_id: AtomicU64,
    lines_received: AtomicU64,
    max_message_bytes: AtomicUsize,
    attaches: AtomicBool,
    /// A request that starts on the reader must not overtake what a notification before it has set off.
    may_have_woken_tasks: AtomicBool,
    current_span: OnceLock<fn() -> Option<TraceParent>>,
    /// Written only under the lock of `calls`.
    closed: AtomicBool,
}

/// How a request is sent.
#[derive(Clone, Copy, Debug, Default)]
pub struct Sending {
    /// The span that it is part of.
    pub trace: Option<TraceParent>,
    pub deadline: Option<Instant>,
    /// From [`Peer::reserve_id`].
    pub id: Option<u64>,
}

/// A request's answer.
#[derive(Debug, Default)]
pub struct Reply {
    /// The request's id, which also identifies any stream that it began.
    pub id: u64,
    /// The result, as JSON text.
    pub result: Bytes,
    pub attached: Option<Bytes>,
}

#[derive(Default)]
struct Calls {
    open: HashMap<u64, PendingCall>,
    /// No open call has an earlier deadline.
    next_sweep: Option<Instant>,
}

struct PendingCall {
    answer: oneshot::Sender<Result<Reply, CallError>>,
    /// Where the request's line ends in the outgoing stream.
    end: u64,
    deadline: Option<Instant>,
    context: Option<Arc<dyn CallContext>>,
    /// Created on the first [`Peer::abandonment_of`] for this call.
    abandoned: Option<CancellationToken>,
}

impl Peer {
    pub fn new(limits: Limits) -> Self {
        Self::cancelling_by(Cancellation { method: method::CANCEL, field: "id" }, limits)
    }

    /// A peer for another line-delimited JSON-RPC protocol, such as MCP, which has its own cancel method.
    pub fn cancelling_by(cancellation: Cancellation, limits: Limits) -> Self {
        Self(Arc::new(Shared {
            cancellation,
            outbox: Outbox::default(),
            inbound: Inbound::new(limits),
            calls: Mutex::default(),
            sweep_moved: Notify::new(),
            next_id: AtomicU64::new(1),
            lines_received: AtomicU64::new(0),
            max_message_bytes: AtomicUsize::new(limits.message_bytes),
            attaches: AtomicBool::new(false),
            may_have_woken_tasks: AtomicBool::new(false),
            current_span: OnceLock::new(),
            closed: AtomicBool::new(false),
        }))
    }

    /// Reads and writes until the connection ends. Then, or when dropped, it fails every call still open.
    pub async fn run(
        &self,
        reader: impl AsyncRead + Unpin,
        writer: impl AsyncWrite + Unpin,
        handler: &dyn Handler,
    ) -> Closed {
        let mut closing = CloseOnDrop { peer: self, tail_unread: false };
        let mut reading = pin!(self.read(reader, handler));
        let exchanging = async {
            tokio::select! {
                read = &mut reading => read,
                error = self.0.outbox.write_to(writer, || self.is_busy()) => {
                    closing.tail_unread = error.kind() == io::ErrorKind::ConnectionReset;
                    // Answers that were sent before the other side went are still to be read.
                    reading.await
                }
            }
        };
        let read = tokio::select! {
            biased;
            never = self.end_late_calls() => match never {},
            read = exchanging => read,
        };
        read.unwrap_or_else(|error| {
            closing.tail_unread |= error.kind() == io::ErrorKind::ConnectionReset;
            Closed::Hangup
        })
    }

    /// Sends a request and returns its result as JSON text. Dropping the future sends `$/cancel`.
    pub async fn call<P: Serialize + ?Sized>(
        &self,
        method: &str,
        params: &P,
        context: Option<Arc<dyn CallContext>>,
    ) -> Result<Bytes, CallError> {
        self.exchange(method, params, None, context).await.map(|reply| reply.result)
    }

    /// [`Peer::call`], with the whole reply. Attach bytes only if the peer [`attaches`](Peer::attaches).
    pub async fn exchange<P: Serialize + ?Sized>(
        &self,
        method: &str,
        params: &P,
        attached: Option<&Bytes>,
        context: Option<Arc<dyn CallContext>>,
    ) -> Result<Reply, CallError> {
        let trace = self.0.current_span.get().and_then(|current| current());
        self.exchange_in(Sending { trace, ..Sending::default() }, method, params, attached, context).await
    }

    /// The id for a request that is not transactional, for a caller that must know it beforehand.
    pub fn reserve_id(&self) -> u64 {
        self.0.next_id.fetch_add(1, Relaxed)
    }

    /// [`Peer::exchange`], with options.
    pub async fn exchange_in<P: Serialize + ?Sized>(
        &self,
        Sending { trace, deadline, id }: Sending,
        method: &str,
        params: &P,
        attached: Option<&Bytes>,
        mut context: Option<Arc<dyn CallContext>>,
    ) -> Result<Reply, CallError> {
        let is_transactional = context.as_ref().is_some_and(|context| context.is_transactional());
        let id = id
            .unwrap_or_else(|| self.reserve_id() + if is_transactional { FIRST_TRANSACTIONAL_ID } else { 0 });
        let mut line = encode_request(Some(id), method, params, self.max_message_bytes())?;
        if let Some(trace) = trace {
            frames::add_trace(&mut line, trace, self.max_message_bytes());
        }
        if let Some(attached) = attached {
            frames::announce(&mut line, attached, self.max_message_bytes())?;
        }
        let (answer, answered) = oneshot::channel();
        loop {
            {
                let mut calls = self.0.calls.lock();
                if self.is_closed() {
                    return Err(CallError::NotSent);
                }
                if let Some(end) = self.0.outbox.offer(&line, attached) {
                    let context = context.take();
                    calls.open.insert(id, PendingCall { answer, end, deadline, context, abandoned: None });
                    if let Some(deadline) = deadline {
                        self.note_deadline(&mut calls, deadline);
                    }
                    break;
                }
            }
            let room = self.0.outbox.room();
            match deadline {
                Some(deadline) => Box::pin(timeout_at(deadline, room)).await.map_err(|_| CallError::Late)?,
                None => Box::pin(room).await,
            }
        }
        drop(line);
        let cancel_on_drop = CancelOnDrop { peer: self, id };
        let outcome = answered.await.unwrap_or(Err(CallError::Lost));
        std::mem::forget(cancel_on_drop);
        outcome
    }

    /// Sends `$/cancel`, whether or not the request has been answered: the answer may have begun a stream.
    pub fn cancel(&self, id: u64) {
        let call = self.0.calls.lock().open.remove(&id);
        self.announce_cancel(id, call.and_then(|call| call.abandoned));
    }

    fn announce_cancel(&self, id: u64, abandoned: Option<CancellationToken>) {
        if let Some(abandoned) = abandoned {
            abandoned.cancel();
        }
        let Cancellation { method, field } = self.0.cancellation;
        self.notify(method, &serde_json::json!({ field: id }));
    }

    /// [`Peer::call`], with the result parsed.
    pub async fn ask<R: DeserializeOwned>(
        &self,
        method: &str,
        params: &impl Serialize,
    ) -> Result<R, CallError> {
        let result = self.call(method, params, None).await?;
        serde_json::from_slice(&result).map_err(|error| CallError::Malformed(error.to_string()))
    }

    /// Queues a notification ahead of any later request. False if it is too long, or the other side stopped reading.
    pub fn notify(&self, method: &str, params: &(impl Serialize + ?Sized)) -> bool {
        encode_request(None, method, params, self.max_message_bytes())
            .is_ok_and(|line| self.0.outbox.force(&line))
    }

    /// [`Peer::notify`], for a notification that may not be lost, and that waits for room instead.
    pub async fn notify_waiting(&self, method: &str, params: &(impl Serialize + ?Sized)) {
        if let Ok(line) = encode_request(None, method, params, self.max_message_bytes()) {
            self.0.outbox.send(&line, None).await;
        }
    }

    /// Fires if this side cancels a call that is still open: the one with this JSON-RPC id or this `requestId`.
    pub fn abandonment_of(&self, parent: &Value) -> Option<CancellationToken> {
        let calls = &mut self.0.calls.lock().open;
        let call = match parent.as_str() {
            Some(name) => calls
                .values_mut()
                .find(|call| call.context.as_ref().is_some_and(|context| context.request_id() == name)),
            None => calls.get_mut(&parent.as_u64()?),
        };
        Some(call?.abandoned.get_or_insert_default().clone())
    }

    /// Reports on a request that this side is serving. It is dropped when the queue is full.
    pub fn report_progress(&self, id: u64, progress: &Progress) {
        #[derive(Serialize)]
        struct Report<'a> {
            id: u64,
            #[serde(flatten)]
            progress: &'a Progress,
        }

        if let Ok(line) =
            encode_request(None, method::PROGRESS, &Report { id, progress }, self.max_message_bytes())
        {
            self.0.outbox.offer(&line, None);
        }
    }

    /// Whether one of this side's calls is still open.
    pub fn is_open(&self, id: u64) -> bool {
        self.0.calls.lock().open.contains_key(&id)
    }

    /// The context of one of this side's calls that is still open.
    pub fn context_of(&self, id: u64) -> Option<Arc<dyn CallContext>> {
        self.0.calls.lock().open.get(&id)?.context.clone()
    }

    /// The same, if it is a `T`.
    pub fn context_as<T: CallContext>(&self, id: u64) -> Option<Arc<T>> {
        (self.context_of(id)? as Arc<dyn Any + Send + Sync>).downcast().ok()
    }

    /// Counts the lines read, which shows whether the other side is alive.
    pub fn lines_received(&self) -> u64 {
        self.0.lines_received.load(Relaxed)
    }

    pub fn is_closed(&self) -> bool {
        self.0.closed.load(Relaxed)
    }

    /// Adopts the other side's limit for what this side sends.
    pub fn limit_outgoing(&self, message_bytes: usize) {
        self.0.max_message_bytes.store(message_bytes, Relaxed);
    }

    /// Call it once both sides have listed the feature.
    pub fn agree_on_attachments(&self) {
        self.0.attaches.store(true, Relaxed);
    }

    /// From now on, each request carries the span that `current` returns as its `traceparent`.
    pub fn agree_on_traces(&self, current: fn() -> Option<TraceParent>) {
        _ = self.0.current_span.set(current);
    }

    pub fn traces(&self) -> bool {
        self.0.current_span.get().is_some()
    }

    pub fn attaches(&self) -> bool {
        self.0.attaches.load(Relaxed)
    }

    fn is_busy(&self) -> bool {
        let calls = self.0.calls.lock().open.len();
        calls + self.0.inbound.count() > 1
    }

    fn max_message_bytes(&self) -> usize {
        self.0.max_message_bytes.load(Relaxed)
    }

    /// An answer to a call that was cancelled, or never made, is dropped.
    fn complete(&self, id: u64, outcome: Result<Reply, CallError>) {
        let call = self.0.calls.lock().open.remove(&id);
        if let Some(call) = call {
            _ = call.answer.send(outcome);
        }
    }
}

struct CancelOnDrop<'a> {
    peer: &'a Peer,
    id: u64,
}

impl Drop for CancelOnDrop<'_> {
    fn drop(&mut self) {
        self.peer.cancel(self.id);
    }
}

struct CloseOnDrop<'a> {
    peer: &'a Peer,
    /// A Unix socket is reset only when it is closed with bytes unread, so the last line written never arrived whole.
    tail_unread: bool,
}

impl Drop for CloseOnDrop<'_> {
    fn drop(&mut self) {
        let shared = &self.peer.0;
        let mut calls = shared.calls.lock();
        shared.closed.store(true, Relaxed);
        let may_be_read = shared.outbox.close().saturating_sub(self.tail_unread.into());
        for (_, call) in calls.open.drain() {
            _ = call.answer.send(Err(if call.end > may_be_read {
                CallError::Unread
            } else {
                CallError::Lost
            }));
        }
        shared.inbound.cancel_all();
    }
}
