//! The identity of a call: its id, its caller and its trace.

use std::{
    fmt::{self, Write},
    net::IpAddr,
    sync::{
        Arc, LazyLock,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use compact_str::CompactString;
use jiff::Timestamp;
use modhost_common::util::random;
use modhost_protocol::{
    Caller, CallerKind, messages::Progress, peer::CallContext, text::excerpt, trace::TraceParent,
};
use parking_lot::Mutex;

use crate::instance::{ClientChannel, ClientMessage};

const MAX_ID_BYTES: usize = 128;

/// Tells callers apart, for their shares of the limits and for blame.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum CallerKey {
    Operator,
    Named(CallerKind, CompactString),
    /// An anonymous caller, with its address if the host has its own listener.
    Stranger(Option<IpAddr>),
}

impl CallerKey {
    pub fn of(caller: &Caller, client: Option<IpAddr>) -> Self {
        match caller.kind {
            CallerKind::Operator => Self::Operator,
            CallerKind::Anonymous => Self::Stranger(client),
            kind => Self::Named(kind, caller.id.as_deref().unwrap_or_default().into()),
        }
    }

    pub(super) fn client(&self) -> Option<IpAddr> {
        if let Self::Stranger(client) = self { *client } else { None }
    }
}

impl fmt::Display for CallerKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Operator => f.write_str("the operator"),
            Self::Named(CallerKind::Agent, id) => write!(f, "the agent `{id}`"),
            Self::Named(CallerKind::Mod, id) => write!(f, "the mod `{id}`"),
            Self::Named(CallerKind::Application, _) => f.write_str("the application"),
            Self::Named(_, id) => write!(f, "the user `{}`", excerpt(id)),
            Self::Stranger(Some(client)) => write!(f, "the client at {client}"),
            Self::Stranger(None) => f.write_str("anonymous callers"),
        }
    }
}

/// Who makes a call, and the way back to them.
pub struct Request {
    pub id: String,
    pub caller: Arc<Caller>,
    pub key: CallerKey,
    /// Present if the caller is an MCP client.
    pub client_channel: Option<Arc<ClientChannel>>,
    /// A transactional call of another mod has caused it, and may run again.
    pub is_read_only: bool,
    /// In microseconds. It is set only for a user's call, to compare with their erasure.
    pub began_at: i64,
    /// It came from another host, and must not be forwarded again.
    pub(super) is_forwarded: bool,
    /// The span that its calls are part of. A host that does not trace never reads it.
    trace: Mutex<Option<TraceParent>>,
}

impl Request {
    /// Keeps the caller's own id if it is safe to put in a header and a log.
    pub fn new(caller: impl Into<Arc<Caller>>, proposed_id: Option<&str>) -> Arc<Self> {
        Self::from_client(caller, None, proposed_id, None)
    }

    pub fn from_client(
        caller: impl Into<Arc<Caller>>,
        client: Option<IpAddr>,
        proposed_id: Option<&str>,
        client_channel: Option<Arc<ClientChannel>>,
    ) -> Arc<Self> {
        let is_fit = |id: &&str| {
            (1..=MAX_ID_BYTES).contains(&id.len()) && id.bytes().all(|byte| byte.is_ascii_graphic())
        };
        let id = proposed_id.filter(is_fit).map_or_else(next_id, Into::into);
        Arc::new(Self { client_channel, ..Self::with_id(id, caller, client) })
    }

    /// A call that a mod makes while it serves this one. `caller` has that mod in its `via`.
    pub fn passed_on(&self, caller: Caller, is_in_transaction: bool) -> Arc<Self> {
        Arc::new(Self {
            is_read_only: self.is_read_only || is_in_transaction,
            began_at: self.began_at,
            trace: self.trace().into(),
            ..Self::with_id(self.id.clone(), caller, self.key.client())
        })
    }

    pub(super) fn with_id(id: String, caller: impl Into<Arc<Caller>>, client: Option<IpAddr>) -> Self {
        let caller = caller.into();
        Self {
            id,
            key: CallerKey::of(&caller, client),
            began_at: caller.user().map_or(0, |_| Timestamp::now().as_microsecond()),
            caller,
            client_channel: None,
            is_read_only: false,
            is_forwarded: false,
            trace: Mutex::default(),
        }
    }

    pub fn continue_trace(&self, parent: Option<TraceParent>) {
        *self.trace.lock() = parent;
    }

    pub fn trace(&self) -> Option<TraceParent> {
        *self.trace.lock()
    }
}

fn next_id() -> String {
    static HOST: LazyLock<String> = LazyLock::new(|| random::hex::<4>() + "-");
    static NEXT: AtomicU64 = AtomicU64::new(1);

    let mut id = String::with_capacity(24) + &HOST;
    _ = write!(id, "{:x}", NEXT.fetch_add(1, Relaxed));
    id
}

impl CallContext for Request {
    fn request_id(&self) -> &str {
        &self.id
    }

    fn progress(&self, progress: Progress) {
        if let Some(client_channel) = &self.client_channel {
            client_channel.offer(ClientMessage::Progress(progress));
        }
    }
}
