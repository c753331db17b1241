//! The catalog as a service of the host: agents' tokens, the permission `hooks`, and the verbs.

use std::{convert::Infallible, path::Path, sync::Arc};

use async_trait::async_trait;
use futures_util::future::BoxFuture;
use modhost_common::{
    error::{Code, Error, Result},
    util::token,
};
use modhost_engine::{
    context::Background,
    dispatch::{Dispatcher, ModDispatcher},
    engine::{Engine, HostService, TokenHolder, Warning, verb::Verbs},
};
use modhost_protocol::{Caller, CallerKind, services::wire::HOOKS};

use super::{Agent, Catalog, TOKEN_PREFIX, tool_in_words};

struct AgentToken {
    catalog: Arc<Catalog>,
    agent: Arc<Agent>,
}

#[async_trait]
impl HostService for Catalog {
    fn name(&self) -> Option<&str> {
        Some(HOOKS)
    }

    fn verbs(&self) -> Verbs {
        super::verbs::verbs()
            .and(super::skills::verbs::verbs())
            .and(super::hooks::verbs::verbs())
            .and(super::approvals::verbs::verbs())
            .and(super::definitions::verbs::verbs())
    }

    fn start(self: Arc<Self>, engine: &Engine, _: &Arc<Dispatcher>) {
        let Background { closing, tasks, .. } = &engine.context().background;
        tasks.spawn(closing.clone().run_until_cancelled_owned(Arc::clone(&self).forget_lapsed_approvals()));
        tasks.spawn(self.follow_definitions(engine.clone()));
    }

    async fn warnings(&self, engine: &Engine) -> Result<Vec<Warning>> {
        self.warnings_of_changed_tools(engine).await
    }

    fn release_warnings(&self, folder: &Path) -> Vec<String> {
        super::skills::folders::faults_in(folder)
    }

    fn token_holder(self: Arc<Self>, token: &str) -> Option<Box<dyn TokenHolder>> {
        Some(Box::new(AgentToken { agent: self.agent_with_token(token)?, catalog: self }))
    }

    /// The calling mod needs no grant of the agent's, but it is no way around the terms that the agent has.
    fn clear_mods_call(&self, agent: &str, callee: &ModDispatcher, tool: &str) -> Result<()> {
        let agent = self.existing_agent(agent)?;
        let is_withheld = callee
            .registered_for(&agent.key)
            .is_some_and(|known| agent.is_withheld(&callee.id, &known, tool));
        if is_withheld || agent.must_ask(&callee.id, tool) {
            let what = tool_in_words(&callee.id, tool);
            return Err(Code::NotApproved
                .because(format!(
                    "`{}` may use {what} only with a person's consent, and no mod can ask for that",
                    agent.record.id
                ))
                .fix("have the agent call it directly"));
        }
        self.count_call(&agent, callee.id.as_str())
    }

    fn finds_token_in(&self, text: &str) -> bool {
        token::candidates(TOKEN_PREFIX, text).any(|token| self.agent_with_token(token).is_some())
    }
}

impl TokenHolder for AgentToken {
    fn caller(&self) -> Caller {
        Caller::new(CallerKind::Agent).with_id(&self.agent.record.id)
    }

    fn is_granted(&self, mod_id: &str) -> bool {
        self.agent.may_use_routes(mod_id)
    }

    fn count_call(&self, mod_id: &str) -> Result<()> {
        self.catalog.count_call(&self.agent, mod_id)
    }

    fn revoked(&self, mod_id: Option<&str>) -> BoxFuture<'static, Error> {
        let catalog = Arc::clone(&self.catalog);
        let agent = Arc::clone(&self.agent);
        let mod_id = mod_id.map(String::from);
        Box::pin(async move {
            let is_allowed = |agent: &Agent| mod_id.as_ref().is_none_or(|id| agent.may_use_routes(id));
            let what = || format!("the whole of `{}`", mod_id.as_deref().unwrap_or_default());
            let Err(refusal) =
                catalog.while_allowed::<Infallible>(&agent, is_allowed, what, std::future::pending()).await;
            refusal
        })
    }
}
