//! For a mod with `"instances": "per-agent"`, each agent has a dispatcher of its own. A call is admitted to that one, so
//! holding, replays and the quarantine work for an agent's instance as they do for any other.

use std::{
    collections::BTreeMap,
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    },
};

use modhost_common::error::Result;
use modhost_protocol::CallerKind;
use parking_lot::RwLock;
use tokio::time::{Instant, timeout_at};

use super::{
    counted::Counted,
    mod_dispatcher::{Availability, ModDispatcher},
    request::{CallerKey, Request},
};
use crate::{
    agents::{AgentDirectory, AgentKey},
    instance::{CheckedRegistrations, LatestClient},
};

pub(super) struct PerAgent {
    directory: Arc<AgentDirectory>,
    /// Set in an agent's dispatcher.
    owner: Option<AgentKey>,
    /// Spares the calls to a shared mod the look at the view.
    is_in_use: AtomicBool,
    /// In the mod's dispatcher, those of the agents that have called it.
    branches: RwLock<BTreeMap<AgentKey, Arc<ModDispatcher>>>,
    latest_client: Arc<LatestClient>,
    open_calls: AtomicUsize,
    watchers: AtomicUsize,
    must_yield: AtomicBool,
}

/// Counts a call as open on one of a per-agent mod's dispatchers, until it is dropped.
pub(super) struct OpenCall(Arc<ModDispatcher>);

/// Keeps an agent's instance from stopping for idleness until it is dropped. It may still have to make room for another.
pub struct Watcher(Arc<ModDispatcher>);

impl PerAgent {
    pub fn new(directory: Arc<AgentDirectory>, owner: Option<AgentKey>) -> Self {
        Self {
            directory,
            is_in_use: AtomicBool::new(owner.is_some()),
            owner,
            branches: RwLock::default(),
            latest_client: Arc::default(),
            open_calls: AtomicUsize::new(0),
            watchers: AtomicUsize::new(0),
            must_yield: AtomicBool::new(false),
        }
    }

    pub fn set_in_use(&self, is_per_agent: bool) {
        self.is_in_use.store(is_per_agent || self.owner.is_some(), SeqCst);
    }

    /// `None` for a shared mod, whose calls are not counted here.
    pub fn open_calls(&self) -> Option<usize> {
        self.is_in_use.load(SeqCst).then(|| self.open_calls.load(SeqCst))
    }
}

impl ModDispatcher {
    /// The agent whose own dispatcher this is.
    pub fn agent(&self) -> Option<&AgentKey> {
        self.agents.owner.as_ref()
    }

    pub fn latest_client(&self) -> &Arc<LatestClient> {
        &self.agents.latest_client
    }

    /// The dispatcher of the instance that serves the agent. It starts no process.
    pub fn for_agent(self: Arc<Self>, agent: &AgentKey) -> Arc<Self> {
        if self.agent().is_some() || !self.agents.is_in_use.load(SeqCst) {
            return self;
        }
        if let Some(known) = self.agents.branches.read().get(agent) {
            return Arc::clone(known);
        }
        let new =
            || Arc::new(self.branch(PerAgent::new(Arc::clone(&self.agents.directory), Some(agent.clone()))));
        let branch = Arc::clone(self.agents.branches.write().entry(agent.clone()).or_insert_with(new));
        self.wanted.notify_one();
        branch
    }

    /// The dispatcher that takes a request's call, and for a per-agent mod what counts the call there.
    pub(super) fn for_request(self: Arc<Self>, request: &Request) -> Result<(Arc<Self>, Option<OpenCall>)> {
        if !self.agents.is_in_use.load(SeqCst) {
            return Ok((self, None));
        }
        let own = match &request.key {
            CallerKey::Named(CallerKind::Agent, name) => {
                let agent = self.agents.directory.find(name)?;
                self.for_agent(&agent)
            }
            _ => self,
        };
        request.client_channel.iter().for_each(|channel| own.agents.latest_client.set(channel));
        own.agents.open_calls.fetch_add(1, SeqCst);
        Ok((Arc::clone(&own), Some(OpenCall(own))))
    }

    /// What the agent's own instance last registered, or else the mod's. Never what another agent's has.
    pub fn registered_for(&self, agent: &AgentKey) -> Option<Arc<CheckedRegistrations>> {
        if !self.agents.is_in_use.load(SeqCst) {
            return self.registered();
        }
        self.agents.branches.read().get(agent).and_then(|own| own.registered()).or_else(|| self.registered())
    }

    /// The dispatcher whose registrations the agent is shown.
    pub fn listed_for(self: Arc<Self>, agent: &AgentKey) -> Arc<Self> {
        let own = self.agents.branches.read().get(agent).filter(|own| own.registered().is_some()).cloned();
        own.filter(|_| self.agents.is_in_use.load(SeqCst)).unwrap_or(self)
    }

    /// Starts an agent's instance to learn its registrations, if it has secrets that the mod's own instance lacks. Waits
    /// until `deadline` at most.
    pub async fn await_own_registrations(&self, deadline: Instant) {
        let mut held = None;
        loop {
            let changed = pin!(self.changed.notified());
            let view = self.view();
            match view.availability {
                _ if view.registration_source.is_some() || self.agent().is_none() => return,
                Availability::OnDemand(_) if view.has_own_secrets => {
                    held.get_or_insert_with(|| Counted::new(&self.held, None));
                    self.wanted.notify_one();
                }
                // A new dispatcher has no release until its agent's values have been read.
                Availability::Starting if view.has_own_secrets || view.release.is_none() => {}
                _ => return,
            }
            if timeout_at(deadline, changed).await.is_err() {
                return;
            }
        }
    }

    /// Whether this is a per-agent mod whose own instance's start ends, by the deadline, with no registrations.
    pub async fn fails_to_start(&self, deadline: Instant) -> bool {
        while self.agents.is_in_use.load(SeqCst) {
            let changed = pin!(self.changed.notified());
            let view = self.view();
            if view.registration_source.is_some() || !matches!(view.availability, Availability::Starting) {
                return view.registration_source.is_none();
            }
            if timeout_at(deadline, changed).await.is_err() {
                break;
            }
        }
        false
    }

    /// The dispatchers of the agents that have called the mod.
    pub fn branches(&self) -> Vec<Arc<Self>> {
        self.agents.branches.read().values().cloned().collect()
    }

    pub fn remove_branch(&self, agent: &AgentKey) {
        self.agents.branches.write().remove(agent);
    }

    pub fn watch(self: Arc<Self>) -> Watcher {
        self.agents.watchers.fetch_add(1, SeqCst);
        Watcher(self)
    }

    pub fn is_watched(&self) -> bool {
        self.agents.watchers.load(SeqCst) > 0
    }

    /// Has its instances stop as if they were idle, unless a call comes first.
    pub fn ask_to_yield(&self) {
        self.agents.must_yield.store(true, SeqCst);
        self.wanted.notify_one();
    }

    pub fn must_yield(&self) -> bool {
        self.agents.must_yield.load(SeqCst)
    }

    pub fn stop_yielding(&self) {
        self.agents.must_yield.store(false, SeqCst);
    }
}

impl Drop for OpenCall {
    fn drop(&mut self) {
        self.0.agents.open_calls.fetch_sub(1, SeqCst);
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        self.0.agents.watchers.fetch_sub(1, SeqCst);
        self.0.wanted.notify_one();
    }
}
