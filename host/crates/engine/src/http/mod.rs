//! The host's HTTP server: mods' routes, the operator API and the health probes. The logic behind them is in other
//! modules.

mod api;
mod auth;
mod client;
mod connection;
mod eager;
mod events;
mod fleet;
pub mod mod_routes;
mod pace;
mod public;
mod server;
mod site;
mod users;
mod websocket;

use std::{any::Any, sync::Arc};

use axum::{
    Extension, Json, Router,
    extract::{Request, State},
    http::{header::CONTENT_TYPE, request::Parts},
    middleware,
    response::{IntoResponse, Response},
    routing::{any, get},
};
use modhost_common::error::{Code, Error, Result};
use modhost_protocol::{User, text::excerpt};
use serde_json::json;

use self::auth::Bearer;
pub use self::{
    auth::shows_user_token,
    server::{Audience, Server},
    users::Authenticator,
};
use crate::{
    engine::{Engine, HostService},
    operations::watch,
    request::to_the_end,
};

type App = Arc<Shared>;

struct Shared {
    engine: Engine,
    authenticator: Option<Authenticator>,
    _owner: Arc<dyn Any + Send + Sync>,
}

/// All that the host serves.
#[derive(Clone)]
pub struct HttpApp(App);

impl HttpApp {
    /// The app and its router keep `owner` alive.
    pub fn new(
        engine: Engine,
        authenticator: Option<Authenticator>,
        owner: Arc<dyn Any + Send + Sync>,
    ) -> Self {
        Self(Arc::new(Shared { engine, authenticator, _owner: owner }))
    }

    pub fn router(&self) -> Router {
        self.with_sites(self.operator_router().merge(self.mods_router()).fallback(unknown_path))
    }

    /// Gives a request to its mod if its `Host` names a mod's site, and to `router` otherwise.
    pub fn with_sites(&self, router: Router) -> Router {
        router.layer(middleware::from_fn_with_state(Arc::clone(&self.0), site::before_routes))
    }

    /// Mods' routes, and the slots in the application's pages.
    pub fn mods_router(&self) -> Router {
        let routes =
            Router::new().route("/api/mods/{*rest}", any(mod_routes::routed)).with_state(Arc::clone(&self.0));
        routes.merge(self.of_services(|service| service.users_router(&self.0.engine)))
    }

    /// All else.
    pub fn operator_router(&self) -> Router {
        router(Arc::clone(&self.0)).merge(self.of_services(|service| service.router(&self.0.engine)))
    }

    /// Without the services' own routes, for a command with no host running.
    pub fn api_router(&self) -> Router {
        router(Arc::clone(&self.0)).merge(self.mods_router()).fallback(unknown_path)
    }

    /// The extension keeps the host alive, and lets the routes call mods as a user.
    fn of_services(&self, router: impl Fn(&Arc<dyn HostService>) -> Router) -> Router {
        self.0
            .engine
            .services()
            .iter()
            .map(router)
            .fold(Router::new(), Router::merge)
            .layer(Extension(self.clone()))
    }

    /// The user whose token a request has, or else whom the application's authenticator finds.
    pub async fn user_of(&self, parts: &Parts) -> Option<User> {
        if let Bearer::User(user, _) = self.0.bearer_or_user(parts).await { Some(user) } else { None }
    }

    /// Calls a mod's route, for a request that only a user may make. The path must be the route's own.
    pub async fn call_as_user(
        &self,
        request: Request,
        is_expected: impl FnOnce(&User) -> bool + Send + 'static,
    ) -> Response {
        to_the_end(mod_routes::call_as_user(Arc::clone(&self.0), request, is_expected)).await
    }
}

fn router(app: App) -> Router {
    let (for_operators, for_anyone) = api::routers(&app.engine);
    let for_operators = for_operators
        .route("/metrics", get(metrics))
        .method_not_allowed_fallback(wrong_method)
        .route_layer(middleware::from_fn_with_state(Arc::clone(&app), auth::require_operator));
    Router::new()
        .route("/healthz", get(health))
        .route("/readyz", get(readiness))
        .merge(for_anyone)
        .merge(fleet::router(&app))
        .method_not_allowed_fallback(wrong_method)
        .merge(for_operators)
        .with_state(app)
}

async fn health() -> impl IntoResponse {
    ([(CONTENT_TYPE, "application/json")], r#"{"status":"ok"}"#)
}

/// Ignores the state of mods: calls to one that is starting are held, and one bad mod must not take a host out of
/// service.
async fn readiness(State(app): State<App>) -> Result<impl IntoResponse> {
    if app.engine.closing().is_cancelled() {
        return Err(Code::ModUnavailable.because("the host is shutting down"));
    }
    Ok(Json(json!({"status": "ready"})))
}

async fn metrics(State(app): State<App>) -> Result<impl IntoResponse> {
    Ok((
        [(CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")],
        watch::metrics(&app.engine).await?,
    ))
}

async fn unknown_path(request: Request) -> Error {
    Code::RouteNotFound
        .because(format!("nothing is served at {}", excerpt(request.uri().path())))
        .fix("mods' routes are under /api/mods/<id>/, and /api/v1/openapi.json describes the operator API")
}

/// `axum` adds the `Allow` header.
async fn wrong_method(request: Request) -> Error {
    let message =
        format!("{} does not take {}", excerpt(request.uri().path()), excerpt(request.method().as_str()));
    Code::MethodNotAllowed.because(message).fix("the Allow header lists what it takes")
}
