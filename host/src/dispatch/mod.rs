//! The one way in to a mod: holds, delivers, replays, times out and counts every call.
//!
//! A call reads the snapshot that the supervisor last published and goes to the socket. It touches no database,
//! no lock that another mod's calls take, and not the supervisor's task.

pub mod activity;
mod delivery;
mod forward;
mod lane;
mod listeners;
mod metrics;
mod relay;
mod request;
mod route;
mod seat;
mod spans;
mod stream;
mod tool;

use std::{collections::HashMap, sync::Arc};

use arc_swap::ArcSwap;
pub use forward::{Address, CarriedError, OtherHost};
pub use lane::{Lane, Outlook, Ticket, View};
pub use metrics::Metrics;
use modhost_protocol::{ModId, text::excerpt};
use parking_lot::Mutex;
pub use request::Request;
pub use route::{RouteBody, RouteRequest};
pub use seat::{LostCall, Seat};

use self::metrics::LaneMetrics;
use crate::{
    config::Limits,
    error::{Code, Error, Result},
};

pub struct Dispatcher {
    lanes: ArcSwap<HashMap<ModId, Arc<Lane>>>,
    /// Those that may have hooks, so that a tool call need not look through all.
    hooking: ArcSwap<Vec<Arc<Lane>>>,
    adding: Mutex<()>,
    limits: Limits,
    questions: forward::OpenQuestions,
    pub metrics: Arc<Metrics>,
}

impl Dispatcher {
    pub fn new(limits: Limits) -> Self {
        let (lanes, hooking, adding, questions, metrics) = Default::default();
        Self { lanes, hooking, adding, limits, questions, metrics }
    }

    /// The lane of an enabled mod.
    pub fn lane(&self, id: &str) -> Result<Arc<Lane>> {
        let lanes = self.lanes.load();
        lanes.get(id).filter(|lane| lane.is_open()).cloned().ok_or_else(|| not_enabled(id))
    }

    /// Whether the mod is installed, or has been since the host started.
    pub fn knows(&self, id: &ModId) -> bool {
        self.lanes.load().contains_key(id)
    }

    /// The lanes of all enabled mods, in the order of their ids.
    pub fn lanes(&self) -> Vec<Arc<Lane>> {
        let mut lanes: Vec<_> = self.lanes.load().values().filter(|lane| lane.is_open()).cloned().collect();
        lanes.sort_by(|a, b| a.id.cmp(&b.id));
        lanes
    }

    /// The lanes of the enabled mods that may have hooks, in the order of their ids. `None` if there are none.
    pub fn hooking(&self) -> Option<Arc<Vec<Arc<Lane>>>> {
        let lanes = self.hooking.load();
        (!lanes.is_empty()).then(|| Arc::clone(&lanes))
    }

    pub fn set_hooking(&self, lane: &Arc<Lane>, may_hook: bool) {
        if self.hooking.load().iter().any(|known| known.id == lane.id) == may_hook {
            return;
        }
        self.hooking.rcu(|lanes| {
            let others = lanes.iter().filter(|known| known.id != lane.id);
            let mut lanes: Vec<_> = others.chain(may_hook.then_some(lane)).cloned().collect();
            lanes.sort_by(|a, b| a.id.cmp(&b.id));
            lanes
        });
    }

    /// Call it once every [`activity::PERIOD`].
    pub fn begin_period(&self) {
        self.lanes
            .load()
            .values()
            .filter_map(|lane| lane.metrics_if_called())
            .for_each(LaneMetrics::begin_period);
    }

    pub fn traffic(&self, id: &ModId) -> Option<activity::Traffic> {
        self.lanes.load().get(id)?.metrics_if_called()?.traffic()
    }

    /// Adds closed lanes. The map is copied once for all of them.
    pub fn add_lanes(&self, ids: impl IntoIterator<Item = ModId>) -> Vec<Arc<Lane>> {
        let lane = |id| Arc::new(Lane::new(id, self.limits, Arc::clone(&self.metrics)));
        let added: Vec<_> = ids.into_iter().map(lane).collect();
        let _one_at_a_time = self.adding.lock();
        let mut lanes = HashMap::clone(&self.lanes.load());
        lanes.extend(added.iter().map(|lane| (lane.id.clone(), Arc::clone(lane))));
        self.lanes.store(Arc::new(lanes));
        added
    }
}

fn not_enabled(id: &str) -> Error {
    Code::ModNotFound
        .because(format!("no enabled mod is named `{}`", excerpt(id)))
        .fix("`modhost list` shows the mods, and `modhost enable ID` enables one")
}
