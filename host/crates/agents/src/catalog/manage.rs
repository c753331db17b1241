//! Adding and removing agents, and changing their grants.

use std::{collections::BTreeSet, sync::Arc};

use jiff::Timestamp;
use modhost_common::{
    error::{Code, Result},
    util::token,
};
use modhost_engine::engine::Engine;
use modhost_protocol::{
    ModId,
    text::{excerpt, nearest},
};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Agent, Catalog, GLOBAL, TOKEN_PREFIX, listing::alias, queries, queries::Grant};

const MAX_NAME: usize = 64;

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct AgentStatus {
    pub id: String,
    #[schema(value_type = String, format = DateTime)]
    pub created_at: Timestamp,
    pub grants: Vec<GrantStatus>,
    /// The skills in the database that it is assigned.
    pub skills: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct GrantStatus {
    #[serde(rename = "mod")]
    pub mod_id: String,
    /// `null` for the whole mod.
    #[serde(default)]
    pub tools: Option<Vec<String>>,
}

/// The agent after a change to its grants.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Regranted {
    #[serde(flatten)]
    pub agent: AgentStatus,
    pub warnings: Vec<String>,
}

/// The token is not kept, and cannot be shown again.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct Credential {
    pub id: String,
    pub token: String,
    /// Of `/mcp`.
    pub url: String,
}

impl From<&Agent> for AgentStatus {
    fn from(Agent { record, .. }: &Agent) -> Self {
        let grant = |(id, grant): (&ModId, &Grant)| GrantStatus {
            mod_id: id.to_string(),
            tools: if let Grant::Tools(names) = grant { Some(names.iter().cloned().collect()) } else { None },
        };
        Self {
            id: record.id.clone(),
            created_at: record.created,
            grants: record.grants.iter().map(grant).collect(),
            skills: record.skills.iter().cloned().collect(),
        }
    }
}

impl Catalog {
    pub fn existing_agent(&self, name: &str) -> Result<Arc<Agent>> {
        self.agent(name).ok_or_else(|| {
            let agents = self.agents();
            let hint = match nearest(name, agents.iter().map(|agent| agent.record.id.as_str())) {
                Some(near) => format!("did you mean `{near}`?"),
                None => {
                    "`modhost agents list` shows the agents, and `modhost agents add NAME` adds one".into()
                }
            };
            Code::AgentNotFound.because(format!("no agent is named `{}`", excerpt(name))).fix(hint)
        })
    }

    pub async fn add_agent(&self, engine: &Engine, name: &str) -> Result<Credential> {
        check_name(name)?;
        let (token, hash) = token::generate(TOKEN_PREFIX);
        if !self.edit(queries::add_agent(&self.store, name, &hash)).await? {
            return Err(Code::Conflict
                .because(format!("there is already an agent `{name}`"))
                .fix(format!("`modhost agents rotate {name}` gives it a new token")));
        }
        Ok(credential(engine, name, token))
    }

    /// The old token becomes invalid at once, and the agent's connections are closed.
    pub async fn rotate_token(&self, engine: &Engine, name: &str) -> Result<Credential> {
        let (token, hash) = token::generate(TOKEN_PREFIX);
        self.edit(async {
            queries::replace_token(&self.store, &self.existing_agent(name)?.record.id, &hash).await
        })
        .await?;
        Ok(credential(engine, name, token))
    }

    pub async fn remove_agent(&self, name: &str) -> Result<()> {
        self.edit(async { queries::remove_agent(&self.store, &self.existing_agent(name)?.record.id).await })
            .await
    }

