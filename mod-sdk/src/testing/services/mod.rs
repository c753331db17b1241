//! The host's services, in memory.

mod conversations;
mod models;
mod scheduler;

use std::collections::{BTreeMap, BTreeSet};

use modhost_protocol::{
    Caller, CallerKind, RawJson,
    contract::{code, fault},
    mods::{self, ModCall},
    peer::{Fault, Peer},
    services::wire::{self, BUILT_IN, OwnCall},
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use self::{conversations::Conversations, models::Models, scheduler::Scheduler};
use crate::services::{Agent, OperatorInfo, Page, Paging, ServiceError};

type Served<T> = Result<T, ServiceError>;
type Stub = Box<dyn FnMut(&Caller, Value) -> Served<Value> + Send + Sync>;

#[derive(Default)]
pub(super) struct Services {
    /// Without a manifest, all are.
    pub permitted: Option<Vec<String>>,
    pub agents: BTreeSet<String>,
    /// A name and a time zone.
    pub operator: Option<(String, String)>,
    pub conversations: Conversations,
    pub models: Models,
    pub scheduler: Scheduler,
    /// By service and method.
    pub own: BTreeMap<(String, String), Stub>,
    /// Without a manifest, all may be called.
    pub callees: Option<Vec<String>>,
    /// By mod and tool.
    pub tools: BTreeMap<(String, String), Stub>,
}

pub(super) fn stub<I: DeserializeOwned, O: Serialize>(
    mut serve: impl FnMut(&Caller, I) -> Served<O> + Send + Sync + 'static,
) -> Stub {
    Box::new(move |caller, input| to_json(serve(caller, serde_json::from_value(input).map_err(invalid)?)?))
}

impl Services {
    /// `None` if the method is no service's. `caller` is whom the mod acts for.
    pub fn serve(
        &mut self,
        method: &str,
        params: &str,
        caller: &Caller,
        peer: &Peer,
    ) -> Option<Result<Value, Fault>> {
        if method == mods::CALL {
            return Some(self.call_mod(params, caller).map_err(Fault::from));
        }
        let (service, verb) =
            method.split_once('.').filter(|(name, _)| !["settings", "secrets"].contains(name))?;
        if self.permitted.as_ref().is_some_and(|names| !names.iter().any(|name| name == service)) {
            return Some(Err(ServiceError::not_permitted(method, service).into()));
        }
        let served = match self.own.get_mut(&(service.into(), verb.into())) {
            Some(own) => parse(params).and_then(|OwnCall { input }| own(caller, input)),
            None if BUILT_IN.contains(&service) => self.built_in(method, params, peer),
            None => {
                let hint =
                    format!("there is no method `{method}`; supply it with `TestHost::builder().service(…)`");
                return Some(Err(fault(code::METHOD_NOT_FOUND, hint)));
            }
        };
        Some(served.map_err(Fault::from))
    }

    /// What `scheduler.set` would answer. It changes nothing.
    pub fn try_setting_job(&mut self, params: &str, peer: &Peer) -> Result<Option<Value>, Fault> {
        let before = self.scheduler.clone();
        let served = self.set_job(params, peer);
        self.scheduler = before;
        served
    }

    pub fn set_job(&mut self, params: &str, peer: &Peer) -> Result<Option<Value>, Fault> {
        self.serve(wire::SET_JOB, params, &CallerKind::Mod.into(), peer).transpose()
    }

    fn call_mod(&mut self, params: &str, caller: &Caller) -> Served<Value> {
        let call: ModCall = parse(params)?;
        call.check(caller, self.callees.as_deref().unwrap_or(std::slice::from_ref(&call.callee)))?;
        let ModCall { callee, tool, arguments } = call;
        let missing =
            format!("`{callee}` has no tool `{tool}`; supply it with `TestHost::builder().tool_of(…)`");
        let serve = self
            .tools
            .get_mut(&(callee, tool))
            .ok_or_else(|| ServiceError::new("tool_not_found", missing))?;
        Ok(json!({"json": serve(caller, parse(arguments.as_ref().map_or("{}", RawJson::as_str))?)?}))
    }

    fn built_in(&mut self, method: &str, params: &str, peer: &Peer) -> Served<Value> {
        match method {
            wire::LIST_AGENTS => {
                let agents = self.agents.iter().map(|id| {
                    let mut agent = Agent::default();
                    agent.id.clone_from(id);
                    agent
                });
                to_json(page(agents, &parse(params)?)?)
            }
            wire::GET_OPERATOR => {
                let mut operator = OperatorInfo::default();
                (operator.name, operator.timezone) =
                    self.operator.clone().unwrap_or_else(|| ("Operator".into(), "UTC".into()));
                to_json(operator)
            }
            wire::LIST_CONVERSATIONS => to_json(self.conversations.list(&parse(params)?)?),
            wire::READ_CONVERSATION => to_json(self.conversations.read(parse(params)?)?),
            wire::SET_JOB => to_json(self.scheduler.set(parse(params)?, &self.agents)?),
            wire::GET_JOB => to_json(self.scheduler.get(&id(params)?)?),
            wire::LIST_JOBS => to_json(page(self.scheduler.jobs(), &parse(params)?)?),
            wire::DELETE_JOB => Ok(json!(self.scheduler.delete(&id(params)?))),
            wire::TRIGGER_JOB => to_json(self.scheduler.queue(&id(params)?, true)?),
            wire::LIST_RUNS => to_json(page(self.scheduler.runs(&id(params)?)?, &parse(params)?)?),
            wire::LIST_MODELS => to_json(page(self.models.offered(), &parse(params)?)?),
            wire::GENERATE => to_json(self.models.generate(parse(params)?, peer)?),
            wire::INSPECT => to_json(self.models.inspect(parse(params)?)?),
            wire::SUBMIT => to_json(self.models.submit(parse(params)?, peer)?),
            wire::READ_SUBMITTED => to_json(self.models.read(&id(params)?)?),
            _ => Err(ServiceError::new("method_not_found", format!("there is no method `{method}`"))),
        }
    }
}

/// A cursor is the number of items before its page.
fn page<T>(all: impl IntoIterator<Item = T>, paging: &Paging) -> Served<Page<T>> {
    page_of_size(all, paging, paging.size())
}

fn page_of_size<T>(all: impl IntoIterator<Item = T>, paging: &Paging, size: usize) -> Served<Page<T>> {
    let start = start_of(paging)?;
    Ok(Page::cut(all.into_iter().skip(start).take(size + 1).collect(), size, |_| (start + size).to_string()))
}

fn start_of(paging: &Paging) -> Served<usize> {
    paging
        .cursor
        .as_deref()
        .map_or(Ok(0), str::parse)
        .map_err(|_| invalid("the cursor is not one that a page gave"))
}

fn id(params: &str) -> Served<String> {
    parse(params).map(|wire::ById { id, .. }| id)
}

fn parse<T: DeserializeOwned>(params: &str) -> Served<T> {
    serde_json::from_str(params).map_err(invalid)
}

fn to_json(value: impl Serialize) -> Served<Value> {
    serde_json::to_value(value).map_err(|why| ServiceError::new("failed", why.to_string()))
}

fn invalid(why: impl ToString) -> ServiceError {
    ServiceError::new("invalid_arguments", why.to_string())
}
