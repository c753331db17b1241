//! Runs mods' hooks before and after an agent's tool call, and enforces their verdicts.

mod breaker;
pub mod verbs;
pub mod warnings;

use std::{collections::HashMap, sync::Arc, time::Duration};

use bytes::Bytes;
use futures_util::future::join_all;
use modhost_common::{
    error::{Code, Error, Result},
    json::Fields,
    trace::Span,
};
use modhost_engine::dispatch::{ModDispatcher, Request};
use modhost_protocol::{
    ModId, RawJson,
    listeners::{Hook, Hooks, OnFailure},
    services::wire::{HookCall, Verdict},
    text::shorten,
};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::json;
use utoipa::ToSchema;

use self::breaker::{Breaker, Passage};
use super::Catalog;

const MAX_NOTE_BYTES: usize = 8 * 1024;
/// Long enough for a hook that has recovered to judge the call that probes it.
const WAIT_FOR_PROBE: Duration = Duration::from_millis(100);

pub(super) type CountsByMod = Arc<Mutex<HashMap<ModId, Record>>>;

#[derive(Default)]
pub(super) struct Record {
    tally: Tally,
    before: Breaker,
    after: Breaker,
}

/// What a mod's hooks have answered since the host started.
#[derive(Clone, Copy, Default, Serialize, Deserialize, ToSchema)]
pub struct Tally {
    pub passed: u64,
    pub warned: u64,
    pub blocked: u64,
    pub failed: u64,
    /// Calls that did not wait for it, because it hung.
    #[serde(default)]
    pub skipped: u64,
}

/// One tool call, and the mods whose hooks apply to it.
#[derive(Clone)]
pub(super) struct HookRun {
    listeners: Vec<(Arc<ModDispatcher>, Hooks)>,
    request: Arc<Request>,
    call: HookCall,
    tallies: CountsByMod,
    /// Holds the hooks' spans and the call's in one trace.
    _span: Option<Arc<Span>>,
}

/// Runs the `after` hooks if the caller abandons the call, so that a mod whose `before` hook ran learns the outcome.
struct AbandonedCallGuard(Option<HookRun>);

impl Catalog {
    pub fn are_hooks_paused(&self, id: &ModId) -> bool {
        self.snapshot.load().paused_hooks.contains(id.as_str())
    }

    pub fn tally(&self, id: &ModId) -> Tally {
        self.tallies.lock().get(id).map(|record| record.tally).unwrap_or_default()
    }

    /// `None` if none of these mods has a hook in force.
    pub(super) fn hook_run(
        &self,
        mod_dispatchers: &[Arc<ModDispatcher>],
        request: &Arc<Request>,
        called: &ModDispatcher,
        tool: &str,
        arguments: &RawJson,
    ) -> Option<HookRun> {
        let in_force = |mod_dispatcher: &Arc<ModDispatcher>| {
            let hooks = mod_dispatcher.standing_registrations()?.registrations.hooks;
            (!hooks.is_empty() && !self.are_hooks_paused(&mod_dispatcher.id))
                .then(|| (Arc::clone(mod_dispatcher), hooks))
        };
        let listeners = Some(mod_dispatchers.iter().filter_map(in_force).collect::<Vec<_>>())
            .filter(|all| !all.is_empty())?;
        let caller = (*request.caller).clone();
        let request_id = request.id.clone();
        let call = HookCall {
            mod_id: called.id.to_string(),
            tool: tool.into(),
            arguments: arguments.clone(),
            outcome: None,
            caller,
            timeout_ms: 0,
            request_id,
        };
        // The hooks get a separate request, so that their progress does not reach the agent.
        let own = Request::new(request.caller.clone(), Some(&request.id));
        let span = called.begin_span(request, || format!("tool {tool} with hooks")).map(Arc::<Span>::from);
        if let Some(span) = &span {
            request.continue_trace(Some(span.context));
            own.continue_trace(Some(span.context));
        }
        Some(HookRun { listeners, request: own, call, tallies: Arc::clone(&self.tallies), _span: span })
    }
}

