//! What the store says should run.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use modhost_common::{
    config::Limits,
    error::{Code, Error, Result},
    release::Release,
};
use modhost_protocol::{
    ModId,
    manifest::{DataFolder, Extends, Permissions},
    messages::ValueKind,
};
use modhost_store::mods::{FolderHome, Generation, ModRecord, ReleaseRecord, Resets};

use crate::{
    context::HostContext,
    data::{marks, release_files},
    instance::{CheckedRegistrations, InstanceSpec, SoleAgent},
    values::Values,
};

/// How long an agent's instance runs without a call, unless `timeouts.idleMs` says otherwise.
const AGENT_IDLE: Duration = Duration::from_secs(15 * 60);

/// A release that can be started as it is configured.
pub struct Plan {
    pub key: PlanKey,
    pub spec: Arc<InstanceSpec>,
    /// Its release has yet to show that it is no worse than the one before.
    pub is_on_probation: bool,
    /// It is in a fleet, and runs only where its data folder is.
    pub keeps_folder: bool,
}

/// Instances with the same key are interchangeable.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PlanKey {
    pub digest: String,
    pub epoch: i64,
}

/// A plan, or why the release cannot start.
pub type Planned = Result<Arc<Plan>>;

#[derive(Default)]
pub struct Desired {
    pub generation: Generation,
    pub is_installed: bool,
    /// Absent unless the mod is enabled.
    pub current: Option<Planned>,
    /// Those of the current release while the mod is enabled, whether or not it can start.
    pub permissions: Permissions,
    /// The same for its points, whose runs fail while it cannot start.
    pub extends: BTreeMap<String, Extends>,
    /// The current release has served before.
    pub is_activated: bool,
    /// The release that is to be tried as an upgrade, with its digest.
    pub candidate: Option<(String, Planned)>,
    /// In a fleet, the host that tries the candidate. If the trial needs the mod's lease, the lease's holder
    /// does instead.
    pub trial_host: Option<String>,
    /// The digest of the release that has just failed its probation, if the one before has replaced it.
    pub taken_back: Option<String>,
    pub data_version: Option<u32>,
    pub resets: Resets,
    pub restore_pending: bool,
    pub folder: FolderHome,
    /// The folder is pinned, and this root does not have it.
    pub is_folder_elsewhere: bool,
    /// The hooks and subscriptions that it last registered, which stay in force while no instance runs.
    pub recalled: Option<Arc<CheckedRegistrations>>,
    /// Each agent has an instance of its own, which may start even if the mod's own cannot.
    pub is_per_agent: bool,
    /// The same, and the agents' folders are kept in a fleet.
    pub keeps_agents_folders: bool,
}

impl Desired {
    pub async fn read(context: &HostContext, id: &ModId) -> Result<Self> {
        // The generation is read first, so that it is never newer than the record that it describes.
        let generation = context.store.generation(id).await?.unwrap_or_default();
        match context.store.installed(id).await? {
            Some(record) => Self::of(context, record).await,
            None => Ok(Self { generation, ..Self::default() }),
        }
    }

    /// Fails only if the store does.
    pub async fn of(context: &HostContext, record: ModRecord) -> Result<Self> {
        let ModRecord { generation, data_version, restore_pending, resets, .. } = record;
        let is_activated = record.current.activated;
        let mut desired = Self {
            generation,
            is_installed: true,
            is_activated,
            data_version,
            restore_pending,
            resets,
            folder: record.folder.clone(),
            is_folder_elsewhere: record.folder.mark().is_some()
                && !marks::is_here(&context.root, &record.id, &record.folder),
            trial_host: record.trial_host.clone(),
            taken_back: record
                .probation_failure
                .clone()
                .filter(|failure| failure.is_taken_back)
                .map(|failure| failure.release),
            ..Self::default()
        };
        if !record.enabled {
            return Ok(desired);
        }
        mask_secrets(context, &record.id).await?;
        desired.recalled = context.standing_registrations(&record).map(Arc::new);
        let current = plan(context, &record, &record.current, None).await?;
        if let Ok(plan) = &current {
            desired.note_agents(context, &record, &plan.spec.release);
            desired.permissions = plan.spec.policy.permissions.clone();
            desired.extends = plan.spec.policy.extends.clone();
        } else if let Ok(release) = context.release(&record.id, &record.current) {
            desired.note_agents(context, &record, &release);
            desired.extends = context.config.get().policy_for(&release).extends;
            desired.permissions = match context.permissions(&Arc::new(release)).await {
                Err(error) if error.code == Code::StoreUnavailable => return Err(error),
                permissions => permissions.unwrap_or_default(),
            };
        } else {
            // A damaged manifest must not let runs pass a guard.
            let stored = record.current.registrations.as_deref().and_then(CheckedRegistrations::parse_stored);
            let points = stored.and_then(|stored| stored.registrations.points).unwrap_or_default();
            desired.extends = points.into_iter().map(|point| (point.name, Extends::default())).collect();
        }
        desired.current = Some(current);
        if let Some(digest) = &record.candidate
            && let Some(release) =
                context.store.releases(&record.id).await?.iter().find(|release| release.digest == *digest)
        {
            desired.candidate = Some((digest.clone(), plan(context, &record, release, None).await?));
        }
        Ok(desired)
    }

