//! Detects changes to what an agent sees. The agent is never notified of anything that it cannot see.

use std::{
    collections::HashMap,
    hash::{DefaultHasher, Hash, Hasher},
    path::PathBuf,
    sync::Arc,
    time::Duration,
};

use modhost_common::json::Fields;
use parking_lot::Mutex;
use rmcp::model::{ResourceUpdatedNotification, ResourceUpdatedNotificationParam, ServerNotification};
use tokio::sync::{broadcast, watch};

use super::endpoint::AgentEndpoint;
use crate::{
    catalog::Agent,
    client::{Resource, Subscription, Update},
    wire::List,
};

/// One command can make several changes in a row, and they should cause one notification.
const DEBOUNCE: Duration = Duration::from_millis(20);

/// By the URI that the client knows.
pub(super) type Subscriptions = Arc<Mutex<HashMap<String, Subscription>>>;

pub(super) struct Watch {
    endpoint: Arc<AgentEndpoint>,
    registrations: watch::Receiver<()>,
    catalog: watch::Receiver<()>,
    updates: broadcast::Receiver<Update>,
    subscriptions: Subscriptions,
    digests: [u64; 3],
    /// Reading skills is costly, so it is done only when the catalog or these releases have changed.
    releases: Vec<(String, PathBuf)>,
    has_skills: bool,
    has_instructions_tool: bool,
    skill_prompts: Vec<(String, String)>,
}

impl Watch {
    pub async fn new(
        endpoint: &Arc<AgentEndpoint>,
        agent: &Arc<Agent>,
        subscriptions: Subscriptions,
    ) -> Self {
        let watching = Arc::clone(&endpoint.host.catalog);
        _ = tokio::task::spawn_blocking(move || watching.watch_workspace()).await;
        let mut watch = Self {
            endpoint: Arc::clone(endpoint),
            registrations: endpoint.host.change_bus.changes(),
            catalog: endpoint.host.catalog.changes(),
            updates: endpoint.host.subscriptions.updates(),
            subscriptions,
            digests: [0; 3],
            releases: Vec::new(),
            has_skills: false,
            has_instructions_tool: false,
            skill_prompts: Vec::new(),
        };
        watch.digests = watch.current_digests(agent, true).await;
        watch
    }

    /// Watches for a `subscriptions/listen` request. Resources that the agent cannot read are left out.
    pub async fn for_filter(endpoint: &Arc<AgentEndpoint>, agent: &Arc<Agent>, filter: &Fields) -> Self {
        let watch = Self::new(endpoint, agent, Subscriptions::default()).await;
        for uri in filter.get::<Vec<String>>("resourceSubscriptions").unwrap_or_default() {
            if let Ok(subscription) = endpoint.subscribe(agent, &uri, &watch.subscriptions).await {
                watch.subscriptions.lock().insert(uri, subscription);
            }
        }
        watch
    }

    pub fn all_lists() -> Vec<ServerNotification> {
        List::ALL.map(changed).into()
    }

    /// `None` once the host is shutting down, or the agent's token has ended.
    pub async fn next(&mut self) -> Option<Vec<ServerNotification>> {
        let closing = self.endpoint.host.engine.closing().clone();
        let has_catalog_changed = tokio::select! {
            () = closing.cancelled() => return None,
            _ = self.catalog.changed() => true,
            _ = self.registrations.changed() => false,
            update = self.updates.recv() => {
                let agent = self.endpoint.agent()?;
                let subscriptions = self.subscriptions.lock();
                // If the receiver has lagged, any resource may have been updated.
                let is_updated = |resource: &Resource| {
                    agent.has_whole(resource.id.as_str()) && update.as_ref().ok().is_none_or(|update| update.concerns(resource))
                };
                let uris = subscriptions.iter().filter(|(_, subscription)| is_updated(&subscription.resource));
                let notice = |uri| ResourceUpdatedNotification::new(ResourceUpdatedNotificationParam::new(uri));
                return Some(uris.map(|(uri, _)| ServerNotification::ResourceUpdatedNotification(notice(uri))).collect());
            }
        };
        tokio::time::sleep(DEBOUNCE).await;
        self.registrations.mark_unchanged();
        let has_catalog_changed = self.catalog.borrow_and_update().has_changed() || has_catalog_changed;
        let now = self
            .current_digests(&self.endpoint.agent().filter(|_| !closing.is_cancelled())?, has_catalog_changed)
            .await;
        let before = std::mem::replace(&mut self.digests, now);
        Some(
            List::ALL
                .into_iter()
                .filter(|list| before[*list as usize] != now[*list as usize])
                .map(changed)
                .collect(),
        )
    }

    /// Returns a digest of each list as the agent sees it, indexed by [`List`].
    async fn current_digests(&mut self, agent: &Arc<Agent>, has_catalog_changed: bool) -> [u64; 3] {
        let releases = self.endpoint.host.engine.enabled_releases().await.unwrap_or_default();
        let providers = self.endpoint.providers_now(agent);
        if has_catalog_changed || releases != self.releases {
            let instructions = self.endpoint.instructions(agent, &providers).await;
            self.has_instructions_tool = instructions.is_ok_and(|all| all.tool().is_some());
            let skills = self.endpoint.skills(agent).await;
            self.releases = releases;
            self.has_skills = !skills.is_empty();
            self.skill_prompts = skills
                .into_iter()
                .filter(|skill| skill.user_invocable)
                .map(|skill| (skill.id, skill.description))
                .collect();
        }
        let mut hashers = List::ALL.map(|_| DefaultHasher::new());
        (self.has_skills, self.has_instructions_tool).hash(&mut hashers[List::Tools as usize]);
        self.skill_prompts.hash(&mut hashers[List::Prompts as usize]);
        for provider in providers {
            let granted: Vec<_> = provider.granted_tools().map(|(position, _)| position).collect();
            for list in List::ALL {
                let is_seen =
                    if list == List::Tools { !granted.is_empty() } else { provider.inventory().is_some() };
                if let Some(digest) =
                    is_seen.then(|| provider.listing().digests[list as usize]).filter(|digest| *digest != 0)
                {
                    (&provider.mod_dispatcher.id, digest, (list == List::Tools).then_some(&granted))
                        .hash(&mut hashers[list as usize]);
                }
            }
        }
        hashers.map(|hasher| hasher.finish())
    }
}

fn changed(list: List) -> ServerNotification {
    match list {
        List::Tools => ServerNotification::ToolListChangedNotification(Default::default()),
        List::Prompts => ServerNotification::PromptListChangedNotification(Default::default()),
        List::Resources => ServerNotification::ResourceListChangedNotification(Default::default()),
    }
}
