//! The mods and skills that one agent sees at one endpoint.

use std::{fmt, sync::Arc, time::Duration};

use futures_util::future::join_all;
use modhost_common::{
    error::{Code, Error},
    json::Fields,
};
use modhost_engine::dispatch::ModDispatcher;
use modhost_protocol::{ModId, contract::code};
use rmcp::{ErrorData, model::ErrorCode};
use serde_json::json;
use tokio::time::{Instant, timeout};

use super::{HostParts, parked::Parked};
use crate::catalog::{
    Agent, Provider,
    skills::{Skill, Survey},
};
use crate::{client::McpSession, wire::List};

/// Some clients read a list only once, so a listing waits until this long after the host's start for mods that have
/// never run.
const FIRST_REGISTRATIONS_WAIT: Duration = Duration::from_secs(3);
/// How long a listing waits for an agent's own instance, where only that can tell its tools.
const OWN_REGISTRATIONS_WAIT: Duration = Duration::from_secs(10);
const FAILING_START_WAIT: Duration = Duration::from_secs(1);
/// If a server takes longer than this to give a list again, the previous one is used.
const FRESH_LIST_TIMEOUT: Duration = Duration::from_secs(2);
/// Large, because many clients read only the first page.
const PAGE_SIZE: usize = 2000;

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Scope {
    /// Every mod, with its id in each name.
    Granted,
    Menu,
    Mod(ModId),
}

pub(super) struct AgentEndpoint {
    pub host: HostParts,
    pub scope: Scope,
    pub parked: Parked,
    token_hash: String,
}

impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Granted => f.write_str("/mcp"),
            Self::Menu => f.write_str("/mcp/menu"),
            Self::Mod(id) => write!(f, "/mcp/mods/{id}"),
        }
    }
}

impl AgentEndpoint {
    pub fn new(host: HostParts, agent: &Agent, scope: Scope) -> Self {
        Self { host, scope, parked: Parked::default(), token_hash: agent.record.token_hash.clone() }
    }

    /// The agent's current state, or `None` if its token is no longer valid.
    pub fn agent(&self) -> Option<Arc<Agent>> {
        self.host.catalog.agent_with_hash(&self.token_hash)
    }

    pub fn is_for_one_mod(&self) -> bool {
        matches!(self.scope, Scope::Mod(_))
    }

    pub fn mod_dispatchers(&self) -> Vec<Arc<ModDispatcher>> {
        match &self.scope {
            Scope::Mod(id) => self.host.dispatcher.for_mod(id.as_str()).into_iter().collect(),
            _ => self.host.dispatcher.mod_dispatchers(),
        }
    }

    /// The mods whose tools, prompts and resources are listed. The menu lists none.
    pub fn providers_now(&self, agent: &Arc<Agent>) -> Vec<Provider> {
        if self.scope == Scope::Menu { Vec::new() } else { self.all_providers(agent) }
    }

    pub fn all_providers(&self, agent: &Arc<Agent>) -> Vec<Provider> {
        self.mod_dispatchers()
            .into_iter()
            .filter_map(|mod_dispatcher| agent.provider(mod_dispatcher))
            .collect()
    }

    pub async fn providers(&self, agent: &Arc<Agent>) -> Vec<Provider> {
        self.await_first_registrations(agent).await;
        self.providers_now(agent)
    }

    /// Has each granted server's list read again if it may be stale, unless that would wake the server.
    pub async fn refresh(&self, agent: &Agent, list: List) {
        let limits = &self.host.engine.limits();
        let granted =
            self.mod_dispatchers().into_iter().filter(|of_mod| agent.grants.contains_key(&of_mod.id));
        let readings = granted.map(|of_mod| async move {
            let view = of_mod.listed_for(&agent.key).view();
            let instance = &view.gates.first()?.instance;
            let server = &instance.session::<McpSession>()?.server;
            let reading = timeout(FRESH_LIST_TIMEOUT, server.read_if_stale(list, instance, limits));
            reading.await.inspect_err(|_| server.read_later(list)).ok()
        });
        join_all(readings).await;
    }