    /// What should run for one agent. Its instance follows the current release, and takes no part in trials, probation or
    /// the migration of the mod's values.
    pub async fn of_agent(context: &HostContext, record: &ModRecord, agent: SoleAgent) -> Result<Self> {
        let current = plan(context, record, &record.current, Some(agent)).await?;
        Ok(Self {
            is_installed: true,
            is_activated: true,
            data_version: current.as_ref().ok().map(|plan| plan.spec.policy.data_version),
            resets: record.resets,
            current: Some(current),
            ..Self::default()
        })
    }

    fn note_agents(&mut self, context: &HostContext, record: &ModRecord, release: &Release) {
        self.is_per_agent =
            context.config.get().policy_for(release).is_per_agent() && release.manifest.program.is_some();
        self.keeps_agents_folders = self.is_per_agent && keeps_folder(context, record, release);
    }

    /// Whether it runs only on the host that has its folders.
    pub fn keeps_folder(&self) -> bool {
        self.keeps_agents_folders || self.plans().any(|plan| plan.keeps_folder)
    }

    pub fn current_plan(&self) -> Option<&Arc<Plan>> {
        self.current.as_ref()?.as_ref().ok()
    }

    pub fn candidate_plan(&self) -> Option<&Arc<Plan>> {
        self.candidate.as_ref()?.1.as_ref().ok()
    }

    /// The current one, and then the candidate's.
    pub fn plans(&self) -> impl Iterator<Item = &Arc<Plan>> {
        self.current_plan().into_iter().chain(self.candidate_plan())
    }

    /// The data's current version, if the plan needs a different one.
    pub fn migrates_from(&self, plan: &Plan) -> Option<u32> {
        self.data_version.filter(|&version| plan.instances() > 0 && version != plan.spec.policy.data_version)
    }
}

/// In a fleet, brings the files of its current release and its candidate into the root.
/// A failure is only logged, because an instance fetches them again as it starts, and then fails with the cause.
pub async fn fetch_releases(context: &HostContext, record: &ModRecord) {
    for digest in std::iter::once(&record.current.digest).chain(&record.candidate) {
        if let Err(error) = release_files::fetch(&context.store, &context.root, &record.id, digest).await {
            tracing::warn!("{}: its files were not fetched: {error}", record.id);
        }
    }
}

/// Masks the mod's secrets in its log. Call it before any process of the mod can print one.
pub async fn mask_secrets(context: &HostContext, id: &ModId) -> Result<()> {
    let log = context.logs.of(id);
    for (key, secret) in &context.store.secrets(id).await? {
        log.masks.hold(key, Some(secret));
    }
    Ok(())
}

/// Fails, naming the keys, if a required setting or secret has no value.
pub async fn check_required(values: &Values) -> Result<()> {
    let id = values.release.id();
    let manifest = &values.release.manifest;
    let secrets = manifest.secrets.iter().filter(|(_, secret)| secret.required);
    let settings =
        manifest.settings.iter().filter(|(_, setting)| setting.required && setting.default_value().is_none());
    let required = secrets
        .map(|(key, _)| (ValueKind::Secret, key))
        .chain(settings.map(|(key, _)| (ValueKind::Setting, key)));
    let mut missing = Vec::new();
    let mut commands = Vec::new();
    for (kind, key) in required.collect::<Vec<_>>() {
        if !values.has(kind, key).await? {
            missing.push(format!("the {} `{key}`", kind.as_str()));
            commands.push(values.command_to_set(kind, key));
        }
    }
    if missing.is_empty() {
        return Ok(());
    }
    Err(Code::NeedsConfig
        .because(format!("`{id}` needs {}", missing.join(" and ")))
        .fix(format!("run {}", commands.join(" and "))))
}

