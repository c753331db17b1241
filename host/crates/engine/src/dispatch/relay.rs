//! Requests in an adapted instance's own protocol, which the host only passes on. All are safe to repeat.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use modhost_common::{
    error::{Code, Result},
    json::Fields,
};
use serde::Serialize;

use super::{
    delivery::{Call, CallPolicy},
    forward::Work,
    permit::CallPermit,
    request::Request,
    stream::OpenStream,
};
use crate::instance::{AdaptedCall, CheckedRegistrations};

struct Relay<'a> {
    method: &'a str,
    params: Fields,
}

impl CallPermit {
    /// Returns the result as the server sent it.
    pub async fn relay(mut self, request: &Arc<Request>, method: &str, params: Fields) -> Result<Bytes> {
        let result = self.deliver(request, Relay { method, params }).await?;
        self.hold_answer(result)
    }
}

impl Call for Relay<'_> {
    const METHOD: &'static str = "";
    const HAS_CALLER: bool = true;
    type Reply = Bytes;

    async fn resolve(
        &mut self,
        registered: &Arc<CheckedRegistrations>,
        timeout: Duration,
    ) -> Result<CallPolicy> {
        let refusal =
            || Code::InvalidArguments.because(format!("only an MCP server takes `{}`", self.method));
        registered
            .is_adapted()
            .then_some(CallPolicy { is_idempotent: true, is_transactional: false, timeout })
            .ok_or_else(refusal)
    }

    fn params(&self) -> impl Serialize {
        &self.params
    }

    fn as_adapted(&self) -> Option<AdaptedCall<'_>> {
        Some(AdaptedCall::Other { method: self.method, params: &self.params })
    }

    fn as_forwarded(&self) -> (Work, Bytes) {
        (Work::Relay { method: self.method.into(), params: self.params.clone() }, Bytes::new())
    }

    fn describe(&self) -> String {
        self.method.into()
    }

    fn parse(result: Bytes, _: impl FnOnce() -> Option<OpenStream>) -> Result<Bytes, String> {
        Ok(result)
    }
}
