//! Routes each of the server's messages to the right HTTP response, for the revisions that have sessions.
//!
//! This replaces `rmcp`'s session manager, which lets even a read continue after its client has left, and sends a call's log
//! lines on another stream.

use std::{
    collections::{HashMap, VecDeque},
    io,
    pin::Pin,
    sync::{Arc, atomic::Ordering::Relaxed},
    task::{Context, Poll},
    time::{Duration, Instant},
};

use futures_util::{Stream, StreamExt};
use modhost_common::util::random;
use parking_lot::{Mutex, RwLock};
use rmcp::{
    ErrorData, RoleServer,
    model::{
        CancelledNotification, CancelledNotificationParam, ClientJsonRpcMessage, ClientNotification,
        GetExtensions, JsonRpcMessage, RequestId, ServerJsonRpcMessage,
    },
    service::OriginatingRequestId,
    transport::{
        Transport,
        streamable_http_server::session::{RestoreOutcome, ServerSseMessage, SessionId, SessionManager},
    },
};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::{fleet, session_id::key_of, verbatim::Exchange};

/// Beyond either limit, a session with no open stream is evicted. It is restored from its id on its next request.
const MAX_SESSIONS: usize = 256;
const MAX_IDLE: Duration = Duration::from_secs(3600);
/// How many messages are buffered for a slow client, or for one that has no stream open.
const BACKLOG: usize = 256;

/// Marks a notification as being about a request.
#[derive(Clone)]
pub(super) struct About(pub RequestId);

pub(super) struct Sessions {
    open: RwLock<HashMap<String, Session>>,
    closing: CancellationToken,
    /// Set in a fleet. It is put into each question's id, so that the answer is routed to this host.
    host_id: Option<Arc<str>>,
}

#[derive(Clone)]
struct Session {
    to_service: mpsc::UnboundedSender<ClientJsonRpcMessage>,
    streams: Arc<Mutex<Streams>>,
}

struct Streams {
    by_request: HashMap<RequestId, mpsc::Sender<ServerSseMessage>>,
    /// The stream for messages that belong to no request. While none is open, they are kept in `missed`.
    standalone: Option<mpsc::Sender<ServerSseMessage>>,
    missed: VecDeque<ServerSseMessage>,
    is_initialized: bool,
    last_used: Instant,
}

pub(super) struct SessionTransport {
    from_client: mpsc::UnboundedReceiver<ClientJsonRpcMessage>,
    streams: Arc<Mutex<Streams>>,
    host_id: Option<Arc<str>>,
}

/// The messages about one request, ending with its answer. Dropping it before that cancels the request, unless that
/// is a write.
struct ResponseStream {
    messages: mpsc::Receiver<ServerSseMessage>,
    id: RequestId,
    session: Session,
    exchange: Option<Arc<Exchange>>,
}

impl Sessions {
    pub fn new(closing: CancellationToken, host_id: Option<Arc<str>>) -> Self {
        Self { open: RwLock::default(), closing, host_id }
    }

    pub fn is_open(&self, id: &str) -> bool {
        self.session(id).is_ok_and(|session| session.streams.lock().is_initialized)
    }

    fn session(&self, id: &str) -> io::Result<Session> {
        self.open.read().get(key_of(id)).cloned().ok_or_else(|| io::Error::other("the session has ended"))
    }

    fn add(&self, key: &str) -> SessionTransport {
        let (to_service, from_client) = mpsc::unbounded_channel();
        let streams = Arc::new(Mutex::new(Streams {
            by_request: HashMap::new(),
            standalone: None,
            missed: VecDeque::new(),
            is_initialized: false,
            last_used: Instant::now(),
        }));
        let mut open = self.open.write();
        let mut idle: Vec<_> = open
            .iter()
            .filter_map(|(key, session)| Some((session.streams.lock().idle_since()?, key.clone())))
            .collect();
        idle.sort();
        for (since, key) in idle {
            if open.len() >= MAX_SESSIONS || since.elapsed() > MAX_IDLE {
                open.remove(&key);
            }
        }
        open.insert(key.into(), Session { to_service, streams: Arc::clone(&streams) });
        SessionTransport { from_client, streams, host_id: self.host_id.clone() }
    }

