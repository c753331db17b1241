//! The MCP client. An instance that is an MCP server is called in its own protocol, over the same peer as any mod.

mod adapter;
mod calls;
mod inbound;
mod inventory;
pub mod login;
mod mend;
mod opening;
mod portable;
mod remote;
mod roots;
mod subscriptions;

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, OnceLock},
    time::Duration,
};

use bytes::Bytes;
use modhost_common::json::Fields;
use modhost_engine::instance::{ChangeBus, ClientChannel, InstanceSpec, LatestClient};
use modhost_protocol::{
    Caller, ModId,
    peer::{CallError, Peer},
    trace::TraceParent,
};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::{
    sync::Notify,
    time::{Instant, sleep, timeout},
};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

pub use self::{
    adapter::{McpAdapter, McpSession},
    inventory::Inventory,
    subscriptions::{Resource, ResourceSubscriptions, Subscription, Update},
};
use self::{calls::Calls, opening::McpRevision, roots::Roots, subscriptions::Source};
use crate::{
    http_link::Unanswered,
    wire::{meta, method, stateless_meta},
};

const ACKNOWLEDGEMENT_TIMEOUT: Duration = Duration::from_secs(2);
const LISTEN_AGAIN_AFTER: Duration = Duration::from_secs(1);

pub struct Server {
    id: ModId,
    peer: Peer,
    source: Source,
    /// Set if the instance serves one agent alone.
    latest_client: Option<Arc<LatestClient>>,
    roots: Roots,
    subscriptions: Arc<ResourceSubscriptions>,
    change_bus: Arc<ChangeBus>,
    /// Set by the handshake.
    revision: OnceLock<McpRevision>,
    calls: Calls,
    /// In the stateless revision, each subscription is a request that stays open. By URI.
    listeners: Mutex<HashMap<String, AbortOnDropHandle<()>>>,
    acknowledged: Notify,
    /// Which lists it has said have changed, by [`List`](crate::wire::List).
    stale: Mutex<[bool; 3]>,
    has_stale: Notify,
    /// Until when each list may be used without asking again, if the server has said so with `ttlMs`.
    fresh_until: Mutex<[Option<Instant>; 3]>,
    /// The faults of its lists that are in the log already.
    reported: Mutex<HashSet<String>>,
    /// Lists are read one at a time, so that an older reading never replaces a newer one.
    reading: tokio::sync::Mutex<()>,
    disconnected: CancellationToken,
}

impl Server {
    pub(super) fn new(
        spec: &InstanceSpec,
        peer: Peer,
        subscriptions: Arc<ResourceSubscriptions>,
        change_bus: Arc<ChangeBus>,
    ) -> Self {
        Self {
            id: spec.release.id().clone(),
            peer,
            source: Source::of(spec),
            latest_client: spec.agent.as_ref().map(|agent| Arc::clone(&agent.latest_client)),
            roots: Roots::default(),
            subscriptions,
            change_bus,
            revision: OnceLock::new(),
            calls: Calls::default(),
            listeners: Mutex::default(),
            acknowledged: Notify::new(),
            stale: Mutex::default(),
            has_stale: Notify::new(),
            fresh_until: Mutex::default(),
            reported: Mutex::default(),
            reading: tokio::sync::Mutex::default(),
            disconnected: CancellationToken::new(),
        }
    }

    /// `None` if `limit` passed with no answer, no progress, and no question open to the caller.
    pub async fn call(
        &self,
        name: &str,
        mut params: Fields,
        caller: &Caller,
        client_channel: Option<&Arc<ClientChannel>>,
        trace: Option<TraceParent>,
        limit: Duration,
    ) -> Option<Result<Bytes, CallError>> {
        if name == method::SUBSCRIBE {
            return timeout(limit, self.subscribe(&params.text("uri").unwrap_or_default())).await.ok();
        }
        let call = self.calls.begin(caller, client_channel.cloned(), limit);
        if let Some(client_channel) = client_channel.filter(|_| self.latest_client.is_some()) {
            self.roots.update(&self.peer, client_channel).await;
        }
        params.extend(
            client_channel.map(|client_channel| client_channel.passed_on.clone()).unwrap_or_default(),
        );
        let mut own = params.object("_meta").with(meta::PROGRESS_TOKEN, &call.token);
        if self.is_stateless() {
            own.extend(stateless_meta(client_channel.map(Arc::as_ref)));
        }
        if let Some(trace) = &trace {
            own.set(TraceParent::NAME, trace);
        }
        params.set("_meta", &own);
        let mut answering = std::pin::pin!(self.ask(name, &params));
        loop {
            if let Ok(answer) = timeout(limit, &mut answering).await {
                call.finish();
                return Some(answer.map(|result| {
                    if name == method::CALL_TOOL { add_missing_content(result) } else { result }
                }));
            }
            if !call.is_making_progress() {
                return None;
            }
        }
    }

