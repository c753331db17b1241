//! One open session, and the requests that are in flight in it.

use std::{
    pin::Pin,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    task::{Context, Poll},
};

use futures_util::Stream;
use parking_lot::Mutex;
use rmcp::{
    Peer, RoleServer,
    model::{
        CancelledNotification, CancelledNotificationParam, ClientJsonRpcMessage, ClientNotification,
        JsonRpcMessage, RequestId, ServerNotification,
    },
    transport::streamable_http_server::session::ServerSseMessage,
};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::{session_id::SessionFacts, streams::Streams, verbatim::Exchange};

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
