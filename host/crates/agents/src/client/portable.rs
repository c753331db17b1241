//! Tells whether every client can compile a tool's output schema. The official TypeScript client compiles all of them as
//! it lists the tools, and fails the whole list for one.

use serde_json::Value;

/// The parser of patterns recurses for each group.
const MAX_GROUPS: usize = 64;

/// Only keywords that are known to be safe pass. The schema must need no mending.
pub(super) fn is_portable(schema: &Value) -> bool {
    let Some(keywords) = schema.as_object() else { return schema.is_boolean() };
    let each_member =
        |value: &Value| value.as_object().is_some_and(|members| members.values().all(is_portable));
    keywords.iter().all(|(keyword, value)| match keyword.as_str() {
        "properties" | "$defs" | "definitions" | "dependentSchemas" => each_member(value),
        "patternProperties" => {
            each_member(value)
                && value.as_object().into_iter().flatten().all(|(pattern, _)| compiles(pattern))
        }
        "allOf" | "anyOf" | "oneOf" | "prefixItems" | "items" if let Some(schemas) = value.as_array() => {
            schemas.iter().all(is_portable)
        }
        "additionalItems"
        | "additionalProperties"
        | "contains"
        | "else"
        | "if"
        | "items"
        | "not"
        | "propertyNames"
        | "then"
        | "unevaluatedProperties" => is_portable(value),
        "$ref" => value.as_str().is_some_and(|target| target == "#" || target.starts_with("#/")),
        "pattern" => value.as_str().is_some_and(compiles),
        "enum" => value.as_array().is_some_and(|choices| !choices.is_empty()),
        "nullable" => *value == true && keywords.contains_key("type"),
        "deprecated" | "readOnly" | "uniqueItems" | "writeOnly" => value.is_boolean(),
        "maxProperties" | "minProperties" => value.is_number(),
        "$comment" | "$schema" | "const" | "contentEncoding" | "contentMediaType" | "default"
        | "description" | "discriminator" | "example" | "examples" | "exclusiveMaximum"
        | "exclusiveMinimum" | "format" | "maxItems" | "maxLength" | "maximum" | "minItems" | "minLength"
        | "minimum" | "multipleOf" | "required" | "title" | "type" => true,
        other => other.starts_with("x-"),
    })
}

/// As JavaScript compiles it, in Unicode mode.
fn compiles(pattern: &str) -> bool {
    pattern.len() <= 4096
        && pattern.matches('(').count() <= MAX_GROUPS
        && regress::Regex::with_flags(pattern, "u").is_ok()
}
