//! Makes calls on an agent's behalf: checks the grant, cancels a call whose grant is revoked, and audits tool calls.

use std::{pin::pin, sync::Arc};

use bytes::Bytes;
use futures_util::future::Either;
use modhost_common::{
    error::{Code, Error, Result},
    json::Fields,
};
use modhost_engine::dispatch::{Dispatcher, ModDispatcher, Request};
use modhost_protocol::{ModId, RawJson, text::excerpt};

use super::{Agent, Catalog};
use crate::wire;

impl Catalog {
    /// Returns the result as the mod sent it.
    pub async fn call_tool(
        &self,
        dispatcher: &Dispatcher,
        agent: &Agent,
        mod_dispatcher: Arc<ModDispatcher>,
        request: &Arc<Request>,
        name: &str,
        arguments: RawJson,
    ) -> Result<Bytes> {
        let entry = self.audit.begin_call(request, mod_dispatcher.id.as_str(), name);
        let mut hook_run = None;
        if let Some(mod_dispatchers) = dispatcher.hooking() {
            Box::pin(self.await_first_hooks(&mod_dispatchers)).await;
            hook_run = self.hook_run(&mod_dispatchers, request, &mod_dispatcher, name, &arguments);
        }
        let call = async {
            let mut call_permit = Arc::clone(&mod_dispatcher).admit(request)?;
            call_permit.grow(arguments.as_str().len())?;
            call_permit.call_tool(request, name, arguments).await
        };
        let call = match hook_run {
            None => Either::Left(call),
            // Boxed, so that the future of a call with no hooks stays small.
            Some(hook_run) => Either::Right(Box::pin(hook_run.around(call))),
        };
        let what = || tool_in_words(&mod_dispatcher.id, name);
        entry.end_call(
            self.while_allowed(agent, |agent| agent.may_call(&mod_dispatcher, name), what, call).await,
        )
    }

    /// A mod that is starting for the first time may be about to register a hook that would block the call.
    async fn await_first_hooks(&self, mod_dispatchers: &[Arc<ModDispatcher>]) {
        for mod_dispatcher in mod_dispatchers {
            let view = mod_dispatcher.view();
            if view.standing.is_none() && !self.are_hooks_paused(&mod_dispatcher.id) {
                // Counted from the dispatcher's creation, so that a mod that never activates does not slow every call.
                mod_dispatcher.first_registrations(mod_dispatcher.created_at + view.timeouts.hold).await;
            }
        }
    }

    /// Relays a request for a prompt, a resource or a completion.
    pub async fn relay(
        &self,
        agent: &Agent,
        mod_dispatcher: Arc<ModDispatcher>,
        request: &Arc<Request>,
        method: &'static str,
        params: Fields,
    ) -> Result<Bytes> {
        let read_uri = params.text("uri").filter(|_| method == wire::method::READ_RESOURCE);
        let call = async {
            // A client asks for completions at each key that is typed.
            if method != wire::method::COMPLETE {
                self.count_call(agent, mod_dispatcher.id.as_str())?;
            }
            Arc::clone(&mod_dispatcher).admit(request)?.relay(request, method, params).await
        };
        self.while_allowed(
            agent,
            |agent| {
                agent.has_whole(mod_dispatcher.id.as_str())
                    || read_uri.as_ref().is_some_and(|uri| agent.has_app_page(&mod_dispatcher, uri))
            },
            || format!("the whole of `{}`", mod_dispatcher.id),
            call,
        )
        .await
    }

    /// Runs `call` for as long as the agent is allowed to. A revocation cancels a call in flight, and a held call is
    /// then never delivered.
    pub async fn while_allowed<T>(
        &self,
        agent: &Agent,
        is_allowed: impl Fn(&Agent) -> bool,
        what: impl FnOnce() -> String,
        call: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let mut changes = self.changes();
        let mut call = pin!(call);
        while self.agent_with_hash(&agent.record.token_hash).is_some_and(|agent| is_allowed(&agent)) {
            tokio::select! {
                biased;
                _ = changes.changed() => {}
                outcome = &mut call => return outcome,
            }
        }
        Err(not_granted(agent, &what()))
    }
}

pub fn tool_in_words(id: &ModId, name: &str) -> String {
    format!("the tool `{}` of `{id}`", excerpt(name))
}

pub fn not_granted(agent: &Agent, what: &str) -> Error {
    let id = &agent.record.id;
    Code::Forbidden
        .because(format!("`{id}` is not granted {what}"))
        .fix(format!("the operator grants it with `modhost grant {id} ID [TOOL]`"))
}
