//! A call to one mod that extends a point.

use std::{borrow::Cow, sync::Arc, time::Duration};

use bytes::Bytes;
use modhost_common::error::Result;
use modhost_protocol::{
    RawJson,
    points::{self, PointCall, PointReply},
};
use serde::Serialize;

use super::{
    delivery::{Call, CallPolicy},
    forward::Work,
    permit::CallPermit,
    request::Request,
    stream::OpenStream,
};
use crate::instance::CheckedRegistrations;

/// Lets the delivery's own timeout come first, which logs it and counts it against the release.
const GRACE: Duration = Duration::from_millis(20);

impl CallPermit {
    /// `None` if the mod passes. All of the call's deliveries together have `timeout`.
    pub async fn call_point(
        mut self,
        request: &Arc<Request>,
        name: &str,
        input: &RawJson,
        timeout: Duration,
    ) -> Result<Option<PointReply>> {
        self.deadline = self.began.checked_add(timeout + GRACE);
        let call = request.point_call(name, input, timeout.as_millis().try_into().unwrap_or(u64::MAX));
        self.deliver(request, call).await
    }
}

impl Request {
    pub fn point_call<'a>(&'a self, name: &'a str, input: &'a RawJson, timeout_ms: u64) -> PointCall<'a> {
        PointCall {
            point: name.into(),
            input: Cow::Borrowed(input),
            caller: Cow::Borrowed(&self.caller),
            timeout_ms,
            request_id: self.id.as_str().into(),
        }
    }
}

impl Call for PointCall<'_> {
    const METHOD: &'static str = points::CALL;
    const HAS_CALLER: bool = true;
    type Reply = Option<PointReply>;

    async fn resolve(&mut self, _: &Arc<CheckedRegistrations>, _: Duration) -> Result<CallPolicy> {
        Ok(CallPolicy {
            is_idempotent: true,
            is_transactional: false,
            timeout: Duration::from_millis(self.timeout_ms),
        })
    }

    fn params(&self) -> impl Serialize {
        self
    }

    fn as_forwarded(&self) -> (Work, Bytes) {
        (
            Work::Point { name: self.point.to_string(), timeout_ms: self.timeout_ms },
            self.input.as_str().to_owned().into(),
        )
    }

    fn describe(&self) -> String {
        format!("point {}", self.point)
    }

    fn parse(result: Bytes, _: impl FnOnce() -> Option<OpenStream>) -> Result<Self::Reply, String> {
        // Serde would read a list as the fields in order.
        if result.starts_with(b"[") {
            return Err("it must be null, or an object with `output` or `reject`".into());
        }
        serde_json::from_slice(&result).map_err(|why| why.to_string())
    }
}
