//! The OpenAPI document of the operator API, from the verbs' declarations.

use std::sync::Arc;

use modhost_common::error::ErrorBody;
use utoipa::{
    PartialSchema,
    openapi::{
        self, ComponentsBuilder, Content, InfoBuilder, License, OpenApi, OpenApiBuilder, Paths, Required,
        ResponseBuilder,
        extensions::Extensions,
        path::{Operation, OperationBuilder, ParameterBuilder, ParameterIn},
        security::{Http, HttpAuthScheme, SecurityRequirement, SecurityScheme},
    },
};

use crate::engine::verb::{HttpMethod, Route, Schemas, schema_of};

const SCHEME: &str = "operatorToken";

pub(super) fn of(routes: &[Arc<Route>]) -> OpenApi {
    let mut paths = Paths::new();
    let mut schemas = Schemas::new();
    for route in routes {
        let method = match route.declaration.method {
            HttpMethod::Get => openapi::HttpMethod::Get,
            HttpMethod::Post => openapi::HttpMethod::Post,
            HttpMethod::Put => openapi::HttpMethod::Put,
            HttpMethod::Delete => openapi::HttpMethod::Delete,
        };
        paths.add_path_operation(
            format!("/api/v1/{}", route.declaration.path),
            vec![method],
            operation(route, &mut schemas),
        );
    }
    let components = ComponentsBuilder::new()
        .schemas_from_iter(schemas)
        .security_scheme(SCHEME, SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer)));
    let info = InfoBuilder::new()
        .title("modhost operator API")
        .version(env!("CARGO_PKG_VERSION"))
        .license(Some(License::new(env!("CARGO_PKG_LICENSE"))))
        .description(Some("All that the modhost command line and console can do."));
    OpenApiBuilder::new()
        .info(info)
        .paths(paths)
        .components(Some(components.build()))
        .security(Some([SecurityRequirement::new(SCHEME, [""; 0])]))
        .build()
}

fn operation(route: &Route, schemas: &mut Schemas) -> Operation {
    let verb = &route.declaration;
    let in_path = verb.parameters().map(|name| {
        ParameterBuilder::new()
            .name(name)
            .parameter_in(ParameterIn::Path)
            .required(Required::True)
            .description(describe_parameter(name))
            .schema(Some(String::schema()))
            .build()
    });
    let mut answer = ResponseBuilder::new().description(verb.answer_description);
    if let Some(schema) = verb.answer {
        answer = answer.content("application/json", Content::new(Some(schema(schemas))));
    }
    if let Some((media_type, schema)) = verb.stream {
        answer = answer.content(media_type, Content::new(schema.map(|schema| schema(schemas))));
    }
    let error = Content::new(Some(schema_of::<ErrorBody>(schemas)));
    let parameters: Vec<_> = in_path.chain((route.describe_query)()).collect();
    OperationBuilder::new()
        .operation_id(Some(verb.name))
        .summary(Some(verb.summary))
        .description(verb.description)
        .extensions(verb.least_role.map(|role| Extensions::from_iter([("x-least-role", role.name())])))
        .parameters(Some(parameters).filter(|all| !all.is_empty()))
        .request_body((route.describe_body)(schemas))
        .response("200", answer)
        .response(
            "default",
            ResponseBuilder::new().description("What went wrong").content("application/json", error),
        )
        .build()
}

/// A path's parameter has one name in all verbs.
fn describe_parameter(name: &str) -> Option<String> {
    match name {
        "id" => Some("The mod's id.".into()),
        "agent" | "approval" | "connection" | "job" | "prompt" | "skill" => Some(format!("The {name}'s id.")),
        "session" => Some("Names the conversation among that agent's.".into()),
        _ => None,
    }
}
