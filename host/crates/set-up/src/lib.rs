//! The whole set-up as one value: reading it, and converging on one.
//!
//! `plan` checks all that can be checked and changes nothing, and `converge` carries out its plan. A dry run only skips
//! `converge`, so it shows the same plan as a real run.
//!
//! This crate is a part of [`modhost`](https://docs.rs/modhost), and has no stable API of its own.

mod converge;
mod export;
mod plan;
pub mod verbs;

use std::collections::{BTreeMap, BTreeSet};

use modhost_agents::catalog::Credential;
use modhost_common::{error::Result, release::overrides::Overrides};
use modhost_engine::{
    engine::{Engine, HostService, verb::Verbs},
    operators::Operator,
};
use modhost_package::{
    servers::ServerSpec,
    source::{FetchedPackage, Source},
};
use modhost_protocol::RawJson;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use self::{converge::converge, plan::plan};

#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct SetUp {
    pub mods: BTreeMap<String, ModSetUp>,
    /// By name. That of a group of the identity provider is `group:NAME`.
    pub agents: BTreeMap<String, AgentSetUp>,
    /// A host that does not require them refuses the set-up.
    #[serde(rename = "requireSignatures", skip_serializing_if = "std::ops::Not::not")]
    pub require_signatures: bool,
    /// The skills with the label `disabled`.
    #[serde(rename = "disabledSkills", skip_serializing_if = "BTreeSet::is_empty")]
    pub disabled_skills: BTreeSet<String>,
}

/// With no `source` and no `server`, it stands for a mod that is installed in another way.
#[derive(Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ModSetUp {
    /// As `install` takes it.
    pub source: Option<String>,
    /// What the release's digest must be.
    pub digest: Option<String>,
    /// In place of `source`. Its secrets are references to `secrets`.
    pub server: Option<ServerSpec>,
    pub enabled: bool,
    #[serde(default)]
    #[schema(value_type = Object)]
    pub settings: BTreeMap<String, RawJson>,
    /// `null` stands for the value that is stored.
    #[serde(default)]
    pub secrets: BTreeMap<String, Option<String>>,
    /// Settings that are kept out of the file, each as it is typed on the command line, or `null` for the stored value.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub secret_settings: BTreeMap<String, Option<String>>,
    /// Overrides of its manifest, by dotted key.
    #[serde(default, skip_serializing_if = "Overrides::is_empty")]
    #[schema(value_type = Object)]
    pub policy: Overrides,
    /// Its budget for models.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub daily_tokens: Option<u64>,
    /// For a mod that a grant pins: by tool, the digests of its accepted definitions.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pins: Option<BTreeMap<String, Vec<String>>>,
}

#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct AgentSetUp {
    /// By mod: its tools, or `null` for the whole of it.
    pub grants: BTreeMap<String, Option<BTreeSet<String>>>,
    /// By mod: the tools whose calls wait for a person, or `null` for all.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub ask: BTreeMap<String, Option<BTreeSet<String>>>,
    /// The mods whose new and changed tools are withheld.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub pinned: BTreeSet<String>,
    /// To all mods together.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub calls_per_minute: Option<u64>,
    /// By mod.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub mod_calls_per_minute: BTreeMap<String, u64>,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Exported {
    pub set_up: SetUp,
    /// What another host will not get from it.
    pub warnings: Vec<String>,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ApplyRequest {
    pub set_up: SetUp,
    /// The archives that follow in the body, in their order. The host fetches the other sources by itself.
    #[serde(default)]
    pub archives: Vec<Enclosure>,
    #[serde(default)]
    pub dry_run: bool,
    #[serde(default)]
    pub prune: bool,
    #[serde(default)]
    pub allow_new_permissions: bool,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Enclosure {
    /// The mod whose `source` it was fetched from.
    #[serde(rename = "mod")]
    pub mod_id: String,
    pub bytes: u64,
    /// The git tag that it was made of.
    pub revision: Option<String>,
    /// The text of its `.minisig` file.
    pub signature: Option<String>,
}

#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Applied {
    pub dry_run: bool,
    /// With any, there are no changes.
    pub faults: Vec<SetUpFault>,
    pub changes: Vec<SetUpChange>,
    /// Of the agents that were added.
    pub credentials: Vec<Credential>,
    pub warnings: Vec<String>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct SetUpFault {
    /// The keys that lead to it, such as `mods`, `notes`, `digest`.
    pub field: Vec<String>,
    pub message: String,
    pub hint: Option<String>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct SetUpChange {
    /// As the audit trail names it, such as `install` or `settings.set`.
    pub action: String,
    #[serde(rename = "mod")]
    pub mod_id: Option<String>,
    pub agent: Option<String>,
    /// Of a setting or a secret.
    pub key: Option<String>,
    pub detail: String,
    pub outcome: ChangeOutcome,
    pub error: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum ChangeOutcome {
    Planned,
    Done,
    Failed,
    /// Because another has failed.
    Skipped,
}

impl ModSetUp {
    /// Whether fetching the source can be skipped. A changed source is always fetched, so that a new tag with the old
    /// pin is noticed.
    pub fn is_pinned_to(&self, installed: &Self) -> bool {
        let parse = |source: &Option<String>| Source::parse(source.as_ref()?).ok();
        let is_same_source = match (parse(&self.source), parse(&installed.source)) {
            (Some(Source::Git { revision: Some(wanted), .. }), Some(Source::Git { revision, .. }))
                if revision.as_ref() != Some(&wanted) =>
            {
                false
            }
            (Some(wanted), Some(had)) => wanted.location() == had.location(),
            _ => false,
        };
        is_same_source && self.digest.is_some() && self.digest == installed.digest
    }
}

/// `fetched_packages` holds the request's archives, by mod.
pub async fn apply(
    engine: &Engine,
    request: ApplyRequest,
    fetched_packages: BTreeMap<String, FetchedPackage>,
    operator: &Operator,
) -> Result<Applied> {
    // This lock cannot collide with a mod's, because no mod can have this name.
    let _lock = engine.lock("/set-up").await?;
    let dry_run = request.dry_run;
    let plan::Plan { faults, warnings, tasks } = plan(engine, request, fetched_packages).await?;
    let mut applied = Applied { dry_run, faults, warnings, ..Applied::default() };
    match (applied.faults.is_empty(), dry_run) {
        (false, _) => {}
        (true, true) => applied.changes = tasks.into_iter().flat_map(|task| task.changes).collect(),
        (true, false) => converge(engine, tasks, operator, &mut applied).await,
    }
    Ok(applied)
}

/// The service that serves `export` and `apply`.
pub struct SetUpService;

impl HostService for SetUpService {
    fn verbs(&self) -> Verbs {
        verbs::verbs()
    }
}
