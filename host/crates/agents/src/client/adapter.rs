//! Lets the engine run an MCP server as an instance: it connects to the server, activates it and calls it.

use std::{collections::HashMap, future::pending, sync::Arc, time::Duration};

use async_trait::async_trait;
use bytes::Bytes;
use modhost_common::{config::LiveConfig, json::Fields, util::KeyedMutex};
use modhost_engine::{
    context::HostContext,
    instance::{
        AdaptedCall, Adapter, CallScope, Cause, CheckedRegistrations, Instance, InstanceSpec, Session,
        SessionStart,
    },
};
use modhost_protocol::{
    ModId,
    manifest::McpServer,
    peer::{self, CallError, Cancellation, Closed, Peer},
};
use modhost_sandbox::process::Pipes;
use parking_lot::Mutex;
use tokio::{
    io::AsyncReadExt,
    time::{Instant, timeout_at},
};

use super::{
    Server,
    inbound::Inbound,
    inventory::Inventory,
    opening::{McpRevision, Opening},
    remote::Remote,
    subscriptions::ResourceSubscriptions,
};
use crate::{
    http_link::{self, Role},
    wire::method,
};

const CANCELLATION: Cancellation = Cancellation { method: method::CANCELLED, field: "requestId" };
const DUPLEX_BYTES: usize = 64 * 1024;

#[derive(Clone)]
pub struct McpAdapter {
    context: Arc<HostContext>,
    /// Held while a remote server's OAuth tokens are refreshed.
    refreshes: Arc<KeyedMutex>,
    config: LiveConfig,
    pub subscriptions: Arc<ResourceSubscriptions>,
    /// The revision that each server last opened in, and the digest of its release then.
    revisions: Arc<Mutex<HashMap<ModId, (String, McpRevision)>>>,
    /// The revision to use in the second attempt of a start. There is no third attempt.
    second_try: Option<McpRevision>,
}

pub struct McpSession {
    pub server: Arc<Server>,
    adapter: McpAdapter,
    digest: String,
    activation_limit: Duration,
    /// Set for a remote server, and taken when the session starts to run.
    remote: Mutex<Option<Remote>>,
    /// The revision that the server is believed to speak.
    revision: Option<McpRevision>,
    /// The revision to try in a fresh process, if this one does not activate.
    next_revision: Mutex<Option<McpRevision>>,
}

impl McpAdapter {
    pub fn new(context: &HostContext) -> Self {
        Self {
            context: Arc::new(context.or_last_known()),
            refreshes: Arc::default(),
            config: context.config.clone(),
            subscriptions: Arc::default(),
            revisions: Arc::default(),
            second_try: None,
        }
    }

    fn known_revision(&self, spec: &InstanceSpec) -> Option<McpRevision> {
        let release = &spec.release;
        let revisions = self.revisions.lock();
        let worked = revisions
            .get(release.id())
            .filter(|(digest, _)| *digest == release.digest)
            .map(|(_, revision)| *revision);
        worked.or_else(|| Some(Inventory::from_stored(spec.last_registrations.as_ref()?)?.revision))
    }
}

#[async_trait]
impl Adapter for McpAdapter {
    async fn new_session(&self, start: SessionStart<'_>) -> Result<Arc<dyn Session>, String> {
        let SessionStart { spec, peer_limits, change_bus, .. } = start;
        let InstanceSpec { release, policy, .. } = spec;
        let remote = match &spec.server {
            Some(McpServer::Remote { url, headers }) => {
                let values = self.context.values_for(release, spec.agent_key());
                Some(
                    Remote::new(&values, (url, headers), &policy.permissions.network, &self.refreshes)
                        .await?,
                )
            }
            _ => None,
        };
        // A server's requests wait for people, so any number of them may be open.
        let peer =
            Peer::cancelling_by(CANCELLATION, peer::Limits { running_requests: usize::MAX, ..peer_limits });
        let server = Server::new(spec, peer, Arc::clone(&self.subscriptions), Arc::clone(change_bus));
        let revision = self.second_try.or_else(|| self.known_revision(spec));
        Ok(Arc::new(McpSession {
            server: Arc::new(server),
            adapter: self.clone(),
            digest: release.digest.clone(),
            activation_limit: policy.timeouts.activate,
            remote: remote.into(),
            revision,
            // A server that never answers may be one that the first request has broken.
            next_revision: Some(revision.map_or(McpRevision::Session, McpRevision::other)).into(),
        }))
    }

