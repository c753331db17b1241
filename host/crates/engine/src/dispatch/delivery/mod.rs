//! Takes one call to an instance, and to the next if that one dies.
//!
//! - A call waits up to `holdMs` while an instance is coming.
//! - One that cannot have been read is always delivered again; any other only if it is idempotent.
//! - Second deliveries start youngest first, since a call that kills a mod was usually the last to reach it.
//! - Its third delivery is its last, and is made alone, so that a call that kills the mod takes no other with it.

mod elsewhere;

use std::{
    pin::pin,
    sync::{Arc, atomic::Ordering::SeqCst},
    time::Duration,
};

use bytes::Bytes;
use modhost_common::{
    error::{Code, Error, Result},
    trace::Span,
};
use modhost_protocol::{
    messages::ErrorData,
    peer::{CallError, Fault, Reply},
    services::STORE_UNAVAILABLE,
};
use modhost_sandbox::logs::ModLog;
use serde::Serialize;
use tokio::time::{Instant, timeout, timeout_at};

use super::{
    counted::Counted,
    forward::{Answer, OtherHost, Work},
    gate::{InstanceGate, LostCall, Pass},
    metrics::Outcome,
    mod_dispatcher::{Availability, CallPermit, ModDispatcher},
    not_enabled,
    request::Request,
    stream::OpenStream,
};
use crate::instance::{AdaptedCall, CallScope, CheckedRegistrations, Protocol};

const MAX_DELIVERIES: u32 = 3;
/// How long a call that is not idempotent waits for replays, since one of them may crash the mod again.
const YIELD_TO_REPLAYS: Duration = Duration::from_millis(500);

/// The longest that a second delivery waits for those of younger calls.
const MAX_STAGGER: Duration = Duration::from_secs(1);

/// A kind of call.
pub(super) trait Call {
    const METHOD: &str;
    /// Whether the error may include the mod's own message. True if only the operator and the mod will read it.
    const REVEALS_CAUSE: bool = false;
    type Reply;

    /// Checks the call against an instance's registrations, or refuses it. Called again if the registrations change.
    async fn resolve(
        &mut self,
        registered: &Arc<CheckedRegistrations>,
        default_timeout: Duration,
    ) -> Result<CallPolicy>;

    /// Prepares the body, as an attachment if the instance accepts those and inline otherwise.
    async fn pack(&mut self, _may_attach: bool) -> Result<()> {
        Ok(())
    }

    fn params(&self) -> impl Serialize + Send + Sync;

    /// The body, if it is left out of the parameters.
    fn attachment(&self) -> Option<&Bytes> {
        None
    }

    /// Adds the attachment that came with a reply to that reply.
    fn attach(_reply: &mut Self::Reply, _bytes: Bytes) {}

    /// The call's form for an instance that speaks another protocol. If this returns `None`, [`Call::resolve`] must
    /// refuse such an instance.
    fn as_adapted(&self) -> Option<AdaptedCall<'_>> {
        None
    }

    /// For logs and crash records.
    fn describe(&self) -> String;

    /// Adds to the span of a call that was answered.
    fn annotate(&self, _reply: &Self::Reply, _span: &mut Span) {}

    /// Parses the mod's answer, or says what is wrong with it. If the answer begins a stream, `stream` opens it.
    fn parse(result: Bytes, stream: impl FnOnce() -> Option<OpenStream>) -> Result<Self::Reply, String>;

    /// The call as it goes to another host, and its body.
    fn as_forwarded(&self) -> (Work, Bytes);

    fn from_forwarded(answer: Answer) -> Result<Self::Reply, String> {
        Self::parse(answer.response.into_body(), || None)
    }
}

enum Place {
    Here(Arc<InstanceGate>),
    Elsewhere(Arc<OtherHost>),
}

#[derive(Clone, Copy)]
pub(super) struct CallPolicy {
    pub is_idempotent: bool,
    pub timeout: Duration,
}

