//! One running instance of a mod: its start, its connection, its health and its end.

mod connection;
mod environment;
mod health;
mod offer;
mod registrar;
mod running;
mod tree;

use std::{
    ffi::OsString,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use arc_swap::ArcSwap;
pub use connection::Services;
use modhost_protocol::{
    manifest::Policy,
    peer::{self, Peer},
};
pub use offer::Offer;
pub use running::{Cause, Crash, Running, Stop};
pub use tree::Attachment;
use zeroize::Zeroizing;

use self::health::MemoryWatch;
use crate::{
    config::{Config, Limits, Sandbox},
    error::{IoContext, Result},
    process::{Spawner, logs::InstanceLog},
    release::Release,
    root::Root,
};

/// What every instance on this host is started with.
pub struct Runtime {
    pub spawner: Spawner,
    root: Root,
    limits: Limits,
    /// Where callers reach the host, without a final slash.
    pub public_url: String,
    attachment: Option<Arc<Attachment>>,
    memory: MemoryWatch,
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
}

/// The side of an instance that calls use.
pub struct Instance {
    pub peer: Peer,
    pub log: Arc<InstanceLog>,
    /// Empty until it has activated.
    pub offer: ArcSwap<Offer>,
    /// Those that both sides have. Set by `hello`.
    features: OnceLock<Vec<String>>,
    is_active: AtomicBool,
}

impl Runtime {
    pub fn new(spawner: Spawner, root: Root, config: &Config, public_url: String) -> Result<Self> {
        let attachment = config.attached.as_ref().map(|_| Attachment::open(&root).map(Arc::new)).transpose();
        let attachment = attachment.cannot("make a socket in", &root.run())?;
        Ok(Self {
            spawner,
            root,
            limits: config.limits,
            public_url,
            attachment,
            memory: MemoryWatch::default(),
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

    pub fn can_stream(&self) -> bool {
        self.features.get().is_some_and(|shared| shared.iter().any(|name| name == modhost_protocol::STREAMS))
    }

    pub fn is_activating(&self) -> bool {
        !self.is_active.load(Relaxed)
    }

    fn new(log: Arc<InstanceLog>, limits: &Limits) -> Arc<Self> {
        let peer = Peer::new(peer::Limits {
            message_bytes: limits.message_bytes,
            // Each call in flight may ask the host for a thing or two at once.
            open_requests: limits.calls.saturating_mul(2).max(8192),
            open_request_bytes: limits.call_bytes.max(limits.message_bytes),
            running_requests: 64,
        });
        let (offer, features, is_active) = Default::default();
        Arc::new(Self { peer, log, offer, features, is_active })
    }
}
