//! The service `agents`: the ids of the agents, for mods.

use std::sync::Arc;

use async_trait::async_trait;
use modhost_common::error::{Code, Result};
use modhost_engine::{
    context::HostContext,
    engine::{HostService, MethodCall, Reply, reply},
};
use modhost_protocol::{
    services::{Agent, Page, Paging, wire},
    text::excerpt,
};
use modhost_store::{
    Store,
    database::columns::{after_cursor, cursor},
};

pub struct AgentList {
    store: Store,
}

impl AgentList {
    pub fn new(context: &HostContext) -> Self {
        Self { store: context.store.clone() }
    }

    async fn page(&self, paging: &Paging) -> Result<Page<Agent>> {
        let last = after_cursor(paging.cursor.as_deref(), String::new())?;
        let mut ids = ids(&self.store).await?;
        ids.retain(|id| *id > last);
        ids.sort();
        Ok(Page::cut(ids, paging.size(), cursor).map(|id| {
            let mut agent = Agent::default();
            agent.id = id;
            agent
        }))
    }
}

#[async_trait]
impl HostService for AgentList {
    fn name(&self) -> Option<&str> {
        Some(modhost_protocol::services::wire::AGENTS)
    }

    async fn call(self: Arc<Self>, call: MethodCall) -> Reply {
        match call.method.as_str() {
            wire::LIST_AGENTS => reply(self.page(&call.parse()?).await?),
            _ => call.no_such_method(),
        }
    }
}

/// The outer error is the store's, and the inner one says that there is no such agent.
pub(crate) async fn check_agent(store: &Store, id: &str) -> Result<Result<()>> {
    let missing = || {
        Code::AgentNotFound
            .because(format!("no agent is named `{}`", excerpt(id)))
            .fix("`agents.list` gives their ids")
    };
    Ok(ids(store).await?.iter().any(|known| known == id).then_some(()).ok_or_else(missing))
}

async fn ids(store: &Store) -> Result<Vec<String>> {
    Ok(sqlx::query_scalar("SELECT id FROM agents").fetch_all(store.readers()?).await?)
}
