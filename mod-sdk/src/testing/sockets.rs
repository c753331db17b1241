//! The test host's WebSockets and topics.

use std::{collections::HashMap, fmt, sync::Arc};

use futures_util::{FutureExt, future::BoxFuture};
use modhost_protocol::{
    RawJson,
    sockets::{self as wire, Push, SocketCall, SocketReply, code_of_refusal},
};
use tokio::sync::mpsc;

use super::{
    LOG_TIMEOUT, Link, TestCall,
    request::{REQUEST_ID, TIMEOUT_MS, Target},
};
use crate::{Caller, CallerKind, Error, Message, Result};

/// A socket's close code and reason.
type Closed = (u16, String);

#[derive(Default)]
pub(super) struct Clients {
    by_id: HashMap<String, Subscriber>,
    opened: u64,
}

struct Subscriber {
    topics: Vec<String>,
    inbox: mpsc::UnboundedSender<Result<Message, Closed>>,
}

/// The messages for one client.
pub(super) struct Inbox {
    id: String,
    messages: mpsc::UnboundedReceiver<Result<Message, Closed>>,
}

/// A WebSocket that is yet to be opened. `.await` it for the [`TestSocket`]; a refusal is an error with its status.
#[must_use]
pub struct Connecting {
    link: Arc<Link>,
    target: String,
    caller: Caller,
    headers: Vec<(String, String)>,
}

/// A client of one of the mod's sockets.
pub struct TestSocket {
    link: Arc<Link>,
    inbox: Inbox,
    /// What all of its calls share, with its state.
    call: SocketCall,
    is_transactional: bool,
    closed: Option<Closed>,
}

impl Clients {
    pub fn connect(&mut self, topics: Vec<String>) -> Inbox {
        self.opened += 1;
        let (id, (inbox, messages)) = (format!("client-{}", self.opened), mpsc::unbounded_channel());
        self.by_id.insert(id.clone(), Subscriber { topics, inbox });
        Inbox { id, messages }
    }

    pub fn push(&mut self, push: Push) {
        match push {
            Push::Publish { topic, text } => {
                let subscribers = self.by_id.values().filter(|client| client.topics.contains(&topic));
                subscribers.for_each(|client| _ = client.inbox.send(Ok(text.clone().into())));
            }
            Push::Send { socket, message } => {
                _ = self.by_id.get(&socket).map(|client| client.inbox.send(Ok(message.into())))
            }
            Push::Close { socket, code, reason } => {
                _ = self.by_id.remove(&socket).map(|client| client.inbox.send(Err((code, reason))))
            }
        }
    }
}

impl Inbox {
    pub async fn next(&mut self) -> Result<Result<Message, Closed>> {
        let next = tokio::time::timeout(LOG_TIMEOUT, self.messages.recv()).await.ok().flatten();
        Ok(next.ok_or("no message has come")?)
    }
}

impl Connecting {
    pub(super) fn new(link: &Arc<Link>, target: &str) -> Self {
        Self {
            link: Arc::clone(link),
            target: target.into(),
            caller: CallerKind::Operator.into(),
            headers: Vec::new(),
        }
    }

    /// Connects as someone else: a [`User`](crate::User), a [`CallerKind`], or a whole [`Caller`].
    pub fn caller(self, caller: impl Into<Caller>) -> Self {
        Self { caller: caller.into(), ..self }
    }

    /// Sets a header of the handshake.
    pub fn header(mut self, name: &str, value: impl Into<String>) -> Self {
        self.headers.push((name.to_ascii_lowercase(), value.into()));
        self
    }