impl HookRun {
    /// Runs `call` between the `before` and `after` hooks. It is never started if a hook blocks it.
    pub async fn around(self, call: impl Future<Output = Result<Bytes>>) -> Result<Bytes> {
        let mut guard = AbandonedCallGuard(Some(self.clone()));
        let mut notes = Vec::new();
        let outcome = match self.run_before_hooks(&mut notes).await {
            Ok(()) => call.await,
            Err(refusal) => Err(refusal),
        };
        guard.0 = None;
        // The call continues once the client has answered, and the `after` hooks run when it ends.
        if outcome
            .as_ref()
            .is_ok_and(|result| Fields::parse(result).is_some_and(|fields| fields.requires_input()))
        {
            return outcome;
        }
        let reported = outcome
            .as_ref()
            .map_or_else(failure, |result| RawJson::from_slice(result).unwrap_or_else(|_| RawJson::null()));
        notes.extend(tokio::spawn(self.run_after_hooks(reported)).await.unwrap_or_default());
        if notes.is_empty() {
            outcome
        } else {
            outcome
                .map(|result| warnings::add_to_result(result, &notes))
                .map_err(|error| warnings::add_to_error(error, &notes))
        }
    }

    async fn run_before_hooks(&self, notes: &mut Vec<String>) -> Result<()> {
        let mut refusal = None;
        for (id, hook, answer) in self.call_hooks(None).await {
            let blocked = match answer {
                Ok(Verdict::Block(why)) => {
                    Code::Blocked.because(format!("`{id}` has blocked this call: {why}"))
                }
                Err(why) if hook.on_failure == OnFailure::Block => Code::Blocked
                    .because(format!("`{id}` must allow this call, and its hook failed: {}", why.message))
                    .fix(format!("try again, or have the operator see `modhost logs {id}`")),
                Ok(Verdict::Warn(note)) => {
                    notes.push(attributed_warning(id, &note));
                    continue;
                }
                _ => continue,
            };
            refusal.get_or_insert(blocked);
        }
        refusal.map_or(Ok(()), Err)
    }

    /// Returns the hooks' warnings. A block counts as one: it comes too late, but the agent should still read the
    /// reason.
    async fn run_after_hooks(self, outcome: RawJson) -> Vec<String> {
        let note = |(id, _, answer)| match answer {
            Ok(Verdict::Warn(note) | Verdict::Block(note)) => Some(attributed_warning(id, &note)),
            _ => None,
        };
        self.call_hooks(Some(outcome)).await.into_iter().filter_map(note).collect()
    }

    /// Calls the `after` hooks if there is an `outcome`, and otherwise the `before` hooks. They run concurrently, so
    /// that the call waits only for the slowest.
    async fn call_hooks(&self, outcome: Option<RawJson>) -> Vec<(&ModId, Hook, Result<Verdict>)> {
        let calls = self.listeners.iter().filter_map(|(mod_dispatcher, hooks)| {
            let hook = if outcome.is_some() { hooks.after } else { hooks.before }?;
            let call =
                HookCall { outcome: outcome.clone(), timeout_ms: hook.timeout_ms, ..self.call.clone() };
            Some(async move {
                Some((&mod_dispatcher.id, hook, self.call_one_hook(mod_dispatcher, hook, call).await?))
            })
        });
        join_all(calls).await.into_iter().flatten().collect()
    }

    /// `None` if it is skipped. A hook that hangs is still given one call at a time, to see when it answers again.
    async fn ask_unless_hung(
        &self,
        mod_dispatcher: &Arc<ModDispatcher>,
        call: HookCall,
    ) -> Option<Result<Verdict>> {
        let is_before = call.outcome.is_none();
        let passage =
            self.tallies.lock().entry(mod_dispatcher.id.clone()).or_default().breaker_of(is_before).pass();
        match passage {
            Passage::Call => Some(self.ask(mod_dispatcher, call).await),
            Passage::Skip => None,
            Passage::Probe => {
                let (hook_run, mod_dispatcher) = (self.clone(), Arc::clone(mod_dispatcher));
                let probe = tokio::spawn(async move { hook_run.ask(&mod_dispatcher, call).await });
                tokio::time::timeout(WAIT_FOR_PROBE, probe).await.ok()?.ok()
            }
        }
    }

