//! Serves `<modhost-slot>` to the application's own pages, with the panels that fill it and their calls.

use axum::{
    Extension, Json, Router,
    extract::{OriginalUri, Path, Request, State},
    http::{HeaderMap, HeaderValue, Method, StatusCode, Uri, header},
    middleware,
    middleware::Next,
    response::{IntoResponse, Response},
    routing::{any, get},
};
use modhost_common::{
    error::{Code, Result},
    util::token::hash,
};
use modhost_engine::{
    engine::Engine,
    http::{HttpApp, shows_user_token},
};

use super::{
    PathParams, assets, bases, documents, documents::Document, file_of_mod, for_frames, guarded, not_found,
};
use crate::slots::{self, Panel, Place};

/// Another site's page cannot send it with the user's cookies.
const SLOT_HEADER: &str = "modhost-slot";
/// The user for whom a panel was opened, so that it never writes one user's text into another's data.
const VIEWER_HEADER: &str = "modhost-viewer";
/// It loads as a module and as a classic script.
const LOADER: &str = "import(\"./slots/assets/application/element.js\");\n";

pub fn router(engine: Engine) -> Router {
    let files = Router::new()
        .route("/slots.js", get(async || for_frames("text/javascript; charset=utf-8", LOADER)))
        .route("/slots/assets/{*file}", get(asset))
        .route("/slots/holders/{id}/{key}", get(holder))
        .route("/slots/frames/{id}/{key}", get(frame))
        .route("/slots/files/{id}/{key}/{*file}", get(ui_file))
        .route_layer(middleware::map_response(async |response| guarded(response)));
    Router::new()
        .route("/slots/panels/{key}", any(panels))
        .route("/slots/routes/{*file}", any(route))
        .route_layer(middleware::from_fn(from_a_slot))
        .merge(files)
        .route_layer(middleware::from_fn_with_state(engine.clone(), check_host))
        .with_state(engine)
}

async fn check_host(State(engine): State<Engine>, request: Request, next: Next) -> Result<Response> {
    engine.origin_policy().check_host_for_route(request.headers())?;
    Ok(next.run(request).await)
}

/// A page of another origin may call with a user's token, and never with cookies.
async fn from_a_slot(request: Request, next: Next) -> Response {
    let headers = request.headers();
    let asked =
        headers.get(header::ACCESS_CONTROL_REQUEST_HEADERS).filter(|_| request.method() == Method::OPTIONS);
    let asks_for_token =
        asked.is_some_and(|names| names.to_str().is_ok_and(|names| names.contains("authorization")));
    let is_open = asks_for_token || shows_user_token(headers);
    let mut response = if asks_for_token {
        let allowed = [
            (header::ACCESS_CONTROL_ALLOW_HEADERS, "authorization, *"),
            (header::ACCESS_CONTROL_ALLOW_METHODS, "*"),
            (header::ACCESS_CONTROL_MAX_AGE, "3600"),
        ];
        (StatusCode::NO_CONTENT, allowed).into_response()
    } else if headers.contains_key(SLOT_HEADER) {
        next.run(request).await
    } else {
        Code::Forbidden
            .because("this is for `<modhost-slot>` alone")
            .fix("call mods' routes under /api/mods/<id>/")
            .into_response()
    };
    let headers = response.headers_mut();
    headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    for name in [header::ACCESS_CONTROL_ALLOW_ORIGIN, header::ACCESS_CONTROL_EXPOSE_HEADERS] {
        headers.remove(&name);
        headers.extend(is_open.then(|| (name, HeaderValue::from_static("*"))));
    }
    response
}

async fn panels(
    State(engine): State<Engine>,
    Extension(app): Extension<HttpApp>,
    Path(PathParams { key: slot, .. }): Path<PathParams>,
    request: Request,
) -> Result<Json<Vec<Panel>>> {
    let signed_out =
        || Code::Unauthenticated.because("no user is signed in").fix("sign in, or give the slot a `token`");
    let user = app.user_of(&request.into_parts().0).await.ok_or_else(signed_out)?;
    Ok(Json(slots::panels(&engine, &slot, &hash(user.id()))?))
}

async fn route(Extension(app): Extension<HttpApp>, mut request: Request) -> Result<Response> {
    let asked = request.uri().path_and_query().map_or("", |both| both.as_str());
    *request.uri_mut() =
        asked.replacen("/slots/routes/", "/api/mods/", 1).parse().map_err(|_| not_found())?;
    let viewer = request.headers().get(VIEWER_HEADER).cloned();
    Ok(app.call_as_user(request, |user| viewer.is_none_or(|viewer| viewer == hash(user.id()))).await)
}

async fn asset(at: Path<PathParams>, headers: HeaderMap) -> Result<Response> {
    if assets::is_for_slots(&at.file) { super::asset(at, headers).await } else { Err(not_found()) }
}

async fn holder(
    State(engine): State<Engine>,
    Path(PathParams { id, key, .. }): Path<PathParams>,
    original: OriginalUri,
    uri: Uri,
    headers: HeaderMap,
) -> Result<Document> {
    slots::opened_by(&engine, Place::Application, &id, &key).await.ok_or_else(not_found)?;
    Ok(documents::holder(&bases(&engine.origin_policy(), &original, &uri, &headers), &id, &key))
}

async fn frame(
    engine: State<Engine>,
    at: Path<PathParams>,
    original: OriginalUri,
    uri: Uri,
    headers: HeaderMap,
) -> Result<Document> {
    slots::opened_by(&engine, Place::Application, &at.id, &at.key).await.ok_or_else(not_found)?;
    Ok(documents::frame(
        &bases(&engine.origin_policy(), &original, &uri, &headers),
        Place::Application,
        &at.id,
        &at.key,
    ))
}

async fn ui_file(State(engine): State<Engine>, Path(at): Path<PathParams>) -> Result<Response> {
    file_of_mod(&engine, Place::Application, &at).await
}
