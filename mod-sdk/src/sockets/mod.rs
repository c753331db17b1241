//! WebSockets, which the host holds for the mod.

mod client;
mod push;

use std::time::Duration;

pub use client::{Client, IntoMessage, Message};
use modhost_protocol::sockets as wire;
pub use push::Sockets;

use crate::{
    Access, Handler,
    handler::{Erased, Needs, erase},
    route::path_mistake,
};

/// A path that takes WebSockets, for [`Mod::register`](crate::Mod::register).
///
/// The host holds each connection, with its state and its topics. So a client stays connected while the mod crashes, is
/// upgraded or goes idle, and a handler keeps nothing in memory for it. Its messages come one at a time.
///
/// A handler takes the [`Message`], or any input type for a message in JSON, and the [`Client`]. What it returns is sent
/// back. If it fails, the socket closes: with 4000 plus the status for a refusal, and otherwise with 1011. If any of the
/// handlers takes a [`Tx`](crate::Tx), each of their calls is a transaction, and a message takes effect exactly once.
///
/// ```
/// use mod_sdk::{Client, Host, Message, Mod, Path, Result, Socket, testing::TestHost};
///
/// async fn join(client: Client, Path(room): Path<String>) -> Result<()> {
///     client.subscribe([room]);
///     client.set_state(&0)
/// }
///
/// async fn say(host: Host, client: Client, Path(room): Path<String>, message: Message) -> Result<()> {
///     let count = client.state::<u32>()? + 1;
///     client.set_state(&count)?;
///     host.sockets().publish(&room, format!("{count}: {}", message.text()?)).await
/// }
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<()> {
/// let host = TestHost::start(Mod::new().register(Socket::new("/rooms/{room}", say).on_open(join))).await?;
/// let (mut first, mut second) = (host.socket("/rooms/tea").await?, host.socket("/rooms/tea").await?);
/// first.send("hello").await?;
/// assert_eq!(second.receive().await?.text()?, "1: hello");
/// # Ok(()) }
/// ```
#[must_use]
pub struct Socket<S = ()> {
    pub(crate) wire: wire::Socket,
    open: Option<Erased<S, Option<Message>>>,
    message: Erased<S, Option<Message>>,
    close: Option<Erased<S, Option<Message>>>,
    mistake: Option<String>,
}

impl<S: Send + Sync + 'static> Socket<S> {
    /// `handler` gets each message. The path is written like a [`Route`](crate::Route)'s.
    pub fn new<P>(path: &str, handler: impl Handler<S, P, Output: IntoMessage>) -> Self {
        let wire = wire::Socket { path: path.into(), ..wire::Socket::default() };
        let needs = Needs::of(&handler);
        let message = erase(handler, IntoMessage::into_message);
        Self { wire, open: None, message, close: None, mistake: None }.with(&needs, wire::MESSAGE)
    }

    /// `handler` runs before the client is connected, and alone has the request's headers and query. An error refuses
    /// the client with its status. It may run again after a crash.
    pub fn on_open<P>(self, handler: impl Handler<S, P, Output: IntoMessage>) -> Self {
        let checked = self.with(&Needs::of(&handler), wire::OPEN);
        Self { open: Some(erase(handler, IntoMessage::into_message)), ..checked }
    }

    /// `handler` runs once the client has gone. It does not if the host stops, or the mod is disabled.
    pub fn on_close<P>(self, handler: impl Handler<S, P, Output = ()>) -> Self {
        let checked = self.with(&Needs::of(&handler), wire::CLOSED);
        Self { close: Some(erase(handler, |()| Ok(None))), ..checked }
    }

    /// Says who may connect.
    pub fn access(mut self, access: Access) -> Self {
        self.wire.access = access;
        self
    }

    /// Says that a message may be delivered again after a crash. Otherwise, and with no transaction, a crash closes
    /// the sockets whose messages were in flight.
    pub fn idempotent(mut self, idempotent: bool) -> Self {
        self.wire.idempotent = idempotent;
        self
    }

    /// Gives each call a deadline of its own, in place of the manifest's `timeouts.callMs`.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.wire.timeout_ms = Some(timeout.as_millis().try_into().unwrap_or(u64::MAX));
        self
    }

    pub(crate) fn handler(&self, method: &str) -> Option<&Erased<S, Option<Message>>> {
        match method {
            wire::OPEN => self.open.as_ref(),
            wire::MESSAGE => Some(&self.message),
            _ => self.close.as_ref(),
        }
    }

    pub(crate) fn mistake(&self) -> Option<String> {
        self.mistake.as_ref().map(|mistake| format!("the socket {}: {mistake}", self.wire.path))
    }

    fn with(mut self, needs: &Needs, method: &str) -> Self {
        self.wire.transactional |= needs.transaction;
        let mistake = if needs.raw_body || needs.upload || needs.tool_use {
            Some("a handler takes what only a route or a hook has; a message is a `Message`".into())
        } else if needs.inputs.len() > usize::from(method == wire::MESSAGE) {
            Some("only the handler of messages has an input, and only one".into())
        } else if needs.query.is_some() && method != wire::OPEN {
            Some("only `on_open` has the query; keep what is needed of it with `Client::set_state`".into())
        } else {
            needs.path.and_then(|schema| path_mistake(&self.wire.path, &schema().into()))
        };
        Self { mistake: self.mistake.or(mistake), ..self }
    }
}
