//! `/api/v1`: serves every declared verb, and records it in the audit trail.

mod document;
mod progress;

use std::{
    sync::{Arc, OnceLock},
    time::{Duration, Instant},
};

use axum::{
    Extension, Json, Router,
    extract::{Request, State},
    response::{IntoResponse, Response},
    routing::{MethodFilter, get, on},
};
use http::header::ACCEPT;
use modhost_common::error::{Error, Result};

use super::App;
use crate::{
    audit::About,
    engine::{
        Engine,
        verb::{AuditNote, Audited, Declaration, HttpMethod, Route},
    },
    operations,
    operators::{Operator, Role},
    request::body::Unread,
};

/// The routes for the operator, and those that check a credential of their own.
pub(super) fn routers(engine: &Engine) -> (Router<App>, Router<App>) {
    let verbs = engine.services().iter().fold(operations::verbs(), |all, service| all.and(service.verbs()));
    let routes: Vec<_> = verbs.0.into_iter().map(Arc::new).collect();
    let mut for_operators = Router::new();
    let mut for_anyone = Router::new();
    for route in routes.iter().cloned() {
        let Declaration { method, path, least_role, .. } = route.declaration;
        let filter = match method {
            HttpMethod::Get => MethodFilter::GET,
            HttpMethod::Post => MethodFilter::POST,
            HttpMethod::Put => MethodFilter::PUT,
            HttpMethod::Delete => MethodFilter::DELETE,
        };
        let handler =
            on(filter, move |State(app): State<App>, request| serve(route, app.engine.clone(), request));
        let path = format!("/api/v1/{path}");
        match least_role {
            Some(_) => for_operators = for_operators.route(&path, handler),
            None => for_anyone = for_anyone.route(&path, handler),
        }
    }
    let written = Arc::new(OnceLock::new());
    let describe = async move |Extension(operator): Extension<Operator>| {
        operator
            .require(Role::Viewer)
            .map(|()| Json(written.get_or_init(|| document::of(&routes))).into_response())
    };
    (for_operators.route("/api/v1/openapi.json", get(describe)), for_anyone)
}

async fn serve(route: Arc<Route>, engine: Engine, request: Request) -> Result<Response> {
    if let Some(least) = route.declaration.least_role {
        let operator = request.extensions().get::<Operator>().ok_or_else(Error::unauthenticated)?;
        if let Err(refusal) = operator.require(least) {
            // It is kept with the calls, so that refusals never push changes out of the trail.
            if let Some(Audited::Change(action) | Audited::Traffic(action)) = route.declaration.audit {
                let about = About { operator: operator.name.clone(), ..About::default() };
                engine.audit().record_traffic(action, about, refusal.code(), Duration::ZERO);
            }
            drop(Unread::from(request.into_body()));
            return Err(refusal);
        }
    }
    if !matches!(route.declaration.audit, Some(Audited::Change(_))) {
        return Ok(run_and_record(route, engine, request).await);
    }
    engine.root().make_room_for_operator();
    let accepted = request.headers().get(ACCEPT).and_then(|kinds| kinds.to_str().ok());
    let takes_events = accepted.is_some_and(|kinds| kinds.contains("text/event-stream"));
    progress::run_to_the_end(run_and_record(route, engine, request), takes_events).await
}

async fn run_and_record(route: Arc<Route>, engine: Engine, request: Request) -> Response {
    let began = Instant::now();
    let note = AuditNote::default();
    request.extensions().get().into_iter().for_each(|operator| note.set_operator(operator));
    let outcome = (route.handler)(engine.clone(), request, note.clone()).await;
    let entry = note.conclude(outcome.as_ref().err().map(|error| error.code));
    match route.declaration.audit.zip(entry) {
        Some((Audited::Change(action), (about, outcome))) => {
            engine.audit().record_change(action, about, outcome, began.elapsed()).await
        }
        Some((Audited::Traffic(action), (about, outcome))) => {
            engine.audit().record_traffic(action, about, outcome, began.elapsed())
        }
        None => {}
    }
    outcome.into_response()
}
