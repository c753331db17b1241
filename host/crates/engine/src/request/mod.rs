//! Reads an HTTP request for a call to a mod. Mods' routes and the operator's tool calls share this.

pub mod body;
pub mod headers;
mod to_the_end;

use std::{net::IpAddr, sync::Arc};

use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use http::{HeaderMap, HeaderValue};
use modhost_common::{
    config::{Limits, LiveConfig},
    error::Result,
    trace,
};
use modhost_protocol::Caller;

pub use self::{body::Unread, to_the_end::to_the_end};
use crate::dispatch::{BodyLimit, CallPermit, Request};

/// A body whose stated length is within this is read at once, whatever its route.
pub const SMALL_BODY_BYTES: usize = 64 * 1024;

/// Makes a request that keeps the caller's own request id and trace.
pub fn new_request(
    config: &LiveConfig,
    caller: impl Into<Arc<Caller>>,
    client: Option<IpAddr>,
    headers: &HeaderMap,
) -> Arc<Request> {
    let request = Request::from_client(caller, client, headers::request_id(headers), None);
    if config.peek().serving.traces.is_some() {
        request.continue_trace(trace::parent_in(headers));
    }
    request
}

pub fn with_request_id(response: Result<Response>, request: &Request) -> Response {
    let mut response = response.unwrap_or_else(IntoResponse::into_response);
    if let Ok(id) = HeaderValue::try_from(&request.id) {
        response.headers_mut().insert(headers::REQUEST_ID, id);
    }
    response
}

/// Reads a call's body, counting it against the mod's limit as it arrives.
pub async fn read_body(limits: &Limits, permit: CallPermit, body: Unread) -> Result<(CallPermit, Bytes)> {
    read_body_within(BodyLimit::of_host(limits.body_bytes), permit, body.within(limits)).await
}

pub async fn read_body_within(
    limit: BodyLimit,
    mut permit: CallPermit,
    body: Unread,
) -> Result<(CallPermit, Bytes)> {
    let read = async {
        // A caller with too many unread answers is refused here too, before the mod does the work.
        let length =
            Some(body.announced_length()).filter(|length| *length as u64 <= limit.bytes).unwrap_or(0);
        // For a small body, charging it is the same check.
        if !(1..=SMALL_BODY_BYTES).contains(&length) {
            permit.expect(length)?;
        }
        body.read_within(limit, |bytes| permit.grow(bytes)).await
    };
    match read.await {
        Ok(body) => Ok((permit, body)),
        Err(error) => Err(permit.refuse(error)),
    }
}