    async fn open(self) -> Result<TestSocket> {
        let Self { link, target, caller, headers } = self;
        let (path, query) = target.split_once('?').unwrap_or((&target, ""));
        let found = link
            .routes
            .find_socket(path)
            .map_err(|_| Error::not_found(format!("the mod has no socket at {path}")))?;
        let registered = link.registrations.sockets[found.index].clone();
        if !registered.access.admits(caller.kind) {
            let status = if caller.kind == CallerKind::Anonymous { 401 } else { 403 };
            return Err(Error::status(status, "it is not open to this caller"));
        }
        let inbox = link.memory.clients.lock().connect(Vec::new());
        let call = SocketCall {
            route: registered.path,
            params: found.params,
            timeout_ms: registered.timeout_ms.unwrap_or(TIMEOUT_MS),
            ..SocketCall::new(&inbox.id, path, caller, REQUEST_ID)
        };
        let opening = SocketCall {
            query: Some(query.into()),
            headers: Some(headers.into_iter().collect()),
            ..call.clone()
        };
        let call = SocketCall { state: Some(RawJson::null()), ..call };
        let mut socket =
            TestSocket { link, inbox, call, is_transactional: registered.transactional, closed: None };
        socket.deliver(wire::OPEN, opening).await.map(|()| socket)
    }
}

impl TestSocket {
    /// Sends a message, and returns once the mod has handled it. If its handler fails, that is the error, and the
    /// socket closes.
    pub async fn send(&mut self, message: impl Into<Message>) -> Result<()> {
        if !self.link.memory.clients.lock().by_id.contains_key(&self.inbox.id) {
            return Err("the socket is closed".into());
        }
        let (text, base64) = wire::Message::from(message.into()).into_fields();
        let outcome = self.deliver(wire::MESSAGE, SocketCall { text, base64, ..self.call.clone() }).await;
        outcome.inspect_err(|error| {
            let code = error.status_code().filter(|status| *status < 500).map_or(1011, code_of_refusal);
            self.link.memory.clients.lock().push(Push::Close {
                socket: self.inbox.id.clone(),
                code,
                reason: error.to_string(),
            });
        })
    }

    /// The next message. It fails if the socket closes first, or if none comes in 30 seconds.
    pub async fn receive(&mut self) -> Result<Message> {
        if self.closed.is_none() {
            match self.inbox.next().await? {
                Ok(message) => return Ok(message),
                Err(closed) => self.closed = Some(closed),
            }
        }
        let (code, reason) = self.closed.clone().unwrap_or_default();
        Err(format!("the socket has closed with {code}: {reason}").into())
    }

    /// The code that the socket was closed with, once [`receive`](Self::receive) has come to that.
    pub fn close_code(&self) -> Option<u16> {
        self.closed.as_ref().map(|(code, _)| *code)
    }

    /// Closes it, and returns once the mod has handled that.
    pub async fn close(mut self) -> Result<()> {
        self.link.memory.clients.lock().by_id.remove(&self.inbox.id);
        let code = Some(self.close_code().unwrap_or(1000));
        self.deliver(wire::CLOSED, SocketCall { code, ..self.call.clone() }).await
    }

    async fn deliver(&mut self, method: &'static str, call: SocketCall) -> Result<()> {
        let caller = call.caller.clone();
        let target = Target::Socket { method, call: Box::new(call), is_transactional: self.is_transactional };
        let reply = TestCall::new(&self.link, target).caller(caller).await?;
        if let Some(message) = reply.error() {
            return Err(Error::status(reply.status(), message));
        }
        let mut reply: SocketReply = reply.json()?;
        let mut clients = self.link.memory.clients.lock();
        if let Some(message) = reply.take_message() {
            clients.push(Push::Send { socket: self.inbox.id.clone(), message });
        }
        if let Some((client, topics)) = clients.by_id.get_mut(&self.inbox.id).zip(reply.topics) {
            client.topics = topics;
        }
        self.call.state = reply.state.or(self.call.state.take());
        Ok(())
    }
}

impl IntoFuture for Connecting {
    type Output = Result<TestSocket>;
    type IntoFuture = BoxFuture<'static, Result<TestSocket>>;

    fn into_future(self) -> Self::IntoFuture {
        self.open().boxed()
    }
}

impl fmt::Debug for Connecting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Connecting").field("target", &self.target).finish_non_exhaustive()
    }
}

impl fmt::Debug for TestSocket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TestSocket").field("path", &self.call.path).finish_non_exhaustive()
    }
}
