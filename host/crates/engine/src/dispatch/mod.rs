//! Every call to a mod goes through this module, which holds, delivers, replays, times out and counts it.
//!
//! A call reads the snapshot that the supervisor last published and goes to the socket. Unless it is transactional, it
//! touches no database, no lock that another mod's calls take, and not the supervisor's task.

mod account;
pub mod activity;
mod counted;
mod delivery;
mod extenders;
mod forward;
mod forwarded;
mod gate;
mod listeners;
mod metrics;
mod mod_dispatcher;
mod parts;
mod per_agent;
mod permit;
mod point;
mod quarantine;
mod relay;
mod request;
mod route;
mod route_body;
pub mod sockets;
mod spans;
mod stall;
mod stream;
mod tally;
mod tool;
mod upload;

use std::sync::{Arc, atomic::AtomicUsize};

use arc_swap::ArcSwap;
use foldhash::HashMap;
use modhost_common::{
    config::LiveConfig,
    error::{Code, Error, Result},
};
use modhost_protocol::{ModId, text::excerpt};
use parking_lot::Mutex;
use tokio::time::Instant;

use self::metrics::{Metrics, ModMetrics};
pub use self::{
    account::{Account, Charge, Resource},
    delivery::TransactionalCall,
    extenders::{Extenders, Ordered},
    forward::{Address, CarriedError, OtherHost},
    gate::{InstanceGate, LostCall},
    mod_dispatcher::{Availability, ModDispatcher, View},
    per_agent::Watcher,
    permit::{CallPermit, answer_dropped},
    quarantine::{Closure, Verdict},
    request::{CallerKey, Request},
    route::{RouteBody, RouteRequest},
    route_body::BodyPlan,
    tally::Tally,
    upload::{BodyLimit, Upload},
};
use crate::{agents::AgentDirectory, storage::Storage};

pub struct Dispatcher {
    by_id: ArcSwap<HashMap<ModId, Arc<ModDispatcher>>>,
    /// The mods that may have hooks, so that a tool call need not search all mods.
    hooking: ArcSwap<Vec<Arc<ModDispatcher>>>,
    pub extenders: Extenders,
    adding: Mutex<()>,
    config: LiveConfig,
    storage: Arc<Storage>,
    agents: Arc<AgentDirectory>,
    open_sockets: Arc<AtomicUsize>,
    questions: forwarded::OpenQuestions,
    /// What the MCP endpoints hold for agents: their requests, and what they have yet to read.
    pub mcp_account: Arc<Account>,
    pub metrics: Arc<Metrics>,
}

impl Dispatcher {
    pub fn new(config: LiveConfig, storage: Arc<Storage>, agents: Arc<AgentDirectory>) -> Self {
        Self {
            by_id: ArcSwap::default(),
            hooking: ArcSwap::default(),
            extenders: Extenders::default(),
            adding: Mutex::default(),
            mcp_account: Account::new("the MCP gateway".into(), config.clone()),
            config,
            storage,
            agents,
            open_sockets: Arc::default(),
            questions: forwarded::OpenQuestions::default(),
            metrics: Arc::default(),
        }
    }

    /// The dispatcher of an enabled mod.
    pub fn for_mod(&self, id: &str) -> Result<Arc<ModDispatcher>> {
        let dispatchers = self.by_id.load();
        dispatchers.get(id).filter(|dispatcher| dispatcher.is_open()).cloned().ok_or_else(|| not_enabled(id))
    }

    /// Whether the mod is installed, or has been since the host started.
    pub fn knows(&self, id: &ModId) -> bool {
        self.by_id.load().contains_key(id)
    }

    /// The dispatchers of all enabled mods, in the order of their ids.
    pub fn mod_dispatchers(&self) -> Vec<Arc<ModDispatcher>> {
        let mut dispatchers: Vec<_> =
            self.by_id.load().values().filter(|dispatcher| dispatcher.is_open()).cloned().collect();
        dispatchers.sort_by(|a, b| a.id.cmp(&b.id));
        dispatchers
    }

    /// The dispatchers of the enabled mods that may have hooks, in the order of their ids. `None` if there are none.
    pub fn hooking(&self) -> Option<Arc<Vec<Arc<ModDispatcher>>>> {
        let dispatchers = self.hooking.load();
        (!dispatchers.is_empty()).then(|| Arc::clone(&dispatchers))
    }

    pub fn set_hooking(&self, dispatcher: &Arc<ModDispatcher>, may_hook: bool) {
        if self.hooking.load().iter().any(|known| known.id == dispatcher.id) == may_hook {
            return;
        }
        self.hooking.rcu(|dispatchers| {
            let others = dispatchers.iter().filter(|known| known.id != dispatcher.id);
            let mut dispatchers: Vec<_> = others.chain(may_hook.then_some(dispatcher)).cloned().collect();
            dispatchers.sort_by(|a, b| a.id.cmp(&b.id));
            dispatchers
        });
    }

    /// Call it once every [`activity::PERIOD`].
    pub fn begin_period(&self) {
        for dispatcher in self.by_id.load().values() {
            dispatcher.metrics_if_called().into_iter().for_each(ModMetrics::begin_period);
            for dispatcher in dispatcher.branches().iter().chain([dispatcher]) {
                dispatcher.edit_quarantine(|quarantine| quarantine.forget_old(Instant::now()));
            }
        }
    }

    pub fn traffic(&self, id: &ModId) -> Option<activity::Traffic> {
        self.by_id.load().get(id)?.metrics_if_called()?.traffic()
    }

    /// Adds a closed dispatcher for each id. The map is copied once for all of them.
    pub fn add_mod_dispatchers(&self, ids: impl IntoIterator<Item = ModId>) -> Vec<Arc<ModDispatcher>> {
        let dispatcher = |id| Arc::new(ModDispatcher::new(id, self));
        let added: Vec<_> = ids.into_iter().map(dispatcher).collect();
        let _one_at_a_time = self.adding.lock();
        let mut dispatchers = HashMap::clone(&self.by_id.load());
        dispatchers.extend(added.iter().map(|dispatcher| (dispatcher.id.clone(), Arc::clone(dispatcher))));
        self.by_id.store(Arc::new(dispatchers));
        added
    }
}

fn not_enabled(id: &str) -> Error {
    Code::ModNotFound
        .because(format!("no enabled mod is named `{}`", excerpt(id)))
        .fix("`modhost list` shows the mods, and `modhost enable ID` enables one")
}
