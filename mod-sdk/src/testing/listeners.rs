//! The calls that a host makes by itself: jobs, events and hooks.

use modhost_protocol::{
    RawJson,
    registrations::Registrations,
    services::wire::{self, HookCall, ListenerCall},
};
use serde::Serialize;
use serde_json::{Value, json};

use super::{
    TestCall, TestHost,
    request::{REQUEST_ID, Refusal, TIMEOUT_MS, Target},
};
use crate::{
    Caller, CallerKind, Delivery, Result,
    services::{Run, ScheduledJob},
};

#[derive(Debug)]
pub(super) enum Listened {
    /// The handler's name, and the job's id.
    Job(String, String),
    Event(String),
    Hook {
        mod_id: String,
        tool: String,
        outcome: Option<Value>,
    },
}

/// A [`Listened`] call, ready to be sent.
#[derive(Serialize)]
#[serde(untagged)]
pub(super) enum Params {
    Listener(ListenerCall),
    Hook(HookCall),
}

impl TestHost {
    /// The jobs that the mod has set, by id.
    pub fn jobs(&self) -> Vec<ScheduledJob> {
        self.memory.services.lock().scheduler.jobs()
    }

    /// Runs one of those jobs now, in one attempt, and records the run. A run that the mod has triggered waits for
    /// this. A prompt's run stays `Waiting`.
    pub async fn run_job(&self, id: &str) -> Result<Run> {
        let (job, run) = self.memory.services.lock().scheduler.begin(id)?;
        let Some(handler) = job.handler_name() else { return Ok(run) };
        let call =
            self.listened(Listened::Job(handler.into(), id.into()), &job.payload, CallerKind::Scheduler);
        let reply = call.delivery(&run.id, run.attempts, run.scheduled_at).await?;
        let outcome = match reply.error() {
            Some(error) => Err(error.into()),
            None => Ok(reply.json()?),
        };
        Ok(self.memory.services.lock().scheduler.end(run, outcome))
    }

    /// A call to a job's handler, whether or not a job names it. The reply's body is the handler's value.
    pub fn job(&self, handler: &str, payload: impl Serialize) -> TestCall {
        self.listened(Listened::Job(handler.into(), handler.into()), &payload, CallerKind::Scheduler)
    }

    /// One delivery of an event. The reply's body is the handler's value; with no subscription, it is a 404.
    pub fn emit(&self, name: &str, payload: impl Serialize) -> TestCall {
        self.listened(Listened::Event(name.into()), &payload, CallerKind::Application)
    }

    /// Asks the hook about a call by the agent `test`. The reply's body is a [`Verdict`](crate::Verdict).
    pub fn before_tool(&self, mod_id: &str, tool: &str, arguments: impl Serialize) -> TestCall {
        self.hook(mod_id, tool, &arguments, None)
    }

    /// Tells the hook of such a call's result, or why it failed. The reply's body is a
    /// [`Verdict`](crate::Verdict), which is `Pass` unless the hook has a note.
    pub fn after_tool(
        &self,
        mod_id: &str,
        tool: &str,
        arguments: impl Serialize,
        outcome: Result<Value, &str>,
    ) -> TestCall {
        let outcome = match outcome {
            Ok(result) => json!({"json": result}),
            Err(message) => json!({"error": {"code": "mod_error", "message": message}}),
        };
        self.hook(mod_id, tool, &arguments, Some(outcome))
    }

    fn hook(&self, mod_id: &str, tool: &str, arguments: &impl Serialize, outcome: Option<Value>) -> TestCall {
        let hook = Listened::Hook { mod_id: mod_id.into(), tool: tool.into(), outcome };
        self.listened(hook, arguments, Caller::new(CallerKind::Agent).with_id("test"))
    }

    fn listened(&self, what: Listened, input: &impl Serialize, caller: impl Into<Caller>) -> TestCall {
        TestCall::new(&self.link, Target::Listened(what)).json(input).caller(caller)
    }
}

impl Listened {
    /// The method and its parameters. It gives `delivery` its name.
    pub fn call(
        &self,
        registrations: &Registrations,
        mut delivery: Delivery,
        caller: Caller,
        input: &[u8],
    ) -> Result<(&'static str, Params), Refusal> {
        let input =
            RawJson::from_slice(input).map_err(|why| (400, format!("the input is not valid JSON: {why}")))?;
        let request_id = REQUEST_ID.into();
        let lacks = |what: String| (404, format!("the mod has no {what}"));
        let (method, listener, name) = match self {
            Self::Job(handler, id) => {
                let found = registrations.job_handler(handler);
                (wire::RUN_JOB, found.ok_or_else(|| lacks(format!("job handler `{handler}`")))?, id)
            }
            Self::Event(name) => {
                let found = registrations.subscription(name);
                (wire::DELIVER_EVENT, found.ok_or_else(|| lacks(format!("subscription to `{name}`")))?, name)
            }
            Self::Hook { mod_id, tool, outcome } => {
                let (method, hook) = match outcome {
                    None => (wire::BEFORE_TOOL, registrations.hooks.before),
                    Some(_) => (wire::AFTER_TOOL, registrations.hooks.after),
                };
                let call = HookCall {
                    mod_id: mod_id.clone(),
                    tool: tool.clone(),
                    arguments: input,
                    outcome: outcome
                        .as_ref()
                        .map(RawJson::from_value)
                        .transpose()
                        .map_err(|why| (400, why.to_string()))?,
                    caller,
                    timeout_ms: hook.ok_or_else(|| lacks("such hook".into()))?.timeout_ms,
                    request_id,
                };
                return Ok((method, Params::Hook(call)));
            }
        };
        delivery.name.clone_from(name);
        let handler = listener.name.clone();
        let timeout_ms = listener.timeout_ms.unwrap_or(TIMEOUT_MS);
        Ok((
            method,
            Params::Listener(ListenerCall {
                handler,
                delivery,
                payload: input,
                caller,
                timeout_ms,
                request_id,
            }),
        ))
    }
}
