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
    delivery::{Call, Terms},
    forward::Work,
    mod_dispatcher::CallPermit,
    request::Request,
    stream::Begun,
};
use crate::instance::CheckedRegistrations;

/// Neither is delivered again here: each has attempts of its own, which are counted in the store.
struct Listened<const IS_JOB: bool>(ListenerCall);

struct Hooked<const IS_BEFORE: bool>(HookCall);

impl CallPermit {
    pub async fn run_job(
        mut self,
        request: &Arc<Request>,
        handler: &str,
        run: Delivery,
        payload: RawJson,
    ) -> Result<Bytes> {
        self.deliver(request, Listened::<true>(listener_call(request, handler, run, payload))).await
    }

    pub async fn deliver_event(
        mut self,
        request: &Arc<Request>,
        event: Delivery,
        payload: RawJson,
    ) -> Result<Bytes> {
        self.deliver(request, Listened::<false>(listener_call(request, "", event, payload))).await
    }

    /// It is `hook.after` if the call has an outcome.
    pub async fn call_hook(mut self, request: &Arc<Request>, call: HookCall) -> Result<Bytes> {
        self.grow(call.arguments.as_str().len())?;
        match call.outcome {
            None => self.deliver(request, Hooked::<true>(call)).await,
            Some(_) => self.deliver(request, Hooked::<false>(call)).await,
        }
    }
}

fn listener_call(request: &Request, handler: &str, delivery: Delivery, payload: RawJson) -> ListenerCall {
    let (caller, request_id) = (request.caller.clone(), request.id.clone());
    ListenerCall { handler: handler.into(), delivery, payload, caller, timeout_ms: 0, request_id }
}

impl<const IS_JOB: bool> Call for Listened<IS_JOB> {
    const METHOD: &str = if IS_JOB { wire::RUN_JOB } else { wire::DELIVER_EVENT };
    const TELLS_CAUSE: bool = true;
    type Reply = Bytes;

    async fn resolve(
        &mut self,
        registered: &Arc<CheckedRegistrations>,
        default_timeout: Duration,
    ) -> Result<Terms> {
        let (registrations, call) = (&registered.registrations, &mut self.0);
        let (listener, wanted) = match IS_JOB {
            true => (
                registrations.job_handler(&call.handler),
                format!("job handler `{}`", excerpt(&call.handler)),
            ),
            false => (
                registrations.subscription(&call.delivery.name),
                format!("subscription to `{}`", call.delivery.name),
            ),
        };
        let listener = listener
            .ok_or_else(|| Code::NotFound("handler_not_found").because(format!("the mod has no {wanted}")))?;
        let timeout = listener.timeout_ms.map_or(default_timeout, Duration::from_millis);
        (call.handler, call.timeout_ms) =
            (listener.name.clone(), timeout.as_millis().try_into().unwrap_or(u64::MAX));
        Ok(Terms { is_idempotent: false, timeout })
    }

    fn params(&self) -> impl Serialize {
        &self.0
    }

    fn as_forwarded(&self) -> (Work, Bytes) {
        let (handler, run) = (self.0.handler.clone(), self.0.delivery.clone());
        (
            if IS_JOB { Work::Job { handler, run } } else { Work::Event(run) },
            self.0.payload.as_str().to_owned().into(),
        )
    }

    fn describe(&self) -> String {
        format!("{} {}", if IS_JOB { "job" } else { "event" }, self.0.delivery.name)
    }

    fn parse(result: Bytes, _: impl FnOnce() -> Option<Begun>) -> Result<Bytes, String> {
        Ok(result)
    }
}

impl<const IS_BEFORE: bool> Call for Hooked<IS_BEFORE> {
    const METHOD: &str = if IS_BEFORE { wire::BEFORE_TOOL } else { wire::AFTER_TOOL };
    type Reply = Bytes;

    async fn resolve(&mut self, _: &Arc<CheckedRegistrations>, _: Duration) -> Result<Terms> {
        Ok(Terms { is_idempotent: true, timeout: Duration::from_millis(self.0.timeout_ms) })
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

    fn parse(result: Bytes, _: impl FnOnce() -> Option<Begun>) -> Result<Bytes, String> {
        Ok(result)
    }
}