    /// Adds to the agent's existing grant for the mod.
    pub async fn grant(
        &self,
        engine: &Engine,
        agent: &str,
        GrantStatus { mod_id, tools }: GrantStatus,
    ) -> Result<Regranted> {
        self.existing_agent(agent)?;
        let (id, known) = engine.known_tools(&mod_id).await?;
        let mut warnings = Vec::new();
        let names = match (tools, &known) {
            (None, _) => None,
            (Some(typed), Some(known)) => Some(own_names(&id, &typed, known)?),
            (Some(typed), None) => {
                warnings
                    .push(format!("`{id}` has never run, so the names of its tools could not be checked"));
                Some(typed.into_iter().collect())
            }
        };
        let change = async {
            let grant = match (self.existing_agent(agent)?.record.grants.get(&id), names) {
                (Some(Grant::Whole), Some(_)) => {
                    warnings.push(format!(
                        "`{agent}` keeps the whole of `{id}`; to narrow that, revoke it first"
                    ));
                    Grant::Whole
                }
                (_, None) => Grant::Whole,
                (Some(Grant::Tools(had)), Some(names)) => Grant::Tools(had | &names),
                (None, Some(names)) => Grant::Tools(names),
            };
            queries::set_grant(
                &self.store,
                agent,
                &id,
                Some(&grant).filter(|grant| **grant != Grant::Tools(BTreeSet::new())),
            )
            .await
        };
        self.edit(change).await?;
        Ok(Regranted { agent: self.existing_agent(agent)?.as_ref().into(), warnings })
    }

    /// Taking a tool from a grant of the whole mod leaves a grant of its other tools.
    pub async fn revoke(
        &self,
        engine: &Engine,
        agent: &str,
        GrantStatus { mod_id, tools }: GrantStatus,
    ) -> Result<Regranted> {
        self.existing_agent(agent)?;
        let (id, known) = engine.known_tools(&mod_id).await?;
        let mut warnings = Vec::new();
        let change = async {
            let had = self.existing_agent(agent)?.record.grants.get(&id).cloned();
            let left = match (&had, &tools) {
                (None, _) | (_, None) => BTreeSet::new(),
                (Some(Grant::Tools(had)), Some(typed)) => {
                    had - &own_names(&id, typed, &(had | &known.unwrap_or_default()))?
                }
                (Some(Grant::Whole), Some(typed)) => {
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
            let left = Some(left).filter(|left| !left.is_empty()).map(Grant::Tools);
            warnings.extend((left == had).then(|| format!("`{agent}` was not granted that")));
            queries::set_grant(&self.store, agent, &id, left.as_ref()).await
        };
        self.edit(change).await?;
        Ok(Regranted { agent: self.existing_agent(agent)?.as_ref().into(), warnings })
    }
}

/// The rules are strict because an agent's name is also the name of its folder in the workspace.
pub fn check_name(name: &str) -> Result<()> {
    let is_legal = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-' || c == '_';
    let why = match name {
        GLOBAL => "it is the workspace's folder for all agents".into(),
        _ if name.starts_with(|c: char| c.is_ascii_alphanumeric())
            && name.len() <= MAX_NAME
            && name.chars().all(is_legal) =>
        {
            return Ok(());
        }
        _ => format!(
            "a name is 1 to {MAX_NAME} lowercase letters, digits, `-` and `_`, and starts with a letter or a digit"
        ),
    };
    let suggestion =
        ModId::from_name(name).filter(|id| id.as_str() != name).map_or("claude".into(), String::from);
    Err(Code::InvalidArguments
        .because(format!("an agent cannot be named `{}`: {why}", excerpt(name)))
        .fix(format!("use a name such as `{suggestion}`")))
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

fn credential(engine: &Engine, name: &str, token: String) -> Credential {
    let config = engine.config();
    let served_at = engine.public_url().ok().map(String::from).or(config.public_url.clone());
    let scheme = if config.serving.tls.is_some() { "https" } else { "http" };
    let host =
        served_at.unwrap_or_else(|| format!("{scheme}://{}", config.listen).replace("0.0.0.0", "127.0.0.1"));
    Credential { id: name.into(), token, url: format!("{}/mcp", host.trim_end_matches('/')) }
}
