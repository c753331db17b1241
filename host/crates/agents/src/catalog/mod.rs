//! Who may see and call which tool or skill.
//!
//! A call reads a snapshot of the agents. A change is stored, and the snapshot replaced, before it is acknowledged.

mod calls;
pub mod hooks;
mod listing;
mod manage;
pub mod profile;
mod providers;
pub mod queries;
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
use modhost_common::{error::Result, root::Root, util::token};
use modhost_engine::{audit::Audit, context::HostContext};
use modhost_store::{Store, caches::Cache};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

pub use self::{
    listing::alias,
    manage::{AgentStatus, Credential, GrantStatus, Regranted, check_name},
    providers::Provider,
    search::rank,
};
use self::{queries::AgentRecord, skills::SkillIndex};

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
}

#[derive(Default)]
struct AgentIndex {
    by_token_hash: HashMap<String, Arc<Agent>>,
    by_id: BTreeMap<String, Arc<Agent>>,
    skills: skills::Stored,
    paused_hooks: HashSet<String>,
}

/// A snapshot of an agent, from the time of the lookup.
pub struct Agent {
    pub record: AgentRecord,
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

    /// The receiver is notified of each change to agents, grants and skills.
    pub fn changes(&self) -> watch::Receiver<()> {
        self.changes.subscribe()
    }

    /// Runs a change to the store, and returns once every call sees it, on every host.
    pub async fn edit<T>(&self, change: impl Future<Output = Result<T>>) -> Result<T> {
        self.store.edit_cached(change).await
    }
}

#[async_trait]
impl Cache for Catalog {
    async fn reload(&self) -> Result<()> {
        let skills = skills::Stored::read(&self.store).await?;
        let paused_hooks = queries::paused_hooks(&self.store).await?;
        let before = self.snapshot.load_full();
        let mut snapshot = AgentIndex { skills, paused_hooks, ..AgentIndex::default() };
        for record in queries::agents(&self.store).await? {
            let token_ended =
                before.by_token_hash.get(&record.token_hash).map(|agent| agent.token_ended.clone());
            let agent = Arc::new(Agent { record, token_ended: token_ended.unwrap_or_default() });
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
