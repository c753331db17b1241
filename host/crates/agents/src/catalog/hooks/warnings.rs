//! Puts hooks' warnings into a tool's result, where every client shows them to its model.
//!
//! Some clients read only `structuredContent` when there is any, and most check it against the tool's `outputSchema`.
//! So the warnings are a field of it too, and each listed schema allows that field. It does so even while no mod has
//! a hook, because clients keep the schemas that they have read.

use bytes::Bytes;
use modhost_common::{error::Error, json::Fields};
use modhost_protocol::peer::Fault;
use serde_json::{
    Value, json,
    value::{RawValue, to_raw_value},
};

const FIELD: &str = "modhostWarnings";
/// Schema keywords that refuse a field unless `properties` names it.
const CLOSING: [&str; 2] = ["additionalProperties", "unevaluatedProperties"];
/// Schema keywords that may refuse a field even if `properties` names it.
const INDIRECT: [&str; 15] = [
    "$dynamicRef",
    "$recursiveRef",
    "$ref",
    "allOf",
    "anyOf",
    "const",
    "dependencies",
    "dependentSchemas",
    "enum",
    "if",
    "maxProperties",
    "not",
    "oneOf",
    "patternProperties",
    "propertyNames",
];

pub(super) fn add_to_result(result: Bytes, warnings: &[String]) -> Bytes {
    let Some(mut result) = Fields::parse(&result).map(crate::wire::to_mcp_result) else { return result };
    let mut content: Vec<Box<RawValue>> = result.get("content").unwrap_or_default();
    content.extend(warnings.iter().flat_map(|text| to_raw_value(&json!({"type": "text", "text": text}))));
    result.set("content", &content);
    if let Some(value) = result.raw("structuredContent") {
        let object = Fields::parse(value.get()).unwrap_or_else(|| Fields::default().with("result", value));
        // The server may be another modhost, with warnings of its own.
        let earlier: Vec<String> = object.get(FIELD).unwrap_or_default();
        result.set("structuredContent", &object.with(FIELD, &[&earlier, warnings].concat()));
    }
    result.to_bytes()
}

pub(super) fn add_to_error(mut error: Error, warnings: &[String]) -> Error {
    let text = format!("\n\n{}", warnings.join("\n\n"));
    error.hint.as_mut().unwrap_or(&mut error.message).push_str(&text);
    if let Some(fault) = error.fault.as_deref_mut() {
        *fault = Fault::owned(fault.code(), format!("{}{text}", fault.message()), fault.data());
    }
    error
}

/// Widens the tool's `outputSchema` to accept a result with warnings, unless it already does.
pub fn allow_in_output(tool: Fields) -> Fields {
    let Some(schema) = tool.get::<Fields>("outputSchema") else { return tool };
    if schema.get("type") != Some("object") || INDIRECT.iter().any(|keyword| schema.has(keyword)) {
        return tool.with("outputSchema", &or_with_warnings(json!(schema)));
    }
    if CLOSING.iter().all(|keyword| !schema.has(keyword) || schema.get(keyword) == Some(true)) {
        return tool;
    }
    let list = json!({"type": "array", "items": {"type": "string"}});
    let properties = schema.object("properties").with(FIELD, &list);
    tool.with("outputSchema", &schema.with("properties", &properties))
}

/// A schema for what fits `schema`, and for any object that has warnings.
fn or_with_warnings(mut schema: Value) -> Value {
    let mut either = json!({});
    if schema["type"] == "object" {
        either["type"] = "object".into();
    }
    if let Some(dialect) = schema.as_object_mut().and_then(|keywords| keywords.remove("$schema")) {
        either["$schema"] = dialect;
    }
    move_references(&mut schema);
    either["anyOf"] = json!([schema, {"type": "object", "required": [FIELD]}]);
    either
}

/// Rewrites local `$ref`s for a schema that moves to `anyOf/0`. Those below an `$id` are relative to it, and need no
/// change.
fn move_references(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(move_references),
        Value::Object(fields) if !fields.get("$id").is_some_and(Value::is_string) => {
            if let Some(Value::String(target)) = fields.get_mut("$ref")
                && (target == "#" || target.starts_with("#/"))
            {
                target.insert_str(1, "/anyOf/0");
            }
            fields.values_mut().for_each(move_references);
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn listed(schema: &Value) -> Value {
        allow_in_output(Fields::default().with("outputSchema", schema)).get("outputSchema").unwrap()
    }

    #[test]
    fn a_result_with_warnings_fits_the_listed_schema_and_a_wrong_one_still_does_not() {
        let closed = json!({"type": "object", "properties": {"n": {"type": "integer"}}, "additionalProperties": false});
        let draft_7 = "http://json-schema.org/draft-07/schema#";
        let objects = [
            closed.clone(),
            json!({"type": "object", "additionalProperties": {"type": "integer"}}),
            json!({"type": "object", "properties": closed["properties"], "unevaluatedProperties": false}),
            json!({"type": "object", "properties": closed["properties"], "maxProperties": 1}),
            json!({"type": "object", "oneOf": [closed, {"required": ["other"]}]}),
            json!({"type": "object", "$ref": "#/$defs/it", "$defs": {"it": closed}}),
            json!({"$schema": draft_7, "type": "object", "$ref": "#/definitions/it", "definitions": {"it": closed}}),
            json!({"$id": "urn:it", "type": "object", "allOf": [{"$ref": "#/$defs/it"}], "$defs": {"it": closed}}),
        ];
        let of_objects = objects.map(|schema| (schema, json!({"n": 1}), json!({"n": "one"})));
        let of_list = (json!({"type": "array", "items": {"type": "integer"}}), json!([1]), json!(["one"]));
        for (schema, right, wrong) in of_objects.into_iter().chain([of_list]) {
            let result = json!({"structuredContent": right}).to_string();
            let warned: Value =
                serde_json::from_slice(&add_to_result(result.into(), &["Careful".into()])).unwrap();
            let warned = &warned["structuredContent"];
            let data = if right.is_object() { json!({"n": warned["n"]}) } else { warned["result"].clone() };
            assert_eq!([&data, &warned[FIELD]], [&right, &json!(["Careful"])]);
            let validator = jsonschema::validator_for(&listed(&schema)).unwrap();
            assert_eq!(
                [&right, warned, &wrong].map(|it| validator.is_valid(it)),
                [true, true, false],
                "{schema}"
            );
            assert_eq!(listed(&schema)["type"] == "object", schema["type"] == "object");
        }
    }

    #[test]
    fn an_open_schema_is_listed_as_it_is() {
        let open = json!({"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]});
        assert_eq!(listed(&open), open);
    }
}
