//! `/api/mods/<id>/…`: the hot path.

use std::{net::IpAddr, sync::Arc};

use axum::{
    body::Body,
    extract::{Request as HttpRequest, State},
    http::{Method, request::Parts},
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use futures_util::{FutureExt, future::BoxFuture};
use modhost_common::error::{Code, Error, Result};
use modhost_protocol::CallerKind;

use super::{
    App, auth::Bearer, client, events, shows_user_token, site::Site, users::passes_header, websocket,
};
use crate::{
    dispatch::{BodyLimit, BodyPlan, ModDispatcher, Request, RouteBody, RouteRequest},
    operators::Role,
    request::{
        SMALL_BODY_BYTES, Unread, headers, headers::Answering, new_request, read_body_within, to_the_end,
        with_request_id,
    },
};

/// For the router, which is not told who its peer is.
pub(super) async fn routed(State(app): State<App>, request: HttpRequest) -> Response {
    if request.method().is_safe() {
        call(&app, None, request).await
    } else {
        to_the_end(async move { call(&app, None, request).await }).await
    }
}

pub(super) async fn call(app: &App, peer: Option<IpAddr>, request: HttpRequest) -> Response {
    let (mut parts, body) = request.into_parts();
    websocket::take_token_from_protocols(&mut parts);
    let bearer = app.bearer_or_user(&parts).await;
    let config = &app.engine.context().config;
    let anonymous_peer = peer.filter(|_| matches!(bearer, Bearer::Anonymous));
    let client = anonymous_peer.map(|peer| client::behind(&config.peek(), peer, &parts.headers));
    let request = new_request(config, bearer.caller(), client, &parts.headers);
    let response = forward(app, &bearer, &request, &parts, body.into()).await;
    with_request_id(response.map_err(|error| for_caller(app, &parts, error)), &request)
}

/// Someone who has come with a browser, or to an application, has no `operator.token` to read.
fn for_caller(app: &App, parts: &Parts, error: Error) -> Error {
    let is_visitor = app.authenticator.is_some() || parts.headers.contains_key("sec-fetch-site");
    if error.code == Code::Unauthenticated && is_visitor && !shows_user_token(&parts.headers) {
        return Code::Unauthenticated
            .because("no user is signed in")
            .fix("sign in, or send `Authorization: Bearer TOKEN`");
    }
    error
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
pub(super) fn split(parts: &Parts) -> (&str, &str) {
    if let Some(Site(id)) = parts.extensions.get() {
        return (id, parts.uri.path());
    }
    let below_mods = parts.uri.path().strip_prefix("/api/mods/").unwrap_or_default();
    below_mods.find('/').map_or((below_mods, "/"), |slash| below_mods.split_at(slash))
}

pub(super) async fn forward(
    app: &App,
    bearer: &Bearer,
    request: &Arc<Request>,
    parts: &Parts,
    body: Unread,
) -> Result<Response> {
    let is_on_site = parts.extensions.get::<Site>().is_some();
    let (id, path) = split(parts);
    let mod_dispatcher = admit(app, bearer, parts, id, is_on_site)?;
    let granted = if let Bearer::Agent(agent) = bearer {
        Some(agent).filter(|agent| agent.is_granted(id))
    } else {
        None
    };
    granted.iter().try_for_each(|agent| agent.count_call(id))?;
    let mut passed_headers = headers::for_mod(&parts.headers);
    if let Bearer::User(user, _) = bearer {
        passed_headers.retain(|(name, _)| passes_header(user, name));
    }
    // If the application has recognised its user, the cookies may be that user's session.
    if is_on_site && !matches!(bearer, Bearer::User(_, None)) {
        passed_headers.extend(
            headers::own_cookies(&parts.headers).map(|cookies| ("cookie", cookies.into_bytes().into())),
        );
    }
    let is_anonymous = matches!(bearer, Bearer::Anonymous);
    let mut route = RouteRequest {
        method: parts.method.as_str(),
        path,
        query: parts.uri.query().unwrap_or_default(),
        headers: passed_headers,
        foreign_authorization: is_anonymous.then(|| app.foreign_authorization(&parts.headers)).flatten(),
        body: Bytes::new(),
        upload: None,
        is_granted: granted.is_some(),
    };
    let ended = || ended(app, bearer, request, granted.map(|_| id));
    if websocket::is_asked_for(parts) {
        if matches!(bearer, Bearer::User(_, None)) {
            // No browser keeps another site's page from opening a WebSocket with the user's cookies.
            app.engine.origin_policy().check_same_origin(&parts.headers)?;
        }
        return Box::pin(websocket::open(mod_dispatcher, request, route, parts, ended())).await;
    }

    let (body, body_bytes) = {
        let limits = &app.engine.context().config.peek().limits;
        (body.within(limits), limits.body_bytes)
    };
    let length = body.exact_length();
    let plan = match length {
        Some(length) if length <= SMALL_BODY_BYTES.min(body_bytes) as u64 => BodyPlan::Now(BodyLimit::NONE),
        _ => mod_dispatcher.plan_body(route.method, path, request.caller.kind),
    };
    let mut permit = Arc::clone(&mod_dispatcher).admit(request)?;
    match plan {
        BodyPlan::Now(limit) => (permit, route.body) = read_body_within(limit, permit, body).await?,
        BodyPlan::Later => route.upload = Some(permit.upload(body.into_parts(), length)),
    }
    let response = match granted {
        None => permit.call_route(request, route).await?,
        Some(agent) => {
            Box::pin(unless_revoked(agent.revoked(Some(id)), permit.call_route(request, route))).await?
        }
    };
    let (mut head, body) = response.into_parts();
    let answering = Answering {
        is_stream: !matches!(body, RouteBody::Whole(_)),
        is_only_head: parts.method == Method::HEAD
            && matches!(&body, RouteBody::Whole(bytes) if bytes.is_empty()),
        is_on_site,
    };
    for dropped in headers::make_safe_for_caller(&mut head.headers, answering) {
        report_dropped(app, &mod_dispatcher, request, &dropped, is_on_site);
    }
    let body = match body {
        RouteBody::Whole(bytes) => Body::from(bytes),
        RouteBody::Stream(parts) => Body::from_stream(parts.cut_when(ended())),
        RouteBody::Topics(topics, start) => {
            let client = mod_dispatcher.sockets.connect(
                request,
                Some(parts.method.as_str()),
                path,
                granted.is_some(),
            )?;
            client.subscribe(topics);
            events::hold(&mut head, client, start, ended())
        }
    };
    Ok(Response::from_parts(head, body))
}

/// Refuses the callers that none of the mod's routes could admit.
fn admit(
    app: &App,
    bearer: &Bearer,
    parts: &Parts,
    id: &str,
    is_on_site: bool,
) -> Result<Arc<ModDispatcher>> {
    if !is_on_site {
        app.engine.origin_policy().check_host_for_route(&parts.headers)?;
    }
    bearer.operator().iter().try_for_each(|operator| operator.require(Role::Admin))?;
    let mod_dispatcher = app.engine.dispatcher()?.for_mod(id);
    if matches!(bearer, Bearer::Console(_)) {
        if is_on_site {
            return Err(Code::Forbidden.because("the console's session is not valid on a mod's site"));
        }
        app.engine.origin_policy().check_own_page(&parts.headers)?;
    }
    if matches!(bearer, Bearer::Anonymous) && shows_user_token(&parts.headers) {
        return Err(Code::Unauthenticated
            .because("the user's token has ended, or is not this host's")
            .fix("issue another"));
    }
    // An anonymous caller learns nothing about a mod without public routes, and does not count against its limits.
    if !matches!(bearer, Bearer::Agent(agent) if agent.is_granted(id))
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
    mod_dispatcher
}

/// Resolves once the caller's credential no longer holds, which ends their streams and sockets.
fn ended(app: &App, bearer: &Bearer, request: &Request, granted: Option<&str>) -> BoxFuture<'static, ()> {
    match bearer {
        Bearer::Agent(agent) => agent.revoked(granted).map(drop).boxed(),
        Bearer::Operator(_) | Bearer::Console(_) => bearer.operator_ended(&app.engine),
        Bearer::User(_, Some(token)) => {
            Arc::clone(&app.engine.context().users).token_ended(*token.clone()).boxed()
        }
        Bearer::User(user, None) => {
            app.engine.context().users.calling(user.id(), request.began_at).erased().boxed()
        }
        Bearer::Anonymous => std::future::pending().boxed(),
    }
}

fn report_dropped(
    app: &App,
    mod_dispatcher: &ModDispatcher,
    request: &Request,
    what: &str,
    is_on_site: bool,
) {
    if !mod_dispatcher.is_news(what) {
        return;
    }
    let why = if is_on_site {
        "it would reach beyond the mod's origin"
    } else {
        "all mods share the host's origin; with `permissions.site` the mod has one of its own"
    };
    let message = format!("{what} was dropped from an answer, since {why}");
    app.engine.logs().of(&mod_dispatcher.id).note("warn", &message, Some(&request.id));
}

fn is_closed_to_users(mod_dispatcher: &ModDispatcher) -> bool {
    mod_dispatcher.registered().is_some_and(|registered| {
        let routes = registered.registrations.routes.iter().map(|route| route.access);
        let sockets = registered.registrations.sockets.iter().map(|socket| socket.access);
        !routes.chain(sockets).any(|access| access.admits(CallerKind::User))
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