    /// Returns when the server answers at all, even with an error.
    pub(super) async fn ping(&self, limit: Duration) {
        let name = if self.is_stateless() { method::DISCOVER } else { "ping" };
        // Some servers silently ignore methods that they do not know.
        let second_try = async {
            sleep(limit / 2).await;
            self.ask_as_host(method::LIST_TOOLS, Fields::default()).await
        };
        tokio::select! {
            _ = self.ask_as_host(name, Fields::default()) => {}
            _ = second_try => {}
        }
    }

    /// Whether a call with a token up to `newest` is still open. If `newest` is `None`, it is set to the latest token.
    pub(super) fn is_busy(&self, newest: &mut Option<u64>) -> bool {
        self.calls.has_any_up_to(newest)
    }

    pub(super) fn note_disconnection(&self) {
        self.disconnected.cancel();
        self.listeners.lock().clear();
    }

    async fn subscribe(&self, uri: &str) -> Result<Bytes, CallError> {
        if !self.is_stateless() {
            return self.ask(method::SUBSCRIBE, &Fields::default().with("uri", uri)).await;
        }
        if !self.listeners.lock().contains_key(uri) {
            self.listen(uri, json!({"resourceSubscriptions": [uri]})).await;
        }
        Ok(Bytes::from_static(b"{}"))
    }

    async fn unsubscribe(&self, uri: &str) {
        if self.listeners.lock().remove(uri).is_none() && !self.is_stateless() {
            let params = Fields::default().with("uri", uri);
            _ = timeout(ACKNOWLEDGEMENT_TIMEOUT, self.ask(method::UNSUBSCRIBE, &params)).await;
        }
    }

    async fn listen(&self, key: &str, filter: Value) {
        let params = Fields::default().with("notifications", &filter).with("_meta", &stateless_meta(None));
        let peer = self.peer.clone();
        let acknowledged = self.acknowledged.notified();
        let listening = tokio::spawn(async move {
            while match peer.call(method::LISTEN, &params, None).await {
                Ok(_) => true,
                Err(CallError::Remote(fault)) => Unanswered::of(&fault) == Some(Unanswered::Lost),
                Err(_) => false,
            } {
                sleep(LISTEN_AGAIN_AFTER).await;
            }
        });
        self.listeners.lock().insert(key.into(), AbortOnDropHandle::new(listening));
        _ = timeout(ACKNOWLEDGEMENT_TIMEOUT, acknowledged).await;
    }

    async fn ask_as_host(&self, name: &str, mut params: Fields) -> Result<Bytes, CallError> {
        if self.is_stateless() {
            params.set("_meta", &stateless_meta(None));
        }
        self.ask(name, &params).await
    }

    /// Sends a request. The HTTP link's errors are translated to the errors that a socket would give.
    async fn ask(&self, name: &str, params: &Fields) -> Result<Bytes, CallError> {
        match self.peer.call(name, params, None).await {
            Err(CallError::Remote(fault)) if Unanswered::of(&fault) == Some(Unanswered::Unsent) => {
                // The link is about to end. Wait for that, or the retry would be sent to the same link.
                _ = timeout(ACKNOWLEDGEMENT_TIMEOUT, self.disconnected.cancelled()).await;
                Err(CallError::Unread)
            }
            Err(CallError::Remote(fault)) if Unanswered::of(&fault) == Some(Unanswered::Lost) => {
                Err(CallError::Lost)
            }
            Ok(result) if !result.starts_with(b"{") => {
                Err(CallError::Malformed("its result is not an object".into()))
            }
            other => other,
        }
    }

    /// The client of the call that an agent's own instance has been started for, or of its newest.
    fn sole_agents_client(&self) -> Option<Arc<ClientChannel>> {
        self.latest_client.as_ref()?.get()
    }

    fn is_stateless(&self) -> bool {
        self.revision.get() == Some(&McpRevision::Stateless)
    }
}

/// Adds an empty `content` to a tool's result that has none, because clients would refuse it.
fn add_missing_content(result: Bytes) -> Bytes {
    // Nearly every result begins so, and need not be parsed.
    if result.starts_with(br#"{"content":["#) {
        return result;
    }
    match Fields::parse(&result) {
        Some(fields) if !fields.has("content") && !fields.requires_input() => {
            fields.with("content", &json!([])).to_bytes()
        }
        _ => result,
    }
}
