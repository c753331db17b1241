//! Serves the console's page, and the sandboxed frames in which mods' own pages run. The page itself is a client of
//! the operator API, and its sources are in `assets/`.

pub(crate) mod application;
mod assets;
mod documents;

use axum::{
    Router,
    extract::{OriginalUri, Path, Request, State},
    http::{HeaderMap, HeaderValue, StatusCode, Uri, header},
    middleware,
    middleware::Next,
    response::{Html, IntoResponse, Redirect, Response},
    routing::get,
};
use modhost_common::{
    error::{Code, Error, Result},
    net::OriginPolicy,
};
use modhost_engine::engine::Engine;
use serde::Deserialize;

use self::documents::Document;
use crate::slots::{self, Place};

/// Extracted by name, because an embedding application may nest the router below parameters of its own.
#[derive(Deserialize)]
struct PathParams {
    #[serde(default)]
    id: String,
    #[serde(default)]
    key: String,
    #[serde(default)]
    file: String,
}

pub fn router(engine: Engine) -> Router {
    Router::new()
        .route("/", get(top))
        .route("/console", get(page))
        .route("/console/", get(async || Redirect::temporary("../console")))
        .route("/console/assets/{*file}", get(asset))
        .route("/console/frames/{id}/{key}", get(frame))
        .route("/console/files/{id}/{key}/{*file}", get(ui_file))
        .route_layer(middleware::from_fn_with_state(engine.clone(), guard))
        .with_state(engine)
}

async fn guard(State(engine): State<Engine>, request: Request, next: Next) -> Result<Response> {
    engine.origin_policy().check_host(request.headers())?;
    Ok(guarded(next.run(request).await))
}

fn guarded(mut response: Response) -> Response {
    let headers = response.headers_mut();
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    headers.insert(header::REFERRER_POLICY, HeaderValue::from_static("no-referrer"));
    headers.entry(header::CACHE_CONTROL).or_insert(HeaderValue::from_static("no-cache"));
    // An SVG file that is opened by itself could otherwise run scripts as the console.
    headers.entry(header::CONTENT_SECURITY_POLICY).or_insert(HeaderValue::from_static("sandbox"));
    response
}

/// A nested router's top has no final slash, so the page's relative URLs would lead out of it.
async fn top(state: State<Engine>, original: OriginalUri, uri: Uri, headers: HeaderMap) -> Response {
    match original.path().rsplit('/').next() {
        Some(folder) if !folder.is_empty() => {
            Redirect::temporary(&format!("./{folder}/console")).into_response()
        }
        _ => page(state, original, uri, headers).await,
    }
}

async fn page(State(engine): State<Engine>, original: OriginalUri, uri: Uri, headers: HeaderMap) -> Response {
    let document = documents::console(&bases(&engine.origin_policy(), &original, &uri, &headers));
    ([("cross-origin-opener-policy", "same-origin")], document).into_response()
}

async fn frame(
    State(engine): State<Engine>,
    Path(PathParams { id, key, .. }): Path<PathParams>,
    original: OriginalUri,
    uri: Uri,
    headers: HeaderMap,
) -> Result<Document> {
    slots::opened_by(&engine, Place::Console, &id, &key).await.ok_or_else(not_found)?;
    Ok(documents::frame(
        &bases(&engine.origin_policy(), &original, &uri, &headers),
        Place::Console,
        &id,
        &key,
    ))
}

async fn asset(Path(PathParams { file, .. }): Path<PathParams>, headers: HeaderMap) -> Result<Response> {
    let asset = assets::named(&file).ok_or_else(not_found)?;
    let tag = format!("\"{}\"", asset.hash);
    let is_cached = headers.get(header::IF_NONE_MATCH).is_some_and(|known| *known == tag);
    let (status, text) =
        if is_cached { (StatusCode::NOT_MODIFIED, "") } else { (StatusCode::OK, asset.text) };
    Ok((status, [(header::ETAG, tag)], for_frames(asset.content_type, text)).into_response())
}

async fn ui_file(State(engine): State<Engine>, Path(at): Path<PathParams>) -> Result<Response> {
    file_of_mod(&engine, Place::Console, &at).await
}

async fn file_of_mod(engine: &Engine, place: Place, at: &PathParams) -> Result<Response> {
    let (content_type, bytes) =
        slots::ui_file(engine, place, &at.id, &at.key, &at.file).await.ok_or_else(not_found)?;
    let cache_forever = [(header::CACHE_CONTROL, "private, max-age=31536000, immutable")];
    Ok((cache_forever, for_frames(content_type, bytes)).into_response())
}

/// Allows any origin. A sandboxed frame has an opaque origin, so all its requests for modules are cross-origin.
fn for_frames(content_type: &'static str, body: impl IntoResponse) -> impl IntoResponse {
    ([(header::CONTENT_TYPE, content_type), (header::ACCESS_CONTROL_ALLOW_ORIGIN, "*")], body)
}

fn not_found() -> Error {
    Code::RouteNotFound.because("there is no such file").fix("load the page again")
}

/// The base URLs, without a scheme, under which the browser may know the host: from this request and from the
/// configuration.
fn bases(
    origin_policy: &OriginPolicy,
    OriginalUri(original): &OriginalUri,
    uri: &Uri,
    headers: &HeaderMap,
) -> Vec<String> {
    let prefix = original.path().strip_suffix(uri.path()).unwrap_or_default();
    let host = headers.get(header::HOST).and_then(|host| host.to_str().ok());
    let asked = host
        .or(original.authority().map(|authority| authority.as_str()))
        .map(|host| format!("{host}{prefix}"));
    let configured = origin_policy.url.split_once("://").map(|(_, rest)| rest.to_owned());
    let listed = origin_policy.listed_authorities().map(|authority| format!("{authority}{prefix}"));
    let mut bases: Vec<_> = asked.into_iter().chain(configured).chain(listed).collect();
    bases.dedup();
    bases
}

impl IntoResponse for Document {
    fn into_response(self) -> Response {
        ([(header::CONTENT_SECURITY_POLICY, self.policy)], Html(self.html)).into_response()
    }
}
