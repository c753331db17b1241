//! The public listener: mods' public routes at a limited rate, and one answer for everything else.

use std::{
    net::{IpAddr, Ipv6Addr, SocketAddr},
    time::{Duration, Instant},
};

use axum::{
    extract::Request,
    http::{HeaderMap, header::RETRY_AFTER},
    response::{IntoResponse, Response},
};
use ipnet::IpNet;
use modhost_common::{
    config::Config,
    error::{Code, Error},
};
use parking_lot::Mutex;

use super::{App, auth::Bearer, mod_routes, rate::Rates};
use crate::request::{body::Unread, new_request, with_request_id};

pub(super) struct Public {
    trusted_proxies: Vec<IpNet>,
    rates: Mutex<Rates>,
}

impl Public {
    pub fn new(config: &Config) -> Self {
        let rates = Rates::new(config.limits.public_requests_per_minute).into();
        Self { trusted_proxies: config.serving.trusted_proxies.clone(), rates }
    }

    /// The client that a connection is from. `None` for a proxy, which speaks for many.
    pub fn client_at(&self, peer: IpAddr) -> Option<IpAddr> {
        (!self.trusts(peer)).then(|| client_network(peer))
    }

    /// Ignores tokens, so that this listener cannot be used to guess one.
    pub async fn answer(&self, app: &App, peer: IpAddr, request: Request) -> Response {
        let (parts, body) = request.into_parts();
        let body = Unread::from(body);
        let client = self.client_behind(peer, &parts.headers);
        if let Err(wait) = self.rates.lock().admit(client, Instant::now()) {
            return too_many(app.engine.limits().public_requests_per_minute, wait);
        }
        let request = new_request(app.engine.config(), Bearer::Anonymous.caller(), &parts.headers);
        let response = async {
            app.engine.origin_policy().check_host_for_route(&parts.headers)?;
            // Check this before the body is read or the call is held, since either would show that the mod exists.
            let (id, path) = mod_routes::split(parts.uri.path());
            if !app.engine.dispatcher()?.for_mod(id)?.may_have_public_route(parts.method.as_str(), path) {
                return Err(Error::unauthenticated());
            }
            mod_routes::forward(app, &Bearer::Anonymous, &request, &parts, body).await
        };
        with_request_id(response.await.map_err(redact), &request)
    }

    /// Each proxy appends the address of its peer. The client can forge the rest, so the list is read from its end, and
    /// only as far as the proxies are trusted.
    fn client_behind(&self, peer: IpAddr, headers: &HeaderMap) -> IpAddr {
        let lines = headers.get_all("x-forwarded-for").into_iter().rev();
        let mut hops = lines.flat_map(|line| line.as_bytes().rsplit(|byte| *byte == b',')).map(address_in);
        let mut client = peer;
        while self.trusts(client)
            && let Some(Some(earlier)) = hops.next()
        {
            client = earlier;
        }
        client_network(client)
    }

    fn trusts(&self, address: IpAddr) -> bool {
        self.trusted_proxies.iter().any(|network| network.contains(&address))
    }
}

/// Reduces an IPv6 address to its /64, because one client usually controls all of that.
fn client_network(address: IpAddr) -> IpAddr {
    match address {
        IpAddr::V4(_) => address,
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
    }
}

/// Some proxies add the port.
fn address_in(hop: &[u8]) -> Option<IpAddr> {
    let hop = str::from_utf8(hop).ok()?.trim();
    let address = hop.parse().or_else(|_| hop.parse::<SocketAddr>().map(|with_port| with_port.ip()));
    address.ok().map(|address| address.to_canonical())
}

/// Removes the detail from the host's own errors, which are worded for its operator and may say why a mod is down.
fn redact(error: Error) -> Error {
    match error.code {
        Code::Unauthenticated | Code::ModNotFound => {
            Code::RouteNotFound.because("there is no such public route")
        }
        code if error.status() == 503 => code.because("the route is unavailable").fix("try again shortly"),
        code if error.status() >= 500 => code.because("the route did not give an answer"),
        _ => error,
    }
}

fn too_many(per_minute: u64, wait: Duration) -> Response {
    let seconds = wait.as_secs() + u64::from(wait.subsec_nanos() > 0);
    let error = Code::RateLimited
        .because(format!(
            "this client is past {per_minute} requests a minute (limits.public_requests_per_minute)"
        ))
        .fix(format!("try again in {seconds} s"));
    ([(RETRY_AFTER, seconds)], error).into_response()
}
