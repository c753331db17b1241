//! The wire format of a forwarded call. Each frame is a kind, a length, and that many bytes.
//!
//! A call is a `CALL` frame, then a `LAST` frame with its body, after `PART` frames for an upload. An answer is any number of `ALIVE` and `CLIENT_MESSAGE`
//! frames, a `HEAD` for a route, any number of `PART` frames, and then one of `LAST`, `ERROR` and `MOVED`. Hosts of two
//! versions run side by side while a fleet is upgraded, so unknown frames and fields are ignored.

use std::{
    io,
    net::IpAddr,
    time::{Duration, Instant},
};

use bytes::{BufMut, Bytes, BytesMut};
use modhost_common::{
    error::{Code, Error},
    json::Fields,
};
use modhost_protocol::{
    Caller,
    messages::Progress,
    peer::Fault,
    services::wire::{Delivery, HookCall},
    trace::TraceParent,
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, value::RawValue};
use tokio::io::{AsyncRead, AsyncReadExt};

use crate::dispatch::sockets::SocketRequest;

pub const CALL: u8 = b'c';
pub const ALIVE: u8 = b'.';
pub const CLIENT_MESSAGE: u8 = b'a';
pub const HEAD: u8 = b'h';
pub const PART: u8 = b'p';
pub const LAST: u8 = b'z';
pub const ERROR: u8 = b'e';
/// The mod does not run here, and the call can be made again.
pub const MOVED: u8 = b'm';

#[derive(Serialize, Deserialize)]
pub struct ForwardedCall {
    pub request_id: String,
    pub caller: Caller,
    /// An anonymous caller's.
    pub address: Option<IpAddr>,
    pub client: Option<Client>,
    pub work: Work,
    pub trace: Option<TraceParent>,
    #[serde(default)]
    pub is_read_only: bool,
}

/// A [`ClientChannel`](crate::instance::ClientChannel), without its channel.
#[derive(Serialize, Deserialize)]
pub struct Client {
    pub has_whole_grant: bool,
    pub capabilities: Value,
    pub log_level: Option<String>,
    pub passed_on: Fields,
    #[serde(default)]
    pub roots_edition: String,
    pub pins: Option<Vec<String>>,
}

/// A route's body, a tool's arguments and a payload follow in a frame of their own.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Work {
    Route {
        method: String,
        path: String,
        query: String,
        headers: Vec<(String, String)>,
        foreign_authorization: Option<String>,
        is_granted: bool,
    },
    /// A route whose body follows in `PART` frames.
    Upload {
        route: Box<Work>,
        length: Option<u64>,
    },
    Socket(Box<SocketRequest>),
    Tool {
        name: String,
    },
    Relay {
        method: String,
        params: Fields,
    },
    Job {
        handler: String,
        run: Delivery,
    },
    Event(Delivery),
    Hook(HookCall),
    Point {
        name: String,
        timeout_ms: u64,
    },
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum CarriedMessage {
    Progress(Progress),
    Log(Value),
    Question { token: String, method: String, params: Value },
}

#[derive(Serialize, Deserialize)]
pub struct Head {
    pub status: u16,
    pub headers: Vec<(String, Vec<u8>)>,
    pub is_stream: bool,
    pub topics: Option<Vec<String>>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct CarriedFault(i32, String, Option<Box<RawValue>>);

/// An [`Error`] on its way to another host.
#[derive(Clone, Serialize, Deserialize)]
pub struct CarriedError {
    code: String,
    status: u16,
    message: String,
    hint: Option<String>,
    allowed_methods: Option<Box<str>>,
    fault: Option<CarriedFault>,
    retry_after: Option<u64>,
}

pub fn frame(kind: u8, contents: &[u8]) -> Bytes {
    let mut frame = BytesMut::with_capacity(contents.len() + 9);
    frame.put_u8(kind);
    frame.put_u64(contents.len() as u64);
    frame.put_slice(contents);
    frame.freeze()
}

pub fn json_frame(kind: u8, contents: &impl Serialize) -> Bytes {
    frame(kind, &serde_json::to_vec(contents).unwrap_or_default())
}

/// Allocates as the bytes arrive, because the announced length is not trusted.
pub async fn read_frame(from: &mut (impl AsyncRead + Unpin)) -> io::Result<(u8, Bytes)> {
    let kind = from.read_u8().await?;
    let length = from.read_u64().await?;
    let mut contents = Vec::new();
    if from.take(length).read_to_end(&mut contents).await? as u64 != length {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    Ok((kind, contents.into()))
}

/// Parses without a recursion limit. The depth of the embedded JSON was already checked, and the frame nests it a few
/// levels deeper.
pub fn parse<T: DeserializeOwned>(json: &[u8]) -> io::Result<T> {
    let mut reader = serde_json::Deserializer::from_slice(json);
    reader.disable_recursion_limit();
    Ok(T::deserialize(&mut reader)?)
}

impl From<&Fault> for CarriedFault {
    fn from(fault: &Fault) -> Self {
        Self(fault.code(), fault.message().into(), fault.data().map(ToOwned::to_owned))
    }
}

impl From<CarriedFault> for Fault {
    fn from(CarriedFault(code, message, data): CarriedFault) -> Self {
        Self::owned(code, message, data)
    }
}

impl From<&Error> for CarriedError {
    fn from(error: &Error) -> Self {
        let Error { message, hint, allowed_methods, fault, .. } = error.clone();
        let code = error.code().into();
        let status = error.status();
        let allowed_methods = allowed_methods.and_then(|methods| Some(methods.to_str().ok()?.into()));
        let fault = fault.as_deref().map(Into::into);
        Self { code, status, message, hint, allowed_methods, fault, retry_after: error.retry_after() }
    }
}

impl From<CarriedError> for Error {
    fn from(
        CarriedError { code, status, message, hint, allowed_methods, fault, retry_after }: CarriedError,
    ) -> Self {
        use Code::*;
        let of_calls = [
            InvalidJson,
            InvalidArguments,
            Unauthenticated,
            Forbidden,
            ModNotFound,
            RouteNotFound,
            ToolNotFound,
            NotFound("handler_not_found"),
            MethodNotAllowed,
            RequestTimeout,
            TooLarge,
            UnsupportedEncoding,
            ModRefused(status),
            ModError,
            OutcomeUnknown,
            ModUnavailable,
            StoreUnavailable,
            Overloaded,
            Quarantined,
            InTransaction,
            Timeout,
        ];
        let mut known = of_calls.into_iter().chain([Conflict, NeedsConfig, StartFailed]);
        let code = known.find(|known| known.name_and_status().0 == code).unwrap_or(Internal);
        Self {
            hint,
            allowed_methods: allowed_methods.and_then(|methods| methods.parse().ok()).map(Box::new),
            fault: fault.map(|fault| Box::new(fault.into())),
            retry_at: retry_after
                .and_then(|seconds| Instant::now().checked_add(Duration::from_secs(seconds))),
            ..code.because(message)
        }
    }
}
