//! One open WebSocket: its messages go to the mod one at a time, and its queue goes to the client.

use std::{
    io,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use bytes::Bytes;
use futures_util::{
    FutureExt, SinkExt, StreamExt,
    future::{BoxFuture, Shared},
    stream::{SplitSink, SplitStream},
};
use hyper::upgrade::{OnUpgrade, Upgraded};
use hyper_util::rt::TokioIo;
use modhost_common::error::{Code, Error, Result};
use modhost_protocol::{
    Caller, RawJson,
    sockets::{MAX_MESSAGE_BYTES, Message, SocketCall, code_of_refusal},
};
use tokio::time::{Instant, sleep, timeout};
use tokio_tungstenite::{
    WebSocketStream,
    tungstenite::{
        Error as WireError, Message as WireMessage,
        error::ProtocolError,
        protocol::{
            CloseFrame, Role, WebSocketConfig,
            frame::{
                Frame,
                coding::{Data, OpCode},
            },
        },
    },
};

use super::{MessageRate, metered::Metered};
use crate::dispatch::{
    CallPermit, ModDispatcher, Request,
    sockets::{Client, Ending, Outgoing, Queue, SocketEvent, SocketRequest, close_code},
};

/// Most sockets are idle, so their buffers are small.
const BUFFER_BYTES: usize = 2048;
/// A longer message goes out in fragments, so that the write buffer stays small too.
const FRAGMENT_BYTES: usize = 16 * 1024;
/// The head of a client's ping or pong.
const CONTROL_HEAD_BYTES: usize = 6;
/// Proxies close a connection that is silent for long, and only a write finds a client that has vanished.
const PING_AFTER: Duration = Duration::from_secs(25);
/// How long a client has to take its last messages, and then again to answer the close frame.
const CLOSING: Duration = Duration::from_secs(5);
const REVOKED: &str = "the caller's token or grant has ended";
const FIRST_RETRY: Duration = Duration::from_millis(10);
const LONGEST_RETRY: Duration = Duration::from_millis(500);

type Wire = WebSocketStream<Metered<TokioIo<Upgraded>>>;

pub(super) struct Session {
    mod_dispatcher: Arc<ModDispatcher>,
    request: Arc<Request>,
    client: Client,
    path: Box<str>,
    is_granted: bool,
    state: RawJson,
    /// Resolves when the caller may no longer use the socket.
    revoked: Shared<BoxFuture<'static, ()>>,
}

impl Session {
    pub fn new(
        mod_dispatcher: Arc<ModDispatcher>,
        request: Arc<Request>,
        client: Client,
        path: &str,
        is_granted: bool,
        revoked: BoxFuture<'static, ()>,
    ) -> Self {
        Self {
            mod_dispatcher,
            request,
            client,
            path: path.into(),
            is_granted,
            state: RawJson::null(),
            revoked: revoked.shared(),
        }
    }

    pub fn request(&self, event: SocketEvent) -> SocketRequest {
        let mut call = SocketCall::new(
            &self.client.id,
            &self.path,
            Caller::clone(&self.request.caller),
            &self.request.id,
        );
        call.state = (event != SocketEvent::Open).then(|| self.state.clone());
        SocketRequest { event, call, is_granted: self.is_granted }
    }

    /// Carries out the mod's answer, and returns the subprotocol that it names.
    pub async fn deliver(&mut self, socket: SocketRequest) -> Result<Option<String>> {
        let is_cleanup = socket.event == SocketEvent::Close;
        let mut reply = tokio::select! {
            biased;
            () = self.revoked.clone(), if !is_cleanup => return Err(Code::Forbidden.because(REVOKED)),
            reply = async { self.admit(&socket).await?.call_socket(&self.request, socket).await } => reply?,
        };
        if let Some(message) = reply.take_message() {
            self.client.send(message);
        }
        if let Some(topics) = reply.topics {
            self.client.subscribe(topics);
        }
        if let Some(state) = reply.state {
            self.state = state;
        }
        Ok(reply.protocol)
    }

    pub async fn run(mut self, upgrade: OnUpgrade, rate: Option<MessageRate>) {
        let queue = Arc::clone(&self.client.queue);
        if let Ok(connection) = upgrade.await {
            self.exchange(connection, &queue, rate).await;
        }
        queue.end(Ending::new(close_code::LOST, ""));
        self.client.subscribe(Vec::new());
        let code = queue.ending().map(|ending| ending.code);
        Box::pin(async {
            let mut closing = self.request(SocketEvent::Close);
            closing.call.code = code;
            _ = self.deliver(closing).await;
        })
        .await;
    }

    async fn exchange(&mut self, connection: Upgraded, queue: &Queue, rate: Option<MessageRate>) {
        let config = WebSocketConfig::default()
            .read_buffer_size(BUFFER_BYTES)
            .write_buffer_size(BUFFER_BYTES)
            .max_write_buffer_size(4 * FRAGMENT_BYTES)
            .max_message_size(Some(MAX_MESSAGE_BYTES))
            .max_frame_size(Some(MAX_MESSAGE_BYTES));
        let unparsed = Arc::<AtomicUsize>::default();
        let metered =
            Metered::new(TokioIo::new(connection), Arc::clone(&unparsed), self.client.charge.another());
        let (mut sink, mut stream) =
            Box::pin(Wire::from_raw_socket(metered, Role::Server, Some(config))).await.split();
        let revoked = self.revoked.clone();
        let writing = async {
            let given_up = async {
                tokio::select! {
                    () = revoked => queue.end(Ending::new(close_code::REFUSED, REVOKED)),
                    _ = queue.ended() => {}
                }
                Box::pin(sleep(CLOSING)).await;
            };
            tokio::select! {
                biased;
                () = given_up => {}
                () = write(&mut sink, queue) => {}
            }
        };
        tokio::join!(self.read(&mut stream, queue, &unparsed, rate), writing);
        if let Ok(mut wire) = stream.reunite(sink) {
            _ = Box::pin(timeout(CLOSING, linger(&mut wire))).await;
        }
    }

    /// Only one message is read ahead, which slows a client that sends faster than the mod answers, and lets its pings
    /// be answered meanwhile.
    async fn read(
        &mut self,
        stream: &mut SplitStream<Wire>,
        queue: &Queue,
        unparsed: &AtomicUsize,
        rate: Option<MessageRate>,
    ) {
        let mut ahead = None;
        let ending = loop {
            let next = async {
                match ahead.take() {
                    Some(next) => next,
                    None => next_message(stream, unparsed).await,
                }
            };
            let message = tokio::select! {
                biased;
                _ = queue.ended() => return,
                next = next => match next {
                    Ok(message) => message,
                    Err(ending) => break ending,
                },
            };
            let delivering = Box::pin(async {
                while let Some(Err(wait)) = rate.as_ref().map(|MessageRate(admit)| admit()) {
                    sleep(wait).await;
                }
                let mut socket = self.request(SocketEvent::Message);
                (socket.call.text, socket.call.base64) = message.into_fields();
                self.deliver(socket).await
            });
            let reading_ahead = async {
                ahead = Some(next_message(stream, unparsed).await);
                std::future::pending().await
            };
            let delivered = tokio::select! {
                biased;
                delivered = delivering => delivered,
                never = reading_ahead => never,
            };
            if let Err(error) = delivered {
                break failed_by(&error);
            }
        };
        queue.end(ending);
    }

    /// A client cannot send a message again, so one that finds the mod full waits for room, as long as for an instance.
    async fn admit(&self, socket: &SocketRequest) -> Result<CallPermit> {
        let bytes = socket.call.text.as_ref().or(socket.call.base64.as_ref()).map_or(0, String::len);
        let deadline = Instant::now() + self.mod_dispatcher.view().timeouts.hold;
        let mut pause = FIRST_RETRY;
        loop {
            let permit = Arc::clone(&self.mod_dispatcher).admit(&self.request);
            match permit.and_then(|mut permit| permit.grow(bytes).map(|()| permit)) {
                Err(error)
                    if error.code == Code::Overloaded
                        && socket.event != SocketEvent::Open
                        && Instant::now() < deadline => {}
                admitted => return admitted,
            }
            sleep(pause).await;
            pause = LONGEST_RETRY.min(pause * 2);
        }
    }
}

async fn next_message(stream: &mut SplitStream<Wire>, unparsed: &AtomicUsize) -> Result<Message, Ending> {
    loop {
        let message = match stream.next().await.unwrap_or(Err(WireError::ConnectionClosed)) {
            Ok(WireMessage::Text(text)) => Message::Text(text.as_str().into()),
            Ok(WireMessage::Binary(bytes)) => Message::Binary(bytes),
            Ok(WireMessage::Close(frame)) => {
                return Err(Ending::new(frame.map_or(close_code::NONE, |frame| frame.code.into()), ""));
            }
            Ok(control) => {
                let length = CONTROL_HEAD_BYTES + control.len();
                unparsed.store(unparsed.load(Relaxed).saturating_sub(length), Relaxed);
                continue;
            }
            Err(error) => return Err(broken_by(&error)),
        };
        unparsed.store(0, Relaxed);
        return Ok(message);
    }
}

/// A write fails once the client has closed or gone. The reader finds that too, after the messages that came before.
async fn write(sink: &mut SplitSink<Wire, WireMessage>, queue: &Queue) {
    let mut written = Ok(());
    while let Some(next) = timeout(PING_AFTER, queue.next()).await.transpose() {
        if written.is_ok() {
            written = match next {
                Ok(message) => write_message(sink, message).await,
                Err(_) => sink.feed(WireMessage::Ping(Bytes::new())).await,
            };
        }
        if written.is_ok() && !queue.has_more() {
            written = sink.flush().await;
        }
        if let Err(WireError::WriteBufferFull(_)) = written {
            queue.end(Ending::new(close_code::LOST, ""));
        }
    }
    if let Some(Ending { code, reason }) = queue.ending().filter(|ending| ending.code != close_code::LOST) {
        // If the client has closed first, this fails, and the library has queued the answer.
        _ = sink
            .send(WireMessage::Close(Some(CloseFrame { code: code.into(), reason: (&*reason).into() })))
            .await;
    }
    _ = sink.flush().await;
}

async fn write_message(
    sink: &mut SplitSink<Wire, WireMessage>,
    Outgoing { mut bytes, is_text }: Outgoing,
) -> Result<(), WireError> {
    let mut kind = if is_text { Data::Text } else { Data::Binary };
    loop {
        let fragment = bytes.split_to(bytes.len().min(FRAGMENT_BYTES));
        sink.feed(WireMessage::Frame(Frame::message(fragment, OpCode::Data(kind), bytes.is_empty()))).await?;
        if bytes.is_empty() {
            return Ok(());
        }
        kind = Data::Continue;
    }
}

/// Closing a connection with bytes unread resets it, and the client may then never read the close frame.
async fn linger(wire: &mut Wire) -> io::Result<u64> {
    let connection = wire.get_mut().unmetered();
    tokio::io::AsyncWriteExt::shutdown(connection).await?;
    tokio::io::copy(connection, &mut tokio::io::sink()).await
}

fn broken_by(error: &WireError) -> Ending {
    match error {
        WireError::Capacity(_) => {
            Ending::new(close_code::TOO_LARGE, &format!("a message has at most {MAX_MESSAGE_BYTES} bytes"))
        }
        WireError::Utf8(_) => Ending::new(close_code::NOT_UTF8, "a text message must be UTF-8"),
        WireError::Io(error) if error.kind() == io::ErrorKind::OutOfMemory => {
            Ending::new(close_code::TRY_AGAIN, "there is no room for this message (limits.socket_bytes)")
        }
        WireError::Protocol(ProtocolError::ResetWithoutClosingHandshake) => Ending::new(close_code::LOST, ""),
        WireError::Protocol(why) => Ending::new(close_code::PROTOCOL_ERROR, &why.to_string()),
        _ => Ending::new(close_code::LOST, ""),
    }
}

/// The client may be a stranger, so only the mod's own refusal comes with its message.
fn failed_by(error: &Error) -> Ending {
    let code = match (error.code, error.status()) {
        (Code::ModRefused(status), _) => return Ending::new(code_of_refusal(status), &error.message),
        (Code::ModNotFound, _) => close_code::GOING_AWAY,
        (Code::TooLarge, _) => close_code::TOO_LARGE,
        (_, 400..500) => close_code::REFUSED,
        (_, 503) => close_code::TRY_AGAIN,
        _ => close_code::FAILED,
    };
    Ending::new(code, error.code())
}
