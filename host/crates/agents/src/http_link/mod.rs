//! Carries MCP between a stream of lines and a Streamable HTTP endpoint, for remote servers and for `modhost mcp`.
//!
//! Messages pass as they are. The link keeps what HTTP adds: the session, which it opens again when the server has
//! forgotten it, the headers that mirror a message, and the stream on which a server speaks first.

mod failure;
mod headers;
mod incoming;
mod older_transport;
mod outgoing;
mod reply;
mod session;

use std::{
    collections::{BTreeMap, HashMap},
    sync::{Arc, LazyLock},
    time::Duration,
};

use async_trait::async_trait;
use bytes::Bytes;
use http::{HeaderValue, Method};
use modhost_common::{json::Fields, util::random};
use modhost_protocol::peer::{Fault, LineError, LineReader};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::{
    io::{AsyncRead, AsyncWrite, AsyncWriteExt},
    sync::{mpsc, watch},
    task::{AbortHandle, JoinSet},
    time::{Instant, timeout},
};
use tokio_util::task::AbortOnDropHandle;

use self::{headers::MirroredArguments, older_transport::OlderTransport};
use crate::wire::method;

/// The parameter that the link adds to a server's message. It holds the progress token of the call on whose stream the
/// message came.
pub const ORIGIN: &str = "$origin";

const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);

/// A random marker in the `data` of the link's own errors. A server cannot know it, so a server's error never causes a
/// call to be sent again.
static OWN_ERROR: LazyLock<String> = LazyLock::new(random::hex::<8>);

/// Why the link answers a request in the server's place. The value is the error's code.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Unanswered {
    /// The server cannot have acted on it.
    Unsent = -32090,
    /// The server may have acted on it.
    Lost = -32091,
}

impl Unanswered {
    /// `None` for a server's own error, whatever its code.
    pub fn of(fault: &Fault) -> Option<Self> {
        fault.data().filter(|data| data.get().trim_matches('"') == *OWN_ERROR)?;
        [Self::Unsent, Self::Lost].into_iter().find(|fate| *fate as i32 == fault.code())
    }

    fn to_error(self, why: &str) -> Value {
        json!({"code": self as i32, "message": why, "data": *OWN_ERROR})
    }
}

/// Where requests go, and with what credential.
#[async_trait]
pub trait Destination: Send + Sync + 'static {
    /// An error says why the server cannot be reached now.
    async fn request(&self, method: Method) -> Result<reqwest::RequestBuilder, String>;

    /// The server refused this `Authorization`. Succeeds if another is worth trying.
    async fn renew(&self, refused: Option<HeaderValue>) -> Result<(), String>;

    /// What the operator can do about an OAuth scope that the server asks for.
    fn how_to_get(&self, _scope: &str) -> Option<String> {
        None
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// The link waits this long for an unavailable server, and keeps running when the server stops.
    Bridge { time_limit: Duration },
    /// The link ends at the first request that cannot be sent, so that a supervisor takes over.
    Supervised,
}

struct Link {
    destination: Box<dyn Destination>,
    role: Role,
    max_bytes: usize,
    /// `Err` ends the link, with that reason.
    output: mpsc::Sender<Result<Bytes, String>>,
    state: Mutex<State>,
    /// Held while the session is renewed, so that concurrent calls open only one new session.
    renewing: tokio::sync::Mutex<()>,
    older_transport: watch::Sender<OlderTransport>,
}

#[derive(Default)]
struct State {
    session: Option<HeaderValue>,
    renewed_at: Option<Instant>,
    revision: Option<String>,
    /// The client's `initialize`.
    opening: Option<Fields>,
    /// Requests to replay in a new session: subscriptions by their URI, and the log level under an empty key.
    replayed: BTreeMap<String, Fields>,
    mirrored: HashMap<String, MirroredArguments>,
}

/// Runs until `input` ends, or fails with why the server cannot be reached.
pub async fn run(
    input: impl AsyncRead + Unpin,
    mut output: impl AsyncWrite + Unpin,
    destination: impl Destination,
    role: Role,
    max_bytes: usize,
) -> Result<(), String> {
    let (sender, mut lines) = mpsc::channel(16);
    let link = Link {
        destination: Box::new(destination),
        role,
        max_bytes,
        output: sender,
        state: Mutex::default(),
        renewing: tokio::sync::Mutex::default(),
        older_transport: watch::Sender::default(),
    };
    let writing = async {
        while let Some(line) = lines.recv().await {
            let line = [&line?[..], b"\n"].concat();
            if async { output.write_all(&line).await.and(output.flush().await) }.await.is_err() {
                break;
            }
        }
        Ok(())
    };
    tokio::try_join!(Arc::new(link).read(input), writing).map(drop)
}

impl Link {
    async fn read(self: Arc<Self>, input: impl AsyncRead + Unpin) -> Result<(), String> {
        // Append a line break, so that a last line without one, as `printf` writes it, is read too.
        let mut lines = LineReader::new(tokio::io::AsyncReadExt::chain(input, &b"\n"[..]), self.max_bytes);
        let mut calls = JoinSet::new();
        let mut streams = JoinSet::new();
        let mut open = HashMap::<String, AbortHandle>::new();
        let mut _listener = None;
        streams.spawn(Arc::clone(&self).follow_older_transport());
        loop {
            let line = match lines.next().await {
                Ok(Some(line)) if line.trim_ascii().is_empty() => continue,
                Ok(Some(line)) => line,
                Ok(None) | Err(LineError::Io(_)) => break,
                Err(error) => return Err(format!("it was given {error}")),
            };
            while calls.try_join_next().is_some() || streams.try_join_next().is_some() {}
            open.retain(|_, task| !task.is_finished());
            let Some(message) = Fields::parse(line.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(&line)) else {
                let error = json!({"code": -32700, "message": "each line must be one JSON-RPC message"});
                self.emit(&envelope().with("id", &()).with("error", &error)).await;
                continue;
            };
            let link = Arc::clone(&self);
            let name = message.text("method").unwrap_or_default();
            match name.as_str() {
                // Awaited, since all that follows belongs to the session that they open.
                method::INITIALIZE => self.initialize(message).await,
                method::INITIALIZED => {
                    self.send(&message).await;
                    _listener = self
                        .message_url()
                        .is_none()
                        .then(|| AbortOnDropHandle::new(tokio::spawn(link.listen())));
                }
                method::CANCELLED => {
                    let task = message.object("params").raw("requestId").and_then(|id| open.remove(id.get()));
                    calls.spawn(link.cancel(message, task));
                }
                _ => {
                    let id = message.request_id().map(|id| id.get().to_owned());
                    let tasks = if name == method::LISTEN { &mut streams } else { &mut calls };
                    let task = tasks.spawn(async move { link.send(&message).await });
                    open.extend(id.map(|id| (id, task)));
                }
            }
        }
        while self.role != Role::Supervised && calls.join_next().await.is_some() {}
        _listener = None;
        _ = timeout(CLOSE_TIMEOUT, self.end_session()).await;
        Ok(())
    }

    /// Without a session, closing the request's stream is how it is cancelled.
    async fn cancel(self: Arc<Self>, notice: Fields, task: Option<AbortHandle>) {
        if self.state.lock().opening.is_some() {
            _ = timeout(CLOSE_TIMEOUT, self.send(&notice)).await;
        }
        if let Some(task) = task {
            task.abort();
        }
    }

    async fn emit(&self, message: &Fields) {
        _ = self.output.send(Ok(message.to_bytes())).await;
    }
}

fn envelope() -> Fields {
    Fields::default().with("jsonrpc", "2.0")
}
