//! The identity of a call: its id, its caller and its trace.

use std::sync::{
    Arc, LazyLock,
    atomic::{AtomicU64, Ordering::Relaxed},
};

use modhost_common::util::random;
use modhost_protocol::{Caller, messages::Progress, peer::CallContext, trace::TraceParent};
use parking_lot::Mutex;

use crate::instance::{ClientChannel, ClientMessage};

const MAX_ID_BYTES: usize = 128;

/// Who makes a call, and the way back to them.
pub struct Request {
    pub id: String,
    pub caller: Caller,
    /// Present if the caller is an MCP client.
    pub client_channel: Option<Arc<ClientChannel>>,
    /// It came from another host, and must not be forwarded again.
    pub(super) is_forwarded: bool,
    /// The span that its calls are part of. A host that does not trace never reads it.
    trace: Mutex<Option<TraceParent>>,
}

impl Request {
    /// Keeps the caller's own id if it is safe to put in a header and a log.
    pub fn new(caller: Caller, proposed_id: Option<&str>) -> Arc<Self> {
        Self::with_client_channel(caller, proposed_id, None)
    }

    pub fn with_client_channel(
        caller: Caller,
        proposed_id: Option<&str>,
        client_channel: Option<Arc<ClientChannel>>,
    ) -> Arc<Self> {
        static HOST: LazyLock<String> = LazyLock::new(random::hex::<4>);
        static NEXT: AtomicU64 = AtomicU64::new(1);

        let is_fit = |id: &&str| {
            (1..=MAX_ID_BYTES).contains(&id.len()) && id.bytes().all(|byte| byte.is_ascii_graphic())
        };
        let id = proposed_id
            .filter(is_fit)
            .map_or_else(|| format!("{}-{:x}", *HOST, NEXT.fetch_add(1, Relaxed)), Into::into);
        Arc::new(Self { id, caller, client_channel, is_forwarded: false, trace: Mutex::default() })
    }

    pub(super) fn forwarded(
        caller: Caller,
        id: String,
        client_channel: Option<Arc<ClientChannel>>,
    ) -> Arc<Self> {
        Arc::new(Self { id, caller, client_channel, is_forwarded: true, trace: Mutex::default() })
    }

    pub fn continue_trace(&self, parent: Option<TraceParent>) {
        *self.trace.lock() = parent;
    }

    pub fn trace(&self) -> Option<TraceParent> {
        *self.trace.lock()
    }
}

impl CallContext for Request {
    fn request_id(&self) -> &str {
        &self.id
    }

    fn progress(&self, progress: Progress) {
        if let Some(client_channel) = &self.client_channel {
            _ = client_channel.client_messages.try_send(ClientMessage::Progress(progress));
        }
    }
}
