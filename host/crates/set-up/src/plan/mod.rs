//! What must be done to reach a set-up, and in which order.

mod agents;
mod mods;
mod policy;
mod values;

use std::{collections::BTreeMap, sync::Arc};

use modhost_agents::catalog::{Grant, definitions::Pins};
use modhost_common::{
    error::{Error, Result},
    release::Release,
};
use modhost_engine::{engine::Engine, operations::values::StoredValue};
use modhost_package::{Staged, source::FetchedPackage};
use modhost_protocol::ModId;

pub use self::agents::check_tools;
use self::{agents::plan_agents, mods::plan_mod, policy::plan_restrictions};
use crate::{ApplyRequest, ChangeOutcome, SetUpChange, SetUpFault};

#[derive(Default)]
pub(crate) struct Plan {
    pub faults: Vec<SetUpFault>,
    pub warnings: Vec<String>,
    pub tasks: Vec<Task>,
}

/// Changes that succeed or fail together.
pub(crate) struct Task {
    pub work: Work,
    pub changes: Vec<SetUpChange>,
    /// It removes what the set-up does not name.
    pub prunes: bool,
}

pub(crate) enum Work {
    /// A new release, policy or values. The release has the policy that it is to run with.
    Configure {
        release: Arc<Release>,
        staged: Option<Box<Staged>>,
        values: Vec<StoredValue>,
    },
    Budget(ModId, u64),
    DisableSkill(String),
    Enable(ModId),
    Disable(ModId),
    Uninstall(ModId),
    AddAgent(String),
    RemoveAgent(String),
    Pin(ModId, Pins),
    LimitRate {
        agent: String,
        id: Option<ModId>,
        per_minute: Option<u64>,
    },
    Grant {
        agent: String,
        id: ModId,
        grant: Option<Grant>,
    },
}

impl Work {
    pub fn mod_id(&self) -> Option<&ModId> {
        match self {
            Self::Configure { release, .. } => Some(release.id()),
            Self::Budget(id, _)
            | Self::Enable(id)
            | Self::Disable(id)
            | Self::Uninstall(id)
            | Self::Pin(id, _)
            | Self::Grant { id, .. } => Some(id),
            Self::LimitRate { id, .. } => id.as_ref(),
            Self::DisableSkill(_) | Self::AddAgent(_) | Self::RemoveAgent(_) => None,
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Options {
    pub prunes: bool,
    pub allows_new_permissions: bool,
}

pub async fn plan(
    engine: &Engine,
    request: ApplyRequest,
    mut fetched_packages: BTreeMap<String, FetchedPackage>,
) -> Result<Plan> {
    let options = Options { prunes: request.prune, allows_new_permissions: request.allow_new_permissions };
    let mut plan = Plan::default();
    let set_up = request.set_up;
    plan_restrictions(engine, &set_up, &mut plan).await?;
    for (name, wanted) in &set_up.mods {
        plan_mod(engine, name, wanted, fetched_packages.remove(name), options, &mut plan).await?;
    }
    plan_agents(engine, &set_up, options, &mut plan).await?;
    // Last, so that a mod stays while the one that is to replace it has failed.
    for record in engine.store().all_installed().await? {
        let id = record.id;
        match engine.root().drop_ins().join(id.as_str()) {
            _ if !options.prunes || set_up.mods.contains_key(id.as_str()) => {}
            // A drop-in that is uninstalled would be installed again at the next start.
            folder if folder.is_dir() && !engine.store().is_fleet() => {
                let folder = folder.display();
                plan.warnings
                    .push(format!("`{id}` is a drop-in, so it stays, disabled, until {folder} is removed"));
                if record.enabled {
                    plan.prune(SetUpChange::to_mod("disable", &id, ""), Work::Disable(id));
                }
            }
            _ => plan.prune(
                SetUpChange::to_mod("uninstall", &id, "its data and values stay"),
                Work::Uninstall(id),
            ),
        }
    }
    Ok(plan)
}

impl Plan {
    pub fn add(&mut self, change: SetUpChange, work: Work) {
        self.tasks.push(Task { work, changes: vec![change], prunes: false });
    }

    pub fn prune(&mut self, change: SetUpChange, work: Work) {
        self.tasks.push(Task { work, changes: vec![change], prunes: true });
    }

    pub fn refuse(&mut self, field: &[&str], Error { message, hint, .. }: Error) {
        self.faults.push(SetUpFault {
            field: field.iter().map(|key| (*key).into()).collect(),
            message,
            hint,
        });
    }

    pub fn accept<T>(&mut self, field: &[&str], checked: Result<T>) -> Option<T> {
        checked.map_err(|error| self.refuse(field, error)).ok()
    }
}

impl SetUpChange {
    pub(crate) fn to_mod(action: &str, id: &ModId, detail: &str) -> Self {
        Self { mod_id: Some(id.to_string()), agent: None, ..Self::to_agent(action, "", detail) }
    }

    pub(crate) fn to_agent(action: &str, agent: &str, detail: &str) -> Self {
        Self {
            action: action.into(),
            mod_id: None,
            agent: Some(agent.into()),
            key: None,
            detail: detail.into(),
            outcome: ChangeOutcome::Planned,
            error: None,
        }
    }
}
