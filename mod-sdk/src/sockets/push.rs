//! Reaching clients from anywhere in the mod.

use modhost_protocol::sockets::{self as wire, PushFields};

use crate::{Host, Message, Result, services::ask};

/// The mod's WebSockets and [event streams](crate::Response::topics), on every host. It needs no permission.
///
/// Each method returns once its message is queued, and waits for no client. A client that has gone is no error. In a
/// transactional call, it takes effect with the commit. [`Socket`](crate::Socket) has an example.
#[derive(Clone, Debug)]
pub struct Sockets(Host);

impl Host {
    /// The mod's connected clients.
    pub fn sockets(&self) -> Sockets {
        Sockets(self.clone())
    }
}

impl Sockets {
    /// Sends a text to every client that has this topic.
    pub async fn publish(&self, topic: &str, text: impl Into<String>) -> Result<()> {
        let fields =
            PushFields { topic: Some(topic.into()), text: Some(text.into()), ..PushFields::default() };
        ask(&self.0, wire::PUBLISH, fields).await
    }

    /// Sends a message to the client with this [id](crate::Client::id).
    pub async fn send(&self, client: &str, message: impl Into<Message>) -> Result<()> {
        let (text, base64) = wire::Message::from(message.into()).into_fields();
        ask(
            &self.0,
            wire::SEND,
            PushFields { socket: Some(client.into()), text, base64, ..PushFields::default() },
        )
        .await
    }

    /// Closes a client's socket after the messages that wait for it. The code is 1000, or one from 4000 to 4999.
    pub async fn close(&self, client: &str, code: u16, reason: &str) -> Result<()> {
        let (socket, code, reason) = (Some(client.into()), Some(code), Some(reason.into()));
        ask(&self.0, wire::CLOSE, PushFields { socket, code, reason, ..PushFields::default() }).await
    }
}