    fn recall(&self, stored: &str) -> Option<CheckedRegistrations> {
        Inventory::from_stored(stored).map(Inventory::into_registrations)
    }
}

#[async_trait]
impl Session for McpSession {
    fn peer(&self) -> &Peer {
        &self.server.peer
    }

    async fn run(self: Arc<Self>, instance: Arc<Instance>, pipes: Option<Pipes>) -> Result<Closed, String> {
        let inbound = Inbound { server: Arc::clone(&self.server), log: Arc::clone(&instance.log) };
        let ended = tokio::select! {
            ended = self.run_connection(pipes, &inbound) => ended,
            () = self.server.follow_changes(&instance, &self.adapter.config) => Ok(Closed::Hangup),
        };
        self.server.note_disconnection();
        ended
    }

    async fn activate(&self, instance: &Instance, deadline: Instant) -> Result<(), Cause> {
        timeout_at(deadline, self.open(instance)).await.unwrap_or_else(|_| {
            let limit = self.activation_limit.as_millis();
            Err(Cause::Failed(format!(
                "it did not answer as an MCP server within {limit} ms (timeouts.activateMs)"
            )))
        })
    }

    fn second_try(&self) -> Option<Arc<dyn Adapter>> {
        let revision = self.next_revision.lock().filter(|_| self.adapter.second_try.is_none())?;
        Some(Arc::new(McpAdapter { second_try: Some(revision), ..self.adapter.clone() }))
    }

    async fn call(&self, call: AdaptedCall<'_>, scope: CallScope<'_>) -> Option<Result<Bytes, CallError>> {
        let (method, params) = match call {
            AdaptedCall::Tool { name, arguments } => {
                (method::CALL_TOOL, Fields::default().with("name", name).with("arguments", arguments))
            }
            AdaptedCall::Other { method, params } => (method, params.clone()),
        };
        self.server.call(method, params, scope.caller, scope.client_channel, scope.trace, scope.limit).await
    }

    async fn ping(&self, limit: Duration) {
        self.server.ping(limit).await;
    }

    fn is_busy(&self, newest: &mut Option<u64>) -> bool {
        self.server.is_busy(newest)
    }

    fn end(&self) {
        self.server.note_disconnection();
    }
}

impl McpSession {
    async fn open(&self, instance: &Instance) -> Result<(), Cause> {
        let server = &self.server;
        let error = match server.open(self.revision).await {
            Opening::Open(introduction) => {
                *self.next_revision.lock() = None;
                self.adapter.revisions.lock().extend(
                    server.revision().map(|revision| (server.id.clone(), (self.digest.clone(), revision))),
                );
                match server.take_inventory(&introduction, instance, &self.adapter.config.limits()).await {
                    Ok(()) => return Ok(()),
                    Err(error) => error,
                }
            }
            Opening::Failed { error, next } => {
                *self.next_revision.lock() = Some(next);
                if matches!(error, CallError::NotSent) && !server.peer.is_closed() {
                    return Err(Cause::Failed("its revision is unclear".into()));
                }
                error
            }
        };
        if server.peer.is_closed() {
            // The engine learns the cause from the connection.
            return pending().await;
        }
        Err(Cause::Failed(format!("it did not answer as an MCP server does: {error}")))
    }

    /// Runs the connection. An error is why a remote server cannot be reached.
    async fn run_connection(&self, pipes: Option<Pipes>, inbound: &Inbound) -> Result<Closed, String> {
        let peer = &self.server.peer;
        if let Some(Pipes { mut stdin, stdout }) = pipes {
            let (after_death, stdin) = stdin.split();
            return Ok(peer.run(stdout.chain(after_death), stdin, inbound).await);
        }
        let remote = self.remote.lock().take().ok_or("it has neither a command nor a URL")?;
        let (from_link, link_output) = tokio::io::duplex(DUPLEX_BYTES);
        let (to_link, link_input) = tokio::io::duplex(DUPLEX_BYTES);
        let max_bytes = self.adapter.config.limits().message_bytes;
        // The link runs in its own task, because it briefly outlives the peer to end its session.
        let link = tokio::spawn(http_link::run(link_input, link_output, remote, Role::Supervised, max_bytes));
        let closed = peer.run(from_link, to_link, inbound).await;
        link.await.map_err(|error| error.to_string())?.map(|()| closed)
    }
}
