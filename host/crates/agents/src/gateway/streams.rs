//! Routes each of the server's messages in a session to the right HTTP response.

use std::{
    collections::{HashMap, VecDeque},
    io,
    pin::Pin,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    task::{Context, Poll},
    time::Instant,
};

use futures_util::Stream;
use parking_lot::Mutex;
use rmcp::{
    Peer, RoleServer,
    model::{
        CancelledNotification, CancelledNotificationParam, ClientJsonRpcMessage, ClientNotification,
        GetExtensions, JsonRpcMessage, RequestId, ServerJsonRpcMessage, ServerNotification,
    },
    transport::{Transport, streamable_http_server::session::ServerSseMessage},
};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::{fleet, session_id::SessionFacts, verbatim::Exchange};

/// How many messages are buffered for a slow client, or for one that has no stream open.
pub(super) const BACKLOG: usize = 256;

/// Marks a notification or a question as being about a request.
#[derive(Clone)]
pub(super) struct About(pub RequestId);

#[derive(Clone)]
pub(super) struct Session {
    pub to_service: mpsc::UnboundedSender<ClientJsonRpcMessage>,
    pub streams: Arc<Mutex<Streams>>,
    pub client: Arc<SessionClient>,
}

/// What a session knows of its client. Each of its requests carries this among its extensions.
#[derive(Default)]
pub(super) struct SessionClient {
    /// Set by `initialize`.
    pub peer: OnceLock<Peer<RoleServer>>,
    /// What the session's id says, kept so that it is read once.
    pub facts: OnceLock<Arc<SessionFacts>>,
    pub log_level: Mutex<Option<String>>,
    /// How often it has said that its roots have changed.
    pub roots_changes: AtomicU64,
}

/// A tool call that `rmcp` does not know of. The session can cancel it until this is dropped.
pub(super) struct DirectCall {
    pub id: RequestId,
    pub client: Arc<SessionClient>,
    pub peer: Peer<RoleServer>,
    pub cancelled: CancellationToken,
    pub streams: Arc<Mutex<Streams>>,
}

pub(super) struct Streams {
    pub by_request: HashMap<RequestId, mpsc::Sender<ServerSseMessage>>,
    pub direct_calls: HashMap<RequestId, CancellationToken>,
    /// The stream for messages that belong to no request. While none is open, they are kept in `missed`.
    pub standalone: Option<mpsc::Sender<ServerSseMessage>>,
    pub missed: VecDeque<ServerSseMessage>,
    pub is_initialized: bool,
    pub last_used: Instant,
}

pub(super) struct SessionTransport {
    pub from_client: mpsc::UnboundedReceiver<ClientJsonRpcMessage>,
    pub streams: Arc<Mutex<Streams>>,
    pub host_id: Option<Arc<str>>,
}

/// The messages about one request, ending with its answer. Dropping it before that cancels the request, unless that
/// is a write.
pub(super) struct ResponseStream {
    pub messages: mpsc::Receiver<ServerSseMessage>,
    pub id: RequestId,
    pub session: Session,
    pub exchange: Option<Arc<Exchange>>,
    pub is_direct: bool,
}

impl Session {
    pub fn cancel(&self, id: RequestId) {
        let notice = CancelledNotification::new(CancelledNotificationParam::new(
            Some(id),
            Some("the client has left".into()),
        ));
        _ = self
            .to_service
            .send(JsonRpcMessage::notification(ClientNotification::CancelledNotification(notice)));
    }
}

impl Streams {
    pub fn new() -> Self {
        Self {
            by_request: HashMap::new(),
            direct_calls: HashMap::new(),
            standalone: None,
            missed: VecDeque::new(),
            is_initialized: false,
            last_used: Instant::now(),
        }
    }

    pub fn cancel_direct(&self, id: &RequestId) {
        self.direct_calls.get(id).into_iter().for_each(CancellationToken::cancel);
    }

    pub fn idle_since(&self) -> Option<Instant> {
        (self.by_request.is_empty() && self.standalone.as_ref().is_none_or(mpsc::Sender::is_closed))
            .then_some(self.last_used)
    }

    fn route(&mut self, message: ServerJsonRpcMessage) -> io::Result<()> {
        let (about, is_answer) = match &message {
            JsonRpcMessage::Response(response) => (Some(response.id.clone()), true),
            JsonRpcMessage::Error(error) => (error.id.clone(), true),
            JsonRpcMessage::Request(asking) => {
                (asking.request.extensions().get().map(|About(id)| id.clone()), false)
            }
            JsonRpcMessage::Notification(notice) => {
                (notice.notification.extensions().get().map(|About(id)| id.clone()), false)
            }
        };
        let event = ServerSseMessage::from_message(message);
        let sent = match about {
            Some(id) if is_answer => self.by_request.remove(&id).map(|stream| stream.try_send(event)),
            // One slot of the channel is reserved for the answer.
            Some(id) => self
                .by_request
                .get(&id)
                .filter(|stream| stream.capacity() > 1)
                .map(|stream| stream.try_send(event)),
            None => match self.standalone.as_ref().filter(|stream| !stream.is_closed()) {
                Some(stream) => Some(stream.try_send(event)),
                None => {
                    self.missed.drain(..self.missed.len().saturating_sub(BACKLOG - 1));
                    self.missed.push_back(event);
                    return Ok(());
                }
            },
        };
        sent.and_then(Result::ok).ok_or_else(|| io::Error::other("the client has left, or is not reading"))
    }
}

impl Transport<RoleServer> for SessionTransport {
    type Error = io::Error;

    fn send(
        &mut self,
        mut message: ServerJsonRpcMessage,
    ) -> impl Future<Output = io::Result<()>> + Send + 'static {
        if let Some(host_id) = &self.host_id {
            fleet::mark(&mut message, host_id);
        }
        std::future::ready(self.streams.lock().route(message))
    }

    async fn receive(&mut self) -> Option<ClientJsonRpcMessage> {
        let mut message = self.from_client.recv().await?;
        if let Some(host_id) = &self.host_id {
            fleet::unmark(&mut message, host_id);
        }
        Some(message)
    }

    async fn close(&mut self) -> io::Result<()> {
        self.from_client.close();
        self.streams.lock().by_request.clear();
        Ok(())
    }
}

impl DirectCall {
    /// It does not pass through `rmcp`, which would drop progress under the token of an earlier, cancelled request.
    pub fn notify(&self, notice: ServerNotification) {
        _ = self.streams.lock().route(JsonRpcMessage::notification(notice));
    }
}

impl Drop for DirectCall {
    fn drop(&mut self) {
        self.streams.lock().direct_calls.remove(&self.id);
    }
}

impl ResponseStream {
    /// The next message, if one is queued.
    pub fn next_queued(&mut self) -> Option<ServerSseMessage> {
        self.messages.try_recv().ok()
    }
}

impl Stream for ResponseStream {
    type Item = ServerSseMessage;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<ServerSseMessage>> {
        self.messages.poll_recv(context)
    }
}

impl Drop for ResponseStream {
    fn drop(&mut self) {
        self.messages.close();
        let mut streams = self.session.streams.lock();
        // A sender that is still open belongs to a later request with the same id.
        if streams.by_request.get(&self.id).is_some_and(mpsc::Sender::is_closed) {
            streams.by_request.remove(&self.id);
            match self.exchange.as_ref().filter(|exchange| exchange.may_write.load(Relaxed)) {
                Some(exchange) => exchange.client_left.cancel(),
                None if self.is_direct => streams.cancel_direct(&self.id),
                None => self.session.cancel(self.id.clone()),
            }
        }
    }
}
