//! A mod as operators see it: the store's record joined with what this host has observed.

mod command_line;
mod containment;
pub mod hosts;
mod openapi;
pub mod permissions;
mod policy;
mod services;
pub mod verbs;

use std::{collections::BTreeMap, sync::Arc};

use jiff::{Timestamp, civil::Date};
use modhost_common::net::SiteUrl;
use modhost_common::{
    error::{Code, Result},
    release::{Provenance, Release, Sandbox},
};
use modhost_protocol::{
    ModId, Slot,
    listeners::Hooks,
    manifest::{DataFolder, Permissions, Program},
    registrations::{Availability, Registrations, Route, Tool, UiEntry},
    services::wire::HOOKS,
    sockets::Socket,
};
use modhost_sandbox::{confine::Kernel, denial::Denial};
use modhost_store::mods::ModRecord;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

pub use self::{
    command_line::CommandLine,
    containment::{ClosedCall, Probation},
    hosts::{HostStatus, OnHost},
    policy::{PolicySource, PolicyValue, policy_values},
    services::{ServiceStatus, unknown_services},
};
use self::{hosts::add_hosts, permissions::Allowed, policy::overridden};
use crate::{
    engine::Engine,
    instance::Dependencies,
    needs,
    supervisor::{AgentInstance, LastExit, LastStop, Observed, State, plan},
};

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    pub id: String,
    pub name: String,
    pub version: Option<String>,
    pub description: Option<String>,
    /// `native`, `burrow` or `mcp`.
    pub kind: String,
    /// It is an MCP server at a URL.
    #[serde(default)]
    pub is_remote: bool,
    /// The digest of the current release.
    pub release: Option<String>,
    pub source: Provenance,
    /// Its dependencies are those of this day, since it does not start on today's.
    #[schema(value_type = Option<String>, format = Date)]
    pub dependencies_as_of: Option<Date>,
    pub enabled: bool,
    pub state: State,
    /// The mod's own live processes.
    pub pids: Vec<u32>,
    /// Each agent has an instance of its own.
    #[serde(default)]
    pub per_agent: bool,
    /// The instances of single agents on this host. `pids` and `restarts` include theirs.
    #[serde(default)]
    pub agents: Vec<AgentInstance>,
    /// When its newest instance became ready.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub started_at: Option<Timestamp>,
    /// Restarts after crashes, since the host started.
    pub restarts: u64,
    pub error: Option<String>,
    /// Absent once the last release that was installed has passed its probation.
    #[serde(default)]
    pub probation: Option<Probation>,
    /// The routes and tools that are closed on this host, because calls to them keep crashing the mod.
    #[serde(default)]
    pub quarantine: Vec<ClosedCall>,
    pub last_exit: Option<LastExit>,
    pub last_stop: Option<LastStop>,
    pub permissions: Allowed,
    /// The points that it extends, each with its order.
    #[serde(default)]
    pub extends: BTreeMap<String, i32>,
    /// The mods that it needs, each with a range of versions.
    #[serde(default)]
    pub depends_on: BTreeMap<String, String>,
    pub sandbox: SandboxStatus,
    /// The fields of its manifest that the operator overrides.
    #[serde(default)]
    pub overrides: Vec<PolicyValue>,
    /// As last registered. They stay while an enabled mod is down, as do its tools, hooks and slots: see `state`.
    #[schema(value_type = Vec<Object>)]
    pub routes: Vec<Route>,
    /// The paths at which it takes WebSockets, as last registered.
    #[serde(default)]
    #[schema(value_type = Vec<Object>)]
    pub sockets: Vec<Socket>,
    /// The WebSockets and event streams that this host holds for it.
    #[serde(default)]
    pub clients: usize,
    /// Its own origin, if it has `permissions.site` and a host runs.
    #[serde(default)]
    pub site_url: Option<String>,
    /// As last registered, with the `availability` that the mod's permissions allow.
    #[schema(value_type = Vec<Object>)]
    pub tools: Vec<Tool>,
    /// `{before?, after?}`, as last registered.
    #[serde(default)]
    #[schema(value_type = Object)]
    pub hooks: Hooks,
    /// What it has registered and is not permitted, where it does not fit a point, and which mods it lacks.
    #[serde(default)]
    pub notes: Vec<String>,
    /// `{slot, entry, title?}`, from the manifest and as registered.
    #[schema(value_type = Vec<Object>)]
    pub ui: Vec<UiEntry>,
    /// In a fleet, the host that has its data folder, once the mod has written there.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub folder_host: Option<String>,
    /// In a fleet, the mod on each host. The fields above are this host's.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub hosts: Vec<OnHost>,
}

