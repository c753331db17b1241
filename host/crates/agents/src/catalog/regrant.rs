//! Changing the grants of an agent or a group.

use std::collections::BTreeSet;

use modhost_common::error::{Code, Result};
use modhost_engine::engine::Engine;
use modhost_protocol::{
    ModId,
    text::{excerpt, nearest},
};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{AgentStatus, Catalog, GROUP_PREFIX, Grant, Tools, listing::alias, queries};

#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct GrantRequest {
    #[serde(rename = "mod")]
    pub mod_id: String,
    /// `null` for the whole mod.
    #[serde(default)]
    pub tools: Option<Vec<String>>,
    /// In a grant, whether calls to these tools wait for a person. Without it, that stays as it is.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ask: Option<bool>,
    /// In a grant, whether the mod's new and changed tools are withheld. Without it, that stays as it is.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pinned: Option<bool>,
}

/// The agent after a change to its grants.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Regranted {
    #[serde(flatten)]
    pub agent: AgentStatus,
    pub warnings: Vec<String>,
}

impl Catalog {
    /// Adds to the existing grant for the mod.
    pub async fn grant(&self, engine: &Engine, agent: &str, request: GrantRequest) -> Result<Regranted> {
        let GrantRequest { mod_id, tools, ask, pinned } = request;
        self.grantee(agent)?;
        let (id, known) = engine.known_tools(&mod_id, None).await?;
        let mut warnings = Vec::new();
        let given = match (tools, &known) {
            (None, _) => Tools::All,
            (Some(typed), Some(known)) => Tools::Named(own_names(&id, &typed, known)?),
            (Some(typed), None) => {
                warnings
                    .push(format!("`{id}` has never run, so the names of its tools could not be checked"));
                Tools::Named(typed.into_iter().collect())
            }
        };
        if agent.starts_with(GROUP_PREFIX) && engine.identity_provider().is_none() {
            warnings.push(
                "nobody is in a group until modhost.toml names an identity provider under `[oidc]`".into(),
            );
        }
        if pinned == Some(true) {
            warnings.extend(self.prepare_pinning(engine, &id).await?);
        }
        let change = async {
            let had = self.grantee(agent)?.grants.remove(&id).unwrap_or_default();
            if had.is_whole() && given != Tools::All && ask.is_none() && pinned.is_none() {
                warnings
                    .push(format!("`{agent}` keeps the whole of `{id}`; to narrow that, revoke it first"));
            }
            let asked = match (ask, had.asked.names(), given.names()) {
                (None, ..) => had.asked.clone(),
                (Some(true), ..) => had.asked.union(&given),
                (Some(false), _, None) => Tools::default(),
                (Some(false), Some(asked), Some(given)) => Tools::Named(asked - given),
                (Some(false), None, Some(_)) => {
                    return Err(Code::Conflict
                        .because(format!("every call of `{agent}` to `{id}` waits for a person, those to later tools too"))
                        .fix("lift that for the whole mod with --no-ask, and then name the tools that are to wait"));
                }
            };
            let grant =
                Grant { tools: had.tools.union(&given), asked, is_pinned: pinned.unwrap_or(had.is_pinned) };
            queries::set_grant(&self.store, agent, &id, grant.unless_empty().as_ref()).await
        };
        self.edit(change).await?;
        Ok(Regranted { agent: (&self.grantee(agent)?).into(), warnings })
    }

    /// Taking a tool from a grant of the whole mod leaves a grant of its other tools.
    pub async fn revoke(&self, engine: &Engine, agent: &str, request: GrantRequest) -> Result<Regranted> {
        let GrantRequest { mod_id, tools, ask: None, pinned: None } = request else {
            return Err(Code::InvalidArguments
                .because("`ask` and `pinned` are terms of a grant")
                .fix("leave them out"));
        };
        self.grantee(agent)?;
        let (id, known) = engine.known_tools(&mod_id, Some(agent)).await?;
        let mut warnings = Vec::new();
        let change = async {
            let had = self.grantee(agent)?.grants.remove(&id);
            let left = match (had.as_ref().map(|had| &had.tools), &tools) {
                (None, _) | (_, None) => BTreeSet::new(),
                (Some(Tools::Named(had)), Some(typed)) => {
                    had - &own_names(&id, typed, &(had | &known.unwrap_or_default()))?
                }
                (Some(Tools::All), Some(typed)) => {
                    let unknown = || {
                        Code::Conflict
                            .because(format!("`{id}` has never run, so its other tools are not known"))
                            .fix("revoke the whole mod, and grant single tools")
                    };
                    let known = known.ok_or_else(unknown)?;
                    warnings.push(format!("`{agent}` had the whole of `{id}`, and now has its other tools alone: no later ones, and no prompts, resources or routes"));
                    &known - &own_names(&id, typed, &known)?
                }
            };
            let left = Grant { tools: Tools::Named(left), ..had.clone().unwrap_or_default() }.unless_empty();
            warnings.extend((left == had).then(|| format!("`{agent}` was not granted that")));
            queries::set_grant(&self.store, agent, &id, left.as_ref()).await
        };
        self.edit(change).await?;
        let through_groups = self.groups_granting(agent, &id);
        if !through_groups.is_empty() {
            warnings
                .push(format!("`{agent}` keeps what {} is granted of `{id}`", through_groups.join(" and ")));
        }
        Ok(Regranted { agent: (&self.grantee(agent)?).into(), warnings })
    }

    fn groups_granting(&self, agent: &str, id: &ModId) -> Vec<String> {
        let Some(person) = self.agent(agent).and_then(|agent| agent.record.person.clone()) else {
            return Vec::new();
        };
        let groups =
            person.groups.iter().filter_map(|name| self.grantee(&format!("{GROUP_PREFIX}{name}")).ok());
        groups.filter(|group| group.grants.contains_key(id)).map(|group| format!("`{}`", group.id)).collect()
    }
}

/// Resolves the typed names to the mod's own names for its tools. The aliases that agents see are accepted too.
fn own_names(id: &ModId, typed: &[String], known: &BTreeSet<String>) -> Result<BTreeSet<String>> {
    let own_name = |typed: &String| {
        known.get(typed).or_else(|| known.iter().find(|name| alias(id, name) == *typed)).cloned().ok_or_else(
            || {
                let error = Code::ToolNotFound
                    .because(format!("`{id}` has no tool `{}`, and nothing was changed", excerpt(typed)));
                error.fix(
                    nearest(typed, known.iter().map(String::as_str))
                        .map_or(format!("`modhost show {id}` lists its tools"), |near| {
                            format!("did you mean `{near}`?")
                        }),
                )
            },
        )
    };
    typed.iter().map(own_name).collect()
}