async fn plan(
    context: &HostContext,
    record: &ModRecord,
    release: &ReleaseRecord,
    agent: Option<SoleAgent>,
) -> Result<Planned> {
    let agent_epoch = agent.as_ref().and_then(|agent| record.agent_epochs.get(agent.key.as_str()).copied());
    let spec = match spec_for(context, &record.id, release, agent).await {
        Err(error) if error.code == Code::StoreUnavailable => return Err(error),
        other => other,
    };
    Ok(spec.map(|spec| {
        Arc::new(Plan {
            key: PlanKey { digest: release.digest.clone(), epoch: record.epoch + agent_epoch.unwrap_or(0) },
            keeps_folder: keeps_folder(context, record, &spec.release),
            is_on_probation: release.fallback.is_some() && spec.agent.is_none(),
            spec: Arc::new(spec),
        })
    }))
}

fn keeps_folder(context: &HostContext, record: &ModRecord, release: &Release) -> bool {
    context.store.is_fleet()
        && context.config.get().policy_for(release).data_folder == DataFolder::Kept
        && release.has_process()
        && record.folder != FolderHome::Split
}

/// Of the mod's own instances.
pub async fn spec(context: &HostContext, id: &ModId, record: &ReleaseRecord) -> Result<InstanceSpec, Error> {
    spec_for(context, id, record, None).await
}

async fn spec_for(
    context: &HostContext,
    id: &ModId,
    record: &ReleaseRecord,
    agent: Option<SoleAgent>,
) -> Result<InstanceSpec> {
    let release = Arc::new(context.release(id, record)?);
    let adapter = context.adapter_for(&release)?;
    let values = context.values_for(&release, agent.as_ref().map(|agent| &agent.key));
    check_required(&values).await?;
    let manifest = &release.manifest;
    let settings = manifest.settings.iter().map(|(key, setting)| (ValueKind::Setting, key, &setting.env));
    let secrets = manifest.secrets.iter().map(|(key, secret)| (ValueKind::Secret, key, &secret.env));
    let mut variables = Vec::new();
    for (kind, key, name) in settings.chain(secrets).collect::<Vec<_>>() {
        if let Some(name) = name {
            variables.extend(values.as_text(kind, key).await?.map(|value| (name.into(), value)));
        }
    }
    let mut spec =
        InstanceSpec::new(Arc::clone(&release), &context.config.get(), record.registrations.as_deref());
    spec.variables = variables;
    spec.server = values.filled_server().await?;
    spec.adapter = adapter;
    // A release that has run goes on running if a point changes. Its status says what no longer fits.
    if !record.activated {
        spec.points = context.points.declarations_of(spec.policy.extends.keys());
    }
    spec.policy.permissions = values.permissions().await?;
    if let Some(agent) = agent {
        let has_own_secrets = !values.keys(ValueKind::Secret).await?.is_empty();
        spec.agent = Some(SoleAgent { has_own_secrets, ..agent });
        spec.is_attached = false;
        spec.policy.replicas = 1;
        let timeouts = &mut spec.policy.timeouts;
        timeouts.idle = timeouts.idle.or(Some(AGENT_IDLE));
        // Its first start may download what the mod's own instance had `activateMs` for.
        timeouts.hold = timeouts.hold.max(timeouts.activate * u32::from(release.has_process()));
    }
    Ok(spec)
}

impl Plan {
    /// What its release registered when it last ran.
    pub fn stored_registrations(&self, limits: &Limits) -> Option<CheckedRegistrations> {
        CheckedRegistrations::recall(self.spec.last_registrations.as_ref()?, &self.spec, limits)
    }

    /// Whether the mod was restarted or reconfigured after its registrations were stored, so that they may differ now.
    pub fn has_stale_registrations(&self) -> bool {
        self.spec
            .last_registrations
            .as_deref()
            .and_then(CheckedRegistrations::stored_epoch)
            .is_some_and(|epoch| epoch != self.key.epoch)
    }

    /// How many instances serve it.
    pub fn instances(&self) -> usize {
        self.spec.release.manifest.program.as_ref().map_or(0, |_| self.spec.policy.instance_count())
    }

    pub fn is_exclusive(&self) -> bool {
        self.spec.policy.runs_alone()
    }

    pub fn is_singleton(&self) -> bool {
        self.spec.policy.singleton && self.instances() > 0
    }

    /// Whether the other hosts of a fleet forward its calls to one.
    pub fn runs_on_one_host(&self) -> bool {
        self.is_singleton() || self.keeps_folder
    }

    /// Whether both have a program, and one cannot read the other's data.
    pub fn differs_in_data(&self, other: &Self) -> bool {
        self.instances() > 0
            && other.instances() > 0
            && self.spec.policy.data_version != other.spec.policy.data_version
    }
}
