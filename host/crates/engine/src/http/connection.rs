//! Serves one connection. A call to a mod's route goes past the router, which it does not need.

use std::{
    convert::Infallible,
    net::IpAddr,
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use axum::{
    Router,
    body::Body,
    http::{HeaderValue, Method, Request, Response, StatusCode, header::CONNECTION},
    response::IntoResponse,
};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use modhost_common::{error::Code, net::tls::Identity};
use modhost_sandbox::process::end_when_unread;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
};
use tower::ServiceExt;

use super::{
    App,
    eager::eagerly,
    mod_routes,
    pace::{Held, Outgoing, Pace, Paced},
    public::Public,
};
use crate::request::{body::Unread, to_the_end};

/// The first byte of every TLS connection, and of no HTTP request.
const TLS_HANDSHAKE: u8 = 0x16;

const MAX_HEAD_BYTES: usize = 128 * 1024;

/// What one listener's connections share.
pub(super) struct ListenerContext {
    pub app: App,
    pub router: Router,
    /// Set on the public listener, which serves nothing but public routes.
    pub public: Option<Arc<Public>>,
    pub tls: Option<Arc<Identity>>,
    pub is_draining: AtomicBool,
}

struct Connection {
    context: Arc<ListenerContext>,
    peer: IpAddr,
    pace: Arc<Pace>,
    lacks_tls: bool,
}

impl ListenerContext {
    pub async fn serve(self: Arc<Self>, stream: TcpStream, peer: IpAddr, pace: Arc<Pace>) {
        _ = stream.set_nodelay(true);
        end_when_unread(&stream, self.app.engine.limits().client_time_limit());
        let stream = Paced(stream, Arc::clone(&pace));
        let tls = self.tls.clone();
        let connection = Connection { context: self, peer, pace: Arc::clone(&pace), lacks_tls: false };
        match tls {
            None => connection.speak_http(stream).await,
            // Boxed to keep the future of a plain connection small.
            Some(identity) => Box::pin(connection.speak_tls(stream, &identity)).await,
        }
        // A WebSocket goes on in a task of its own, and still counts as this connection.
        pace.closed().await;
    }
}

impl Connection {
    async fn speak_tls(self, stream: Paced, identity: &Identity) {
        let mut first = [TLS_HANDSHAKE];
        if stream.0.peek(&mut first).await.is_ok() && first != [TLS_HANDSHAKE] {
            return Self { lacks_tls: true, ..self }.speak_http(stream).await;
        }
        match identity.acceptor().accept(stream).await {
            Ok(stream) => self.speak_http(stream).await,
            Err(error) => tracing::debug!("the TLS handshake with {} failed: {error}", self.peer),
        }
    }

    async fn speak_http(self, stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static) {
        let connection = Arc::new(self);
        let service = service_fn(move |request| Arc::clone(&connection).answer(request));
        _ = eagerly(pin!(
            http1::Builder::new()
                .max_header_size(MAX_HEAD_BYTES)
                .serve_connection(TokioIo::new(stream), service)
                .with_upgrades()
        ))
        .await;
    }

    async fn answer(
        self: Arc<Self>,
        mut request: Request<Incoming>,
    ) -> Result<Response<Outgoing>, Infallible> {
        self.pace.begin();
        let ListenerContext { app, router, public, is_draining, .. } = &*self.context;
        let is_for_a_mod =
            request.uri().path().strip_prefix("/api/mods/").is_some_and(|rest| !rest.is_empty());
        let site = app.mark_site(&mut request);
        let is_on_site = site.as_ref().is_ok_and(|is_on_site| *is_on_site);
        let is_read = request.method().is_safe();
        // The rarer branches are boxed to keep the future of a call to a mod small.
        let mut response = match public {
            _ if self.lacks_tls => {
                drop(Unread::from(Body::new(request.into_body())));
                let error =
                    Code::InvalidArguments.because("this port speaks TLS, and the request was plain HTTP");
                error.fix("use https:// in the URL").into_response()
            }
            _ if let Err(error) = site => {
                drop(Unread::from(Body::new(request.into_body())));
                error.into_response()
            }
            Some(public) => {
                let answering = Arc::clone(public).answer(App::clone(app), self.peer, request.map(Body::new));
                if is_read { Box::pin(answering).await } else { Box::pin(to_the_end(answering)).await }
            }
            // The router knows how to answer `HEAD`.
            None if is_on_site || (is_for_a_mod && request.method() != Method::HEAD) => {
                // A clone of `app` would touch a reference count that all connections share.
                let this = Arc::clone(&self);
                let answering = async move {
                    mod_routes::call(&this.context.app, Some(this.peer), request.map(Body::new)).await
                };
                if is_read { answering.await } else { to_the_end(answering).await }
            }
            None => Box::pin(router.clone().oneshot(request)).await?,
        };
        // This makes the client send its next request on a new connection, which the next host accepts.
        let is_upgrade = response.status() == StatusCode::SWITCHING_PROTOCOLS;
        if self.lacks_tls || (is_draining.load(Relaxed) && !is_upgrade) {
            response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        }
        if response.extensions().get::<Held>().is_some() {
            self.pace.hold(is_upgrade);
        }
        Ok(response.map(|body| self.pace.answer(body)))
    }
}
