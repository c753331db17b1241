//! `/api/v1`: the operator's verbs over HTTP. Each handler also describes itself for the OpenAPI document.

mod agents;
mod audit;
mod console;
mod extract;
mod mod_document;
mod mods;
mod packages;
mod progress;
mod servers;
mod skills;
mod tools;
mod values;
mod watch;

use std::sync::LazyLock;

pub use agents::Profile;
pub use audit::AuditTrail;
use axum::{Json, Router, middleware, routing::get};
pub use console::SignedOut;
pub use servers::BrowserUrl;
pub use skills::SkillChange;
use utoipa::{
    OpenApi,
    openapi::{
        self, Content, Ref, ResponseBuilder,
        security::{Http, HttpAuthScheme, SecurityScheme},
    },
};
use utoipa_axum::{router::OpenApiRouter, routes};

use super::{App, ErrorBody};

#[derive(OpenApi)]
#[openapi(
    info(title = "modhost operator API", description = "All that the modhost command line and console can do."),
    components(schemas(ErrorBody, crate::supervisor::Event)),
    security(("operatorToken" = []))
)]
struct Description;

pub(super) fn router(app: &App) -> Router<App> {
    static DOCUMENT: LazyLock<openapi::OpenApi> = LazyLock::new(document);

    let changing = Router::from(changing_routes())
        .route_layer(middleware::from_fn_with_state(App::clone(app), audit::record_change))
        .route_layer(middleware::from_fn(progress::run_to_the_end));
    changing.merge(other_routes()).route("/api/v1/openapi.json", get(async || Json(&*DOCUMENT)))
}

/// Those that check a credential of their own.
pub(super) fn open_routes() -> OpenApiRouter<App> {
    OpenApiRouter::new().routes(routes!(console::sign_in))
}

fn changing_routes() -> OpenApiRouter<App> {
    OpenApiRouter::new()
        .routes(routes!(mods::list, packages::install))
        .routes(routes!(packages::upload))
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
        .routes(routes!(servers::connect))
        .routes(routes!(servers::begin_login, servers::finish_login))
        .routes(routes!(agents::list_agents, agents::add_agent))
        .routes(routes!(agents::show_agent, agents::remove_agent))
        .routes(routes!(agents::rotate_token))
        .routes(routes!(agents::grant))
        .routes(routes!(agents::revoke))
        .routes(routes!(agents::set_profile_document))
        .routes(routes!(skills::show_skill, skills::store_skill, skills::remove_skill))
        .routes(routes!(skills::label_skill))
        .routes(routes!(skills::assign_skill, skills::unassign_skill))
        .routes(routes!(console::new_link))
        .routes(routes!(console::sign_out))
        .routes(routes!(console::sign_all_out))
}

fn other_routes() -> OpenApiRouter<App> {
    OpenApiRouter::with_openapi(Description::openapi())
        .routes(routes!(packages::latest))
        .routes(routes!(agents::profile))
        .routes(routes!(skills::list_skills))
        .routes(routes!(audit::audit))
        .routes(routes!(mod_document::mod_document))
        .routes(routes!(tools::list_tools))
        .routes(routes!(tools::call_tool))
        .routes(routes!(watch::logs))
        .routes(routes!(watch::crashes))
        .routes(routes!(watch::timeline))
        .routes(routes!(watch::activity))
        .routes(routes!(watch::events))
        .routes(routes!(watch::changes))
        .routes(routes!(console::pages))
        .routes(routes!(watch::doctor))
}

fn document() -> openapi::OpenApi {
    let mut document = other_routes().merge(changing_routes()).merge(open_routes()).into_openapi();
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
