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
    forward::{Answer, OtherHost, Work},
    gate::{InstanceGate, LostCall, Pass},
    metrics::Outcome,
    mod_dispatcher::{Availability, CallPermit, Counted, ModDispatcher},
    not_enabled,
    request::Request,
    stream::Begun,
};
use crate::instance::{AdaptedCall, CallScope, CheckedRegistrations, Protocol};

const MAX_DELIVERIES: u32 = 3;
/// How long a write keeps out of the way of replays, one of which may be what crashed the mod.
const YIELD_TO_REPLAYS: Duration = Duration::from_millis(500);

/// The longest that a second delivery waits for those of younger calls.
const MAX_STAGGER: Duration = Duration::from_secs(1);

/// A kind of call.
pub(super) trait Call {
    const METHOD: &str;
    /// Whether only the operator and the mod will read why it failed.
    const TELLS_CAUSE: bool = false;
    type Reply;

    /// Fits the call to what an instance offers, or refuses it. It is asked again if the offer changes.
    async fn resolve(
        &mut self,
        registered: &Arc<CheckedRegistrations>,
        default_timeout: Duration,
    ) -> Result<Terms>;

    /// Readies the body for an instance that takes attachments, or for one that does not.
    async fn pack(&mut self, _may_attach: bool) -> Result<()> {
        Ok(())
    }

    fn params(&self) -> impl Serialize + Send + Sync;

    /// The body, if it is left out of the parameters.
    fn attachment(&self) -> Option<&Bytes> {
        None
    }

    /// Gives a reply the bytes that came with it.
    fn attach(_reply: &mut Self::Reply, _bytes: Bytes) {}

    /// The call for an instance that speaks another protocol. Without it, [`Call::aim`] must refuse such an instance.
    fn as_adapted(&self) -> Option<AdaptedCall<'_>> {
        None
    }

    /// For logs and crash records.
    fn describe(&self) -> String;

    /// Adds to the span of a call that was answered.
    fn annotate(&self, _reply: &Self::Reply, _span: &mut Span) {}

    /// An error is what is wrong with the mod's answer. `stream` takes up a stream that the answer begins.
    fn parse(result: Bytes, stream: impl FnOnce() -> Option<Begun>) -> Result<Self::Reply, String>;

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
pub(super) struct Terms {
    pub is_idempotent: bool,
    pub timeout: Duration,
}

