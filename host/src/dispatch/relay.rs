//! Requests that only an MCP server takes: prompts, resources and completion. All are safe to repeat.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use serde::Serialize;

use super::{
    Request, Ticket,
    delivery::{Call, Terms},
    forward::Work,
    stream::Begun,
};
use crate::{
    error::{Code, Result},
    mcp_wire::Fields,
    runtime::Offer,
};

struct Relay<'a> {
    method: &'a str,
    params: Fields,
}

impl Ticket {
    /// Returns the result as the server sent it.
    pub async fn relay(mut self, request: &Arc<Request>, method: &str, params: Fields) -> Result<Bytes> {
        self.deliver(request, Relay { method, params }).await
    }
}

impl Call for Relay<'_> {
    const METHOD: &'static str = "";
    type Reply = Bytes;

    async fn aim(&mut self, offer: &Arc<Offer>, timeout: Duration) -> Result<Terms> {
        let refusal =
            || Code::InvalidArguments.because(format!("only an MCP server takes `{}`", self.method));
        offer.inventory.as_ref().map(|_| Terms { is_idempotent: true, timeout }).ok_or_else(refusal)
    }

    fn params(&self) -> impl Serialize {
        &self.params
    }

    fn as_mcp(&self) -> (&str, Fields) {
        (self.method, self.params.clone())
    }

    fn as_forwarded(&self) -> (Work, Bytes) {
        (Work::Relay { method: self.method.into(), params: self.params.clone() }, Bytes::new())
    }

    fn describe(&self) -> String {
        self.method.into()
    }

    fn parse(result: Bytes, _: impl FnOnce() -> Option<Begun>) -> Result<Bytes, String> {
        Ok(result)
    }
}
