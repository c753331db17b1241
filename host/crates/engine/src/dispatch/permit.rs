//! One call's place in its mod's account, from before its body is read until it is answered.

use std::sync::Arc;

use bytes::Bytes;
use modhost_common::error::{Code, Error, Result};
use tokio::time::Instant;

use super::{
    account::{Charge, Resource, WORTH_CHARGING},
    metrics::Outcome,
    mod_dispatcher::ModDispatcher,
    per_agent::OpenCall,
    request::Request,
};

pub struct CallPermit {
    pub(super) mod_dispatcher: Arc<ModDispatcher>,
    pub(super) charge: Charge,
    /// Known once it has been delivered.
    pub(super) may_repeat: bool,
    pub began: Instant,
    /// Bounds all of its waits and deliveries together. Without it, only each has its own limit.
    pub(super) deadline: Option<Instant>,
    is_counted: bool,
    is_stream: bool,
    _open: Option<OpenCall>,
}

impl ModDispatcher {
    pub fn admit(self: Arc<Self>, request: &Request) -> Result<CallPermit> {
        let charge = self.account.charge(request.key.clone());
        let (mod_dispatcher, open) = self.for_request(request)?;
        let mut permit = CallPermit {
            mod_dispatcher,
            _open: open,
            charge,
            may_repeat: false,
            began: Instant::now(),
            deadline: None,
            is_counted: false,
            is_stream: false,
        };
        match permit.charge.add(Resource::Calls, 1) {
            Ok(()) => Ok(permit),
            Err(error) => Err(permit.refuse(error)),
        }
    }
}

impl CallPermit {
    /// Fails unless there is room now for a body of this length. Only what arrives is charged.
    pub fn expect(&self, bytes: usize) -> Result<()> {
        self.charge.check(Resource::Bytes, bytes)
    }

    /// Charges more of the call's body.
    pub fn grow(&mut self, bytes: usize) -> Result<()> {
        self.charge.add(Resource::Bytes, bytes).inspect_err(|_| self.count(Outcome::Overloaded))
    }

    /// Counts a call that ends before it is dispatched.
    pub fn refuse(mut self, error: Error) -> Error {
        self.count(Outcome::of(&error));
        error
    }

    /// Charges the answer in the body's place, until the caller has read it.
    pub(super) fn hold_answer(&mut self, answer: Bytes) -> Result<Bytes> {
        if answer.len() < WORTH_CHARGING {
            return Ok(answer);
        }
        self.charge.release(Resource::Bytes);
        self.charge
            .for_answer(answer)
            .map_err(|full| if self.may_repeat { full } else { answer_dropped(&full) })
    }

    /// Makes the call count as a stream, so that it leaves room for calls.
    pub(super) fn become_stream(&mut self) -> Result<()> {
        self.is_stream = true;
        self.charge.release(Resource::Bytes);
        match self.charge.add(Resource::Streams, 1) {
            Ok(()) => self.charge.release(Resource::Calls),
            Err(full) if self.may_repeat => return Err(full),
            // It has had its effect, so it goes on as a call.
            Err(_) => {}
        }
        Ok(())
    }

    /// Counts the call, once. A stream is counted when it begins.
    pub(super) fn count(&mut self, outcome: Outcome) {
        if !std::mem::replace(&mut self.is_counted, true) {
            let now = Instant::now();
            self.mod_dispatcher.metrics().count_call(outcome, now - self.began);
            self.mod_dispatcher.note_call_ended(now);
        }
    }
}

impl Drop for CallPermit {
    fn drop(&mut self) {
        self.count(Outcome::Abandoned);
        if self.is_stream {
            self.mod_dispatcher.note_call_ended(Instant::now());
        }
    }
}

/// A write must not look as if it could be sent again.
pub fn answer_dropped(full: &Error) -> Error {
    Code::OutcomeUnknown
        .because(format!("the call has run, and its answer was dropped: {}", full.message))
        .fix("read the earlier answers, and check what this call did before you send it again")
}
