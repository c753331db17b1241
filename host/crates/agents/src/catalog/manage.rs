//! Adding and removing agents.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use jiff::Timestamp;
use modhost_common::{
    error::{Code, Result},
    util::token,
};
use modhost_engine::{engine::Engine, operations::values};
use modhost_protocol::{
    ModId,
    text::{excerpt, nearest},
};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{
    Agent, Catalog, GLOBAL, GROUP_PREFIX, Grant, TOKEN_PREFIX, Tools, queries, queries::AgentRecord,
};

const MAX_NAME: usize = 64;
const MAX_GROUP_BYTES: usize = 256;

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct AgentStatus {
    pub id: String,
    #[schema(value_type = String, format = DateTime)]
    pub created_at: Timestamp,
    pub grants: Vec<GrantStatus>,
    /// The skills in the database that it is assigned.
    pub skills: Vec<String>,
    /// To all mods together.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub calls_per_minute: Option<u64>,
    /// By mod.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub mod_calls_per_minute: BTreeMap<String, u64>,
    /// Set for a person who signs in through the identity provider. They also have the grants of these groups.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub groups: Option<BTreeSet<String>>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct GrantStatus {
    #[serde(rename = "mod")]
    pub mod_id: String,
    /// `null` for the whole mod.
    pub tools: Option<BTreeSet<String>>,
    /// Every call waits for a person.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub ask: bool,
    /// Without `ask`, the tools whose calls wait for a person.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub asked_tools: BTreeSet<String>,
    /// New and changed tools are withheld until they are accepted.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub pinned: bool,
}

/// The token is not kept, and cannot be shown again.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct Credential {
    pub id: String,
    pub token: String,
    /// Of `/mcp`.
    pub url: String,
}

impl From<&GrantStatus> for Grant {
    fn from(status: &GrantStatus) -> Self {
        let asked = (!status.ask).then(|| status.asked_tools.clone()).into();
        Self { tools: status.tools.clone().into(), asked, is_pinned: status.pinned }
    }
}

impl From<&AgentRecord> for AgentStatus {
    fn from(record: &AgentRecord) -> Self {
        let grant = |(id, grant): (&ModId, &Grant)| GrantStatus {
            mod_id: id.to_string(),
            tools: grant.tools.names().cloned(),
            ask: grant.asked == Tools::All,
            asked_tools: grant.asked.names().cloned().unwrap_or_default(),
            pinned: grant.is_pinned,
        };
        let by_mod =
            record.rate_limits.iter().filter_map(|(id, calls)| Some((id.as_ref()?.to_string(), *calls)));
        Self {
            id: record.id.clone(),
            created_at: record.created,
            grants: record.grants.iter().map(grant).collect(),
            skills: record.skills.iter().cloned().collect(),
            calls_per_minute: record.rate_limits.get(&None).copied(),
            mod_calls_per_minute: by_mod.collect(),
            groups: record.person.as_ref().map(|person| person.groups.clone()),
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

    /// An agent, or a group. Any group exists, since the identity provider keeps them.
    pub fn grantee(&self, name: &str) -> Result<AgentRecord> {
        if !name.starts_with(GROUP_PREFIX) {
            return Ok(self.existing_agent(name)?.record.clone());
        }
        check_grantee_name(name)?;
        let known = self.snapshot.load().groups.get(name).cloned();
        Ok(known.unwrap_or_else(|| AgentRecord { id: name.into(), ..AgentRecord::default() }))
    }

    pub async fn add_agent(&self, engine: &Engine, name: &str) -> Result<Credential> {
        check_name(name)?;
        let (token, hash) = token::generate(TOKEN_PREFIX);
        if !self.edit(queries::add_agent(&self.store, name, &hash, None)).await? {
            return Err(Code::Conflict
                .because(format!("there is already an agent `{name}`"))
                .fix(format!("`modhost agents rotate {name}` gives it a new token")));
        }
        Ok(credential(engine, name, token))
    }

    /// The old token becomes invalid at once, and the agent's connections are closed.
    pub async fn rotate_token(&self, engine: &Engine, name: &str) -> Result<Credential> {
        // Such a token would outlast the person's place in their groups.
        if self.existing_agent(name)?.record.person.is_some() {
            return Err(Code::Conflict
                .because(format!(
                    "`{name}` signs in through the identity provider, and has no token of this host's"
                ))
                .fix("for a token, add another agent"));
        }
        let (token, hash) = token::generate(TOKEN_PREFIX);
        self.edit(async {
            queries::replace_token(&self.store, &self.existing_agent(name)?.record.id, &hash).await
        })
        .await?;
        Ok(credential(engine, name, token))
    }

    /// Also takes all grants and rate limits from a group.
    pub async fn remove_agent(&self, engine: &Engine, name: &str) -> Result<()> {
        let key = self.agent(name).map(|agent| agent.key.clone());
        self.edit(async { queries::remove_agent(&self.store, &self.grantee(name)?.id).await }).await?;
        match key {
            Some(key) => values::delete_agents_values(engine, &key).await,
            None => Ok(()),
        }
    }
}

/// Accepts the name of an agent, or `group:` and the name of a group of the identity provider.
pub fn check_grantee_name(name: &str) -> Result<()> {
    match name.strip_prefix(GROUP_PREFIX) {
        None => check_name(name),
        Some(group) if (1..=MAX_GROUP_BYTES).contains(&group.len()) && !group.contains(char::is_control) => {
            Ok(())
        }
        Some(_) => Err(Code::InvalidArguments
            .because(format!("a group's name has 1 to {MAX_GROUP_BYTES} bytes, and no control characters"))
            .fix("write it as the identity provider does, such as `group:engineering`")),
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

fn credential(engine: &Engine, name: &str, token: String) -> Credential {
    let config = engine.config();
    let served_at = engine.public_url().ok().map(String::from).or(config.public_url.clone());
    let scheme = if config.serving.tls.is_some() { "https" } else { "http" };
    let host =
        served_at.unwrap_or_else(|| format!("{scheme}://{}", config.listen).replace("0.0.0.0", "127.0.0.1"));
    Credential { id: name.into(), token, url: format!("{}/mcp", host.trim_end_matches('/')) }
}
