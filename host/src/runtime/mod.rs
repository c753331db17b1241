//! One running instance of a mod: its start, its connection, its health and its end.

mod connection;
mod dependencies;
mod environment;
mod health;
mod link;
pub mod mcp;
mod mcp_start;
mod offer;
mod registrar;
pub mod runner;
mod running;
mod spans;
mod spawn;
mod tree;
pub mod uv;

use std::{
    collections::HashMap,
    ffi::OsString,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use arc_swap::ArcSwap;
pub use connection::Services;
pub use dependencies::Dependencies;
pub use environment::Egress;
use modhost_protocol::{
    ModId,
    manifest::{McpServer, Policy},
    peer::{self, Peer},
};
pub use offer::{Offer, Offering};
use parking_lot::Mutex;
pub use running::{Cause, Crash, Running, Stop};
use tokio::sync::Notify;
pub use tree::Attachment;
use zeroize::Zeroizing;

use self::{
    health::MemoryWatch,
    mcp::{Bulletin, Era},
};
use crate::{
    config::{Config, Limits, Sandbox},
    error::{IoContext, Result},
    process::{Spawner, logs::InstanceLog},
    release::Release,
    root::Root,
    store::Store,
    trace::Tracer,
    turns::Turns,
};

/// What every instance on this host is started with.
pub struct Runtime {
    pub spawner: Spawner,
    root: Root,
    limits: Limits,
    /// Where callers reach the host, without a final slash.
    pub public_url: String,
    /// Takes its place for a mod that may have public routes.
    public_routes_url: Option<String>,
    pub tracer: Option<Arc<Tracer>>,
    attachment: Option<Arc<Attachment>>,
    memory: MemoryWatch,
    /// For the tokens of remote servers.
    store: Store,
    pub bulletin: Arc<Bulletin>,
    /// The revision that each MCP server last opened in, and the digest of its release then.
    eras: Mutex<HashMap<ModId, (String, Era)>>,
    /// By the folder of a release's dependencies.
    installing: Turns,
}

/// What one instance is started from.
pub struct Blueprint {
    pub release: Arc<Release>,
    /// With the operator's overrides.
    pub policy: Policy,
    pub sandbox: Sandbox,
    /// Its author starts it by hand, and may hold it at a breakpoint for as long as they like.
    pub is_attached: bool,
    /// Settings and secrets that the manifest hands over as variables.
    pub variables: Vec<(OsString, Zeroizing<String>)>,
    /// The manifest's `mcp`, with the values that it refers to in place.
    pub server: Option<McpServer>,
    era: Option<Era>,
}

impl Blueprint {
    /// `registrations` are those that the store has from the release's last run.
    pub fn new(release: Arc<Release>, config: &Config, registrations: Option<&str>) -> Self {
        let (id, server) = (release.id(), release.manifest.mcp_server().cloned());
        Self {
            policy: config.policy_for(&release),
            sandbox: config.sandbox_for(&release),
            is_attached: config.attached.as_ref() == Some(id),
            variables: Vec::new(),
            era: server
                .as_ref()
                .and(registrations)
                .and_then(offer::stored_inventory)
                .map(|inventory| inventory.era),
            server,
            release,
        }
    }

    /// Whether an instance of this could do something that one of `other` could not.
    pub fn allows_more_than(&self, other: &Self) -> bool {
        self.policy.permissions.exceed(&other.policy.permissions)
            || self.sandbox.is_weaker_than(other.sandbox)
    }
}

/// The side of an instance that calls use.
pub struct Instance {
    pub peer: Peer,
    pub log: Arc<InstanceLog>,
    /// Empty until it has activated.
    pub offer: ArcSwap<Offer>,
    /// It has replaced its offer.
    pub offer_changed: Notify,
    /// Of an MCP server, which is called through this and not through `peer`.
    pub server: Option<Arc<mcp::Server>>,
    /// Those that both sides have. Set by `hello`.
    features: OnceLock<Vec<String>>,
    is_active: AtomicBool,
}

impl Runtime {
    pub fn new(
        spawner: Spawner,
        root: Root,
        store: Store,
        config: &Config,
        public_url: String,
    ) -> Result<Self> {
        let attachment = config.attached.as_ref().map(|_| Attachment::open(&root).map(Arc::new)).transpose();
        let attachment = attachment.cannot("make a socket in", &root.run())?;
        Ok(Self {
            spawner,
            root,
            limits: config.limits,
            public_url,
            public_routes_url: config.serving.public_routes_url.clone(),
            tracer: None,
            attachment,
            memory: MemoryWatch::default(),
            store: store.or_last_known(),
            bulletin: Arc::default(),
            eras: Mutex::default(),
            installing: Turns::default(),
        })
    }

    pub fn attachment(&self) -> Option<&Attachment> {
        self.attachment.as_deref()
    }
}

impl Instance {
    /// Until then it is told nothing.
    pub fn has_said_hello(&self) -> bool {
        self.features.get().is_some()
    }

    fn set_offer(&self, offer: Offer) {
        self.offer.store(Arc::new(offer));
        self.offer_changed.notify_one();
    }

    fn agree_on(&self, features: Vec<String>) {
        if features.iter().any(|name| name == modhost_protocol::ATTACHMENTS) {
            self.peer.agree_on_attachments();
        }
        _ = self.features.set(features);
    }

    pub fn can_stream(&self) -> bool {
        self.features.get().is_some_and(|shared| shared.iter().any(|name| name == modhost_protocol::STREAMS))
    }

    pub fn is_activating(&self) -> bool {
        !self.is_active.load(Relaxed)
    }

    fn new(log: Arc<InstanceLog>, server_id: Option<&ModId>, runtime: &Runtime) -> Arc<Self> {
        let Limits { message_bytes, calls, call_bytes, .. } = runtime.limits;
        let limits = peer::Limits {
            message_bytes,
            // Each call in flight may ask the host for a thing or two at once.
            open_requests: calls.saturating_mul(2).max(8192),
            open_request_bytes: call_bytes.max(message_bytes),
            // A server's requests wait for people.
            running_requests: if server_id.is_some() { usize::MAX } else { 64 },
        };
        let peer =
            server_id.map_or_else(|| Peer::new(limits), |_| Peer::cancelling_by(mcp::CANCELLATION, limits));
        let server = server_id
            .map(|id| Arc::new(mcp::Server::new(id.clone(), peer.clone(), Arc::clone(&runtime.bulletin))));
        let (offer, offer_changed, features, is_active) = Default::default();
        Arc::new(Self { peer, log, offer, offer_changed, server, features, is_active })
    }
}
