//! The open sessions of one agent at one endpoint, for the revisions that have sessions.
//!
//! This replaces `rmcp`'s session manager, which lets even a read continue after its client has left, and sends a call's log
//! lines on another stream.

use std::{
    collections::HashMap,
    io,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::{Duration, Instant},
};

use futures_util::{Stream, StreamExt};
use modhost_common::util::random;
use parking_lot::{Mutex, RwLock};
use rmcp::{
    ErrorData,
    model::{
        ClientJsonRpcMessage, ClientNotification, GetExtensions, JsonRpcMessage, RequestId,
        ServerJsonRpcMessage,
    },
    transport::streamable_http_server::session::{
        RestoreOutcome, ServerSseMessage, SessionId, SessionManager,
    },
};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::{
    session::{DirectCall, ResponseStream, Session, SessionClient},
    session_id::key_of,
    streams::{BACKLOG, SessionTransport, Streams},
    verbatim::Exchange,
};

/// Beyond either limit, a session with no open stream is evicted. It is restored from its id on its next request.
const MAX_SESSIONS: usize = 256;
const MAX_IDLE: Duration = Duration::from_secs(3600);

pub(super) struct Sessions {
    open: RwLock<HashMap<String, Session>>,
    closing: CancellationToken,
    /// Set in a fleet. It is put into each question's id, so that the answer is routed to this host.
    host_id: Option<Arc<str>>,
}

impl Sessions {
    pub fn new(closing: CancellationToken, host_id: Option<Arc<str>>) -> Self {
        Self { open: RwLock::default(), closing, host_id }
    }

    pub fn is_open(&self, id: &str) -> bool {
        self.client(id).is_some()
    }

    /// `None` unless the session is open.
    pub fn client(&self, id: &str) -> Option<Arc<SessionClient>> {
        let open = self.open.read();
        let session = open.get(key_of(id)).filter(|session| session.streams.lock().is_initialized)?;
        Some(Arc::clone(&session.client))
    }

    /// `None` if the session is not open yet, or the id is in use.
    pub fn begin_direct(
        &self,
        session_id: &str,
        id: RequestId,
        exchange: &Arc<Exchange>,
    ) -> Option<(DirectCall, ResponseStream)> {
        let session = self.session(session_id).ok()?;
        let peer = session.client.peer.get()?.clone();
        let (sender, messages) = mpsc::channel(BACKLOG);
        let cancelled = CancellationToken::new();
        let mut streams = session.streams.lock();
        if streams.by_request.contains_key(&id) || streams.direct_calls.contains_key(&id) {
            return None;
        }
        streams.last_used = Instant::now();
        streams.by_request.insert(id.clone(), sender);
        streams.direct_calls.insert(id.clone(), cancelled.clone());
        drop(streams);
        let (client, streams) = (Arc::clone(&session.client), Arc::clone(&session.streams));
        let call = DirectCall { id: id.clone(), client, peer, cancelled, streams };
        Some((
            call,
            ResponseStream { messages, id, session, exchange: Some(Arc::clone(exchange)), is_direct: true },
        ))
    }

    fn session(&self, id: &str) -> io::Result<Session> {
        self.open.read().get(key_of(id)).cloned().ok_or_else(|| io::Error::other("the session has ended"))
    }

    fn add(&self, key: &str) -> SessionTransport {
        let (to_service, from_client) = mpsc::unbounded_channel();
        let streams = Arc::new(Mutex::new(Streams::new()));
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
        open.insert(
            key.into(),
            Session { to_service, streams: Arc::clone(&streams), client: Arc::default() },
        );
        SessionTransport { from_client, streams, host_id: self.host_id.clone() }
    }

    fn ask(&self, id: &str, mut message: ClientJsonRpcMessage) -> io::Result<ResponseStream> {
        let session = self.session(id)?;
        let (sender, messages) = mpsc::channel(BACKLOG);
        let JsonRpcMessage::Request(request) = &mut message else {
            return Err(io::ErrorKind::InvalidInput.into());
        };
        request.request.extensions_mut().insert(Arc::clone(&session.client));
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
        Ok(ResponseStream { messages, id, session, exchange, is_direct: false })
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
            // With those whose clients have left, which nothing could cancel afterwards.
            streams.direct_calls.values().for_each(|call| call.cancel());
            std::mem::take(&mut streams.by_request).into_keys().for_each(|id| session.cancel(id));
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
        // These take effect before the client is told that they have arrived.
        if let JsonRpcMessage::Notification(notice) = &message {
            match &notice.notification {
                ClientNotification::CancelledNotification(cancelled)
                    if let Some(id) = &cancelled.params.request_id =>
                {
                    // A cancelled request gets no answer, so its stream is closed here.
                    let mut streams = session.streams.lock();
                    streams.by_request.remove(id);
                    streams.cancel_direct(id);
                }
                ClientNotification::RootsListChangedNotification(_) => {
                    session.client.roots_changes.fetch_add(1, Relaxed);
                }
                _ => {}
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
