//! How a mod is run: the part of a manifest that an operator may override.

use std::{collections::BTreeMap, ops::RangeInclusive, path::PathBuf, time::Duration};

use schemars::JsonSchema;
use serde_json::{Value, json};

use super::{
    Diagnostic, Extends, Network, VersionRange,
    fields::{Field, Findings, Object},
    relations,
    schema::{Milliseconds, nothing_required},
};
use crate::ModId;

const MAX_REPLICAS: u64 = 64;
const DEFAULT_PROCESSES: u32 = 1024;
/// Linux has no more process ids.
const MAX_PROCESSES: u64 = 4_194_304;
const RESTART_POLICIES: [(&str, RestartWhen); 3] =
    [("always", RestartWhen::Always), ("on-failure", RestartWhen::OnFailure), ("never", RestartWhen::Never)];
const DATA_FOLDERS: [(&str, DataFolder); 2] = [("kept", DataFolder::Kept), ("per-host", DataFolder::PerHost)];
const INSTANCES: [(&str, Instances); 2] = [("shared", Instances::Shared), ("per-agent", Instances::PerAgent)];

#[derive(Clone, Debug, PartialEq, Eq, JsonSchema)]
#[schemars(rename_all = "camelCase", transform = nothing_required)]
pub struct Policy {
    /// What it may reach beyond its own folders.
    pub permissions: Permissions,
    /// What happens after a crash.
    pub restart: Restart,
    pub timeouts: Timeouts,
    /// Whether agents share its instances. The default is `per-agent` for an MCP server, and `shared` for any other mod.
    pub instances: Instances,
    /// How many instances share the calls.
    #[schemars(range(min = 1, max = MAX_REPLICAS))]
    pub replicas: usize,
    /// Two instances must never overlap on one host.
    pub exclusive: bool,
    /// It is `exclusive`, and runs on one host of a fleet, to which the others forward its calls.
    pub singleton: bool,
    /// What its data folder is to a fleet.
    pub data_folder: DataFolder,
    /// The format of its data. Raising it makes an upgrade a migration.
    pub data_version: u32,
    /// Past this many MiB, over its whole process tree, an instance is replaced. The default is half of what the host may use.
    #[schemars(range(min = 1))]
    pub memory_mb: Option<u64>,
    /// The most processes and threads of one instance.
    #[schemars(range(min = 1, max = MAX_PROCESSES), extend("default" = DEFAULT_PROCESSES))]
    pub processes: u32,
    /// How many cores' worth of time one instance gets, such as 0.5.
    pub cpus: Option<Cpus>,
    /// The most MiB in its data, cache and temporary folders.
    #[schemars(range(min = 1))]
    pub disk_mb: Option<u64>,
    /// The application's extension points that it answers, by name.
    pub extends: BTreeMap<String, Extends>,
    /// The mods that it needs, each with a range of versions such as `^1.2`.
    #[schemars(with = "BTreeMap<String, String>")]
    pub depends_on: BTreeMap<ModId, VersionRange>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, JsonSchema)]
#[schemars(rename_all = "kebab-case")]
pub enum Instances {
    /// All callers reach the same instances.
    Shared,
    /// Each agent has its own instance, data folder and values. It starts on demand, and stops when idle.
    PerAgent,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, JsonSchema)]
#[schemars(rename_all = "kebab-case")]
pub enum DataFolder {
    /// It holds the only copy of something, so the mod runs on the one host that has it.
    Kept,
    /// It is unused, or each host may have its own.
    PerHost,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cpus {
    pub millicores: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, JsonSchema)]
#[schemars(rename_all = "camelCase", deny_unknown_fields, transform = nothing_required)]
pub struct Permissions {
    /// `true` for other machines, or a list of `"HOST:PORT"` and of TCP ports.
    pub network: Network,
    /// Absolute files and folders that it may read.
    #[schemars(inner(pattern("^/")))]
    pub read: Vec<PathBuf>,
    /// Absolute files and folders that it may read and write.
    #[schemars(inner(pattern("^/")))]
    pub write: Vec<PathBuf>,
    /// The host's services that it may use.
    pub services: Vec<String>,
    /// The mods whose tools it may call.
    #[schemars(with = "Vec<ModId>")]
    pub mods: Vec<String>,
    /// It may have routes that need no token.
    pub public_routes: bool,
    /// It is also served on an origin of its own, where its scripts and cookies work.
    pub site: bool,
    /// It may have tools that every agent can call, and that it guards itself.
    pub ungranted_tools: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, JsonSchema)]
