//! Who may see and call which tool or skill.
//!
//! A call reads a snapshot of the agents. A change is stored, and the snapshot replaced, before it is acknowledged.

pub mod approvals;
mod calls;
pub mod definitions;
mod grants;
pub mod hooks;
mod listing;
mod manage;
mod people;
pub mod profile;
mod providers;
pub mod queries;
mod rate_limits;
mod regrant;
mod search;
mod search_index;
mod service;
pub mod skills;
pub mod verbs;

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
};

use arc_swap::ArcSwap;
use async_trait::async_trait;
use modhost_common::{
    error::Result,
    root::Root,
    util::{Rates, token},
};
use modhost_engine::{
    agents::{AgentDirectory, AgentKey},
    audit::Audit,
    context::HostContext,
};
use modhost_protocol::ModId;
use modhost_store::{Store, caches::Cache};
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio_util::sync::CancellationToken;

pub use self::{
    calls::{not_granted, tool_in_words},
    grants::{GROUP_PREFIX, Grant, Tools},
    listing::alias,
    manage::{AgentStatus, Credential, GrantStatus, check_grantee_name, check_name},
    providers::Provider,
    regrant::{GrantRequest, Regranted},
    search::rank,
};
use self::{definitions::Pins, queries::AgentRecord, skills::SkillIndex};

const TOKEN_PREFIX: &str = "mha_";
/// The workspace folder for the skills that every agent has. No agent may have this name.
const GLOBAL: &str = "global";

pub struct Catalog {
    audit: Arc<Audit>,
    store: Store,
    root: Root,
    snapshot: ArcSwap<AgentIndex>,
    changes: watch::Sender<()>,
    skill_index: SkillIndex,
    tallies: hooks::CountsByMod,
    directory: Arc<AgentDirectory>,
    /// By agent: for one mod, or under `None` for all together.
    rates: Mutex<Rates<(AgentKey, Option<ModId>)>>,
    /// Notified when a call that waits for approval has been allowed or denied on this host.
    decided: Notify,
    /// Held while the definitions of a mod's tools are compared or accepted.
    reviewing: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct AgentIndex {
    by_token_hash: HashMap<String, Arc<Agent>>,
    by_id: BTreeMap<String, Arc<Agent>>,
    by_subject: HashMap<String, Arc<Agent>>,
    /// By id, with [`GROUP_PREFIX`].
    groups: BTreeMap<String, AgentRecord>,
    skills: skills::Stored,
    paused_hooks: HashSet<String>,
}

/// A snapshot of an agent, from the time of the lookup.
pub struct Agent {
    pub record: AgentRecord,
    pub key: AgentKey,
    /// Its own together with those of its groups.
    pub grants: BTreeMap<ModId, Grant>,
    /// Its own, or else the most generous of its groups'.
    rate_limits: BTreeMap<Option<ModId>, u64>,
    /// Of the mods that some grant pins.
    pins: Arc<HashMap<ModId, Pins>>,
    /// Fires when its token stops being valid.
    pub token_ended: CancellationToken,
}

impl Catalog {
    pub fn new(context: &HostContext) -> Arc<Self> {
        let catalog = Arc::new(Self {
            audit: Arc::clone(&context.audit),
            store: context.store.or_last_known(),
            root: context.root.clone(),
            snapshot: ArcSwap::default(),
            changes: watch::Sender::default(),
            skill_index: SkillIndex::default(),
            tallies: Arc::default(),
            directory: Arc::clone(&context.agents),
            rates: Mutex::default(),
            decided: Notify::new(),
            reviewing: tokio::sync::Mutex::default(),
        });
        context.store.add_cache(Arc::downgrade(&catalog) as _);
        catalog
    }

    pub fn agent_with_token(&self, token: &str) -> Option<Arc<Agent>> {
        self.agent_with_hash(&token.starts_with(TOKEN_PREFIX).then(|| token::hash(token))?)
    }

    /// Returns the current state of the agent with this token hash, or `None` if the token is no longer valid.
    pub fn agent_with_hash(&self, token_hash: &str) -> Option<Arc<Agent>> {
        self.snapshot.load().by_token_hash.get(token_hash).cloned()
    }

