//! The dispatcher of one mod: where its calls can go now, and how they have fared.

use std::{
    collections::{BTreeMap, HashSet},
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use arc_swap::ArcSwap;
use modhost_common::{error::Error, release::Release};
use modhost_protocol::{
    ModId,
    manifest::{Extends, Policy, Timeouts},
};
use parking_lot::Mutex;
use tokio::{sync::Notify, time::Instant};

use super::{
    Dispatcher,
    account::{Account, Resource},
    forward::OtherHost,
    gate::InstanceGate,
    metrics::{Metrics, ModMetrics},
    per_agent::PerAgent,
    quarantine::{Closure, Quarantine, Verdict},
    sockets::Sockets,
    tally::{Counts, Tally},
};
use crate::instance::{CheckedRegistrations, RegistrationSource};
use crate::storage::ModStorage;

const MAX_WARNINGS: usize = 64;

pub struct ModDispatcher {
    pub id: ModId,
    pub account: Arc<Account>,
    pub sockets: Arc<Sockets>,
    /// The warnings that this release has been given.
    said: Mutex<HashSet<String>>,
    quarantine: Mutex<Quarantine>,
    /// Spares calls the lock while the quarantine is empty.
    has_suspects: AtomicBool,
    pub(super) counts: Arc<Counts>,
    pub(super) storage: Arc<ModStorage>,
    pub(super) view: ArcSwap<View>,
    /// Notified when the view changes, or when the last replay ends.
    pub(super) changed: Notify,
    /// Shared with the agents' dispatchers, since one task serves them all.
    pub(super) wanted: Arc<Notify>,
    /// Calls that wait for an instance.
    pub(super) held: AtomicUsize,
    /// Calls that were in flight at a crash, and are not yet answered.
    pub(super) replays: AtomicUsize,
    pub(super) replays_resumed: Mutex<Option<Instant>>,
    pub created_at: Instant,
    /// When the last call ended, in milliseconds since `created_at`.
    last_call_ms: AtomicU64,
    all_metrics: Arc<Metrics>,
    /// Made on first use, so that a mod that is never called adds no series.
    metrics: Arc<OnceLock<ModMetrics>>,
    pub(super) agents: PerAgent,
}

/// The snapshot of a mod that the supervisor publishes for calls to read.
#[derive(Clone)]
pub struct View {
    pub gates: Vec<Arc<InstanceGate>>,
    /// What a call can expect while no instance is ready for it.
    pub availability: Availability,
    pub timeouts: Timeouts,
    pub has_public_routes: bool,
    pub has_site: bool,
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
    /// The points whose runs need it, even while it is down.
    pub extends: BTreeMap<String, Extends>,
    /// Each agent's calls go to an instance of its own.
    pub is_per_agent: bool,
    /// In an agent's view: its instance may start where the mod's own cannot.
    pub has_own_secrets: bool,
}

#[derive(Clone)]
pub enum Availability {
    /// Disabled, or not installed.
    Closed,
    Starting,
    /// Its next instance starts at this time.
    Restarting(Instant),
    /// No process runs. One is started for a call that these registrations accept, if they are known.
    OnDemand(Option<Arc<CheckedRegistrations>>),
    /// It runs on another host of the fleet.
    Elsewhere(Arc<OtherHost>),
    Unavailable(Error),
}

impl ModDispatcher {
    pub(super) fn new(id: ModId, all: &Dispatcher) -> Self {
        let closed = View {
            gates: Vec::new(),
            availability: Availability::Closed,
            timeouts: Policy::default().timeouts,
            has_public_routes: false,
            has_site: false,
            has_ungranted_tools: false,
            release: None,
            registration_source: None,
            standing: None,
            services: Vec::new(),
            is_leaving: false,
            may_hook: false,
            extends: BTreeMap::new(),
            is_per_agent: false,
            has_own_secrets: false,
        };
        let account = Account::new(format!("`{id}`"), all.config.clone());
        Self {
            sockets: Sockets::new(Arc::clone(&account), Arc::clone(&all.open_sockets)),
            account,
            said: Mutex::default(),
            quarantine: Mutex::default(),
            has_suspects: AtomicBool::new(false),
            counts: Arc::default(),
            storage: all.storage.of(&id),
            id,
            view: ArcSwap::from_pointee(closed),
            changed: Notify::new(),
            wanted: Arc::default(),
            held: AtomicUsize::new(0),
            replays: AtomicUsize::new(0),
            replays_resumed: Mutex::default(),
            created_at: Instant::now(),
            last_call_ms: AtomicU64::new(0),
            all_metrics: Arc::clone(&all.metrics),
            metrics: Arc::default(),
            agents: PerAgent::new(Arc::clone(&all.agents), None),
        }
    }

    /// A dispatcher for one agent's instance. The limits, the metrics and the clients stay the mod's.
    pub(super) fn branch(&self, agents: PerAgent) -> Self {
        let view = View {
            gates: Vec::new(),
            availability: Availability::Starting,
            registration_source: None,
            release: None,
            ..View::clone(&self.view.load())
        };
        Self {
            id: self.id.clone(),
            account: Arc::clone(&self.account),
            sockets: Arc::clone(&self.sockets),
            said: Mutex::default(),
            quarantine: Mutex::default(),
            has_suspects: AtomicBool::new(false),
            counts: Arc::clone(&self.counts),
            storage: Arc::clone(&self.storage),
            view: ArcSwap::from_pointee(view),
            changed: Notify::new(),
            wanted: Arc::clone(&self.wanted),
            held: AtomicUsize::new(0),
            replays: AtomicUsize::new(0),
            replays_resumed: Mutex::default(),
            created_at: Instant::now(),
            last_call_ms: AtomicU64::new(0),
            all_metrics: Arc::clone(&self.all_metrics),
            metrics: Arc::clone(&self.metrics),
            agents,
        }
    }

    pub fn publish(&self, view: View) {
        let view = Arc::new(view);
        self.agents.set_in_use(view.is_per_agent);
        let before = self.view.swap(Arc::clone(&view));
        self.changed.notify_waiters();
        self.update_sockets();
        let [before, now] = [&before, &view].map(|view| view.release.as_ref().map(|release| &release.digest));
        if before != now {
            self.said.lock().clear();
        }
    }

    /// Closes the clients that the mod no longer admits. Only its own instances decide that.
    pub fn update_sockets(&self) {
        if self.agent().is_none() {
            self.sockets.follow(&self.view());
        }
    }

    /// Returns true once for each subject and release, so that a warning about every call does not fill the log.
    pub fn is_news(&self, subject: &str) -> bool {
        let mut said = self.said.lock();
        said.len() < MAX_WARNINGS && !said.contains(subject) && said.insert(subject.into())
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
                && matches!(
                    view.availability,
                    Availability::Starting | Availability::Restarting(_) | Availability::Elsewhere(_)
                );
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
        if self.has_open_call() {
            return Instant::now();
        }
        self.created_at + Duration::from_millis(self.last_call_ms.load(SeqCst))
    }

    pub fn has_open_call(&self) -> bool {
        // The account counts the calls to all agents' instances together.
        let all_calls = || self.account.total(Resource::Calls) + self.account.total(Resource::Streams);
        self.agents.open_calls().unwrap_or_else(all_calls) > 0
    }

    pub fn has_been_called(&self) -> bool {
        self.last_call_ms.load(SeqCst) > 0 || self.has_open_call()
    }

    pub fn tally(&self) -> Tally {
        self.counts.tally()
    }

    pub(super) fn note_call_ended(&self, now: Instant) {
        let now = (now - self.created_at).as_millis().try_into().unwrap_or(u64::MAX);
        // Reading is cheaper than writing what other threads write too.
        if self.last_call_ms.load(SeqCst) < now {
            self.last_call_ms.store(now, SeqCst);
        }
    }

    /// Blames a crash on one of the calls that the instance has lost, and closes that call if it keeps doing so.
    pub fn blame(&self, gate: &InstanceGate, may_be_from_outside: bool) -> Verdict {
        self.edit_quarantine(|quarantine| {
            quarantine.crashed(&gate.take_suspects(), may_be_from_outside, Instant::now())
        })
    }

    pub fn closures(&self) -> Vec<Closure> {
        self.quarantine.lock().closures(Instant::now())
    }

    pub fn lift_quarantine(&self) {
        self.edit_quarantine(std::mem::take);
    }

    pub(super) fn has_suspects(&self) -> bool {
        self.has_suspects.load(SeqCst)
    }

    pub(super) fn edit_quarantine<T>(&self, edit: impl FnOnce(&mut Quarantine) -> T) -> T {
        let mut quarantine = self.quarantine.lock();
        let result = edit(&mut quarantine);
        self.has_suspects.store(!quarantine.is_empty(), SeqCst);
        result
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
