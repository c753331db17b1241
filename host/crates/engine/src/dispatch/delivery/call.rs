//! What the delivery loop needs to know of each kind of call.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use modhost_common::{error::Result, trace::Span};
use serde::Serialize;

use crate::{
    dispatch::{
        forward::{Answer, Work},
        stream::OpenStream,
        tally::Answered,
        upload::{BodyLimit, Upload},
    },
    instance::{AdaptedCall, Attaching, CheckedRegistrations},
    storage::AnswerKey,
};

/// A kind of call.
pub trait Call {
    const METHOD: &'static str;
    /// Whether the error may include the mod's own message. True if only the operator and the mod will read it.
    const REVEALS_CAUSE: bool = false;
    /// Whether a caller chose to make it, and so can be kept from making it again. The host makes the others by itself.
    const HAS_CALLER: bool = false;
    type Reply;

    fn method(&self) -> &'static str {
        Self::METHOD
    }

    /// Checks the call against an instance's registrations, or refuses it. Called again if the registrations change.
    async fn resolve(
        &mut self,
        registered: &Arc<CheckedRegistrations>,
        default_timeout: Duration,
    ) -> Result<CallPolicy>;

    /// Whether these registrations promise that it changes nothing.
    fn is_read_only(&self, _registered: &CheckedRegistrations) -> bool {
        false
    }

    /// Fails unless what it calls is defined as the caller's pinned grant expects.
    fn check_pins(&self, _registered: &CheckedRegistrations, _pins: &[String]) -> Result<()> {
        Ok(())
    }

    /// Prepares the body, as an attachment if the instance accepts those and inline otherwise.
    async fn pack(&mut self, _: Attaching) -> Result<()> {
        Ok(())
    }

    fn params(&self) -> impl Serialize + Send + Sync;

    /// The body, if it is left out of the parameters.
    fn attachment(&self) -> Option<&Bytes> {
        None
    }

    /// The body, if the mod reads it by itself.
    fn streamed_body(&self) -> Option<(&Arc<Upload>, BodyLimit)> {
        None
    }

    /// The body, if it is yet to be read from the client. It follows the forwarded call.
    fn unread_body(&self) -> Option<&Arc<Upload>> {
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

    fn judge(_reply: &Self::Reply) -> Answered {
        Answered::Well
    }

    /// Whether a transactional call with this answer commits.
    fn is_success(reply: &Self::Reply) -> bool {
        Self::judge(reply) == Answered::Well
    }

    /// What tells a repeat of a transactional call, if anything does.
    fn answer_key(&self) -> Option<AnswerKey> {
        None
    }

    /// Parses the mod's answer, or says what is wrong with it. If the answer begins a stream, `stream` opens it.
    fn parse(result: Bytes, stream: impl FnOnce() -> Option<OpenStream>) -> Result<Self::Reply, String>;

    /// The call as it goes to another host, and its body.
    fn as_forwarded(&self) -> (Work, Bytes);

    fn from_forwarded(answer: Answer) -> Result<Self::Reply, String> {
        Self::parse(answer.response.into_body(), || None)
    }
}

#[derive(Clone, Copy)]
pub struct CallPolicy {
    pub is_idempotent: bool,
    pub is_transactional: bool,
    pub timeout: Duration,
}

impl CallPolicy {
    /// Whether it may be delivered again after its instance has failed.
    pub fn may_redeliver(self) -> bool {
        self.is_idempotent || self.is_transactional
    }
}
