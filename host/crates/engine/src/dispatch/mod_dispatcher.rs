//! The dispatcher of one mod: where its calls can go now, and how many it may have in flight.

use std::{
    sync::{
        Arc, OnceLock,
        atomic::{AtomicU64, AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use arc_swap::ArcSwap;
use modhost_common::{
    config::Limits,
    error::{Code, Error, Result},
    release::Release,
};
use modhost_protocol::{
    ModId,
    manifest::{Policy, Timeouts},
};
use parking_lot::Mutex;
use tokio::{sync::Notify, time::Instant};

use super::{
    forward::OtherHost,
    gate::InstanceGate,
    metrics::{Metrics, ModMetrics, Outcome},
};
use crate::instance::{CheckedRegistrations, RegistrationSource};

pub struct ModDispatcher {
    pub id: ModId,
    pub(super) limits: Limits,
    pub(super) view: ArcSwap<View>,
    /// Notified when the view changes, or when the last replay ends.
    pub(super) changed: Notify,
    pub(super) wanted: Notify,
    /// Calls that wait for an instance.
    pub(super) held: AtomicUsize,
    /// Calls that were in flight at a crash, and are not yet answered.
    pub(super) replays: AtomicUsize,
    pub(super) replays_resumed: Mutex<Option<Instant>>,
    calls: AtomicUsize,
    bytes: AtomicUsize,
    pub created_at: Instant,
    /// When the last call ended, in milliseconds since `created_at`.
    last_call_ms: AtomicU64,
    all_metrics: Arc<Metrics>,
    /// Made on first use, so that a mod that is never called adds no series.
    metrics: OnceLock<ModMetrics>,
}

/// The snapshot of a mod that the supervisor publishes for calls to read.
pub struct View {
    pub gates: Vec<Arc<InstanceGate>>,
    /// What a call can expect while no instance is ready for it.
    pub availability: Availability,
    pub timeouts: Timeouts,
    pub has_public_routes: bool,
    /// Without this permission, its `mod-authorized` tools need a grant like any other.
    pub has_ungranted_tools: bool,
    pub release: Option<Arc<Release>>,
    pub registration_source: Option<RegistrationSource>,
    /// Its last registrations, even if it is down. Its hooks and subscriptions stay in force until it is disabled.
    pub standing: Option<RegistrationSource>,
    pub services: Vec<String>,
    /// The host is shutting down, so another may soon run the mod.
    pub is_leaving: bool,
    /// It has hooks around agents' calls, or may be about to register some.
    pub may_hook: bool,
}

#[derive(Clone)]
pub enum Availability {
    /// Disabled, or not installed.
    Closed,
    Starting,
    /// No process runs. One is started for a call that these registrations accept.
    OnDemand(Arc<CheckedRegistrations>),
    /// It runs on another host of the fleet.
    Elsewhere(Arc<OtherHost>),
    Unavailable(Error),
}

/// Counts one call against its mod's limits, from before its body is read until it is answered.
pub struct CallPermit {
    pub(super) mod_dispatcher: Arc<ModDispatcher>,
    bytes: usize,
    began: Instant,
    is_counted: bool,
}

impl ModDispatcher {
    pub(super) fn new(id: ModId, limits: Limits, all_metrics: Arc<Metrics>) -> Self {
        let closed = View {
            gates: Vec::new(),
            availability: Availability::Closed,
            timeouts: Policy::default().timeouts,
            has_public_routes: false,
            has_ungranted_tools: false,
            release: None,
            registration_source: None,
            standing: None,
            services: Vec::new(),
            is_leaving: false,
            may_hook: false,
        };
        Self {
            id,
            limits,
            view: ArcSwap::from_pointee(closed),
            changed: Notify::new(),
            wanted: Notify::new(),
            held: AtomicUsize::new(0),
            replays: AtomicUsize::new(0),
            replays_resumed: Mutex::default(),
            calls: AtomicUsize::new(0),
            bytes: AtomicUsize::new(0),
            created_at: Instant::now(),
            last_call_ms: AtomicU64::new(0),
            all_metrics,
            metrics: OnceLock::new(),
        }
    }

    pub fn publish(&self, view: View) {
        self.view.store(Arc::new(view));
        self.changed.notify_waiters();
    }

    pub fn has_public_routes(&self) -> bool {
        self.view.load().has_public_routes
    }

    pub fn has_ungranted_tools(&self) -> bool {
        self.view.load().has_ungranted_tools
    }

    pub fn view(&self) -> Arc<View> {
        self.view.load_full()
    }

    /// The mod's registrations. They stay available while its next instance starts.
    pub fn registered(&self) -> Option<Arc<CheckedRegistrations>> {
        self.view.load().registration_source.as_ref().map(RegistrationSource::get)
    }

    pub fn standing_registrations(&self) -> Option<Arc<CheckedRegistrations>> {
        self.view.load().standing.as_ref().map(RegistrationSource::get)
    }

    /// Waits, until `deadline` at most, for the registrations of a mod that is starting for the first time.
    pub async fn first_registrations(&self, deadline: Instant) {
        loop {
            let changed = std::pin::pin!(self.changed.notified());
            let view = self.view();
            let is_awaited = view.registration_source.is_none()
                && matches!(view.availability, Availability::Starting | Availability::Elsewhere(_));
            if !is_awaited || tokio::time::timeout_at(deadline, changed).await.is_err() {
                return;
            }
        }
    }

    /// Resolves once the mod runs somewhere other than on `host`.
    pub(super) async fn leaves(&self, host: &OtherHost) {
        loop {
            let changed = std::pin::pin!(self.changed.notified());
            let view = self.view();
            if !view.gates.is_empty()
                || matches!(&view.availability, Availability::Elsewhere(now) if now.id != host.id)
            {
                return;
            }
            changed.await;
        }
    }

    /// Whether a call waits for an instance.
    pub fn is_wanted(&self) -> bool {
        self.held.load(SeqCst) > 0
    }

    /// Resolves when a call needs an idle mod. It may also resolve for one that has since given up.
    pub async fn wanted(&self) {
        self.wanted.notified().await;
    }

    /// When the last call ended, or now if one is open.
    pub fn last_call(&self) -> Instant {
        if self.calls.load(SeqCst) > 0 {
            return Instant::now();
        }
        self.created_at + Duration::from_millis(self.last_call_ms.load(SeqCst))
    }

    pub fn admit(self: Arc<Self>) -> Result<CallPermit> {
        let is_full = self.calls.fetch_add(1, SeqCst) >= self.limits.calls;
        let mut permit =
            CallPermit { mod_dispatcher: self, bytes: 0, began: Instant::now(), is_counted: false };
        if is_full {
            return Err(
                permit.overloaded(&format!("{} calls (limits.calls)", permit.mod_dispatcher.limits.calls))
            );
        }
        Ok(permit)
    }

    pub(super) fn is_open(&self) -> bool {
        !matches!(self.view.load().availability, Availability::Closed)
    }

    pub(super) fn metrics_if_called(&self) -> Option<&ModMetrics> {
        self.metrics.get()
    }

    pub(super) fn metrics(&self) -> &ModMetrics {
        self.metrics.get_or_init(|| self.all_metrics.for_mod(&self.id))
    }
}

impl CallPermit {
    /// Counts more of the call's body against the mod's `limits.call_bytes`.
    pub fn grow(&mut self, bytes: usize) -> Result<()> {
        let limits = self.mod_dispatcher.limits;
        self.bytes += bytes;
        if self.mod_dispatcher.bytes.fetch_add(bytes, SeqCst) + bytes > limits.call_bytes {
            return Err(self.overloaded(&format!("{} bytes of calls (limits.call_bytes)", limits.call_bytes)));
        }
        Ok(())
    }

    /// Counts a call that ends before it is dispatched.
    pub fn refuse(mut self, error: Error) -> Error {
        self.count(Outcome::of(&error));
        error
    }

    /// Counts the call, once. A stream is counted when it begins.
    pub(super) fn count(&mut self, outcome: Outcome) {
        if !std::mem::replace(&mut self.is_counted, true) {
            self.mod_dispatcher.metrics().count_call(outcome, self.began.elapsed());
        }
    }

    fn overloaded(&mut self, limit: &str) -> Error {
        self.count(Outcome::Overloaded);
        let message = format!("`{}` is at its limit of {limit} in flight or held", self.mod_dispatcher.id);
        Code::Overloaded.because(message).fix("try again shortly")
    }
}

impl Drop for CallPermit {
    fn drop(&mut self) {
        self.count(Outcome::Abandoned);
        let mod_dispatcher = &self.mod_dispatcher;
        let now = Instant::now();
        mod_dispatcher
            .last_call_ms
            .store((now - mod_dispatcher.created_at).as_millis().try_into().unwrap_or(u64::MAX), SeqCst);
        mod_dispatcher.bytes.fetch_sub(self.bytes, SeqCst);
        mod_dispatcher.calls.fetch_sub(1, SeqCst);
    }
}
