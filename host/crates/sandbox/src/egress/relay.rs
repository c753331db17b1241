//! Listeners on loopback that stand in for a proxy or a mirror. Each serves only those who hold a token for it.

use std::{
    collections::{BTreeMap, HashMap, btree_map::Entry},
    convert::Infallible,
    hash::{DefaultHasher, Hash, Hasher},
    io, net,
    net::Ipv4Addr,
    ops::Range,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use axum::response::{IntoResponse, Response};
use base64::{Engine, prelude::BASE64_STANDARD};
use http::{
    HeaderValue, Request, StatusCode,
    header::{AUTHORIZATION, PROXY_AUTHENTICATE, PROXY_AUTHORIZATION, WWW_AUTHENTICATE},
};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use modhost_common::{error::with_causes, net::web, util::random};
use parking_lot::Mutex;
use tokio::{net::TcpListener, sync::Semaphore, task::JoinHandle};

use super::{ConnectionPermit, mirror::Mirror, proxy::Proxy};
use crate::denial::DenialLog;

/// An address of its own, so that `no_proxy` can name the relays without changing the route to anything else.
pub const ADDRESS: Ipv4Addr = Ipv4Addr::new(127, 0, 0, 42);
/// These ports are below the range that the kernel uses for outgoing connections.
const PORTS: Range<u16> = 20_000..32_000;
const MAX_CONNECTIONS: usize = 4096;
const PAUSE_AFTER_FAILED_ACCEPT: Duration = Duration::from_millis(100);

type Tokens = Arc<Mutex<HashMap<String, Arc<Upstream>>>>;

pub enum Upstream {
    Proxy(Proxy),
    Mirror(Mirror),
}

/// The running relays, by owner and upstream URL. Each is started when it is first needed.
static RELAYS: Mutex<BTreeMap<(PathBuf, String), Relay>> = Mutex::new(BTreeMap::new());

struct Relay {
    port: u16,
    tokens: Tokens,
    accepting: JoinHandle<()>,
}

/// A token for one relay, which is good until this is dropped.
pub struct Lease {
    token: String,
    port: u16,
    tokens: Tokens,
}

pub fn lease(owner: &Path, url: &str, upstream: Upstream) -> io::Result<Lease> {
    let mut relays = RELAYS.lock();
    // A relay ends with the runtime that started it, and an application may start another host.
    relays.retain(|_, relay| !relay.accepting.is_finished());
    let relay = match relays.entry((owner.into(), url.into())) {
        Entry::Occupied(known) => known.into_mut(),
        Entry::Vacant(place) => {
            let port = usual_port(place.key());
            place.insert(Relay::start(port)?)
        }
    };
    let token = random::hex::<16>();
    relay.tokens.lock().insert(token.clone(), Arc::new(upstream));
    Ok(Lease { token, port: relay.port, tokens: Arc::clone(&relay.tokens) })
}

/// The port is the same after a restart, since `npx` and `uvx` cache their downloads by the mirror's URL.
fn usual_port(key: &impl Hash) -> u16 {
    let mut hasher = DefaultHasher::new();
    key.hash(&mut hasher);
    PORTS.start + hasher.finish() as u16 % (PORTS.end - PORTS.start)
}

impl Relay {
    fn start(usual_port: u16) -> io::Result<Self> {
        let listener = net::TcpListener::bind((ADDRESS, usual_port))
            .or_else(|_| net::TcpListener::bind((ADDRESS, 0)))?;
        listener.set_nonblocking(true)?;
        let port = listener.local_addr()?.port();
        let tokens = Tokens::default();
        let accepting = tokio::spawn(accept(TcpListener::from_std(listener)?, port, Arc::clone(&tokens)));
        Ok(Self { port, tokens, accepting })
    }
}

impl Lease {
    /// Has what a proxy's relay refuses reported.
    pub fn report_to(&self, denials: &DenialLog) {
        if let Some(Upstream::Proxy(proxy)) = self.tokens.lock().get(&self.token).map(Arc::as_ref) {
            _ = proxy.denials.set(denials.clone());
        }
    }

    pub(super) fn token(&self) -> &str {
        &self.token
    }

    pub(super) fn port(&self) -> u16 {
        self.port
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.tokens.lock().remove(&self.token);
    }
}

async fn accept(listener: TcpListener, port: u16, tokens: Tokens) {
    let connections = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    while let Ok(permit) = Arc::clone(&connections).acquire_owned().await {
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(PAUSE_AFTER_FAILED_ACCEPT).await;
            continue;
        };
        _ = stream.set_nodelay(true);
        let permit = Arc::new(permit);
        let tokens = Arc::clone(&tokens);
        let service = service_fn(move |request| {
            let answering = answer(request, port, Arc::clone(&tokens), Arc::clone(&permit));
            async { Ok::<_, Infallible>(answering.await) }
        });
        // The timer lets it close a connection on which no request comes.
        let serving =
            http1::Builder::new().timer(TokioTimer::new()).serve_connection(TokioIo::new(stream), service);
        tokio::spawn(serving.with_upgrades());
    }
}

async fn answer(request: Request<Incoming>, port: u16, tokens: Tokens, permit: ConnectionPermit) -> Response {
    // Only a request to a proxy names a host in its first line.
    let (header, refusal, challenge) = match request.uri().host() {
        Some(_) => (PROXY_AUTHORIZATION, StatusCode::PROXY_AUTHENTICATION_REQUIRED, PROXY_AUTHENTICATE),
        None => (AUTHORIZATION, StatusCode::UNAUTHORIZED, WWW_AUTHENTICATE),
    };
    let token = request.headers().get(header).and_then(token_in);
    let Some(upstream) = token.and_then(|token| tokens.lock().get(&token).cloned()) else {
        return (refusal, [(challenge, "Basic realm=\"modhost\"")]).into_response();
    };
    let answered = match &*upstream {
        Upstream::Proxy(proxy) => proxy.forward(request, permit).await,
        Upstream::Mirror(mirror) => mirror.forward(request, &format!("http://{ADDRESS}:{port}")).await,
    };
    answered.unwrap_or_else(|failure| {
        let cause = web::with_origins_only(&with_causes(&*failure));
        tracing::warn!("a mod's request did not get through the proxy or to the mirror: {cause}");
        (StatusCode::BAD_GATEWAY, cause).into_response()
    })
}

/// A bearer token, or the password of a login.
fn token_in(header: &HeaderValue) -> Option<String> {
    let (scheme, value) = header.to_str().ok()?.split_once(' ')?;
    if scheme.eq_ignore_ascii_case("bearer") {
        return Some(value.into());
    }
    let login = String::from_utf8(BASE64_STANDARD.decode(value.trim()).ok()?).ok()?;
    Some(login.split_once(':')?.1.into())
}
