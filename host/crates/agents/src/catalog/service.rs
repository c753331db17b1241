//! The catalog as a service of the host: agents' tokens, the permission `hooks`, and the verbs.

use std::{convert::Infallible, path::Path, sync::Arc};

use futures_util::future::BoxFuture;
use modhost_common::{error::Error, util::token};
use modhost_engine::engine::{HostService, TokenHolder, verb::Verbs};
use modhost_protocol::{Caller, CallerKind, services::wire::HOOKS};

use super::{Agent, Catalog, TOKEN_PREFIX};

struct AgentToken {
    catalog: Arc<Catalog>,
    agent: Arc<Agent>,
}

impl HostService for Catalog {
    fn name(&self) -> Option<&str> {
        Some(HOOKS)
    }

    fn verbs(&self) -> Verbs {
        super::verbs::verbs().and(super::skills::verbs::verbs()).and(super::hooks::verbs::verbs())
    }

    fn release_warnings(&self, folder: &Path) -> Vec<String> {
        super::skills::folders::faults_in(folder)
    }

    fn token_holder(self: Arc<Self>, token: &str) -> Option<Box<dyn TokenHolder>> {
        Some(Box::new(AgentToken { agent: self.agent_with_token(token)?, catalog: self }))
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
        self.agent.has_whole(mod_id)
    }

    fn revoked(&self, mod_id: Option<&str>) -> BoxFuture<'static, Error> {
        let catalog = Arc::clone(&self.catalog);
        let agent = Arc::clone(&self.agent);
        let mod_id = mod_id.map(String::from);
        Box::pin(async move {
            let is_allowed = |agent: &Agent| mod_id.as_ref().is_none_or(|id| agent.has_whole(id));
            let what = || format!("the whole of `{}`", mod_id.as_deref().unwrap_or_default());
            let Err(refusal) =
                catalog.while_allowed::<Infallible>(&agent, is_allowed, what, std::future::pending()).await;
            refusal
        })
    }
}
