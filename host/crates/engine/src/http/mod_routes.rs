//! `/api/mods/<id>/…`: the hot path.

use std::sync::Arc;

use axum::{
    body::Body,
    extract::{Request as HttpRequest, State},
    http::request::Parts,
    response::Response,
};
use futures_util::FutureExt;
use modhost_common::error::{Code, Error, Result};
use modhost_protocol::CallerKind;

use super::{App, auth::Bearer};
use crate::{
    dispatch::{ModDispatcher, Request, RouteBody, RouteRequest},
    request::{Unread, headers, new_request, read_body, with_request_id},
};

pub(super) async fn call(State(app): State<App>, request: HttpRequest) -> Response {
    let (parts, body) = request.into_parts();
    let bearer = match (app.bearer(&parts.headers), &app.authenticator) {
        (Bearer::Anonymous, Some(authenticate)) => {
            authenticate(parts.clone()).await.map_or(Bearer::Anonymous, Bearer::User)
        }
        (bearer, _) => bearer,
    };
    let request = new_request(app.engine.config(), bearer.caller(), &parts.headers);
    with_request_id(forward(&app, &bearer, &request, &parts, body.into()).await, &request)
}

/// The mod's id, and the path below its prefix.
pub(super) fn split(path: &str) -> (&str, &str) {
    let below_mods = path.strip_prefix("/api/mods/").unwrap_or_default();
    below_mods.find('/').map_or((below_mods, "/"), |slash| below_mods.split_at(slash))
}

pub(super) async fn forward(
    app: &App,
    bearer: &Bearer,
    request: &Arc<Request>,
    parts: &Parts,
    body: Unread,
) -> Result<Response> {
    app.engine.origin_policy().check_host_for_route(&parts.headers)?;
    let (id, path) = split(parts.uri.path());
    let mod_dispatcher = app.engine.dispatcher()?.for_mod(id);
    let (is_anonymous, granted) = match bearer {
        Bearer::Agent(agent) => (false, Some(agent).filter(|agent| agent.is_granted(id))),
        bearer => (matches!(bearer, Bearer::Anonymous), None),
    };
    if matches!(bearer, Bearer::Console(_)) {
        app.engine.origin_policy().check_own_page(&parts.headers)?;
    }
    // An anonymous caller learns nothing about a mod without public routes, and does not count against its limits.
    if granted.is_none()
        && !mod_dispatcher.as_ref().is_ok_and(|mod_dispatcher| mod_dispatcher.has_public_routes())
    {
        match bearer {
            Bearer::Anonymous => return Err(Error::unauthenticated()),
            Bearer::Agent(_) => return Err(Error::ungranted_route()),
            Bearer::User(_) if mod_dispatcher.as_deref().is_ok_and(is_closed_to_users) => {
                return Err(Code::Forbidden
                    .because("this mod has no route for users")
                    .fix("use the operator's token"));
            }
            _ => {}
        }
    }
    let (permit, body) = read_body(app.engine.limits(), mod_dispatcher?.admit()?, body).await?;
    let mut passed_headers = headers::for_mod(&parts.headers);
    if let Bearer::User(user) = bearer {
        passed_headers.retain(|(name, _)| user.passes_header(name));
    }
    let route = RouteRequest {
        method: parts.method.as_str(),
        path,
        query: parts.uri.query().unwrap_or_default(),
        headers: passed_headers,
        foreign_authorization: is_anonymous.then(|| app.foreign_authorization(&parts.headers)).flatten(),
        body,
        is_granted: granted.is_some(),
    };
    let response = match granted {
        None => permit.call_route(request, route).await?,
        Some(agent) => {
            Box::pin(unless_revoked(agent.revoked(Some(id)), permit.call_route(request, route))).await?
        }
    };
    let (mut head, body) = response.into_parts();
    headers::make_safe_for_caller(&mut head.headers, matches!(body, RouteBody::Stream(_)));
    Ok(Response::from_parts(
        head,
        match body {
            RouteBody::Whole(bytes) => Body::from(bytes),
            RouteBody::Stream(parts) => match granted {
                None => Body::from_stream(parts),
                Some(agent) => Body::from_stream(parts.cut_when(agent.revoked(Some(id)).map(drop))),
            },
        },
    ))
}

fn is_closed_to_users(mod_dispatcher: &ModDispatcher) -> bool {
    mod_dispatcher.registered().is_some_and(|registered| {
        !registered.registrations.routes.iter().any(|route| route.admits(CallerKind::User))
    })
}

/// A revocation cancels a call in flight, and a call that is held is never delivered.
async fn unless_revoked<T>(
    revoked: impl Future<Output = Error>,
    call: impl Future<Output = Result<T>>,
) -> Result<T> {
    tokio::select! {
        biased;
        refusal = revoked => Err(refusal),
        outcome = call => outcome,
    }
}