#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct SandboxStatus {
    /// `auto`, `required` or `off`.
    #[schema(value_type = String)]
    pub mode: Sandbox,
    /// What the mod could do despite its permissions, because this kernel cannot prevent it.
    pub unenforced: Vec<String>,
    /// What it was refused on this host and is still not allowed, each with the command that allows it.
    #[serde(default)]
    pub denials: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct ListedTool {
    /// The mod's id.
    #[serde(rename = "mod")]
    pub mod_id: String,
    /// The mod's state. The tools of one that is down stay listed.
    #[serde(default)]
    pub state: State,
    pub name: String,
    pub description: String,
    #[schema(value_type = Object)]
    pub input_schema: Value,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Object>)]
    pub output_schema: Option<Value>,
    #[schema(value_type = Object)]
    pub annotations: Value,
}

/// Lists the mods in the order of their ids, including drop-ins that could not be installed.
pub async fn list(engine: &Engine) -> Result<Vec<Status>> {
    let last_known = engine.or_last_known();
    let mut problems = last_known.store().drop_in_problems().await?;
    let mut all = Vec::new();
    for record in last_known.store().all_installed().await? {
        all.push(status_of(&last_known, &record, problems.remove(record.id.as_str())).await?);
    }
    add_hosts(&last_known, &mut all).await?;
    all.extend(problems.into_iter().map(|(folder, problem)| Status::invalid(folder, problem)));
    all.sort_by(|a, b| a.id.cmp(&b.id));
    Ok(all)
}

pub async fn of(engine: &Engine, name: &str) -> Result<Status> {
    let last_known = engine.or_last_known();
    let problem = last_known.store().drop_in_problems().await?.remove(name);
    match (last_known.find(name).await, problem) {
        (Ok(record), problem) => {
            let mut status = status_of(&last_known, &record, problem).await?;
            add_hosts(&last_known, std::slice::from_mut(&mut status)).await.map(|()| status)
        }
        (Err(error), Some(problem)) if error.code == Code::InvalidPackage => {
            Ok(Status::invalid(name.into(), problem))
        }
        (Err(error), _) => Err(error),
    }
}

pub async fn tools(engine: &Engine) -> Result<Vec<ListedTool>> {
    let of_mod = |Status { id, state, tools, .. }| {
        tools.into_iter().map(
            move |Tool { name, description, input_schema, output_schema, annotations, .. }| ListedTool {
                mod_id: id.clone(),
                state,
                name,
                description,
                input_schema,
                output_schema,
                annotations: annotations.into(),
            },
        )
    };
    Ok(list(engine).await?.into_iter().flat_map(of_mod).collect())
}