    pub async fn await_first_registrations(&self, agent: &Agent) {
        let awaited = self
            .mod_dispatchers()
            .into_iter()
            .filter(|mod_dispatcher| awaits_registrations(agent, mod_dispatcher));
        let waits = awaited.map(|mod_dispatcher| async move {
            let deadline = if self.is_for_one_mod() {
                Instant::now() + mod_dispatcher.view().timeouts.hold
            } else {
                mod_dispatcher.created_at + FIRST_REGISTRATIONS_WAIT
            };
            await_registrations(agent, &mod_dispatcher, deadline).await;
        });
        join_all(waits).await;
    }

    pub async fn list_skills(&self, agent: &Agent) -> modhost_common::error::Result<Survey> {
        self.host.catalog.list_skills(Some(agent), self.host.engine.enabled_releases().await?).await
    }

    /// The agent's usable skills. An endpoint for one mod has none.
    pub async fn skills(&self, agent: &Agent) -> Vec<Skill> {
        if self.is_for_one_mod() {
            return Vec::new();
        }
        self.list_skills(agent).await.map(|survey| survey.usable()).unwrap_or_default()
    }
}

pub(super) fn awaits_registrations(agent: &Agent, mod_dispatcher: &ModDispatcher) -> bool {
    agent.grants.contains_key(&mod_dispatcher.id) && mod_dispatcher.registered_for(&agent.key).is_none()
}

/// For a mod that has told nothing yet. An agent with credentials of its own may get an answer where the mod's own
/// instance gets none, so its instance is started. Otherwise this waits for the mod's, until `deadline`.
pub(super) async fn await_registrations(
    agent: &Agent,
    mod_dispatcher: &Arc<ModDispatcher>,
    deadline: Instant,
) {
    // A start that is bound to fail is usually brief, so it is awaited even past the deadline.
    if mod_dispatcher.fails_to_start(deadline.max(Instant::now() + FAILING_START_WAIT)).await {
        let own = Arc::clone(mod_dispatcher).for_agent(&agent.key);
        own.await_own_registrations(Instant::now() + OWN_REGISTRATIONS_WAIT).await;
    }
    if awaits_registrations(agent, mod_dispatcher) {
        mod_dispatcher.first_registrations(deadline).await;
    }
}

/// One page of a list, as the result that holds it in `field`.
pub(super) fn page(
    field: &str,
    items: impl Iterator<Item = Fields>,
    params: &Fields,
) -> Result<Fields, ErrorData> {
    let start = params
        .text("cursor")
        .filter(|cursor| !cursor.is_empty())
        .map_or(Ok(0), |cursor| cursor.parse::<usize>());
    let start = start.map_err(|_| {
        ErrorData::invalid_params("the cursor is not one that this list gave; start again without one", None)
    })?;
    let mut rest = items.skip(start);
    let result = Fields::default().with(field, &rest.by_ref().take(PAGE_SIZE).collect::<Vec<_>>());
    Ok(if rest.next().is_some() {
        result.with("nextCursor", &(start + PAGE_SIZE).to_string())
    } else {
        result
    })
}

/// Converts an error to a JSON-RPC error. A server's own error is passed on unchanged.
pub(super) fn protocol_error(error: Error) -> ErrorData {
    if let Some(fault) = &error.fault {
        let data = fault.data().and_then(|data| serde_json::from_str(data.get()).ok());
        return ErrorData::new(ErrorCode(fault.code()), fault.message().to_owned(), data);
    }
    let number = match error.code {
        Code::Forbidden
        | Code::InvalidArguments
        | Code::ModNotFound
        | Code::SkillNotFound
        | Code::ToolNotFound => code::INVALID_PARAMS,
        _ => ErrorCode::INTERNAL_ERROR.0,
    };
    ErrorData::new(ErrorCode(number), error.to_string(), Some(json!({"code": error.code()})))
}
