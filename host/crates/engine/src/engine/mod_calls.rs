//! `mods.call`: one mod calls a tool of another.

use std::sync::{Arc, Weak};

use async_trait::async_trait;
use modhost_common::error::{Code, Error};
use modhost_protocol::{
    Caller, CallerKind, ModId, RawJson, Scope,
    mods::{ModCall, caller_through},
};
use serde_json::{json, value::RawValue};

use super::{
    registry::ServiceRegistry,
    service::{HostService, MethodCall, Parent, Reply},
};
use crate::{
    audit::Audit,
    dispatch::{Dispatcher, Request},
};

pub(super) struct ModCalls {
    /// Weak, since the dispatcher owns the calling instance.
    pub dispatcher: Weak<Dispatcher>,
    pub audit: Arc<Audit>,
    /// The calling mod's `permissions.mods`.
    pub permitted: Vec<String>,
    pub depends_on: Vec<ModId>,
    /// The agent whose own the calling instance is. It acts for that agent even outside a call.
    pub sole_agent: Option<Caller>,
    pub services: ServiceRegistry,
}

#[async_trait]
impl HostService for ModCalls {
    fn is_slow(&self, _: &str) -> bool {
        true
    }

    async fn call(self: Arc<Self>, call: MethodCall) -> Reply {
        let asked: ModCall = call.parse()?;
        let parent = call.parent.request().map(|request| &*request.caller).or(self.sole_agent.as_ref());
        let caller = caller_through(call.context.mod_id.as_str(), parent);
        asked.check(&caller, &self.permitted)?;
        let request = match &call.parent {
            Parent::None => Request::new(caller, None),
            Parent::Open(parent) => parent.passed_on(caller, false),
            Parent::Transactional(parent) => parent.passed_on(caller, true),
            // As the mod's own call it would escape the checks for circles and transactions.
            Parent::Ended => return Err(Scope::call_ended().into()),
        };
        let ModCall { callee, tool, arguments } = asked;
        let arguments = arguments.map_or_else(|| RawJson::from_value(&json!({})), Ok);
        let arguments = arguments.map_err(|why| Error::invalid_json("the arguments", &why))?;
        let entry = self.audit.begin_call(&request, &callee, &tool);
        let calling = async {
            let no_host = || {
                Code::ModUnavailable
                    .because("no other mod runs here")
                    .fix("try that with `modhost dev --with`")
            };
            let other = self.dispatcher.upgrade().ok_or_else(no_host)?.for_mod(&callee)?;
            // `dependsOn` has no circles, so no two mods wait for each other's start.
            if call.context.instance.is_activating()
                && other.view().gates.is_empty()
                && !self.depends_on.contains(&other.id)
            {
                return Err(Code::ModUnavailable
                    .because(format!("`{callee}` is not running, and a mod that activates waits only for those in its `dependsOn`"))
                    .fix("add it there, or call it later"));
            }
            if let (CallerKind::Agent, Some(agent)) = (request.caller.kind, &request.caller.id) {
                self.services.iter().try_for_each(|service| service.clear_mods_call(agent, &other, &tool))?;
            }
            let mut permit = other.admit(&request)?;
            permit.grow(arguments.as_str().len())?;
            permit.call_tool(&request, &tool, arguments).await
        };
        let result = call.cancelled.run_until_cancelled(calling).await.ok_or_else(Error::cancelled)?;
        let result = entry.end_call(result)?;
        Ok(serde_json::from_slice::<Box<RawValue>>(&result)
            .map_err(|why| Error::invalid_json("the result", &why))?)
    }
}