    pub fn agent(&self, id: &str) -> Option<Arc<Agent>> {
        self.snapshot.load().by_id.get(id).cloned()
    }

    /// Returns all agents, sorted by id.
    pub fn agents(&self) -> Vec<Arc<Agent>> {
        self.snapshot.load().by_id.values().cloned().collect()
    }

    /// Returns the groups that have a grant or a rate limit, sorted by id.
    pub fn groups(&self) -> Vec<AgentRecord> {
        self.snapshot.load().groups.values().cloned().collect()
    }

    /// The receiver is notified of each change to agents, grants and skills.
    pub fn changes(&self) -> watch::Receiver<()> {
        self.changes.subscribe()
    }

    /// Runs a change to the store, and returns once every call sees it, on every host.
    pub async fn edit<T>(&self, change: impl Future<Output = Result<T>>) -> Result<T> {
        self.store.edit_cached(change).await
    }
}

impl Agent {
    fn new(
        record: AgentRecord,
        all_groups: &BTreeMap<String, AgentRecord>,
        pins: Arc<HashMap<ModId, Pins>>,
        token_ended: CancellationToken,
    ) -> Self {
        let mut grants = record.grants.clone();
        let mut rate_limits = BTreeMap::<_, u64>::new();
        let names = record.person.iter().flat_map(|person| &person.groups);
        for group in names.filter_map(|name| all_groups.get(&format!("{GROUP_PREFIX}{name}"))) {
            for (id, grant) in &group.grants {
                let had = grants.entry(id.clone()).or_default();
                *had = had.union(grant);
            }
            for (id, per_minute) in &group.rate_limits {
                let had = rate_limits.entry(id.clone()).or_default();
                *had = (*had).max(*per_minute);
            }
        }
        rate_limits.extend(record.rate_limits.clone());
        Self {
            key: AgentKey::new(&record.id, record.created),
            record,
            grants,
            rate_limits,
            pins,
            token_ended,
        }
    }
}

#[async_trait]
impl Cache for Catalog {
    async fn reload(&self) -> Result<()> {
        let skills = skills::Stored::read(&self.store).await?;
        let paused_hooks = queries::paused_hooks(&self.store).await?;
        let before = self.snapshot.load_full();
        let mut snapshot = AgentIndex { skills, paused_hooks, ..AgentIndex::default() };
        let pins = Arc::new(definitions::queries::pins_in_force(&self.store).await?);
        let (groups, agents): (Vec<_>, _) =
            queries::agents_and_groups(&self.store).await?.into_iter().partition(AgentRecord::is_group);
        snapshot.groups = groups.into_iter().map(|group| (group.id.clone(), group)).collect();
        for record in agents {
            let token_ended =
                before.by_token_hash.get(&record.token_hash).map(|agent| agent.token_ended.clone());
            let agent = Arc::new(Agent::new(
                record,
                &snapshot.groups,
                Arc::clone(&pins),
                token_ended.unwrap_or_default(),
            ));
            snapshot.by_subject.extend(
                agent.record.person.iter().map(|person| (person.subject.clone(), Arc::clone(&agent))),
            );
            snapshot.by_token_hash.insert(agent.record.token_hash.clone(), Arc::clone(&agent));
            snapshot.by_id.insert(agent.record.id.clone(), agent);
        }
        // Each host of a fleet has its own workspace, so each renames the folder when it learns of the removal.
        for Agent { record, .. } in before.by_id.values().map(Arc::as_ref) {
            if snapshot.by_id.get(&record.id).is_none_or(|agent| agent.record.created != record.created) {
                self.rename_removed_folder(record).await;
            }
        }
        let snapshot = Arc::new(snapshot);
        self.directory.replace(snapshot.by_id.values().map(|agent| agent.key.clone()));
        self.snapshot.store(Arc::clone(&snapshot));
        let ended =
            before.by_token_hash.iter().filter(|(hash, _)| !snapshot.by_token_hash.contains_key(*hash));
        for (_, agent) in ended {
            agent.token_ended.cancel();
        }
        self.changes.send_replace(());
        Ok(())
    }
}
