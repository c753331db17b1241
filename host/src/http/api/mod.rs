//! `/api/v1`: the operator's verbs over HTTP. Each handler also describes itself for the OpenAPI document.

mod extract;
mod mod_document;
mod mods;
mod tools;
mod values;
mod watch;

use std::sync::LazyLock;

use axum::{
    Json, Router,
    extract::Request,
    middleware::{self, Next},
    response::Response,
    routing::get,
};
use utoipa::{
    OpenApi,
    openapi::{
        self, Content, Ref, ResponseBuilder,
        security::{Http, HttpAuthScheme, SecurityScheme},
    },
};
use utoipa_axum::{router::OpenApiRouter, routes};

use super::{App, ErrorBody};
use crate::error::Result;

#[derive(OpenApi)]
#[openapi(
    info(title = "modhost operator API", description = "All that the modhost command line can do."),
    components(schemas(ErrorBody, crate::supervisor::Event)),
    security(("operatorToken" = []))
)]
struct Description;

pub(super) fn router() -> Router<App> {
    static DOCUMENT: LazyLock<openapi::OpenApi> = LazyLock::new(document);

    Router::from(described_routes()).route("/api/v1/openapi.json", get(async || Json(&*DOCUMENT)))
}

fn described_routes() -> OpenApiRouter<App> {
    OpenApiRouter::with_openapi(Description::openapi())
        .routes(routes!(mods::list, mods::install))
        .routes(routes!(mods::show, mods::uninstall))
        .routes(routes!(mods::enable))
        .routes(routes!(mods::disable))
        .routes(routes!(mods::restart))
        .routes(routes!(mods::rollback))
        .routes(routes!(mods::reload))
        .routes(routes!(values::list_settings))
        .routes(routes!(values::get_setting, values::set_setting, values::unset_setting))
        .routes(routes!(values::list_secrets))
        .routes(routes!(values::set_secret, values::clear_secret))
        .routes(routes!(values::rotate_key))
        .route_layer(middleware::from_fn(run_to_the_end))
        .routes(routes!(mod_document::mod_document))
        .routes(routes!(tools::list_tools))
        .routes(routes!(tools::call_tool))
        .routes(routes!(watch::logs))
        .routes(routes!(watch::crashes))
        .routes(routes!(watch::events))
        .routes(routes!(watch::doctor))
}

/// A client that leaves must not stop a verb halfway.
async fn run_to_the_end(request: Request, next: Next) -> Result<Response> {
    Ok(tokio::spawn(next.run(request)).await?)
}

fn document() -> openapi::OpenApi {
    let mut document = described_routes().into_openapi();
    let bearer = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    document.components.get_or_insert_default().add_security_scheme("operatorToken", bearer);
    let error = Content::new(Some(Ref::from_schema_name("ErrorBody")));
    let error =
        ResponseBuilder::new().description("What went wrong").content("application/json", error).build();
    for path in document.paths.paths.values_mut() {
        for operation in
            [&mut path.get, &mut path.post, &mut path.put, &mut path.delete].into_iter().flatten()
        {
            operation.responses.responses.insert("default".into(), error.clone().into());
        }
    }
    document
}