struct Delivery<'a, C> {
    mod_dispatcher: &'a ModDispatcher,
    request: &'a Arc<Request>,
    call: C,
    aimed: Option<(Arc<CheckedRegistrations>, Terms)>,
    /// Deliveries that ended with the instance.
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
        let (mod_dispatcher, aimed, hold_deadline, replaying) = (&*self.mod_dispatcher, None, None, None);
        let mut span = mod_dispatcher.begin_span(request, || call.describe());
        span.iter_mut().for_each(|span| span.await_outcome());
        let mut delivery = Delivery {
            mod_dispatcher,
            request,
            call,
            aimed,
            losses: 0,
            may_have_been_read: false,
            hold_deadline,
            age_at_loss: Duration::ZERO,
            replaying,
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
        reply.iter().for_each(|reply| self.call.annotate(reply, &mut span));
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
            let terms = self.resolve(gate.instance.registered.load_full()).await?;
            self.call.pack(gate.instance.peer.attaches()).await?;
            if self.mod_dispatcher.replays.load(SeqCst) > usize::from(self.replaying.is_some())
                && self.waited_for_replays(terms).await
            {
                continue;
            }
            let Some(_pass) = self.enter(&gate).await else { continue };
            if self.losses > 0 {
                self.mod_dispatcher.metrics().replays.inc();
            }
            let sent_at = Instant::now();
            let log = &gate.instance.log.of_mod;
            match self.send(&gate, terms.timeout).await.ok_or_else(|| self.timed_out(terms, log))? {
                Ok(Reply { id, result, attached }) => {
                    let stream = || gate.instance.can_stream().then(|| Begun::new(&gate, id, terms.timeout));
                    let mut reply = C::parse(result, stream)
                        .map_err(|why| self.failed(&format!("its answer is malformed: {why}"), log))?;
                    attached.into_iter().for_each(|bytes| C::attach(&mut reply, bytes));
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
                    self.lost(&gate, sent_at, terms.is_idempotent)?;
                }
            }
        }
    }

    /// `None` if time ran out.
    async fn send(&self, gate: &InstanceGate, limit: Duration) -> Option<Result<Reply, CallError>> {
        let (instance, request) = (&gate.instance, self.request);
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
        let (mod_dispatcher, mut held) = (self.mod_dispatcher, None);
        loop {
            let changed = pin!(mod_dispatcher.changed.notified());
            if let Some(gate) = self.least_loaded() {
                return Ok(Place::Here(gate));
            }
            let view = mod_dispatcher.view.load_full();
            match &view.availability {
                Availability::Closed => return Err(not_enabled(mod_dispatcher.id.as_str())),
                Availability::Unavailable(error) => return Err(error.clone()),
                // A call that would be refused wakes nothing.
                Availability::OnDemand(registered) => {
                    self.resolve(Arc::clone(registered)).await?;
                    self.call.pack(true).await?;
                }
                Availability::Elsewhere(_) if self.request.is_forwarded => {
                    return Err(unavailable(mod_dispatcher, "it runs on another host"));
                }
                Availability::Elsewhere(host) => return Ok(Place::Elsewhere(Arc::clone(host))),
                Availability::Coming => {}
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

    async fn resolve(&mut self, registered: Arc<CheckedRegistrations>) -> Result<Terms> {
        if let Some((aimed_at, terms)) = &self.aimed
            && Arc::ptr_eq(aimed_at, &registered)
        {
            return Ok(*terms);
        }
        let default_timeout = self.mod_dispatcher.view.load().timeouts.call;
        let terms = self.call.resolve(&registered, default_timeout).await?;
        self.aimed = Some((registered, terms));
        if let Some(span) = &mut self.span {
            // A route has no name until it is matched.
            span.record.name = self.mod_dispatcher.span_name(&self.call.describe());
        }
        Ok(terms)
    }

    /// Keeps out of the way of other calls that are being delivered again. True if that took time.
    async fn waited_for_replays(&mut self, terms: Terms) -> bool {
        let wait = match self.losses {
            0 if terms.is_idempotent => return false,
            0 => YIELD_TO_REPLAYS,
            1 if terms.is_idempotent => (self.age_at_loss * 2).min(MAX_STAGGER),
            1 => YIELD_TO_REPLAYS,
            _ => return false,
        };
        let changed = pin!(self.mod_dispatcher.changed.notified());
        // Counted from when an instance was first there for them, so that one long replay delays no later call.
        let deadline = *self.mod_dispatcher.replays_resumed.lock().get_or_insert_with(Instant::now) + wait;
        // Writes that were never read would otherwise wait for each other.
        if !terms.is_idempotent {
            self.replaying = None;
        }
        if deadline <= Instant::now() || self.mod_dispatcher.replays.load(SeqCst) == 0 {
            return false;
        }
        self.hold_deadline = None;
        _ = timeout_at(deadline, changed).await;
        true
    }

    /// `None` if the seat no longer takes calls.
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

    /// The detail is for the operator, not the caller.
    fn failed(&self, detail: &str, log: &ModLog) -> Error {
        let (id, request_id) = (&self.mod_dispatcher.id, &self.request.id);
        log.note("error", &format!("{} failed: {detail}", self.call.describe()), Some(request_id));
        if C::TELLS_CAUSE {
            return Code::ModError.because(log.clean(detail));
        }
        Code::ModError
            .because(format!("`{id}` failed to handle the call"))
            .fix(format!("`modhost logs {id}` has the cause, under request {request_id}"))
    }

    fn timed_out(&self, terms: Terms, log: &ModLog) -> Error {
        let late = format!("did not answer within {} ms", terms.timeout.as_millis());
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
pub(super) async fn aside_if<T: Send + 'static>(
    is_costly: bool,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T> {
    if is_costly { Ok(tokio::task::spawn_blocking(work).await?) } else { Ok(work()) }
}
