//! Mods that speak another protocol than modhost's own. The engine spawns and supervises them like any other, and an
//! [`Adapter`] does the talking.

use std::{any::Any, sync::Arc, time::Duration};

use async_trait::async_trait;
use bytes::Bytes;
use modhost_common::json::Fields;
use modhost_protocol::{
    Caller, RawJson,
    peer::{self, CallError, Closed, Peer},
    trace::TraceParent,
};
use modhost_sandbox::{logs::InstanceLog, process::Pipes};
use tokio::time::Instant;

use super::{
    Instance, InstanceSpec, change_bus::ChangeBus, client_channel::ClientChannel, outcome::Cause,
    registrations::CheckedRegistrations,
};

/// How an instance is spoken to. It is chosen when the instance is spawned.
pub enum Protocol {
    Native,
    Adapted(Arc<dyn Session>),
}

#[async_trait]
pub trait Adapter: Send + Sync {
    /// Prepares the conversation with one instance. The error is a message that gives the likely cause.
    async fn new_session(&self, start: SessionStart<'_>) -> Result<Arc<dyn Session>, String>;

    /// Reads what was stored of an instance's registrations. `None` if it is not this adapter's.
    fn recall(&self, stored: &str) -> Option<CheckedRegistrations>;
}

pub struct SessionStart<'a> {
    pub spec: &'a InstanceSpec,
    pub log: &'a Arc<InstanceLog>,
    pub peer_limits: peer::Limits,
    pub change_bus: &'a Arc<ChangeBus>,
}

/// The conversation with one instance.
#[async_trait]
pub trait Session: Any + Send + Sync {
    fn peer(&self) -> &Peer;

    /// Drives the connection until it ends. A remote server has no pipes. An error is why the connection broke.
    async fn run(self: Arc<Self>, instance: Arc<Instance>, pipes: Option<Pipes>) -> Result<Closed, String>;

    /// Opens the conversation and sets the instance's registrations.
    async fn activate(&self, instance: &Instance, deadline: Instant) -> Result<(), Cause>;

    /// After a failed activation, returns the adapter with which a fresh process may succeed.
    fn second_try(&self) -> Option<Arc<dyn Adapter>>;

    /// `None` if the time ran out.
    async fn call(&self, call: AdaptedCall<'_>, scope: CallScope<'_>) -> Option<Result<Bytes, CallError>>;

    /// Resolves on any answer, also an error.
    async fn ping(&self, limit: Duration);

    /// Whether one of the calls up to `newest` is still open. If `newest` is `None`, it is set to the latest call.
    fn is_busy(&self, newest: &mut Option<u64>) -> bool;

    /// Called once the instance's processes are gone.
    fn end(&self);
}

pub enum AdaptedCall<'a> {
    Tool {
        name: &'a str,
        arguments: &'a RawJson,
    },
    /// A request in the instance's own protocol.
    Other {
        method: &'a str,
        params: &'a Fields,
    },
}

pub struct CallScope<'a> {
    pub caller: &'a Caller,
    pub client_channel: Option<&'a Arc<ClientChannel>>,
    pub trace: Option<TraceParent>,
    pub limit: Duration,
}
