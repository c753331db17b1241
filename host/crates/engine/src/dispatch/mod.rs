//! The one way in to a mod: holds, delivers, replays, times out and counts every call.
//!
//! A call reads the snapshot that the supervisor last published and goes to the socket. It touches no database,
//! no lock that another mod's calls take, and not the supervisor's task.

pub mod activity;
mod delivery;
mod forward;
mod gate;
mod listeners;
mod metrics;
mod mod_dispatcher;
mod relay;
mod request;
mod route;
mod spans;
pub mod stream;
mod tool;

use std::{collections::HashMap, sync::Arc};

use arc_swap::ArcSwap;
use modhost_common::{
    config::Limits,
    error::{Code, Error, Result},
};
use modhost_protocol::{ModId, text::excerpt};
use parking_lot::Mutex;

use self::metrics::{Metrics, ModMetrics};
pub use self::{
    forward::{Address, CarriedError, OtherHost},
    gate::{InstanceGate, LostCall},
    mod_dispatcher::{Availability, CallPermit, ModDispatcher, View},
    request::Request,
    route::{RouteBody, RouteRequest},
};

pub struct Dispatcher {
    mod_dispatchers: ArcSwap<HashMap<ModId, Arc<ModDispatcher>>>,
    /// Those that may have hooks, so that a tool call need not look through all.
    hooking: ArcSwap<Vec<Arc<ModDispatcher>>>,
    adding: Mutex<()>,
    limits: Limits,
    questions: forward::OpenQuestions,
    pub metrics: Arc<Metrics>,
}

impl Dispatcher {
    pub fn new(limits: Limits) -> Self {
        let (mod_dispatchers, hooking, adding, questions, metrics) = Default::default();
        Self { mod_dispatchers, hooking, adding, limits, questions, metrics }
    }

    /// The lane of an enabled mod.
    pub fn for_mod(&self, id: &str) -> Result<Arc<ModDispatcher>> {
        let mod_dispatchers = self.mod_dispatchers.load();
        mod_dispatchers
            .get(id)
            .filter(|mod_dispatcher| mod_dispatcher.is_open())
            .cloned()
            .ok_or_else(|| not_enabled(id))
    }

    /// Whether the mod is installed, or has been since the host started.
    pub fn knows(&self, id: &ModId) -> bool {
        self.mod_dispatchers.load().contains_key(id)
    }

    /// The lanes of all enabled mods, in the order of their ids.
    pub fn mod_dispatchers(&self) -> Vec<Arc<ModDispatcher>> {
        let mut mod_dispatchers: Vec<_> = self
            .mod_dispatchers
            .load()
            .values()
            .filter(|mod_dispatcher| mod_dispatcher.is_open())
            .cloned()
            .collect();
        mod_dispatchers.sort_by(|a, b| a.id.cmp(&b.id));
        mod_dispatchers
    }

    /// The lanes of the enabled mods that may have hooks, in the order of their ids. `None` if there are none.
    pub fn hooking(&self) -> Option<Arc<Vec<Arc<ModDispatcher>>>> {
        let mod_dispatchers = self.hooking.load();
        (!mod_dispatchers.is_empty()).then(|| Arc::clone(&mod_dispatchers))
    }

    pub fn set_hooking(&self, mod_dispatcher: &Arc<ModDispatcher>, may_hook: bool) {
        if self.hooking.load().iter().any(|known| known.id == mod_dispatcher.id) == may_hook {
            return;
        }
        self.hooking.rcu(|mod_dispatchers| {
            let others = mod_dispatchers.iter().filter(|known| known.id != mod_dispatcher.id);
            let mut mod_dispatchers: Vec<_> =
                others.chain(may_hook.then_some(mod_dispatcher)).cloned().collect();
            mod_dispatchers.sort_by(|a, b| a.id.cmp(&b.id));
            mod_dispatchers
        });
    }

    /// Call it once every [`activity::PERIOD`].
    pub fn begin_period(&self) {
        self.mod_dispatchers
            .load()
            .values()
            .filter_map(|mod_dispatcher| mod_dispatcher.metrics_if_called())
            .for_each(ModMetrics::begin_period);
    }

    pub fn traffic(&self, id: &ModId) -> Option<activity::Traffic> {
        self.mod_dispatchers.load().get(id)?.metrics_if_called()?.traffic()
    }

    /// Adds closed lanes. The map is copied once for all of them.
    pub fn add_mod_dispatchers(&self, ids: impl IntoIterator<Item = ModId>) -> Vec<Arc<ModDispatcher>> {
        let mod_dispatcher = |id| Arc::new(ModDispatcher::new(id, self.limits, Arc::clone(&self.metrics)));
        let added: Vec<_> = ids.into_iter().map(mod_dispatcher).collect();
        let _one_at_a_time = self.adding.lock();
        let mut mod_dispatchers = HashMap::clone(&self.mod_dispatchers.load());
        mod_dispatchers.extend(
            added.iter().map(|mod_dispatcher| (mod_dispatcher.id.clone(), Arc::clone(mod_dispatcher))),
        );
        self.mod_dispatchers.store(Arc::new(mod_dispatchers));
        added
    }
}

fn not_enabled(id: &str) -> Error {
    Code::ModNotFound
        .because(format!("no enabled mod is named `{}`", excerpt(id)))
        .fix("`modhost list` shows the mods, and `modhost enable ID` enables one")
}
