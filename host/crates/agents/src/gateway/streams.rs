//! Routes each of the server's messages in a session to the right HTTP response.

use std::{
    collections::{HashMap, VecDeque},
    io,
    sync::Arc,
    time::Instant,
};

use parking_lot::Mutex;
use rmcp::{
    RoleServer,
    model::{ClientJsonRpcMessage, GetExtensions, JsonRpcMessage, RequestId, ServerJsonRpcMessage},
    transport::{Transport, streamable_http_server::session::ServerSseMessage},
};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::fleet;

/// How many messages are buffered for a slow client, or for one that has no stream open.
pub(super) const BACKLOG: usize = 256;

/// Marks a notification or a question as being about a request.
#[derive(Clone)]
pub(super) struct About(pub RequestId);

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

    pub fn route(&mut self, message: ServerJsonRpcMessage) -> io::Result<()> {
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
