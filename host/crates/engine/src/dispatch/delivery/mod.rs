//! Takes one call to an instance, and to the next if that one dies.
//!
//! - A call waits up to `holdMs` while an instance is coming.
//! - One that cannot have been read is always delivered again; any other only if it is idempotent or transactional.
//! - A transactional call is also delivered again after each conflict.
//! - Second deliveries start youngest first, since a call that kills a mod was usually the last to reach it.
//! - A read that times out on an instance which answers no call at all goes to the next one, once.
//! - Its third delivery is its last, and is made alone, so that a call that kills the mod takes no other with it.

mod call;
mod elsewhere;
mod errors;
mod transactional;
mod waits;

use std::{
    sync::{Arc, atomic::Ordering::SeqCst},
    time::Duration,
};

use modhost_common::{
    error::{Code, Error, Result},
    trace::Span,
};
use modhost_protocol::{
    mods::write_in_transaction,
    peer::{CallContext, CallError, Reply, Sending},
};
use tokio::time::Instant;

pub(super) use self::call::{Call, CallPolicy};
pub use self::transactional::TransactionalCall;
use self::{
    errors::{out_of_time, unavailable, unrecorded},
    transactional::Transactional,
    waits::{Place, wait},
};
use super::{
    counted::Counted,
    gate::{InstanceGate, LostCall},
    metrics::Outcome,
    mod_dispatcher::ModDispatcher,
    permit::CallPermit,
    quarantine::{Suspect, SuspectKind},
    request::{CallerKey, Request},
    stall::Sent,
    stream::OpenStream,
    tally::Answered,
    upload::Offered,
};
use crate::instance::{CallScope, CheckedRegistrations, Protocol};

const MAX_DELIVERIES: u32 = 3;

struct Delivery<'a, C> {
    mod_dispatcher: &'a ModDispatcher,
    request: &'a Arc<Request>,
    call: C,
    /// The registrations that the call was last resolved against, and the result.
    resolved: Option<(Arc<CheckedRegistrations>, CallPolicy)>,
    /// How many deliveries were lost because the instance ended.
    losses: u32,
    may_have_been_read: bool,
    has_left_stuck_instance: bool,
    deadline: Option<Instant>,
    hold_deadline: Option<Instant>,
    /// How long its last delivery had run when the instance died.
    age_at_loss: Duration,
    replaying: Option<Counted<'a>>,
    transactional: Option<Box<Transactional>>,
    upload: Option<Offered>,
    span: Option<Box<Span>>,
}

/// Tells the gate of a call that is dropped before it is answered. Callers often give up before the deadline.
struct Unanswered<'a, C: Call> {
    delivery: &'a Delivery<'a, C>,
    gate: &'a InstanceGate,
    sent: Sent,
}