#[schemars(rename_all = "camelCase", deny_unknown_fields, transform = nothing_required)]
pub struct Restart {
    /// Under `on-failure`, exit status 0 is final.
    #[schemars(rename = "policy")]
    pub when: RestartWhen,
    /// More crashes than this within the window make it `failed`.
    #[schemars(extend("default" = Policy::DEFAULT_RESTART.max_restarts))]
    pub max_restarts: u32,
    /// How long a crash counts.
    #[schemars(rename = "windowMs", with = "Milliseconds<1>", extend("default" = Policy::DEFAULT_RESTART.window.as_millis()))]
    pub window: Duration,
    /// The delay after the second crash, which then doubles.
    #[schemars(rename = "minDelayMs", with = "Milliseconds<0>", extend("default" = Policy::DEFAULT_RESTART.min_delay.as_millis()))]
    pub min_delay: Duration,
    /// The longest delay.
    #[schemars(rename = "maxDelayMs", with = "Milliseconds<0>", extend("default" = Policy::DEFAULT_RESTART.max_delay.as_millis()))]
    pub max_delay: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, JsonSchema)]
#[schemars(rename_all = "kebab-case")]
pub enum RestartWhen {
    Always,
    OnFailure,
    Never,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, JsonSchema)]
#[schemars(deny_unknown_fields, transform = nothing_required)]
pub struct Timeouts {
    /// From its spawn until it has answered `activate`.
    #[schemars(rename = "activateMs", with = "Milliseconds<1>", extend("default" = Policy::DEFAULT_TIMEOUTS.activate.as_millis()))]
    pub activate: Duration,
    /// For one delivery of a call.
    #[schemars(rename = "callMs", with = "Milliseconds<1>", extend("default" = Policy::DEFAULT_TIMEOUTS.call.as_millis()))]
    pub call: Duration,
    /// How long a call waits for an instance.
    #[schemars(rename = "holdMs", with = "Milliseconds<0>", extend("default" = Policy::DEFAULT_TIMEOUTS.hold.as_millis()))]
    pub hold: Duration,
    /// How long it may be silent after a ping.
    #[schemars(rename = "pingMs", with = "Milliseconds<1>", extend("default" = Policy::DEFAULT_TIMEOUTS.ping.as_millis()))]
    pub ping: Duration,
    /// For its calls to finish at a stop, and again for it to exit.
    #[schemars(rename = "stopMs", with = "Milliseconds<0>", extend("default" = Policy::DEFAULT_TIMEOUTS.stop.as_millis()))]
    pub stop: Duration,
    /// For how long a new release is taken back if it does clearly worse than the one before. With 0, it never is.
    #[schemars(rename = "probationMs", with = "Milliseconds<0>", extend("default" = Policy::DEFAULT_TIMEOUTS.probation.as_millis()))]
    pub probation: Duration,
    /// It stops after this long without a call, and starts for the next.
    #[schemars(rename = "idleMs", with = "Milliseconds<1>")]
    pub idle: Option<Duration>,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            permissions: Permissions::default(),
            restart: Self::DEFAULT_RESTART,
            timeouts: Self::DEFAULT_TIMEOUTS,
            instances: Instances::Shared,
            replicas: 1,
            exclusive: false,
            singleton: false,
            data_folder: DataFolder::Kept,
            data_version: 1,
            memory_mb: None,
            processes: DEFAULT_PROCESSES,
            cpus: None,
            disk_mb: None,
            extends: BTreeMap::new(),
            depends_on: BTreeMap::new(),
        }
    }
}

impl Policy {
    const DEFAULT_RESTART: Restart = Restart {
        when: RestartWhen::Always,
        max_restarts: 10,
        window: Duration::from_secs(60),
        min_delay: Duration::from_millis(50),
        max_delay: Duration::from_secs(30),
    };
    const DEFAULT_TIMEOUTS: Timeouts = Timeouts {
        activate: Duration::from_secs(10),
        call: Duration::from_secs(30),
        hold: Duration::from_secs(10),
        ping: Duration::from_secs(10),
        stop: Duration::from_secs(5),
        probation: Duration::from_secs(60),
        idle: None,
    };

    /// The defaults for a server that knows nothing of modhost, and may begin by downloading itself.
    pub(super) fn of_mcp_server(states_permissions: bool) -> Self {
        let network = if states_permissions { Network::default() } else { Network::open() };
        Self {
            permissions: Permissions { network, ..Permissions::default() },
            timeouts: Timeouts { activate: Duration::from_secs(120), ..Self::DEFAULT_TIMEOUTS },
            instances: Instances::PerAgent,
            exclusive: true,
            ..Self::default()
        }
    }

