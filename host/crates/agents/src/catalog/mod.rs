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

pub struct Catalog {
    audit: Arc<Audit>,
    store: Store,
    root: Root,
    roster: ArcSwap<AgentIndex>,
    changes: watch::Sender<()>,
    shelf: SkillIndex,
    tallies: hooks::CountsByMod,
}

#[derive(Default)]
struct AgentIndex {
    by_token_hash: HashMap<String, Arc<Agent>>,
    by_id: BTreeMap<String, Arc<Agent>>,
    skills: skills::Stored,
    paused_hooks: HashSet<String>,
}

/// An agent as it was when it was looked up.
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
            roster: ArcSwap::default(),
            changes: watch::Sender::default(),
            shelf: SkillIndex::default(),
            tallies: Arc::default(),
        });
        context.store.add_cache(Arc::downgrade(&catalog) as _);
        catalog
    }

    pub fn agent_with_token(&self, token: &str) -> Option<Arc<Agent>> {
        self.agent_with_hash(&token.starts_with(TOKEN_PREFIX).then(|| token::hash(token))?)
    }

    /// The same agent as it is now, unless its token has ended.
    pub fn agent_with_hash(&self, token_hash: &str) -> Option<Arc<Agent>> {
        self.roster.load().by_token_hash.get(token_hash).cloned()
    }

    pub fn agent(&self, id: &str) -> Option<Arc<Agent>> {
        self.roster.load().by_id.get(id).cloned()
    }

    /// In the order of their ids.
    pub fn agents(&self) -> Vec<Arc<Agent>> {
        self.roster.load().by_id.values().cloned().collect()
    }

    /// Is told of each change to agents, grants and skills.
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
        let (before, mut roster) =
            (self.roster.load_full(), AgentIndex { skills, paused_hooks, ..AgentIndex::default() });
        for record in queries::agents(&self.store).await? {
            let token_ended =
                before.by_token_hash.get(&record.token_hash).map(|agent| agent.token_ended.clone());
            let agent = Arc::new(Agent { record, token_ended: token_ended.unwrap_or_default() });
            roster.by_token_hash.insert(agent.record.token_hash.clone(), Arc::clone(&agent));
            roster.by_id.insert(agent.record.id.clone(), agent);
        }
        // Each host of a fleet has a workspace of its own, so each does this when it hears of the removal.
        for Agent { record, .. } in before.by_id.values().map(Arc::as_ref) {
            if roster.by_id.get(&record.id).is_none_or(|agent| agent.record.created != record.created) {
                self.set_folder_aside(record).await;
            }
        }
        let roster = Arc::new(roster);
        self.roster.store(Arc::clone(&roster));
        let ended = before.by_token_hash.iter().filter(|(hash, _)| !roster.by_token_hash.contains_key(*hash));
        ended.for_each(|(_, agent)| agent.token_ended.cancel());
        self.changes.send_replace(());
        Ok(())
    }
}
