//! `/api/mods/<id>/…`: the hot path.

use std::sync::Arc;

use axum::{
    body::Body,
    extract::{Request as HttpRequest, State},
    http::{HeaderValue, request::Parts},
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use modhost_protocol::{Caller, CallerKind};

use super::{App, body::Unread, headers};
use crate::{
    dispatch::{Request, RouteBody, RouteRequest, Ticket},
    error::{Error, Result},
};

pub(super) async fn call(State(app): State<App>, request: HttpRequest) -> Response {
    let (parts, body) = request.into_parts();
    let request = Request::new(Caller::new(app.caller(&parts.headers)), headers::request_id(&parts.headers));
    with_request_id(forward(&app, &request, &parts, body.into()).await, &request)
}

pub(super) fn with_request_id(response: Result<Response>, request: &Request) -> Response {
    let mut response = response.unwrap_or_else(IntoResponse::into_response);
    if let Ok(id) = HeaderValue::try_from(&request.id) {
        response.headers_mut().insert(headers::REQUEST_ID, id);
    }
    response
}

/// Reads a call's body, counting it against the mod's share as it arrives.
pub(super) async fn read_body(app: &App, mut ticket: Ticket, body: Unread) -> Result<(Ticket, Bytes)> {
    match body.read(app.operator.base.config.limits.body_bytes, |bytes| ticket.grow(bytes)).await {
        Ok(body) => Ok((ticket, body)),
        Err(error) => Err(ticket.refuse(error)),
    }
}

async fn forward(app: &App, request: &Arc<Request>, parts: &Parts, body: Unread) -> Result<Response> {
    let below_mods = parts.uri.path().strip_prefix("/api/mods/").unwrap_or_default();
    let (id, path) = below_mods.find('/').map_or((below_mods, "/"), |slash| below_mods.split_at(slash));
    let lane = app.operator.supervisor()?.dispatcher.lane(id);
    let is_anonymous = request.caller.kind == CallerKind::Anonymous;
    // A stranger learns nothing of a mod without public routes, and takes no place among its calls.
    if is_anonymous && !lane.as_ref().is_ok_and(|lane| lane.has_public_routes()) {
        return Err(Error::unauthenticated());
    }
    let (ticket, body) = read_body(app, lane?.admit()?, body).await?;
    let route = RouteRequest {
        method: parts.method.as_str().into(),
        path: path.into(),
        query: parts.uri.query().unwrap_or_default().into(),
        headers: headers::for_mod(&parts.headers),
        foreign_authorization: is_anonymous.then(|| app.foreign_authorization(&parts.headers)).flatten(),
        body,
    };
    let (mut head, body) = ticket.call_route(request, route).await?.into_parts();
    headers::make_safe_for_caller(&mut head.headers, matches!(body, RouteBody::Stream(_)));
    Ok(Response::from_parts(
        head,
        match body {
            RouteBody::Whole(bytes) => Body::from(bytes),
            RouteBody::Stream(parts) => Body::from_stream(parts),
        },
    ))
}
