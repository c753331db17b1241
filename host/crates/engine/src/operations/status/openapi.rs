//! An OpenAPI document for one mod's routes, from its registrations.

use modhost_common::error::Result;
use modhost_protocol::{
    registrations::{Access, Route},
    routes::{ANY_METHOD, parameter_names},
};
use serde_json::{Map, Value, json};

use super::Status;
use crate::engine::Engine;

pub async fn document_of(engine: &Engine, id: &str) -> Result<Value> {
    let Status { id, name, version, description, routes, .. } = super::of(engine, id).await?;
    let mut paths = json!({});
    let mut schemas = Map::new();
    for (index, route) in routes.iter().enumerate().filter(|(_, route)| route.method != ANY_METHOD) {
        paths[template(&route.path)][route.method.to_lowercase()] = operation(route, index, &mut schemas);
    }
    let text = json!({"type": "string"});
    let error = json!({"type": "object", "properties": {"code": text, "message": text, "hint": {"type": ["string", "null"]}}});
    schemas.insert(
        "Error".into(),
        json!({"type": "object", "properties": {"error": error}, "required": ["error"]}),
    );
    let host = engine.public_url().unwrap_or_default();
    Ok(json!({
        "openapi": "3.1.0",
        "info": {"title": name, "version": version.unwrap_or_default(), "description": description.unwrap_or_default()},
        "servers": [{"url": format!("{host}/api/mods/{id}")}],
        "security": [{"token": []}],
        "paths": paths,
        "components": {"schemas": schemas, "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}},
    }))
}

/// Writes every parameter as `{name}`. OpenAPI has no other syntax, not even for the rest of a path.
fn template(path: &str) -> String {
    let segment =
        |segment| parameter_names(segment).next().map_or(segment.into(), |name| format!("{{{name}}}"));
    path.split('/').map(segment).collect::<Vec<_>>().join("/")
}

fn operation(route: &Route, index: usize, shared: &mut Map<String, Value>) -> Value {
    let mut schema = |part: &str, schema: &Option<Value>| {
        Some(rooted(schema.clone()?, &format!("Route{index}{part}"), shared))
    };
    let path = schema("Path", &route.path_schema);
    let query = schema("Query", &route.query_schema);
    let in_path = parameter_names(&route.path).enumerate().map(|(position, name)| {
        let schema = path.as_ref().and_then(|all| match all["type"].as_str() {
            Some("object") => all["properties"].get(name),
            Some("array") => all["prefixItems"].get(position),
            _ => Some(all),
        });
        parameter(name, "path", true, schema.unwrap_or(&json!({"type": "string"})))
    });
    let in_query = query.iter().flat_map(|all| {
        let is_required =
            |name: &str| all["required"].as_array().is_some_and(|names| names.iter().any(|n| n == name));
        all["properties"]
            .as_object()
            .into_iter()
            .flatten()
            .map(move |(name, schema)| parameter(name, "query", is_required(name), schema))
    });
    let as_json = |schema| json!({"application/json": {"schema": schema}});
    let error = json!({"description": "What went wrong", "content": as_json(json!({"$ref": "#/components/schemas/Error"}))});
    let mut operation = json!({
        "parameters": in_path.chain(in_query).collect::<Vec<_>>(),
        "responses": {"2XX": {"description": "The mod's answer"}, "default": error},
    });
    if let Some(answer) = schema("Response", &route.response_schema) {
        operation["responses"]["2XX"]["content"] = as_json(answer);
    }
    if let Some(body) = schema("Body", &route.body_schema) {
        operation["requestBody"] = json!({"required": true, "content": as_json(body)});
    } else if route.raw_body {
        operation["requestBody"] = json!({"content": {"*/*": {}}});
    }
    if let Some(summary) = &route.summary {
        operation["summary"] = json!(summary);
    }
    if route.access == Access::Public {
        operation["security"] = json!([]);
    }
    operation
}

fn parameter(name: &str, place: &str, is_required: bool, schema: &Value) -> Value {
    let mut parameter = json!({"name": name, "in": place, "required": is_required, "schema": schema});
    if let Some(description) = schema.get("description") {
        parameter["description"] = description.clone();
    }
    parameter
}

/// Inside the document, `#` means the whole document. So a schema that refers to itself is copied to `shared` under
/// `name`, and its references are pointed there.
fn rooted(mut schema: Value, name: &str, shared: &mut Map<String, Value>) -> Value {
    let mut parts = vec![&mut schema];
    let mut has_references = false;
    while let Some(part) = parts.pop() {
        if let Some(Value::String(reference)) =
            part.get_mut("$ref").filter(|to| to.as_str().is_some_and(|to| to.starts_with('#')))
        {
            reference.insert_str(1, &format!("/components/schemas/{name}"));
            has_references = true;
        }
        match part {
            Value::Object(fields) => parts.extend(fields.values_mut()),
            Value::Array(items) => parts.extend(items),
            _ => {}
        }
    }
    shared.extend(has_references.then(|| (name.into(), schema.clone())));
    schema
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_recursive_schema_refers_to_its_own_copy() {
        let tree = json!({"items": {"$ref": "#"}, "not": {"$ref": "#/items"}});
        let mut shared = Map::new();
        let moved = rooted(tree, "Tree", &mut shared);
        assert_eq!(
            [&moved["items"]["$ref"], &moved["not"]["$ref"]],
            ["#/components/schemas/Tree", "#/components/schemas/Tree/items"]
        );
        assert_eq!(shared["Tree"], moved);
        assert_eq!(template("/a/:b/{*c}"), "/a/{b}/{c}");
    }
}
