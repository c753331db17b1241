//! Signing in to the console, and what only it asks for.

use std::time::Instant;

use axum::{Json, extract::State, http::HeaderMap};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::extract::{OneMod, Path};
use crate::{
    catalog::audit::{About, OK},
    error::{Code, Result},
    http::App,
    operator::{ConsoleLink, Pages},
    web::bearer_token,
};

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Session {
    /// It stands for the operator's token.
    token: String,
    #[schema(value_type = String, format = DateTime)]
    expires_at: Timestamp,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct SignedOut {
    /// How many sessions and links have ended.
    pub ended: u64,
}

/// Make a link that signs one browser in.
#[utoipa::path(post, path = "/api/v1/console/links", responses((status = OK, description = "The link", body = ConsoleLink)))]
pub async fn new_link(State(app): State<App>) -> Result<Json<ConsoleLink>> {
    app.operator.console_link().await.map(Json)
}

/// Open a session. The bearer token is a link's code, or the operator's token.
#[utoipa::path(post, path = "/api/v1/console/session", responses((status = OK, description = "Its token, this once", body = Session)))]
pub async fn sign_in(State(app): State<App>, headers: HeaderMap) -> Result<Json<Session>> {
    app.operator.site.check_own_page(&headers)?;
    let (catalog, shown, began) =
        (&app.operator.catalog, bearer_token(&headers).unwrap_or_default(), Instant::now());
    let subject = match app.is_operator_token(shown) {
        true => "the operator's token",
        false if catalog.use_up_link(shown).await? => "a link",
        false => {
            return Err(Code::Unauthenticated
                .because("that is not the operator's token, nor a link that is still good")
                .fix("a link works once, within an hour; `modhost console` prints a new one"));
        }
    };
    let (token, expires_at) = catalog.new_session().await?;
    let about = About { subject: Some(subject.into()), ..About::default() };
    catalog.audit.record_change("console.sign-in", about, OK, began.elapsed()).await;
    Ok(Json(Session { token, expires_at }))
}

/// End the session whose token this request carries.
#[utoipa::path(post, path = "/api/v1/console/sign-out", responses((status = OK, description = "It has ended", body = SignedOut)))]
pub async fn sign_out(State(app): State<App>, headers: HeaderMap) -> Result<Json<SignedOut>> {
    let token = bearer_token(&headers).unwrap_or_default();
    Ok(Json(SignedOut { ended: app.operator.catalog.sign_out(Some(token)).await? }))
}

/// End every session and link.
#[utoipa::path(delete, path = "/api/v1/console/sessions", responses((status = OK, description = "They have ended", body = SignedOut)))]
pub async fn sign_all_out(State(app): State<App>) -> Result<Json<SignedOut>> {
    Ok(Json(SignedOut { ended: app.operator.catalog.sign_out(None).await? }))
}

/// Get what the console needs to show a mod's slots.
#[utoipa::path(get, path = "/api/v1/mods/{id}/ui", params(OneMod),
    responses((status = OK, description = "Of its current release", body = Pages)))]
pub async fn pages(State(app): State<App>, Path(OneMod { id }): Path<OneMod>) -> Result<Json<Pages>> {
    app.operator.pages(&id).await.map(Json)
}
