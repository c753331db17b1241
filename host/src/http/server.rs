//! Serves connections. A call to a mod's route goes past the router, which it does not need.

use std::{convert::Infallible, pin::pin};

use axum::{
    Router,
    body::Body,
    extract::State,
    http::{Method, Request},
    response::Response,
    serve::Listener,
};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::{rt::TokioIo, server::graceful::GracefulShutdown};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;
use tower::ServiceExt;

use super::{App, Face, eager::eagerly, mod_routes};

impl Face {
    /// `router` has all that this face has, and more. Once `stop` fires, it returns when the answers have been sent.
    pub async fn serve(self, router: Router, mut listener: TcpListener, stop: CancellationToken) {
        let connections = GracefulShutdown::new();
        while let Some((stream, _)) = stop.run_until_cancelled(Listener::accept(&mut listener)).await {
            _ = stream.set_nodelay(true);
            let (app, router) = (App::clone(&self.0), router.clone());
            let service = service_fn(move |request| answer(App::clone(&app), router.clone(), request));
            let connection =
                connections.watch(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
            tokio::spawn(async move { eagerly(pin!(connection)).await });
        }
        drop(listener);
        connections.shutdown().await;
    }
}

async fn answer(app: App, router: Router, request: Request<Incoming>) -> Result<Response, Infallible> {
    let is_for_a_mod = request.uri().path().strip_prefix("/api/mods/").is_some_and(|rest| !rest.is_empty());
    // The router knows how to answer `HEAD`.
    match is_for_a_mod && request.method() != Method::HEAD {
        true => Ok(mod_routes::call(State(app), request.map(Body::new)).await),
        // Boxed, so that a call to a mod does not carry its weight.
        false => Box::pin(router.oneshot(request)).await,
    }
}
