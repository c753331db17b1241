//! The errors that a delivery ends with.

use modhost_common::error::{Code, Error};
use modhost_protocol::{messages::ErrorData, peer::Fault, services::STORE_UNAVAILABLE};
use modhost_sandbox::logs::ModLog;
use tokio::time::Instant;

use super::{Call, CallPolicy, Delivery};
use crate::dispatch::ModDispatcher;

impl<C: Call> Delivery<'_, C> {
    pub(super) fn quarantined(&self, until: Instant) -> Error {
        let why = format!(
            "{} of `{}` is closed for now, since such calls keep crashing the mod",
            self.call.describe(),
            self.mod_dispatcher.id
        );
        let error = Code::Quarantined.because(why).retry_in(until - Instant::now());
        let seconds = error.retry_after().unwrap_or(1);
        error.fix(format!("try again in {seconds} s, and leave out the request that crashed it"))
    }

    pub(super) fn answer_too_long(&self, limit: usize, log: &ModLog) -> Error {
        let why = format!("its answer is longer than the limit of {limit} bytes (limits.message_bytes)");
        self.failed(&why, log);
        Code::ModError
            .because(format!("`{}` ran the call, and {why}", self.mod_dispatcher.id))
            .fix("ask for less")
    }

    pub(super) fn answered_with(&self, fault: &Fault, log: &ModLog) -> Error {
        let data = fault.data().and_then(|data| serde_json::from_str::<ErrorData>(data.get()).ok());
        let ErrorData { status, code } = data.unwrap_or_default();
        match status {
            Some(status @ 400..=499) => {
                Code::ModRefused(status).because(log.clean_for_caller(fault.message()))
            }
            // The mod has passed on the host's own refusal, and is not at fault.
            _ if code.is_some_and(|code| code == STORE_UNAVAILABLE) => {
                self.failed(fault.message(), log);
                Code::StoreUnavailable
                    .because(format!(
                        "`{}` needed the host's store, which is unavailable",
                        self.mod_dispatcher.id
                    ))
                    .fix("try again later; `modhost doctor` checks the store")
            }
            _ => self.failed(fault.message(), log),
        }
    }

    /// Logs `detail` for the operator. The caller sees it only if [`Call::REVEALS_CAUSE`] is set.
    pub(super) fn failed(&self, detail: &str, log: &ModLog) -> Error {
        let id = &self.mod_dispatcher.id;
        let request_id = &self.request.id;
        log.note("error", &format!("{} failed: {detail}", self.call.describe()), Some(request_id));
        if C::REVEALS_CAUSE {
            return Code::ModError.because(log.clean(detail));
        }
        Code::ModError
            .because(format!("`{id}` failed to handle the call"))
            .fix(format!("`modhost logs {id}` has the cause, under request {request_id}"))
    }

    pub(super) fn timed_out(&self, policy: CallPolicy, log: &ModLog) -> Error {
        let late = format!("did not answer within {} ms", policy.timeout.as_millis());
        log.note(
            "warn",
            &format!("{} {late}, and was cancelled", self.call.describe()),
            Some(&self.request.id),
        );
        Code::Timeout
            .because(format!("`{}` {late}", self.mod_dispatcher.id))
            .fix("the limit is the call's own `timeoutMs`, or else the mod's `timeouts.callMs`")
    }
}

pub(super) fn out_of_time() -> Error {
    Code::Timeout.because("the call's deadline has passed")
}

pub(super) fn unavailable(mod_dispatcher: &ModDispatcher, why: &str) -> Error {
    let id = &mod_dispatcher.id;
    Code::ModUnavailable
        .because(format!("`{id}` is unavailable: {why}"))
        .fix(format!("try again, or see `modhost show {id}`"))
}

/// The mod has answered, but the fleet may yet start it on a folder that lacks what it wrote.
pub(super) fn unrecorded(mod_dispatcher: &ModDispatcher, why: &Error) -> Error {
    let id = &mod_dispatcher.id;
    tracing::warn!("{id}: its data folder could not be pinned to this host: {}", why.message);
    Code::OutcomeUnknown
        .because(format!(
            "the fleet could not record where `{id}` keeps its data, so this call's effect may not last"
        ))
        .fix("check whether it did before you send it again")
}
