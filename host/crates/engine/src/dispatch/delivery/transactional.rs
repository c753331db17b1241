//! Runs a delivery as a transaction, which commits if the mod answers with success.

use std::sync::Arc;

use modhost_common::error::{Code, Error, Result};
use modhost_protocol::{
    messages::Progress,
    peer::{CallContext, CallError},
};

use super::{Call, CallPolicy, Delivery};
use crate::{
    dispatch::{account::Resource, gate::InstanceGate, request::Request},
    storage::{AnswerKey, Attempts, KeptAnswer, Meter, Transaction},
};

/// Most transactions are smaller, and so never touch the account.
const CHARGED_IN_STEPS_OF: usize = 64 * 1024;

/// The context of a transactional call, by which the mod's requests find its transaction.
pub struct TransactionalCall {
    pub transaction: Transaction,
    pub request: Arc<Request>,
}

/// What a transactional call keeps between its deliveries.
pub(super) struct Transactional {
    pub attempts: Attempts,
    key: Option<AnswerKey>,
}

impl<C: Call> Delivery<'_, C> {
    /// Returns `None` if the call must be delivered again.
    pub(super) async fn attempt_transaction(
        &mut self,
        gate: &Arc<InstanceGate>,
        policy: CallPolicy,
    ) -> Result<Option<C::Reply>> {
        let mut state = match self.transactional.take() {
            Some(state) => state,
            None => Box::new(Transactional {
                attempts: Attempts::new(Arc::clone(&self.mod_dispatcher.storage)),
                key: self.call.answer_key(),
            }),
        };
        let outcome = self.attempt_with(&mut state, gate, policy).await;
        self.transactional = Some(state);
        outcome
    }

    async fn attempt_with(
        &mut self,
        Transactional { attempts, key }: &mut Transactional,
        gate: &Arc<InstanceGate>,
        policy: CallPolicy,
    ) -> Result<Option<C::Reply>> {
        let Some(pass) = self.enter(gate).await? else { return Ok(None) };
        let call = Arc::new(TransactionalCall {
            transaction: Transaction::begin(attempts, self.meter()),
            request: Arc::clone(self.request),
        });
        let transaction = &call.transaction;
        if let Some(key) = key
            && let Some(KeptAnswer { result, attached }) = transaction.kept_answer(key).await?
        {
            let mut reply = C::parse(result, || None).map_err(|why| Code::Internal.because(why))?;
            attached.into_iter().for_each(|bytes| C::attach(&mut reply, bytes));
            return Ok(Some(reply));
        }
        let Some((answer, sent_at)) = self.attempt(gate, policy, call.clone()).await? else {
            return Ok(None);
        };
        let is_answered = matches!(answer, Ok(_) | Err(CallError::Remote(_)));
        let kept = answer
            .as_ref()
            .ok()
            .map(|reply| KeptAnswer { result: reply.result.clone(), attached: reply.attached.clone() });
        let outcome = self.take_answer(answer, gate, policy, sent_at);
        if !is_answered {
            return outcome;
        }
        let is_success = matches!(&outcome, Ok(Some(reply)) if C::is_success(reply));
        if let Some((key, kept)) = key.as_ref().zip(kept).filter(|_| is_success) {
            C::parse(kept.result.clone(), || None).map_err(|_| cannot_keep_stream())?;
            if let Some(user) = self.request.caller.user() {
                transaction
                    .write_for(&self.mod_dispatcher.storage.users.calling(user, self.request.began_at))
                    .await;
            }
            transaction.keep_answer(key, &kept).await;
        }
        // Even a failure stands only if the mod has seen a state that really existed.
        attempts.keeps_instance = Some(gate.streams.token());
        let ended = transaction.end(attempts, is_success).await;
        attempts.keeps_instance = None;
        let Some(conflict) = ended? else {
            self.note_outcome(gate, Self::judge(outcome.as_ref().map(Option::as_ref)));
            return outcome;
        };
        drop((outcome, pass));
        self.replaying = None;
        self.hold_deadline = None;
        attempts.wait(conflict).await;
        Ok(None)
    }

    fn meter(&self) -> Meter {
        let payer = self.mod_dispatcher.account.charge(self.request.key.clone());
        let (mut charges, mut uncharged) = (Vec::new(), 0);
        Box::new(move |bytes| {
            if uncharged + bytes < CHARGED_IN_STEPS_OF {
                uncharged += bytes;
                return Ok(());
            }
            let mut charge = payer.another();
            charge.add(Resource::Bytes, uncharged + bytes)?;
            charges.push(charge);
            uncharged = 0;
            Ok(())
        })
    }
}

fn cannot_keep_stream() -> Error {
    Code::InvalidArguments
        .because("this route answers with a stream, which cannot be kept, so nothing was written")
        .fix("send it without an Idempotency-Key")
}

impl CallContext for TransactionalCall {
    fn request_id(&self) -> &str {
        self.request.request_id()
    }

    fn is_transactional(&self) -> bool {
        true
    }

    fn progress(&self, progress: Progress) {
        self.request.progress(progress);
    }
}