async fn status_of(engine: &Engine, record: &ModRecord, drop_in_problem: Option<String>) -> Result<Status> {
    let release = match engine.current_release(record) {
        Ok(release) => release,
        Err(error) => {
            let Registrations { routes, sockets, tools, hooks, ui, .. } = last_stored(engine, record);
            return Ok(Status {
                enabled: record.enabled,
                routes,
                sockets,
                tools,
                hooks,
                ui,
                ..Status::invalid(record.id.to_string(), error.to_string())
            });
        }
    };
    let (observed, registrations) = observe(engine, record, &release).await?;
    let Registrations { routes, sockets, mut tools, hooks, ui, points, .. } = registrations;
    let manifest = &release.manifest;
    let ui = if record.enabled { slots_of(&release, ui) } else { ui };
    let permissions = engine.context().permissions(&release).await?;
    let mut notes = Vec::from_iter(require_grants(&record.id, &mut tools, &permissions));
    let policy = engine.config().policy_for(&release);
    if release.manifest.mcp_server().is_some() || release.manifest.policy.is_per_agent() {
        notes.extend(
            super::releases::destinations::note_unused_own_secrets(engine, &release, policy.is_per_agent())
                .await,
        );
    }
    notes.extend(super::points::notes(engine, &release, &points.unwrap_or_default()));
    notes.extend(
        needs::unmet(engine.context(), &release, record.enabled).await?.iter().map(ToString::to_string),
    );
    let may_hook = permissions.services.iter().any(|name| name == HOOKS);
    let mode = engine.config().sandbox_for(&release);
    let unenforced = if mode == Sandbox::Off { Vec::new() } else { Kernel::running().gaps() };
    let log = engine.logs().of(&record.id);
    let denials =
        Denial::explain_all(&log.denials(), &record.id, &policy).iter().map(|line| log.clean(line)).collect();
    let Observed { state, pids, started_at, restarts, error, last_exit, last_stop, agents, .. } = observed;
    Ok(Status {
        id: record.id.to_string(),
        name: manifest.name.clone(),
        version: manifest.version.clone(),
        description: manifest.description.clone(),
        kind: kind(manifest.program.as_ref()).into(),
        is_remote: matches!(
            manifest.mcp_server(),
            Some(modhost_protocol::manifest::McpServer::Remote { .. })
        ),
        release: Some(release.digest.clone()),
        source: release.provenance.clone(),
        dependencies_as_of: Dependencies::of(&release, engine.root()).and_then(|installed| installed.as_of),
        enabled: record.enabled,
        state,
        pids,
        per_agent: policy.is_per_agent(),
        agents,
        started_at,
        restarts,
        error: error.or(drop_in_problem.map(|problem| format!("its drop-in was not taken up: {problem}"))),
        probation: Probation::of(record),
        quarantine: containment::closed_calls(engine, &record.id),
        last_exit,
        last_stop,
        permissions: Allowed::from(&permissions),
        extends: policy.extends.iter().map(|(name, extends)| (name.clone(), extends.order)).collect(),
        depends_on: policy.depends_on.iter().map(|(id, range)| (id.to_string(), range.to_string())).collect(),
        sandbox: SandboxStatus { mode, unenforced, denials },
        overrides: overridden(engine, &release),
        routes,
        sockets,
        clients: engine
            .dispatcher()
            .and_then(|all| all.for_mod(record.id.as_str()))
            .map_or(0, |own| own.sockets.count()),
        site_url: engine.public_url().ok().filter(|_| permissions.site).and_then(|host_url| {
            SiteUrl::of(engine.config().serving.site_url.as_ref(), host_url, record.id.as_str())
        }),
        tools,
        hooks: if may_hook { hooks } else { Hooks::default() },
        notes,
        ui,
        folder_host: record.folder.host().filter(|_| policy.data_folder == DataFolder::Kept).map(Into::into),
        hosts: Vec::new(),
    })
}

pub async fn observe(
    engine: &Engine,
    record: &ModRecord,
    release: &Arc<Release>,
) -> Result<(Observed, Registrations)> {
    let observed = match engine.running() {
        Some(supervisor) => supervisor.observe(&record.id).unwrap_or_default(),
        None if record.enabled => observe_without_host(engine, release).await?,
        None => Observed::default(),
    };
    let registrations = match observed.registered() {
        Some(registered) => registered.registrations.clone(),
        None if release.manifest.program.is_some() => last_stored(engine, record),
        None => Registrations::default(),
    };
    Ok((observed, registrations))
}