impl<C: Call> Drop for Unanswered<'_, C> {
    fn drop(&mut self) {
        let Delivery { call, request, .. } = self.delivery;
        self.gate.note_unanswered(self.sent, C::HAS_CALLER.then(|| (call.describe(), request.key.clone())));
    }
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
            has_left_stuck_instance: false,
            deadline: self.deadline,
            hold_deadline: None,
            age_at_loss: Duration::ZERO,
            replaying: None,
            transactional: None,
            upload: None,
            span,
        };
        let reply = delivery.run().await;
        self.may_repeat = delivery.resolved.as_ref().is_some_and(|(_, policy)| policy.is_idempotent);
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
            span.record.has_failed = C::judge(reply) == Answered::Failure;
        }
        if self.losses > 0 {
            span.set("modhost.lost_deliveries", self.losses);
        }
        span.note_outcome(reply.as_ref().err());
    }

    async fn run(&mut self) -> Result<C::Reply> {
        let deadline = self.deadline;
        loop {
            self.upload = None;
            let gate = match self.least_loaded() {
                Some(gate) => gate,
                None => match wait(deadline, self.hold()).await?? {
                    Place::Here(gate) => gate,
                    Place::Elsewhere(host) => match wait(deadline, self.forward(&host)).await?? {
                        Some(reply) => return Ok(reply),
                        None => continue,
                    },
                },
            };
            let policy = self.resolve(gate.instance.registered.load_full()).await?;
            self.check_quarantine()?;
            self.call.pack(gate.instance.attaching()).await?;
            if self.mod_dispatcher.replays.load(SeqCst) > usize::from(self.replaying.is_some())
                && wait(deadline, self.waited_for_replays(policy)).await?
            {
                continue;
            }
            let reply = if policy.is_transactional {
                Box::pin(self.attempt_transaction(&gate, policy)).await?
            } else {
                let Some(mut pass) = self.enter(&gate).await? else { continue };
                if let Some((upload, limit)) = self.call.streamed_body() {
                    self.upload = Some(Offered::new(Arc::clone(upload), limit, &gate, policy.timeout));
                    // A body that is already here takes no longer than any other.
                    self.call.unread_body().inspect(|_| pass.let_others_by());
                }
                match self.attempt(&gate, policy, self.request.clone()).await? {
                    Some((answer, sent_at)) => self.take_answer(answer, &gate, policy, sent_at)?,
                    None => None,
                }
            };
            if let Some(reply) = reply {
                return Ok(reply);
            }
        }
    }

    /// Returns the answer and when the call was sent, or `None` if it has timed out and goes to the next instance.
    async fn attempt(
        &mut self,
        gate: &InstanceGate,
        policy: CallPolicy,
        context: Arc<dyn CallContext>,
    ) -> Result<Option<(Result<Reply, CallError>, Instant)>> {
        if self.losses > 0 {
            self.mod_dispatcher.metrics().replays.inc();
        }
        let sent = Sent { at: Instant::now(), time_limit: policy.timeout };
        let unanswered = Unanswered { delivery: self, gate, sent };
        let own_deadline = sent.at.checked_add(policy.timeout);
        let deadline = own_deadline.into_iter().chain(self.deadline).min();
        if let Some(answer) = self.send(gate, policy.timeout, deadline, context).await {
            std::mem::forget(unanswered);
            if let Some(folder) = gate.kept_folder.as_ref().filter(|_| answer.is_ok()) {
                wait(self.deadline, folder.record_writes())
                    .await?
                    .map_err(|why| unrecorded(self.mod_dispatcher, &why))?;
            }
            return Ok(Some((answer, sent.at)));
        }
        // The mod has not had all of its time.
        if deadline != own_deadline {
            return Err(out_of_time());
        }
        self.note_outcome(gate, Answered::Failure);
        drop(unanswered);
        if policy.may_redeliver()
            && gate.is_stuck()
            && !std::mem::replace(&mut self.has_left_stuck_instance, true)
        {
            self.hold_deadline = None;
            return Ok(None);
        }
        Err(self.timed_out(policy, &gate.instance.log.of_mod))
    }

    /// Returns `None` if the call must be delivered again.
    fn take_answer(
        &mut self,
        answer: Result<Reply, CallError>,
        gate: &Arc<InstanceGate>,
        policy: CallPolicy,
        sent_at: Instant,
    ) -> Result<Option<C::Reply>> {
        let log = &gate.instance.log.of_mod;
        let upload = self.upload.take();
        // Whatever the mod has made of a body that broke off, its caller is told so.
        if let Some(Err(error)) = upload.as_ref().map(Offered::check) {
            answer.iter().for_each(|reply| gate.instance.peer.cancel(reply.id));
            return Err(error);
        }
        let outcome = match answer {
            Ok(Reply { id, result, attached }) => {
                let stream =
                    || gate.instance.can_stream().then(|| OpenStream::new(gate, id, policy.timeout, upload));
                let mut reply = C::parse(result, stream)
                    .map_err(|why| self.failed(&format!("its answer is malformed: {why}"), log));
                if let (Ok(reply), Some(bytes)) = (&mut reply, attached) {
                    C::attach(reply, bytes);
                }
                reply
            }
            Err(CallError::Remote(fault)) if matches!(gate.instance.protocol, Protocol::Adapted(_)) => {
                Err(Error::of_server(&fault, |text| log.clean(text)))
            }
            Err(CallError::Remote(fault)) => Err(self.answered_with(&fault, log)),
            Err(error @ CallError::Malformed(_)) => Err(self.failed(&error.to_string(), log)),
            Err(CallError::AnswerTooLarge(limit)) => Err(self.answer_too_long(limit, log)),
            Err(CallError::TooLarge(limit)) => {
                let message =
                    format!("the call would be longer on the wire than {limit} bytes (limits.message_bytes)");
                return Err(Code::TooLarge.because(message).fix("send less"));
            }
            Err(CallError::Late) => return Err(self.timed_out(policy, log)),
            Err(CallError::NotSent) => return Ok(None),
            Err(CallError::Unread) => return self.lost(gate, sent_at, true).map(|()| None),
            Err(CallError::Lost) => {
                self.may_have_been_read = true;
                return self.lost(gate, sent_at, policy.may_redeliver()).map(|()| None);
            }
        };
        gate.stall.answered(Instant::now());
        // A transaction's answer may yet be discarded.
        if !policy.is_transactional {
            self.note_outcome(gate, Self::judge(outcome.as_ref().map(Some)));
        }
        if C::HAS_CALLER && self.mod_dispatcher.has_suspects() {
            let call = self.call.describe();
            self.mod_dispatcher
                .edit_quarantine(|quarantine| quarantine.answered(&call, &self.request.key, self.losses > 0));
        }
        outcome.map(Some)
    }

    fn judge(outcome: Result<Option<&C::Reply>, &Error>) -> Answered {
        match outcome {
            Ok(Some(reply)) => C::judge(reply),
            Err(error) if error.code == Code::ModError => Answered::Failure,
            _ => Answered::Well,
        }
    }

    /// What a replaced instance answers says nothing of the release that serves.
    fn note_outcome(&self, gate: &InstanceGate, answered: Answered) {
        if !gate.is_retired() {
            self.mod_dispatcher.counts.note(answered, &self.request.key);
        }
    }

    fn check_quarantine(&self) -> Result<()> {
        if !C::HAS_CALLER || !self.mod_dispatcher.has_suspects() {
            return Ok(());
        }
        let call = self.call.describe();
        let until = self
            .mod_dispatcher
            .edit_quarantine(|quarantine| quarantine.closed_until(&call, &self.request.key, Instant::now()));
        until.map_or(Ok(()), |until| Err(self.quarantined(until)))
    }

    /// Returns `None` on a timeout.
    async fn send(
        &self,
        gate: &InstanceGate,
        limit: Duration,
        deadline: Option<Instant>,
        context: Arc<dyn CallContext>,
    ) -> Option<Result<Reply, CallError>> {
        let instance = &gate.instance;
        let request = self.request;
        let trace = self.span.as_ref().map(|span| span.context);
        let Protocol::Adapted(session) = &instance.protocol else {
            let params = self.call.params();
            let sending = Sending { trace, deadline, id: self.upload.as_ref().map(Offered::id) };
            let calling = instance.peer.exchange_in(
                sending,
                self.call.method(),
                &params,
                self.call.attachment(),
                Some(context),
            );
            return Some(calling.await).filter(|answer| !matches!(answer, Err(CallError::Late)));
        };
        let Some(call) = self.call.as_adapted() else {
            return Some(Err(CallError::Malformed(format!("it takes no `{}`", self.call.method()))));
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

    async fn resolve(&mut self, registered: Arc<CheckedRegistrations>) -> Result<CallPolicy> {
        if let Some((resolved_against, policy)) = &self.resolved
            && Arc::ptr_eq(resolved_against, &registered)
        {
            return Ok(*policy);
        }
        let default_timeout = self.mod_dispatcher.view.load().timeouts.call;
        let policy = self.call.resolve(&registered, default_timeout).await?;
        if self.request.is_read_only && !self.call.is_read_only(&registered) {
            let what = format!("the {} of `{}`", self.call.describe(), self.mod_dispatcher.id);
            return Err(write_in_transaction(&what).into());
        }
        if let Some(pins) = self.request.client_channel.as_ref().and_then(|client| client.pins.as_ref()) {
            self.call.check_pins(&registered, pins)?;
        }
        self.resolved = Some((registered, policy));
        if let Some(span) = &mut self.span {
            // A route has no name until it is matched.
            span.record.name = self.mod_dispatcher.span_name(&self.call.describe());
        }
        Ok(policy)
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
            is_strangers: matches!(self.request.key, CallerKey::Stranger(_)),
        });
        let kind = match self.losses {
            _ if !C::HAS_CALLER => Some(SuspectKind::OfHost),
            _ if !may_repeat => Some(SuspectKind::Ended),
            1 => Some(SuspectKind::FirstRead),
            MAX_DELIVERIES => Some(SuspectKind::LastRead),
            _ => None,
        };
        if let Some(kind) = kind.filter(|_| self.may_have_been_read) {
            let (call, caller) = (self.call.describe(), self.request.key.clone());
            gate.record_suspect(Suspect { call, caller, age: self.age_at_loss, kind });
        }
        let id = &self.mod_dispatcher.id;
        if let Some(upload) = self.call.unread_body() {
            upload.check_unread()?;
        }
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
            let error = match self.resolved {
                Some((_, CallPolicy { is_transactional: true, .. })) => {
                    Code::ModError.because(format!("{message}, so nothing was written"))
                }
                _ => Code::OutcomeUnknown.because(message),
            };
            return Err(error.fix(format!("see `modhost crashes {id}`")));
        }
        let mod_dispatcher = self.mod_dispatcher;
        self.replaying
            .get_or_insert_with(|| Counted::new(&mod_dispatcher.replays, Some(&mod_dispatcher.changed)));
        Ok(())
    }
}
