//! What a process has once it has opened a root, whether or not it runs mods.

use std::sync::Arc;

use modhost_common::{
    config::LiveConfig,
    error::{Error, Result},
    release::Release,
    root::Root,
    util::KeyedMutex,
};
use modhost_protocol::{
    ModId,
    manifest::Permissions,
    services::wire::{EVENTS, HOOKS},
};
use modhost_sandbox::logs::Logs;
use modhost_store::{
    Store,
    mods::{ModRecord, ReleaseRecord},
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::{
    agents::{AgentDirectory, AgentKey},
    audit::Audit,
    instance::{Adapter, CheckedRegistrations},
    operators::Operators,
    points::Points,
    storage::Storage,
    users::Users,
    values::Values,
};

#[derive(Clone)]
pub struct HostContext {
    pub root: Root,
    pub config: LiveConfig,
    pub store: Store,
    pub storage: Arc<Storage>,
    pub points: Arc<Points>,
    pub users: Arc<Users>,
    pub agents: Arc<AgentDirectory>,
    pub operators: Arc<Operators>,
    pub logs: Arc<Logs>,
    pub audit: Arc<Audit>,
    pub background: Background,
    /// For mods whose manifest has `mcp`, if a service provides one.
    pub(crate) adapter: Option<Arc<dyn Adapter>>,
    /// One lock for each mod, held while its data folder is prepared or migrated.
    pub(crate) folder_locks: Arc<KeyedMutex>,
}

/// Work that the host does beside its mods, and waits for when it shuts down.
#[derive(Clone, Default)]
pub struct Background {
    /// Fires when the shutdown begins. Nothing new is started after that.
    pub closing: CancellationToken,
    /// Fires when the mods are gone, so that nothing is worth waiting for.
    pub abandoned: CancellationToken,
    pub tasks: TaskTracker,
}

impl HostContext {
    /// A context whose store answers from what it last read while the database is unavailable.
    pub fn or_last_known(&self) -> Self {
        Self { store: self.store.or_last_known(), ..self.clone() }
    }

    /// The hooks and subscriptions that the mod last registered, as far as its current release is permitted them.
    pub fn standing_registrations(
        &self,
        ModRecord { id, current, inherited, .. }: &ModRecord,
    ) -> Option<CheckedRegistrations> {
        let json = current.registrations.as_ref().or(inherited.as_ref())?;
        // Most mods have neither, so this avoids parsing their registrations.
        if !json.contains("\"hooks\":") && !json.contains("\"events\":") {
            return None;
        }
        let Ok(release) = self.release(id, current) else {
            // A damaged manifest has taken no permission away, so a guard's hook still blocks.
            return CheckedRegistrations::recall_listeners(json, &[EVENTS, HOOKS].map(String::from));
        };
        let permitted = self.config.get().policy_for(&release).permissions.services;
        CheckedRegistrations::recall_listeners(json, &permitted)
            .filter(|_| release.manifest.program.is_some())
    }

    /// Stored registrations to show, whether or not the policy would still let them serve.
    pub fn stored_registrations(&self, json: &str) -> Option<CheckedRegistrations> {
        let adapted = self.adapter.as_ref().and_then(|adapter| adapter.recall(json));
        adapted.or_else(|| CheckedRegistrations::parse_stored(json))
    }

    /// Fails if the release needs an adapter, and this build has none.
    pub(crate) fn adapter_for(&self, release: &Release) -> Result<Option<Arc<dyn Adapter>>> {
        let left_out = || Error::left_out(&format!("the MCP server `{}`", release.id()), "mcp");
        release.manifest.mcp_server().map(|_| self.adapter.clone().ok_or_else(left_out)).transpose()
    }

    pub fn release(&self, id: &ModId, record: &ReleaseRecord) -> Result<Release> {
        record.load(&self.root, id)
    }

    /// The release's permissions, with the operator's overrides and the paths that its settings grant.
    pub async fn permissions(&self, release: &Arc<Release>) -> Result<Permissions> {
        self.values(release).permissions().await
    }

    pub fn values(&self, release: &Arc<Release>) -> Values {
        self.values_for(release, None)
    }

    /// With an agent, its own values, with the mod's as the fallback.
    pub fn values_for(&self, release: &Arc<Release>, agent: Option<&AgentKey>) -> Values {
        let store = self.store.clone();
        let config = self.config.clone();
        let log = self.logs.of(release.id());
        Values { store, config, release: Arc::clone(release), agent: agent.cloned(), log }
    }
}