    /// Lays an operator's table over this policy, field by field, and returns what is wrong with the table.
    pub fn apply(&mut self, file: &str, overrides: &Value) -> Vec<Diagnostic> {
        let findings = Findings::default();
        if let Some(mut table) = Field::top(overrides, &findings).object() {
            self.read(&mut table);
            table.finish();
        }
        findings.into_diagnostics(file, |_| None)
    }

    /// Every field by its dotted key, as a manifest has it. A limit that is not set is `null`.
    pub fn fields(&self) -> Vec<(&'static str, Value)> {
        let Self { permissions, restart, timeouts, .. } = self;
        let milliseconds = |duration: Duration| json!(duration.as_millis());
        let paths = |paths: &[PathBuf]| paths.iter().map(|path| path.to_string_lossy()).collect::<Value>();
        let when = RESTART_POLICIES.iter().find(|(_, when)| *when == restart.when).map(|(name, _)| *name);
        let folder =
            DATA_FOLDERS.iter().find(|(_, folder)| *folder == self.data_folder).map(|(name, _)| *name);
        let instances = INSTANCES.iter().find(|(_, kind)| *kind == self.instances).map(|(name, _)| *name);
        let extends = self.extends.iter().map(|(name, extends)| (name, json!({"order": extends.order})));
        let depends_on = self.depends_on.iter().map(|(id, range)| (id.as_str(), range.to_string()));
        vec![
            ("permissions.network", permissions.network.to_json()),
            ("permissions.read", paths(&permissions.read)),
            ("permissions.write", paths(&permissions.write)),
            ("permissions.services", json!(permissions.services)),
            ("permissions.mods", json!(permissions.mods)),
            ("permissions.publicRoutes", json!(permissions.public_routes)),
            ("permissions.site", json!(permissions.site)),
            ("permissions.ungrantedTools", json!(permissions.ungranted_tools)),
            ("restart.policy", json!(when)),
            ("restart.maxRestarts", json!(restart.max_restarts)),
            ("restart.windowMs", milliseconds(restart.window)),
            ("restart.minDelayMs", milliseconds(restart.min_delay)),
            ("restart.maxDelayMs", milliseconds(restart.max_delay)),
            ("timeouts.activateMs", milliseconds(timeouts.activate)),
            ("timeouts.callMs", milliseconds(timeouts.call)),
            ("timeouts.holdMs", milliseconds(timeouts.hold)),
            ("timeouts.pingMs", milliseconds(timeouts.ping)),
            ("timeouts.stopMs", milliseconds(timeouts.stop)),
            ("timeouts.probationMs", milliseconds(timeouts.probation)),
            ("timeouts.idleMs", json!(timeouts.idle.map(milliseconds))),
            ("instances", json!(instances)),
            ("replicas", json!(self.replicas)),
            ("exclusive", json!(self.exclusive)),
            ("singleton", json!(self.singleton)),
            ("dataFolder", json!(folder)),
            ("dataVersion", json!(self.data_version)),
            ("memoryMb", json!(self.memory_mb)),
            ("processes", json!(self.processes)),
            ("cpus", json!(self.cpus.map(Cpus::cores))),
            ("diskMb", json!(self.disk_mb)),
            ("extends", extends.collect()),
            ("dependsOn", depends_on.collect()),
        ]
    }

    /// How many instances serve at once. An override can pair `exclusive` with `replicas`: `exclusive` wins.
    pub fn instance_count(&self) -> usize {
        if self.runs_alone() { 1 } else { self.replicas }
    }

    pub fn is_per_agent(&self) -> bool {
        self.instances == Instances::PerAgent
    }

    /// Whether two instances must never overlap.
    pub fn runs_alone(&self) -> bool {
        self.exclusive || self.singleton
    }

    pub(super) fn read(&mut self, top: &mut Object<'_>) {
        top.section("permissions", |section| self.permissions.read_from(section));
        top.section("restart", |section| self.restart.read_from(section));
        top.section("timeouts", |section| self.timeouts.read_from(section));
        top.update("instances", &mut self.instances, |field| field.choice(&INSTANCES));
        top.update("exclusive", &mut self.exclusive, Field::boolean);
        top.update("singleton", &mut self.singleton, Field::boolean);
        top.update("dataFolder", &mut self.data_folder, |field| field.choice(&DATA_FOLDERS));
        top.update("dataVersion", &mut self.data_version, |field| field.integer(0..=u32::MAX.into()));
        top.update("memoryMb", &mut self.memory_mb, |field| field.integer(1..=u32::MAX.into()).map(Some));
        top.update("processes", &mut self.processes, |field| field.integer(1..=MAX_PROCESSES));
        top.update("cpus", &mut self.cpus, |field| Cpus::read(field).map(Some));
        top.update("diskMb", &mut self.disk_mb, |field| field.integer(1..=u32::MAX.into()).map(Some));
        top.update("extends", &mut self.extends, relations::read_extends);
        top.update("dependsOn", &mut self.depends_on, relations::read_depends_on);
        top.update("replicas", &mut self.replicas, |field| {
            let replicas = field.integer(1..=MAX_REPLICAS)?;
            if self.singleton && replicas > 1 {
                let fix = "remove `replicas`, or set `singleton` to false";
                field.error("a `singleton` runs one instance at a time", fix);
            } else if self.exclusive && replicas > 1 {
                let fix = "remove `replicas`, or set `exclusive` to false";
                field.error("an `exclusive` mod runs one instance at a time", fix);
            }
            Some(replicas)
        });
    }
}

