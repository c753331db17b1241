//! Puts an instance's registrations in force: whole, and in the order in which it sent them.

use std::sync::{
    Arc, Weak,
    atomic::{AtomicU64, Ordering::Relaxed},
};

use modhost_protocol::{messages::Progress, peer::CallContext};
use parking_lot::Mutex;

use super::{Instance, InstanceSpec, Runtime, registrations::CheckedRegistrations};

pub(super) struct Registrar {
    pub instance: Arc<Instance>,
    spec: Arc<InstanceSpec>,
    runtime: Arc<Runtime>,
    /// The peer drops it on reading the answer to `activate`, before it reads the next line.
    activation: Weak<Activation>,
    replacements: AtomicU64,
    /// The position of the registrations in force. Checks run on other threads, and may finish in any order.
    in_force: Mutex<Position>,
}

/// The context of the `activate` call.
pub(super) struct Activation;

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Position {
    follows_activation: bool,
    number: u64,
}

impl Registrar {
    pub fn new(
        instance: &Arc<Instance>,
        spec: &Arc<InstanceSpec>,
        runtime: &Arc<Runtime>,
    ) -> (Arc<Self>, Arc<Activation>) {
        let activation = Arc::new(Activation);
        let registrar = Self {
            instance: Arc::clone(instance),
            spec: Arc::clone(spec),
            runtime: Arc::clone(runtime),
            activation: Arc::downgrade(&activation),
            replacements: AtomicU64::new(1),
            in_force: Mutex::default(),
        };
        (Arc::new(registrar), activation)
    }

    pub async fn activate(self: Arc<Self>, json: Vec<u8>) -> Result<(), Vec<String>> {
        self.register(json, Position { follows_activation: true, number: 0 }).await
    }

    /// Must be called on the task that reads the connection, because the order of calls decides which
    /// registrations win.
    pub fn replace(self: &Arc<Self>, json: Vec<u8>) -> impl Future<Output = Result<(), Vec<String>>> + use<> {
        let follows_activation = self.activation.strong_count() == 0;
        let number = self.replacements.fetch_add(1, Relaxed);
        Arc::clone(self).register(json, Position { follows_activation, number })
    }

    async fn register(self: Arc<Self>, json: Vec<u8>, position: Position) -> Result<(), Vec<String>> {
        let check = move || {
            let is_wanted = || !self.instance.peer.is_closed();
            let registered =
                CheckedRegistrations::check(&json, &self.spec, &self.runtime.config.limits(), &is_wanted)?;
            let mut in_force = self.in_force.lock();
            if position > *in_force {
                *in_force = position;
                self.instance.set_registrations(registered);
                self.runtime.change_bus.notify_change(self.spec.release.id());
            }
            Ok(())
        };
        tokio::task::spawn_blocking(check).await.map_err(|error| vec![error.to_string()])?
    }
}

impl CallContext for Activation {
    fn request_id(&self) -> &str {
        "activate"
    }

    fn progress(&self, _: Progress) {}
}