struct Delivery<'a, C> {
    mod_dispatcher: &'a ModDispatcher,
    request: &'a Arc<Request>,
    call: C,
    /// The registrations that the call was last resolved against, and the result.
    resolved: Option<(Arc<CheckedRegistrations>, CallPolicy)>,
    /// How many deliveries were lost because the instance ended.
    losses: u32,
    may_have_been_read: bool,
    hold_deadline: Option<Instant>,
    /// How long its last delivery had run when the instance died.
    age_at_loss: Duration,
    replaying: Option<Counted<'a>>,
    span: Option<Box<Span>>,
}

impl CallPermit {
    pub(super) async fn deliver<C: Call>(&mut self, request: &Arc<Request>, call: C) -> Result<C::Reply> {
        let mod_dispatcher = &*self.mod_dispatcher;
        let mut span = mod_dispatcher.begin_span(request, || call.describe());
        if let Some(span) = &mut span {
            span.await_outcome();
        }
        let mut delivery = Delivery {
            mod_dispatcher,
            request,
            call,
            resolved: None,
            losses: 0,
            may_have_been_read: false,
            hold_deadline: None,
            age_at_loss: Duration::ZERO,
            replaying: None,
            span,
        };
        let reply = delivery.run().await;
        delivery.end(&reply);
        self.count(reply.as_ref().map_or_else(Outcome::of, |_| Outcome::Ok));
        reply
    }
}

