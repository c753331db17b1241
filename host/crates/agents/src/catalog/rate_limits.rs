//! How many calls a minute an agent may make. Each host of a fleet counts by itself, so that a call waits for no database.

use std::time::Instant;

use modhost_common::error::{Code, Result};
use modhost_engine::engine::Engine;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Agent, AgentStatus, Catalog, queries};

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct RateLimit {
    /// Without it, the limit is for all mods together.
    #[serde(rename = "mod", default)]
    pub mod_id: Option<String>,
    /// `null` lifts the limit.
    pub calls_per_minute: Option<u64>,
}

impl Catalog {
    pub async fn limit_rate(&self, engine: &Engine, agent: &str, limit: RateLimit) -> Result<AgentStatus> {
        if limit.calls_per_minute == Some(0) {
            return Err(Code::InvalidArguments
                .because("a rate limit is 1 call a minute or more")
                .fix("to allow none, revoke the grant"));
        }
        let id = match &limit.mod_id {
            Some(name) => Some(engine.installed_id(name).await?),
            None => None,
        };
        let change = async {
            queries::set_rate_limit(
                &self.store,
                &self.grantee(agent)?.id,
                id.as_ref(),
                limit.calls_per_minute,
            )
            .await
        };
        self.edit(change).await?;
        Ok((&self.grantee(agent)?).into())
    }

    /// Counts a call against the agent's limits. One that any of them refuses counts against none.
    pub fn count_call(&self, agent: &Agent, mod_id: &str) -> Result<()> {
        if agent.rate_limits.is_empty() {
            return Ok(());
        }
        let limits =
            agent.rate_limits.iter().filter(|(id, _)| id.as_ref().is_none_or(|id| id.as_str() == mod_id));
        let limits: Vec<_> =
            limits.map(|(id, per_minute)| ((agent.key.clone(), id.clone()), *per_minute)).collect();
        let now = Instant::now();
        let mut rates = self.rates.lock();
        let refusals = limits.iter().filter_map(|(key, per_minute)| {
            Some((rates.check(key, *per_minute, now).err()?, key, per_minute))
        });
        if let Some((wait, (agent, id), per_minute)) = refusals.max_by_key(|(wait, ..)| *wait) {
            let to = id.as_ref().map(|id| format!(" to `{id}`")).unwrap_or_default();
            let error = Code::RateLimited
                .because(format!("`{agent}` is past its {per_minute} calls a minute{to}"))
                .retry_in(wait);
            let seconds = error.retry_after().unwrap_or(1);
            return Err(error.fix(format!("try again in {seconds} s")));
        }
        for (key, per_minute) in limits {
            _ = rates.admit(key, per_minute, now);
        }
        Ok(())
    }
}