async fn observe_without_host(engine: &Engine, release: &Arc<Release>) -> Result<Observed> {
    let mut observed = Observed::default();
    (observed.state, observed.error) = match plan::check_required(&engine.context().values(release)).await {
        Ok(()) => (State::Stopped, None),
        Err(error) if error.code == Code::NeedsConfig => (State::NeedsConfig, Some(error.to_string())),
        Err(error) => return Err(error),
    };
    Ok(observed)
}

impl Status {
    /// Its permissions and its points, as phrases that each complete the sentence "it may".
    pub fn powers(&self) -> Vec<String> {
        self.permissions
            .in_words()
            .into_iter()
            .chain(self.extends.keys().map(|name| permissions::extending(name)))
            .collect()
    }

    fn invalid(id: String, problem: String) -> Self {
        Self {
            name: id.clone(),
            id,
            version: None,
            description: None,
            kind: kind(None).into(),
            is_remote: false,
            release: None,
            source: Provenance::default(),
            dependencies_as_of: None,
            enabled: false,
            state: State::Invalid,
            pids: Vec::new(),
            per_agent: false,
            agents: Vec::new(),
            started_at: None,
            restarts: 0,
            error: Some(problem),
            probation: None,
            quarantine: Vec::new(),
            last_exit: None,
            last_stop: None,
            permissions: Allowed::from(&Permissions::default()),
            extends: BTreeMap::new(),
            depends_on: BTreeMap::new(),
            sandbox: SandboxStatus::default(),
            overrides: Vec::new(),
            routes: Vec::new(),
            sockets: Vec::new(),
            clients: 0,
            site_url: None,
            tools: Vec::new(),
            hooks: Hooks::default(),
            notes: Vec::new(),
            ui: Vec::new(),
            folder_host: None,
            hosts: Vec::new(),
        }
    }
}

/// What an enabled mod last registered: in its current release, or else in the one before.
fn last_stored(engine: &Engine, record: &ModRecord) -> Registrations {
    let read =
        |json: &Option<String>| Some(engine.context().stored_registrations(json.as_ref()?)?.registrations);
    // The earlier release's slots name files that are not in this one.
    let inherited = || Some(Registrations { ui: Vec::new(), ..read(&record.inherited)? });
    if !record.enabled {
        return Registrations::default();
    }
    read(&record.current.registrations).or_else(inherited).unwrap_or_default()
}

/// Marks the `mod-authorized` tools that need a grant all the same, and says how to lift that.
fn require_grants(id: &ModId, tools: &mut [Tool], permissions: &Permissions) -> Option<String> {
    if permissions.ungranted_tools
        || tools.iter().all(|tool| tool.availability == Availability::GrantRequired)
    {
        return None;
    }
    tools.iter_mut().for_each(|tool| tool.availability = Availability::GrantRequired);
    Some(format!(
        "its `mod-authorized` tools need a grant; to offer them to every agent, \
         run `modhost policy set {id} permissions.ungrantedTools true`"
    ))
}

fn kind(program: Option<&Program>) -> &'static str {
    match program {
        Some(Program::Mcp(_)) => "mcp",
        Some(program) if program.is_burrow() => "burrow",
        _ => "native",
    }
}

/// What an instance registers for a slot takes the place of the manifest's entry.
pub fn slots_of(release: &Release, mut ui: Vec<UiEntry>) -> Vec<UiEntry> {
    let registered: Vec<Slot> = ui.iter().map(|entry| entry.slot.clone()).collect();
    let declared = release.manifest.ui.iter().filter(|(slot, _)| !registered.contains(slot));
    ui.extend(declared.map(|(slot, entry)| UiEntry {
        slot: slot.clone(),
        entry: entry.to_string(),
        title: None,
    }));
    ui.sort_by(|a, b| a.slot.cmp(&b.slot));
    ui
}