    fn ask(&self, id: &str, message: ClientJsonRpcMessage) -> io::Result<ResponseStream> {
        let session = self.session(id)?;
        let (sender, messages) = mpsc::channel(BACKLOG);
        let JsonRpcMessage::Request(request) = &message else {
            return Err(io::ErrorKind::InvalidInput.into());
        };
        let id = request.id.clone();
        let exchange = Exchange::within(request.request.extensions()).cloned();
        let mut streams = session.streams.lock();
        streams.last_used = Instant::now();
        streams.is_initialized = true;
        if streams.by_request.contains_key(&id) {
            let taken = ErrorData::invalid_request(
                "another request of this session with this id is still open",
                None,
            );
            _ = sender
                .try_send(ServerSseMessage::from_message(JsonRpcMessage::error(taken, Some(id.clone()))));
        } else if session.to_service.send(message).is_ok() {
            streams.by_request.insert(id.clone(), sender);
        }
        drop(streams);
        Ok(ResponseStream { messages, id, session, exchange })
    }
}

impl SessionManager for Sessions {
    type Error = io::Error;
    type Transport = SessionTransport;

    async fn create_session(&self) -> io::Result<(SessionId, SessionTransport)> {
        let key = random::hex::<12>();
        Ok((key.as_str().into(), self.add(&key)))
    }

    async fn restore_session(&self, id: SessionId) -> io::Result<RestoreOutcome<SessionTransport>> {
        Ok(RestoreOutcome::Restored(self.add(key_of(&id))))
    }

    async fn initialize_session(
        &self,
        id: &SessionId,
        message: ClientJsonRpcMessage,
    ) -> io::Result<ServerJsonRpcMessage> {
        let answer = self.ask(id, message)?.next().await.and_then(|event| event.message);
        answer.map(Arc::unwrap_or_clone).ok_or_else(|| io::Error::other("the session ended as it began"))
    }

    async fn has_session(&self, id: &SessionId) -> io::Result<bool> {
        Ok(self.is_open(id))
    }

    async fn close_session(&self, id: &SessionId) -> io::Result<()> {
        let session = self.open.write().remove(key_of(id));
        if let Some(session) = session {
            let mut streams = session.streams.lock();
            streams.standalone = None;
            streams.by_request.drain().for_each(|(id, _)| session.cancel(id));
        }
        Ok(())
    }

    async fn create_stream(
        &self,
        id: &SessionId,
        message: ClientJsonRpcMessage,
    ) -> io::Result<impl Stream<Item = ServerSseMessage> + Send + Sync + 'static> {
        self.ask(id, message)
    }

    async fn accept_message(&self, id: &SessionId, message: ClientJsonRpcMessage) -> io::Result<()> {
        let session = self.session(id)?;
        if let JsonRpcMessage::Notification(notice) = &message
            && let ClientNotification::CancelledNotification(cancelled) = &notice.notification
        {
            // A cancelled request gets no answer, so its stream is closed here.
            if let Some(id) = &cancelled.params.request_id {
                session.streams.lock().by_request.remove(id);
            }
        }
        session.to_service.send(message).map_err(|_| io::Error::other("the session has ended"))
    }

    async fn create_standalone_stream(
        &self,
        id: &SessionId,
    ) -> io::Result<impl Stream<Item = ServerSseMessage> + Send + Sync + 'static> {
        let session = self.session(id)?;
        let (sender, mut messages) = mpsc::channel(BACKLOG);
        let mut streams = session.streams.lock();
        streams.missed.drain(..).for_each(|message| _ = sender.try_send(message));
        streams.standalone = Some(sender);
        let messages = futures_util::stream::poll_fn(move |context| messages.poll_recv(context));
        Ok(messages.take_until(self.closing.clone().cancelled_owned()))
    }

    /// Events have no ids, so there is nothing to replay.
    async fn resume(
        &self,
        id: &SessionId,
        _: String,
    ) -> io::Result<impl Stream<Item = ServerSseMessage> + Send + Sync + 'static> {
        self.create_standalone_stream(id).await
    }
}

impl Session {
    fn cancel(&self, id: RequestId) {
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
    fn idle_since(&self) -> Option<Instant> {
        (self.by_request.is_empty() && self.standalone.as_ref().is_none_or(mpsc::Sender::is_closed))
            .then_some(self.last_used)
    }

    fn route(&mut self, message: ServerJsonRpcMessage) -> io::Result<()> {
        let (about, is_answer) = match &message {
            JsonRpcMessage::Response(response) => (Some(response.id.clone()), true),
            JsonRpcMessage::Error(error) => (error.id.clone(), true),
            JsonRpcMessage::Request(asking) => {
                (asking.request.extensions().get().map(|OriginatingRequestId(id)| id.clone()), false)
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
                None => self.session.cancel(self.id.clone()),
            }
        }
    }
}