    /// The deadline includes the wait for an instance.
    async fn ask(&self, mod_dispatcher: &Arc<ModDispatcher>, call: HookCall) -> Result<Verdict> {
        let limit = call.timeout_ms;
        let is_before = call.outcome.is_none();
        let calling = async {
            verdict(&Arc::clone(mod_dispatcher).admit(&self.request)?.call_hook(&self.request, call).await?)
        };
        let late = |_| Err(Code::Timeout.because(format!("it did not answer within {limit} ms")));
        let answer = tokio::time::timeout(Duration::from_millis(limit), calling).await.unwrap_or_else(late);
        let is_late = answer.as_ref().is_err_and(|error| error.code == Code::Timeout);
        self.tallies.lock().entry(mod_dispatcher.id.clone()).or_default().breaker_of(is_before).note(is_late);
        answer
    }

    async fn call_one_hook(
        &self,
        mod_dispatcher: &Arc<ModDispatcher>,
        hook: Hook,
        call: HookCall,
    ) -> Option<Result<Verdict>> {
        let is_before = call.outcome.is_none();
        let answer = match hook.on_failure {
            OnFailure::Block => Some(self.ask(mod_dispatcher, call).await),
            _ => self.ask_unless_hung(mod_dispatcher, call).await,
        };
        let mut records = self.tallies.lock();
        let tally = &mut records.entry(mod_dispatcher.id.clone()).or_default().tally;
        match &answer {
            None => tally.skipped += 1,
            Some(Err(_)) => tally.failed += 1,
            Some(Ok(Verdict::Warn(_))) => tally.warned += 1,
            Some(Ok(Verdict::Block(_))) => tally.blocked += u64::from(is_before),
            Some(Ok(_)) => tally.passed += u64::from(is_before),
        }
        answer
    }
}

impl Record {
    fn breaker_of(&mut self, is_before: bool) -> &mut Breaker {
        if is_before { &mut self.before } else { &mut self.after }
    }
}

impl Drop for AbandonedCallGuard {
    fn drop(&mut self) {
        if let (Some(hook_run), Ok(runtime)) = (self.0.take(), tokio::runtime::Handle::try_current()) {
            runtime.spawn(hook_run.run_after_hooks(failure(&Error::cancelled())));
        }
    }
}

/// A decision that is not understood is a failure, and never a pass: it may have been meant to block.
fn verdict(answer: &[u8]) -> Result<Verdict> {
    #[derive(Deserialize)]
    struct HookAnswer {
        decision: Option<String>,
        message: Option<String>,
    }

    let unclear =
        || Code::ModError.because(r#"its answer is not {"decision": "pass", "warn" or "block", "message"}"#);
    let Some(HookAnswer { decision, message }) = serde_json::from_slice(answer).map_err(|_| unclear())?
    else {
        return Ok(Verdict::Pass);
    };
    let message = shorten(message.as_deref().unwrap_or("it gave no reason"), MAX_NOTE_BYTES);
    match decision.as_deref() {
        Some("pass") => Ok(Verdict::Pass),
        Some("warn") => Ok(Verdict::Warn(message)),
        Some("block") => Ok(Verdict::Block(message)),
        _ => Err(unclear()),
    }
}

fn failure(error: &Error) -> RawJson {
    RawJson::from_value(&json!({"error": {"code": error.code(), "message": error.message}}))
        .unwrap_or_else(|_| RawJson::null())
}

fn attributed_warning(id: &ModId, note: &str) -> String {
    format!("Warning from `{id}`: {note}")
}
