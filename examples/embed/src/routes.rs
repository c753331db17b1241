//! The tracker's own HTTP routes.

use axum::{
    Json, Router,
    extract::{FromRequestParts, Path, State},
    http::{StatusCode, header::SET_COOKIE, request::Parts},
    response::{ErrorResponse, Html, IntoResponse, Redirect, Result},
    routing::{delete, get},
};
use modhost::Host;
use serde::Deserialize;
use serde_json::{Value, json};
use tracker_points::{BADGES, BEFORE_SAVE, Issue};

use crate::tracker::{Member, Tracker, new_id};

#[derive(Clone)]
pub struct App {
    pub tracker: Tracker,
    pub host: Host,
}

#[derive(Deserialize)]
struct Draft {
    title: String,
}

pub fn router(app: App) -> Router {
    Router::new()
        .route("/", get(Html(include_str!("../page.html"))))
        .route("/slots", get(Json(json!({"script": "/plugins/slots.js"}))))
        .route("/sign-in/{tenant}/{name}", get(sign_in))
        .route("/issues", get(list).post(save))
        .route("/me", delete(erase))
        .with_state(app)
}

async fn save(
    State(app): State<App>,
    member: Member,
    Json(Draft { title }): Json<Draft>,
) -> Result<Json<Issue>> {
    let id = new_id().map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?;
    let checked =
        app.host.as_user(&member.user).run(&BEFORE_SAVE, Issue { id, title }).await.map_err(for_user)?;
    // A mod may change the title, and not which issue this is.
    let issue = Issue { id, ..checked };
    app.tracker.save(&member.tenant, issue.clone());
    Ok(Json(issue))
}

async fn list(State(app): State<App>, member: Member) -> Result<Json<Vec<Value>>> {
    let mut rows = Vec::new();
    for issue in app.tracker.issues(&member.tenant) {
        let badges = app.host.as_user(&member.user).run(&BADGES, issue.clone()).await.unwrap_or_default();
        let badges: Vec<_> = badges.into_iter().map(|(_, badge)| badge).collect();
        rows.push(json!({"id": issue.id, "title": issue.title, "badges": badges}));
    }
    Ok(Json(rows))
}

async fn erase(State(app): State<App>, member: Member) -> Result<Json<Vec<String>>> {
    Ok(Json(app.host.erase_user(member.user.id()).await.map_err(for_user)?))
}

async fn sign_in(
    State(app): State<App>,
    Path((tenant, name)): Path<(String, String)>,
) -> Result<impl IntoResponse> {
    if !["red", "blue"].contains(&tenant.as_str()) {
        return Err((StatusCode::NOT_FOUND, "The tenants are red and blue.").into());
    }
    let cookie = app.tracker.sign_in(tenant, &name).map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?;
    Ok(([(SET_COOKIE, format!("{cookie}; Path=/; HttpOnly; SameSite=Strict"))], Redirect::to("/")))
}

/// A mod's reason is for the user. Any other error is for the operator.
fn for_user(error: modhost::Error) -> ErrorResponse {
    if let Some(rejection) = error.rejection() {
        return (StatusCode::UNPROCESSABLE_ENTITY, rejection.reason.clone()).into();
    }
    eprintln!("{error}");
    (StatusCode::SERVICE_UNAVAILABLE, "That cannot be done now. Try again shortly.").into()
}

impl FromRequestParts<App> for Member {
    type Rejection = (StatusCode, &'static str);

    async fn from_request_parts(parts: &mut Parts, app: &App) -> Result<Self, Self::Rejection> {
        app.tracker.member(&parts.headers).ok_or((StatusCode::UNAUTHORIZED, "Sign in first."))
    }
}
