//! `/api/mods/<id>/…`: the hot path.

use std::{net::IpAddr, sync::Arc};

use axum::{
    body::Body,
    extract::{Request as HttpRequest, State},
    http::request::Parts,
    response::{IntoResponse, Response},
};
use futures_util::FutureExt;
use modhost_common::error::{Code, Error, Result};
use modhost_protocol::CallerKind;

use super::{App, auth::Bearer, client, shows_user_token, users::passes_header};
use crate::{
    dispatch::{ModDispatcher, Request, RouteBody, RouteRequest},
    request::{Unread, headers, new_request, read_body, to_the_end, with_request_id},
};

/// For the router, which is not told who its peer is.
pub(super) async fn routed(State(app): State<App>, request: HttpRequest) -> Response {
    if request.method().is_safe() {
        call(app, None, request).await
    } else {
        to_the_end(call(app, None, request)).await
    }
}

pub(super) async fn call(app: App, peer: Option<IpAddr>, request: HttpRequest) -> Response {
    let (parts, body) = request.into_parts();
    let bearer = app.bearer_or_user(&parts).await;
    let config = &app.engine.context().config;
    let anonymous_peer = peer.filter(|_| matches!(bearer, Bearer::Anonymous));
    let client = anonymous_peer.map(|peer| client::behind(&config.peek(), peer, &parts.headers));
    let request = new_request(config, bearer.caller(), client, &parts.headers);
    with_request_id(forward(&app, &bearer, &request, &parts, body.into()).await, &request)
}

pub(super) async fn call_as_user(
    app: App,
    request: HttpRequest,
    is_expected: impl FnOnce(&modhost_protocol::User) -> bool,
) -> Response {
    let (parts, body) = request.into_parts();
    let body = Unread::from(body);
    let bearer = app.bearer_or_user(&parts).await;
    let Bearer::User(user, _) = &bearer else {
        return Code::Unauthenticated
            .because("no user is signed in")
            .fix("sign in, or send a user's token")
            .into_response();
    };
    if !is_expected(user) {
        return Code::Unauthenticated
            .because("another user is signed in now")
            .fix("load the page again")
            .into_response();
    }
    let request = new_request(&app.engine.context().config, bearer.caller(), None, &parts.headers);
    with_request_id(forward(&app, &bearer, &request, &parts, body).await, &request)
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
    if is_anonymous && shows_user_token(&parts.headers) {
        return Err(Code::Unauthenticated
            .because("the user's token has ended, or is not this host's")
            .fix("issue another"));
    }
    // An anonymous caller learns nothing about a mod without public routes, and does not count against its limits.
    if granted.is_none()
        && !mod_dispatcher.as_ref().is_ok_and(|mod_dispatcher| mod_dispatcher.has_public_routes())
    {
        match bearer {
            Bearer::Anonymous => return Err(Error::unauthenticated()),
            Bearer::Agent(_) => return Err(Error::ungranted_route()),
            Bearer::User(..) if mod_dispatcher.as_deref().is_ok_and(is_closed_to_users) => {
                return Err(Code::Forbidden
                    .because("this mod has no route for users")
                    .fix("it must register one with the access `user`"));
            }
            _ => {}
        }
    }
    let (permit, body) = read_body(&app.engine.limits(), mod_dispatcher?.admit(request)?, body).await?;
    let mut passed_headers = headers::for_mod(&parts.headers);
    if let Bearer::User(user, _) = bearer {
        passed_headers.retain(|(name, _)| passes_header(user, name));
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
            RouteBody::Stream(parts) => match (granted, bearer) {
                (Some(agent), _) => Body::from_stream(parts.cut_when(agent.revoked(Some(id)).map(drop))),
                (_, Bearer::User(_, Some(token))) => {
                    let users = Arc::clone(&app.engine.context().users);
                    Body::from_stream(parts.cut_when(users.token_ended(*token.clone())))
                }
                _ => Body::from_stream(parts),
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
