//! The public listener: mods' public routes at a limited rate, and one answer for everything else.

use std::{
    net::IpAddr,
    sync::Arc,
    time::{Duration, Instant},
};

use axum::{
    extract::Request,
    response::{IntoResponse, Response},
};
use modhost_common::{
    error::{Code, Error},
    util::Rates,
};
use parking_lot::Mutex;

use super::{App, auth::Bearer, client, mod_routes, site::Site, websocket};
use crate::request::{body::Unread, new_request, with_request_id};

#[derive(Default)]
pub(super) struct Public {
    rates: Mutex<Rates<IpAddr>>,
}

impl Public {
    /// Ignores tokens, so that this listener cannot be used to guess one.
    pub async fn answer(self: Arc<Self>, app: App, peer: IpAddr, request: Request) -> Response {
        let (mut parts, body) = request.into_parts();
        websocket::take_token_from_protocols(&mut parts);
        let body = Unread::from(body);
        let client = client::behind(&app.engine.config(), peer, &parts.headers);
        let per_minute = app.engine.limits().public_requests_per_minute;
        if let Err(wait) = self.rates.lock().admit(client, per_minute, Instant::now()) {
            return too_many(per_minute, wait).into_response();
        }
        if websocket::is_asked_for(&parts) {
            let (public, config) = (Arc::clone(&self), app.engine.context().config.clone());
            parts.extensions.insert(websocket::MessageRate(Arc::new(move || {
                public.rates.lock().admit(client, config.limits().public_requests_per_minute, Instant::now())
            })));
        }
        let request = new_request(
            &app.engine.context().config,
            Bearer::Anonymous.caller(),
            Some(client),
            &parts.headers,
        );
        let response = async {
            if parts.extensions.get::<Site>().is_none() {
                app.engine.origin_policy().check_host_for_route(&parts.headers)?;
            }
            // Check this before the body is read or the call is held, since either would show that the mod exists.
            let (id, path) = mod_routes::split(&parts);
            let method = (!websocket::is_asked_for(&parts)).then_some(parts.method.as_str());
            if !app.engine.dispatcher()?.for_mod(id)?.may_have_public_route(method, path) {
                return Err(Error::unauthenticated());
            }
            mod_routes::forward(&app, &Bearer::Anonymous, &request, &parts, body).await
        };
        with_request_id(response.await.map_err(redact), &request)
    }
}

/// Removes the detail from the host's own errors, which are worded for its operator and may say why a mod is down.
fn redact(error: Error) -> Error {
    match error.code {
        Code::Unauthenticated | Code::ModNotFound => {
            Code::RouteNotFound.because("there is no such public route")
        }
        code if error.status() == 503 => Error {
            retry_at: error.retry_at,
            ..code.because("the route is unavailable").fix("try again after `Retry-After`")
        },
        code if error.status() >= 500 => code.because("the route did not give an answer"),
        _ => error,
    }
}

fn too_many(per_minute: u64, wait: Duration) -> Error {
    let why =
        format!("this client is past {per_minute} requests a minute (limits.public_requests_per_minute)");
    let error = Code::RateLimited.because(why).retry_in(wait);
    let seconds = error.retry_after().unwrap_or(1);
    error.fix(format!("try again in {seconds} s"))
}
