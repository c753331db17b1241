//! One running instance of a mod: its start, its connection, its health and its end.

mod adapter;
mod baseline;
mod bodies;
pub mod cache;
mod change_bus;
mod client_channel;
mod connection;
pub mod data_folder;
mod dependencies;
mod downloads;
mod environment;
pub mod fit;
mod health;
pub mod installer;
mod known_servers;
mod link;
mod npm;
mod outcome;
mod registrar;
mod registrations;
pub mod runner;
mod running;
mod spans;
mod spawn;
mod tree;
mod uv;

use std::{
    any::Any,
    collections::BTreeMap,
    ffi::OsString,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use arc_swap::ArcSwap;
use modhost_common::{
    config::{Config, Limits, LiveConfig},
    error::{IoContext, Result},
    release::{Release, Sandbox},
    root::Root,
    trace::Tracer,
    util::KeyedMutex,
};
use modhost_protocol::{
    Feature,
    manifest::{McpServer, Policy},
    peer,
    peer::Peer,
    points::Declaration,
};
use modhost_sandbox::{limits::Watch, logs::InstanceLog, process::Spawner};
use tokio::sync::Notify;
use zeroize::Zeroizing;

pub use self::{
    adapter::{AdaptedCall, Adapter, CallScope, Protocol, Session, SessionStart},
    bodies::{Bodies, IncomingBody},
    change_bus::ChangeBus,
    client_channel::{ClientChannel, ClientMessage, LatestClient},
    connection::Services,
    dependencies::Dependencies,
    link::Link,
    outcome::{Cause, Crash, Stop},
    registrations::{AdapterDetail, CheckedRegistrations, RegistrationSource},
    running::Running,
    tree::Attachment,
};
use crate::agents::AgentKey;

/// What every instance on this host is started with.
pub struct Runtime {
    pub spawner: Spawner,
    root: Root,
    config: LiveConfig,
    /// Where callers reach the host, without a final slash.
    pub public_url: String,
    /// Replaces `public_url` for a mod that may have public routes.
    public_routes_url: Option<String>,
    pub tracer: Option<Arc<Tracer>>,
    attachment: Option<Arc<Attachment>>,
    watch: Watch,
    pub change_bus: Arc<ChangeBus>,
    /// Held while a release's dependencies are changed, and keyed by their folder.
    installing: KeyedMutex,
}

/// What one instance is started from.
pub struct InstanceSpec {
    pub release: Arc<Release>,
    /// The manifest's policy, with the operator's overrides.
    pub policy: Policy,
    pub sandbox: Sandbox,
    /// Its author starts it by hand, and may hold it at a breakpoint for as long as they like.
    pub is_attached: bool,
    /// Settings and secrets that the manifest hands over as variables.
    pub variables: Vec<(OsString, Zeroizing<String>)>,
    /// The manifest's `mcp`, with the values that it refers to in place.
    pub server: Option<McpServer>,
    /// Set if it has a `server`.
    pub adapter: Option<Arc<dyn Adapter>>,
    /// What the store has from the last run of this release.
    pub last_registrations: Option<String>,
    /// The declarations that its registrations must fit, by the point's name.
    pub points: BTreeMap<String, Arc<Declaration>>,
    /// It is started only to see its registrations, so it may write nothing and use no service.
    pub is_probe: bool,
    /// Set if it serves one agent alone.
    pub agent: Option<SoleAgent>,
}

/// The agent whose own an instance is.
#[derive(Clone)]
pub struct SoleAgent {
    pub key: AgentKey,
    pub latest_client: Arc<LatestClient>,
    /// It may see other tools than the mod's own instance does.
    pub has_own_secrets: bool,
}

impl InstanceSpec {
    /// `registrations` are those that the store has from the release's last run.
    pub fn new(release: Arc<Release>, config: &Config, registrations: Option<&str>) -> Self {
        let id = release.id();
        let server = release.manifest.mcp_server().cloned();
        Self {
            policy: config.policy_for(&release),
            sandbox: config.sandbox_for(&release),
            is_attached: config.attached.as_ref() == Some(id),
            variables: Vec::new(),
            adapter: None,
            last_registrations: registrations.map(Into::into),
            points: BTreeMap::new(),
            is_probe: false,
            agent: None,
            server,
            release,
        }
    }

    pub fn agent_key(&self) -> Option<&AgentKey> {
        self.agent.as_ref().map(|agent| &agent.key)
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
    pub registered: ArcSwap<CheckedRegistrations>,
    /// Notified when the instance replaces its registrations.
    pub registrations_changed: Notify,
    pub protocol: Protocol,
    pub bodies: Bodies,
    /// Those that both sides have. Set by `hello`.
    features: OnceLock<Vec<Feature>>,
    is_active: AtomicBool,
}

impl Runtime {
    pub fn new(spawner: Spawner, root: Root, config: LiveConfig, public_url: String) -> Result<Self> {
        let attachment =
            config.get().attached.as_ref().map(|_| Attachment::open(&root).map(Arc::new)).transpose();
        let attachment = attachment.cannot("make a socket in", &root.run())?;
        Ok(Self {
            spawner,
            root,
            public_url,
            public_routes_url: config.get().serving.public_routes_url.clone(),
            config,
            tracer: None,
            attachment,
            watch: Watch::default(),
            change_bus: Arc::default(),
            installing: KeyedMutex::default(),
        })
    }

    fn peer_limits(&self) -> peer::Limits {
        let Limits { message_bytes, calls, call_bytes, .. } = self.config.limits();
        peer::Limits {
            message_bytes,
            // Each call in flight may have a request or two to the host open at once.
            open_requests: calls.saturating_mul(2).max(8192),
            open_request_bytes: call_bytes.max(message_bytes),
            running_requests: 64,
        }
    }

    pub fn attachment(&self) -> Option<&Attachment> {
        self.attachment.as_deref()
    }
}

/// What an instance takes as plain bytes after a request.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Attaching {
    Nothing,
    LargeBodies,
    /// A small body then follows the headers, in one attachment.
    HeadersToo,
}

impl Instance {
    /// An instance must not be sent notifications before its `hello`.
    pub fn has_said_hello(&self) -> bool {
        self.features.get().is_some()
    }

    pub fn set_registrations(&self, registered: CheckedRegistrations) {
        self.registered.store(Arc::new(registered));
        self.registrations_changed.notify_one();
    }

    fn agree_on(&self, features: Vec<Feature>) {
        if features.contains(&Feature::Attachments) {
            self.peer.agree_on_attachments();
        }
        _ = self.features.set(features);
    }

    pub(crate) fn attaching(&self) -> Attaching {
        match self.features.get().filter(|_| self.peer.attaches()) {
            None => Attaching::Nothing,
            Some(shared) if shared.contains(&Feature::HeaderLines) => Attaching::HeadersToo,
            Some(_) => Attaching::LargeBodies,
        }
    }

    pub fn can_stream(&self) -> bool {
        self.features.get().is_some_and(|shared| shared.contains(&Feature::Streams))
    }

    pub fn is_activating(&self) -> bool {
        !self.is_active.load(Relaxed)
    }

    /// Its session, if its adapter makes sessions of this type.
    pub fn session<T: Session>(&self) -> Option<&T> {
        let Protocol::Adapted(session) = &self.protocol else { return None };
        (&**session as &dyn Any).downcast_ref()
    }

    fn new(log: Arc<InstanceLog>, peer: Peer, protocol: Protocol) -> Arc<Self> {
        Arc::new(Self {
            peer,
            log,
            protocol,
            registered: ArcSwap::default(),
            registrations_changed: Notify::new(),
            features: OnceLock::new(),
            bodies: Bodies::default(),
            is_active: AtomicBool::new(false),
        })
    }
}