impl Cpus {
    pub(super) const RANGE: RangeInclusive<f64> = 0.01..=4096.0;

    fn cores(self) -> f64 {
        f64::from(self.millicores) / 1000.0
    }

    fn read(field: &Field<'_>) -> Option<Self> {
        let cores = field.value().as_f64().filter(|cores| Self::RANGE.contains(cores));
        let fix = format!(
            "write a number from {} to {}, without quotes or a unit",
            Self::RANGE.start(),
            Self::RANGE.end()
        );
        field
            .expect(cores, "a number of cores", fix)
            .map(|cores| Self { millicores: (cores * 1000.0).round() as u32 })
    }
}

impl Permissions {
    /// What these allow and `other` does not.
    pub fn beyond(&self, other: &Self) -> Self {
        let mut extra = self.clone();
        extra.network.0.retain(|rule| !other.network.covers(rule));
        extra.read.retain(|path| !other.read.iter().chain(&other.write).any(|had| path.starts_with(had)));
        extra.write.retain(|path| !other.write.iter().any(|had| path.starts_with(had)));
        extra.services.retain(|service| !other.services.contains(service));
        extra.mods.retain(|id| !other.mods.contains(id));
        extra.public_routes &= !other.public_routes;
        extra.site &= !other.site;
        extra.ungranted_tools &= !other.ungranted_tools;
        extra
    }

    /// Whether these allow anything that `other` does not.
    pub fn exceed(&self, other: &Self) -> bool {
        self.beyond(other) != Self::default()
    }

    fn read_from(&mut self, section: &mut Object<'_>) {
        section.update("network", &mut self.network, Network::read);
        section.update("read", &mut self.read, |field| field.list(read_absolute_path));
        section.update("write", &mut self.write, |field| field.list(read_absolute_path));
        section.update("services", &mut self.services, |field| field.list(Field::non_blank));
        section.update("mods", &mut self.mods, relations::read_callees);
        section.update("publicRoutes", &mut self.public_routes, Field::boolean);
        section.update("site", &mut self.site, Field::boolean);
        section.update("ungrantedTools", &mut self.ungranted_tools, Field::boolean);
    }
}

impl Restart {
    fn read_from(&mut self, section: &mut Object<'_>) {
        section.update("policy", &mut self.when, |field| field.choice(&RESTART_POLICIES));
        section.update("maxRestarts", &mut self.max_restarts, |field| field.integer(0..=u32::MAX.into()));
        section.update("windowMs", &mut self.window, |field| field.milliseconds(1));
        section.update("minDelayMs", &mut self.min_delay, |field| field.milliseconds(0));
        section.update("maxDelayMs", &mut self.max_delay, |field| field.milliseconds(0));
    }
}

impl Timeouts {
    fn read_from(&mut self, section: &mut Object<'_>) {
        section.update("activateMs", &mut self.activate, |field| field.milliseconds(1));
        section.update("callMs", &mut self.call, |field| field.milliseconds(1));
        section.update("holdMs", &mut self.hold, |field| field.milliseconds(0));
        section.update("pingMs", &mut self.ping, |field| field.milliseconds(1));
        section.update("stopMs", &mut self.stop, |field| field.milliseconds(0));
        section.update("probationMs", &mut self.probation, |field| field.milliseconds(0));
        section.update("idleMs", &mut self.idle, |field| field.milliseconds(1).map(Some));
    }
}

pub(super) fn read_absolute_path(field: &Field<'_>) -> Option<PathBuf> {
    let is_plain =
        |text: &String| text.starts_with('/') && !text.contains('\0') && !text.split('/').any(|s| s == "..");
    let path = Some(field.string()?).filter(is_plain).map(PathBuf::from);
    field.expect(path, "an absolute path", "write it in full from `/`, without `~` or `..`")
}
