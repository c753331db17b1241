//! Calls that the host makes by itself: a job's run, an event, and a hook.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use modhost_common::error::{Code, Result};
use modhost_protocol::{
    RawJson,
    services::{
        wire,
        wire::{Delivery, HookCall, ListenerCall},
    },
    text::excerpt,
};
use serde::Serialize;

use super::{
    delivery::{Call, CallPolicy},
    forward::Work,
    permit::CallPermit,
    request::Request,
    stream::OpenStream,
};
use crate::{instance::CheckedRegistrations, storage::AnswerKey};

/// A job's run or an event. Unless it is transactional, the dispatcher replays neither, because each has its own retries, which the store counts.
struct JobOrEvent<const IS_JOB: bool>(ListenerCall);

struct HookDelivery<const IS_BEFORE: bool>(HookCall);

impl CallPermit {
    pub async fn run_job(
        mut self,
        request: &Arc<Request>,
        handler: &str,
        run: Delivery,
        payload: RawJson,
    ) -> Result<Bytes> {
        self.deliver(request, JobOrEvent::<true>(listener_call(request, handler, run, payload))).await
    }

    pub async fn deliver_event(
        mut self,
        request: &Arc<Request>,
        event: Delivery,
        payload: RawJson,
    ) -> Result<Bytes> {
        self.deliver(request, JobOrEvent::<false>(listener_call(request, "", event, payload))).await
    }

    /// Calls `hook.after` if the call has an outcome, and `hook.before` otherwise.
    pub async fn call_hook(mut self, request: &Arc<Request>, call: HookCall) -> Result<Bytes> {
        self.grow(call.arguments.as_str().len())?;
        match call.outcome {
            None => self.deliver(request, HookDelivery::<true>(call)).await,
            Some(_) => self.deliver(request, HookDelivery::<false>(call)).await,
        }
    }
}

fn listener_call(request: &Request, handler: &str, delivery: Delivery, payload: RawJson) -> ListenerCall {
    let caller = (*request.caller).clone();
    let request_id = request.id.clone();
    ListenerCall { handler: handler.into(), delivery, payload, caller, timeout_ms: 0, request_id }
}

impl<const IS_JOB: bool> Call for JobOrEvent<IS_JOB> {
    const METHOD: &str = if IS_JOB { wire::RUN_JOB } else { wire::DELIVER_EVENT };
    const REVEALS_CAUSE: bool = true;
    type Reply = Bytes;

    async fn resolve(
        &mut self,
        registered: &Arc<CheckedRegistrations>,
        default_timeout: Duration,
    ) -> Result<CallPolicy> {
        let registrations = &registered.registrations;
        let call = &mut self.0;
        let (listener, wanted) = if IS_JOB {
            (registrations.job_handler(&call.handler), format!("job handler `{}`", excerpt(&call.handler)))
        } else {
            (
                registrations.subscription(&call.delivery.name),
                format!("subscription to `{}`", call.delivery.name),
            )
        };
        let listener = listener
            .ok_or_else(|| Code::NotFound("handler_not_found").because(format!("the mod has no {wanted}")))?;
        let timeout = listener.timeout_ms.map_or(default_timeout, Duration::from_millis);
        call.handler = listener.name.clone();
        call.timeout_ms = timeout.as_millis().try_into().unwrap_or(u64::MAX);
        Ok(CallPolicy { is_idempotent: false, is_transactional: listener.transactional, timeout })
    }

    /// A host may die after the commit, and before it has recorded the end of the run or the delivery.
    fn answer_key(&self) -> Option<AnswerKey> {
        let Delivery { id, time, .. } = &self.0.delivery;
        Some(AnswerKey::new(
            None,
            &[Self::METHOD.as_bytes(), id.as_bytes(), &time.as_microsecond().to_be_bytes()],
            &[],
        ))
    }

    fn params(&self) -> impl Serialize {
        &self.0
    }

    fn as_forwarded(&self) -> (Work, Bytes) {
        let handler = self.0.handler.clone();
        let run = self.0.delivery.clone();
        (
            if IS_JOB { Work::Job { handler, run } } else { Work::Event(run) },
            self.0.payload.as_str().to_owned().into(),
        )
    }

    fn describe(&self) -> String {
        format!("{} {}", if IS_JOB { "job" } else { "event" }, self.0.delivery.name)
    }

    fn parse(result: Bytes, _: impl FnOnce() -> Option<OpenStream>) -> Result<Bytes, String> {
        Ok(result)
    }
}

impl<const IS_BEFORE: bool> Call for HookDelivery<IS_BEFORE> {
    const METHOD: &str = if IS_BEFORE { wire::BEFORE_TOOL } else { wire::AFTER_TOOL };
    type Reply = Bytes;

    async fn resolve(&mut self, _: &Arc<CheckedRegistrations>, _: Duration) -> Result<CallPolicy> {
        Ok(CallPolicy {
            is_idempotent: true,
            is_transactional: false,
            timeout: Duration::from_millis(self.0.timeout_ms),
        })
    }

    fn params(&self) -> impl Serialize {
        &self.0
    }

    fn as_forwarded(&self) -> (Work, Bytes) {
        (Work::Hook(self.0.clone()), Bytes::new())
    }

    fn describe(&self) -> String {
        Self::METHOD.into()
    }

    fn parse(result: Bytes, _: impl FnOnce() -> Option<OpenStream>) -> Result<Bytes, String> {
        Ok(result)
    }
}