impl<C: Call> Delivery<'_, C> {
    fn end(self, reply: &Result<C::Reply>) {
        let Some(mut span) = self.span else { return };
        if let Ok(reply) = reply {
            self.call.annotate(reply, &mut span);
        }
        if self.losses > 0 {
            span.set("modhost.lost_deliveries", self.losses);
        }
        span.note_outcome(reply.as_ref().err());
    }

    async fn run(&mut self) -> Result<C::Reply> {
        loop {
            let gate = match self.least_loaded() {
                Some(gate) => gate,
                None => match self.hold().await? {
                    Place::Here(gate) => gate,
                    Place::Elsewhere(host) => match Box::pin(self.forward(&host)).await? {
                        Some(reply) => return Ok(reply),
                        None => continue,
                    },
                },
            };
            let policy = self.resolve(gate.instance.registered.load_full()).await?;
            self.call.pack(gate.instance.peer.attaches()).await?;
            if self.mod_dispatcher.replays.load(SeqCst) > usize::from(self.replaying.is_some())
                && self.waited_for_replays(policy).await
            {
                continue;
            }
            let Some(_pass) = self.enter(&gate).await else { continue };
            if self.losses > 0 {
                self.mod_dispatcher.metrics().replays.inc();
            }
            let sent_at = Instant::now();
            let log = &gate.instance.log.of_mod;
            match self.send(&gate, policy.timeout).await.ok_or_else(|| self.timed_out(policy, log))? {
                Ok(Reply { id, result, attached }) => {
                    let stream =
                        || gate.instance.can_stream().then(|| OpenStream::new(&gate, id, policy.timeout));
                    let mut reply = C::parse(result, stream)
                        .map_err(|why| self.failed(&format!("its answer is malformed: {why}"), log))?;
                    if let Some(bytes) = attached {
                        C::attach(&mut reply, bytes);
                    }
                    return Ok(reply);
                }
                Err(CallError::Remote(fault)) if matches!(gate.instance.protocol, Protocol::Adapted(_)) => {
                    return Err(Error::of_server(&fault, |text| log.clean(text)));
                }
                Err(CallError::Remote(fault)) => return Err(self.answered_with(&fault, log)),
                Err(error @ CallError::Malformed(_)) => return Err(self.failed(&error.to_string(), log)),
                Err(CallError::TooLarge(limit)) => {
                    let message = format!(
                        "the call would be longer on the wire than {limit} bytes (limits.message_bytes)"
                    );
                    return Err(Code::TooLarge.because(message).fix("send less"));
                }
                Err(CallError::NotSent) => {}
                Err(CallError::Unread) => self.lost(&gate, sent_at, true)?,
                Err(CallError::Lost) => {
                    self.may_have_been_read = true;
                    self.lost(&gate, sent_at, policy.is_idempotent)?;
                }
            }
        }
    }

    /// Returns `None` on a timeout.
    async fn send(&self, gate: &InstanceGate, limit: Duration) -> Option<Result<Reply, CallError>> {
        let instance = &gate.instance;
        let request = self.request;
        let trace = self.span.as_ref().map(|span| span.context);
        let Protocol::Adapted(session) = &instance.protocol else {
            let params = self.call.params();
            let calling = instance.peer.exchange_in(
                trace,
                C::METHOD,
                &params,
                self.call.attachment(),
                Some(request.clone()),
            );
            return timeout(limit, calling).await.ok();
        };
        let Some(call) = self.call.as_adapted() else {
            return Some(Err(CallError::Malformed(format!("it takes no `{}`", C::METHOD))));
        };
        let scope = CallScope {
            caller: &request.caller,
            client_channel: request.client_channel.as_ref(),
            trace,
            limit,
        };
        let answer = session.call(call, scope).await;
        answer.map(|answer| answer.map(|result| Reply { result, ..Reply::default() }))
    }

    fn least_loaded(&self) -> Option<Arc<InstanceGate>> {
        let view = self.mod_dispatcher.view.load();
        let open = view.gates.iter().filter_map(|gate| Some((gate.load()?, gate)));
        open.min_by_key(|(load, _)| *load).map(|(_, gate)| Arc::clone(gate))
    }

    async fn hold(&mut self) -> Result<Place> {
        let mod_dispatcher = self.mod_dispatcher;
        let mut held = None;
        loop {
            let changed = pin!(mod_dispatcher.changed.notified());
            if let Some(gate) = self.least_loaded() {
                return Ok(Place::Here(gate));
            }
            let view = mod_dispatcher.view.load_full();
            match &view.availability {
                Availability::Closed => return Err(not_enabled(mod_dispatcher.id.as_str())),
                Availability::Unavailable(error) => return Err(error.clone()),
                // Check the call first, so that one that would be refused does not start the mod.
                Availability::OnDemand(registered) => {
                    self.resolve(Arc::clone(registered)).await?;
                    self.call.pack(true).await?;
                }
                Availability::Elsewhere(_) if self.request.is_forwarded => {
                    return Err(unavailable(mod_dispatcher, "it runs on another host"));
                }
                Availability::Elsewhere(host) => return Ok(Place::Elsewhere(Arc::clone(host))),
                Availability::Starting => {}
            }
            if held.is_none() {
                mod_dispatcher.metrics().holds.inc();
                held = Some(Counted::new(&mod_dispatcher.held, None));
            }
            if matches!(view.availability, Availability::OnDemand(_)) {
                mod_dispatcher.wanted.notify_one();
            }
            let deadline = *self.hold_deadline.get_or_insert_with(|| Instant::now() + view.timeouts.hold);
            timeout_at(deadline, changed).await.map_err(|_| {
                let limit = view.timeouts.hold.as_millis();
                unavailable(
                    mod_dispatcher,
                    &format!("no instance was ready within {limit} ms (timeouts.holdMs)"),
                )
            })?;
        }
    }

    async fn resolve(&mut self, registered: Arc<CheckedRegistrations>) -> Result<CallPolicy> {
        if let Some((resolved_against, policy)) = &self.resolved
            && Arc::ptr_eq(resolved_against, &registered)
        {
            return Ok(*policy);
        }
        let default_timeout = self.mod_dispatcher.view.load().timeouts.call;
        let policy = self.call.resolve(&registered, default_timeout).await?;
        self.resolved = Some((registered, policy));
        if let Some(span) = &mut self.span {
            // A route has no name until it is matched.
            span.record.name = self.mod_dispatcher.span_name(&self.call.describe());
        }
        Ok(policy)
    }

    /// Waits for other calls that are being delivered again. Returns whether it waited.
    async fn waited_for_replays(&mut self, policy: CallPolicy) -> bool {
        let wait = match self.losses {
            0 if policy.is_idempotent => return false,
            0 => YIELD_TO_REPLAYS,
            1 if policy.is_idempotent => (self.age_at_loss * 2).min(MAX_STAGGER),
            1 => YIELD_TO_REPLAYS,
            _ => return false,
        };
        let changed = pin!(self.mod_dispatcher.changed.notified());
        // The wait counts from when an instance first became ready for the replays, so that one long replay does not
        // delay every later call.
        let deadline = *self.mod_dispatcher.replays_resumed.lock().get_or_insert_with(Instant::now) + wait;
        // Writes that were never read would otherwise wait for each other.
        if !policy.is_idempotent {
            self.replaying = None;
        }
        if deadline <= Instant::now() || self.mod_dispatcher.replays.load(SeqCst) == 0 {
            return false;
        }
        self.hold_deadline = None;
        _ = timeout_at(deadline, changed).await;
        true
    }

    /// Returns `None` if the instance no longer takes calls.
    async fn enter<'s>(&mut self, gate: &'s InstanceGate) -> Option<Pass<'s>> {
        let alone = self.losses + 1 == MAX_DELIVERIES;
        if !alone && let Some(pass) = gate.try_enter() {
            return Some(pass);
        }
        // An instance was ready, so this wait is not a hold. The calls ahead each have a deadline.
        self.hold_deadline = None;
        gate.enter(alone).await
    }

    fn lost(&mut self, gate: &InstanceGate, sent_at: Instant, may_repeat: bool) -> Result<()> {
        self.losses += 1;
        self.age_at_loss = sent_at.elapsed();
        *self.mod_dispatcher.replays_resumed.lock() = None;
        self.hold_deadline = None;
        gate.record_loss(LostCall {
            call: self.call.describe(),
            request_id: self.request.id.clone(),
            delivery: self.losses,
        });
        let id = &self.mod_dispatcher.id;
        if !may_repeat {
            let message =
                format!("`{id}` ended with this call in flight, so it may or may not have taken effect");
            return Err(Code::OutcomeUnknown
                .because(message)
                .fix("check whether it did before you send it again"));
        }
        if self.losses == MAX_DELIVERIES && !self.may_have_been_read {
            return Err(unavailable(self.mod_dispatcher, "it keeps crashing before it reads this call"));
        }
        if self.losses == MAX_DELIVERIES {
            let message =
                format!("`{id}` crashed each of the {MAX_DELIVERIES} times that it was given this call");
            return Err(Code::OutcomeUnknown.because(message).fix(format!("see `modhost crashes {id}`")));
        }
        let mod_dispatcher = self.mod_dispatcher;
        self.replaying
            .get_or_insert_with(|| Counted::new(&mod_dispatcher.replays, Some(&mod_dispatcher.changed)));
        Ok(())
    }

    fn answered_with(&self, fault: &Fault, log: &ModLog) -> Error {
        let data = fault.data().and_then(|data| serde_json::from_str::<ErrorData>(data.get()).ok());
        let ErrorData { status, code } = data.unwrap_or_default();
        match status {
            Some(status @ 400..=499) => Code::ModRefused(status).because(log.clean(fault.message())),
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
    fn failed(&self, detail: &str, log: &ModLog) -> Error {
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

    fn timed_out(&self, policy: CallPolicy, log: &ModLog) -> Error {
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

fn unavailable(mod_dispatcher: &ModDispatcher, why: &str) -> Error {
    let id = &mod_dispatcher.id;
    Code::ModUnavailable
        .because(format!("`{id}` is unavailable: {why}"))
        .fix(format!("try again, or see `modhost show {id}`"))
}

/// From this size on, reading a body is costly.
pub(super) const LARGE_BYTES: usize = 256 * 1024;

/// Runs costly work off the threads that serve other calls.
pub(super) async fn offload_if<T: Send + 'static>(
    is_costly: bool,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T> {
    if is_costly { Ok(tokio::task::spawn_blocking(work).await?) } else { Ok(work()) }
}
