//! Tracks a server's open calls, to find the call that one of its messages belongs to.
//!
//! On standard output, a question does not name the call that caused it. It is put to an agent only when no other
//! caller can be the cause, and that includes one who has given up on a call that the server may still be running.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use modhost_engine::instance::ClientChannel;
use modhost_protocol::{Caller, CallerKind};
use parking_lot::Mutex;
use tokio::time::Instant;

#[derive(Default)]
pub(super) struct Calls(Mutex<OpenCalls>);

#[derive(Default)]
struct OpenCalls {
    /// By progress token.
    open: BTreeMap<u64, Arc<OpenCall>>,
    last_token: u64,
    /// Callers who abandoned a call, and until when the server may still be running it.
    gave_up: Vec<(CallerKey, Instant)>,
}

type CallerKey = (CallerKind, Option<String>);

pub(super) struct OpenCall {
    caller: CallerKey,
    pub client_channel: Option<Arc<ClientChannel>>,
    pub has_progressed: AtomicBool,
    pub open_questions: AtomicUsize,
}

/// If this is dropped before [`Entry::finish`], the call counts as abandoned.
pub(super) struct Entry<'a> {
    calls: &'a Calls,
    pub token: u64,
    call: Arc<OpenCall>,
    may_run_on_for: Option<Duration>,
}

impl OpenCall {
    pub fn new(caller: &Caller, client_channel: Option<Arc<ClientChannel>>) -> Arc<Self> {
        Arc::new(Self {
            caller: (caller.kind, caller.id.clone()),
            client_channel,
            has_progressed: AtomicBool::new(false),
            open_questions: AtomicUsize::new(0),
        })
    }
}

impl Calls {
    pub fn begin(
        &self,
        caller: &Caller,
        client_channel: Option<Arc<ClientChannel>>,
        limit: Duration,
    ) -> Entry<'_> {
        let call = OpenCall::new(caller, client_channel);
        let open_calls = &mut *self.0.lock();
        open_calls.last_token += 1;
        open_calls.open.insert(open_calls.last_token, Arc::clone(&call));
        Entry { calls: self, token: open_calls.last_token, call, may_run_on_for: Some(limit) }
    }

    pub fn by_token(&self, token: u64) -> Option<Arc<OpenCall>> {
        self.0.lock().open.get(&token).cloned()
    }

    /// Returns the newest call if all calls that the server may be running have the same caller. An error says why no
    /// call can be chosen.
    pub fn of_sole_caller(&self) -> Result<Arc<OpenCall>, &'static str> {
        let open_calls = self.0.lock();
        let now = Instant::now();
        let newest = open_calls
            .open
            .values()
            .next_back()
            .ok_or("no call is in flight, so there is no client to ask")?;
        let gave_up = open_calls.gave_up.iter().filter(|(_, until)| *until > now).map(|(caller, _)| caller);
        if open_calls
            .open
            .values()
            .map(|call| &call.caller)
            .chain(gave_up)
            .any(|caller| *caller != newest.caller)
        {
            return Err("it may be meant for any of several agents, so none was asked; make the call again");
        }
        Ok(Arc::clone(newest))
    }

    pub fn has_any_up_to(&self, newest: &mut Option<u64>) -> bool {
        let open_calls = self.0.lock();
        let newest = *newest.get_or_insert(open_calls.last_token);
        open_calls.open.first_key_value().is_some_and(|(oldest, _)| *oldest <= newest)
    }
}

impl Entry<'_> {
    pub fn finish(mut self) {
        self.may_run_on_for = None;
    }

    /// Whether the call has progressed since the last check, or is waiting for the answer to a question.
    pub fn is_making_progress(&self) -> bool {
        self.call.has_progressed.swap(false, Relaxed) || self.call.open_questions.load(Relaxed) > 0
    }
}

impl Drop for Entry<'_> {
    fn drop(&mut self) {
        let mut open_calls = self.calls.0.lock();
        open_calls.open.remove(&self.token);
        if let Some(limit) = self.may_run_on_for {
            let now = Instant::now();
            open_calls.gave_up.retain(|(caller, until)| *until > now && *caller != self.call.caller);
            open_calls.gave_up.push((self.call.caller.clone(), now + limit));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nobody_is_asked_while_another_agents_call_may_be_running() {
        let calls = Calls::default();
        let begin = |id: &str, limit| calls.begin(&Caller::new(CallerKind::Agent).with_id(id), None, limit);
        let asked = || calls.of_sole_caller().ok().and_then(|call| call.caller.1.clone());
        let long = Duration::from_secs(3600);
        assert_eq!(asked(), None);
        let _ada = begin("ada", long);
        let _ada_again = begin("ada", long);
        let bob = begin("bob", long);
        assert_eq!(asked(), None);
        bob.finish();
        assert_eq!(asked().as_deref(), Some("ada"));
        drop(begin("bob", Duration::ZERO));
        assert_eq!(asked().as_deref(), Some("ada"));
        drop(begin("bob", long));
        assert_eq!(asked(), None);
    }
}
