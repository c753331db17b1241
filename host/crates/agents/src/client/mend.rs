//! Mends the items of a server's lists. A client or a model provider refuses a whole list for one bad item, and at the
//! gateway that list holds every mod's.

use modhost_common::json::Fields;
use modhost_protocol::text::excerpt;
use serde_json::{Map, Value, json};

use super::{Inventory, portable::is_portable};

const TYPES: [&str; 7] = ["array", "boolean", "integer", "null", "number", "object", "string"];
/// What programming languages call them.
const OTHER_TYPE_NAMES: [(&str, &str); 7] = [
    ("bool", "boolean"),
    ("dict", "object"),
    ("double", "number"),
    ("float", "number"),
    ("int", "integer"),
    ("list", "array"),
    ("str", "string"),
];

/// Returns a sentence for each item that it has changed. The others keep their text.
pub(super) fn inventory(
    Inventory { tools, prompts, resources, templates, .. }: &mut Inventory,
) -> Vec<String> {
    let lists = [
        ("tool", "name", tools),
        ("prompt", "name", prompts),
        ("resource", "uri", resources),
        ("template", "uriTemplate", templates),
    ];
    let mut faults = Vec::new();
    for (kind, key, items) in lists {
        for item in items {
            let name = item.text(key).unwrap_or_default();
            let mended = mend_item(item, &name);
            if !mended.is_empty() {
                let (name, fields) = (excerpt(&name), mended.join("`, `"));
                faults.push(format!(
                    "strict clients would refuse its {kind} `{name}`, so `{fields}` was mended or left out"
                ));
            }
        }
    }
    faults
}

/// Returns the names of the fields that it has changed.
fn mend_item(item: &mut Fields, name: &str) -> Vec<&'static str> {
    type Mend = fn(&mut Value) -> bool;
    let rules: [(&str, Mend); 11] = [
        ("title", |value| value.is_string()),
        ("description", |value| value.is_string()),
        ("mimeType", |value| value.is_string()),
        ("size", |value| value.is_number()),
        ("_meta", |value| value.is_object()),
        ("annotations", mend_details),
        ("execution", mend_details),
        ("icons", |icons| mend_each(icons, "src")),
        ("arguments", |arguments| mend_each(arguments, "name")),
        ("inputSchema", mend_top_schema),
        // A client refuses a result that does not fit it, so none is better than a guess.
        ("outputSchema", |schema| {
            let before = schema.clone();
            mend_top_schema(schema) && *schema == before && is_portable(schema)
        }),
    ];
    let mut mended = Vec::new();
    if let Some(whole) = without_half_characters(&item.to_bytes()).and_then(Fields::parse) {
        *item = whole;
        mended.push("half a character");
    }
    for (field, mend) in rules {
        let Some(raw) = item.even_if_null(field) else { continue };
        // What cannot be read is taken for `null`, which no field may be.
        let before = serde_json::from_str::<Value>(raw.get()).unwrap_or_default();
        let mut value = before.clone();
        if !mend(&mut value) {
            item.remove(field);
        } else if value != before {
            item.set(field, &value);
        } else {
            continue;
        }
        mended.push(field);
    }
    if item.text("name").is_none() {
        item.set("name", name);
        mended.push("name");
    }
    mended
}

/// Replaces each escape of a lone surrogate, which JavaScript writes for text that is cut through an emoji. `None` if
/// there is none.
fn without_half_characters(json: &[u8]) -> Option<Vec<u8>> {
    let unit_at = |at: usize| {
        let digits = json.get(at..at + 6)?.strip_prefix(b"\\u")?;
        u16::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()
    };
    let (mut whole, mut at) = (None, 0);
    while at < json.len() {
        at += match (json[at], unit_at(at)) {
            (_, Some(0xD800..=0xDBFF)) if matches!(unit_at(at + 6), Some(0xDC00..=0xDFFF)) => 12,
            (_, Some(0xD800..=0xDFFF)) => {
                whole.get_or_insert_with(|| json.to_vec())[at..at + 6].copy_from_slice(b"\\ufffd");
                6
            }
            (b'\\', _) => 2,
            _ => 1,
        };
    }
    whole
}

/// For a small object, such as a tool's annotations or a prompt's argument.
fn mend_details(details: &mut Value) -> bool {
    let fits = |name: &String, value: &mut Value| match name.as_str() {
        "title" | "description" | "mimeType" => value.is_string(),
        "lastModified" => value.as_str().is_some_and(is_rfc_3339),
        "required" | "readOnlyHint" | "destructiveHint" | "idempotentHint" | "openWorldHint" => {
            value.is_boolean()
        }
        "audience" => is_list_of(value, |role| role == "user" || role == "assistant"),
        "sizes" => is_list_of(value, Value::is_string),
        "priority" => value.as_f64().is_some_and(|priority| (0.0..=1.0).contains(&priority)),
        "taskSupport" => ["forbidden", "optional", "required"].iter().any(|known| value == known),
        "theme" => value == "light" || value == "dark",
        _ => true,
    };
    details.as_object_mut().map(|fields| fields.retain(fits)).is_some()
}

/// `jiff` alone would also take a space for the `T`, a time without seconds, and the name of a zone.
fn is_rfc_3339(time: &str) -> bool {
    let has = |at: usize, byte: u8| time.as_bytes().get(at) == Some(&byte);
    let has_offset = time.ends_with('Z') || has(time.len().saturating_sub(3), b':');
    has(10, b'T') && has(16, b':') && has_offset && time.parse::<jiff::Timestamp>().is_ok()
}

fn mend_each(items: &mut Value, key: &str) -> bool {
    items
        .as_array_mut()
        .map(|items| items.retain_mut(|item| mend_details(item) && item[key].is_string()))
        .is_some()
}

fn mend_top_schema(schema: &mut Value) -> bool {
    let whole = schema.clone();
    // MCP has an object for each property at the top, where JSON Schema also allows a boolean.
    let properties = schema.get_mut("properties").and_then(Value::as_object_mut).into_iter().flatten();
    for (_, property) in properties.filter(|(_, property)| property.is_boolean()) {
        *property = if *property == true { json!({}) } else { json!({"not": {}}) };
    }
    schema.is_object() && mend_schema(schema, &whole)
}

/// Leaves out each keyword whose value it cannot have. False if this is no schema at all.
fn mend_schema(schema: &mut Value, whole: &Value) -> bool {
    let Some(keywords) = schema.as_object_mut() else { return schema.is_boolean() };
    lift_required(keywords);
    let each = |schemas: &mut Vec<Value>| {
        schemas.retain_mut(|schema| mend_schema(schema, whole));
        !schemas.is_empty()
    };
    keywords.retain(|keyword, value| match keyword.as_str() {
        "type" => mend_type(value),
        "properties" | "patternProperties" | "$defs" | "definitions" | "dependentSchemas" => {
            let schemas = value.as_object_mut();
            let mend = |schema: &mut Value| {
                if !mend_schema(schema, whole) {
                    *schema = json!({});
                }
            };
            schemas.map(|schemas| schemas.values_mut().for_each(mend)).is_some()
        }
        "allOf" | "anyOf" | "oneOf" | "prefixItems" => value.as_array_mut().is_some_and(each),
        "items" if value.is_array() => value.as_array_mut().is_some_and(each),
        "items" | "additionalProperties" | "contains" | "else" | "if" | "not" | "propertyNames" | "then" => {
            mend_schema(value, whole)
        }
        "$ref" => value.as_str().is_some_and(|target| !is_dangling(target, whole)),
        "required" => is_list_of(value, Value::is_string),
        "enum" | "examples" => value.is_array(),
        "description" | "format" | "pattern" | "title" => value.is_string(),
        "exclusiveMaximum" | "exclusiveMinimum" | "maxItems" | "maxLength" | "maximum" | "minItems"
        | "minLength" | "minimum" | "multipleOf" => value.is_number(),
        _ => true,
    });
    true
}

/// A `required` that has slipped in among the properties goes back beside them.
fn lift_required(keywords: &mut Map<String, Value>) {
    let properties = keywords.get_mut("properties").and_then(Value::as_object_mut);
    let holder = properties.filter(|properties| properties.get("required").is_some_and(Value::is_array));
    if let Some(required) = holder.and_then(|properties| properties.remove("required")) {
        keywords.entry("required").or_insert(required);
    }
}

fn mend_type(value: &mut Value) -> bool {
    match value {
        Value::Array(names) => {
            !names.is_empty() && names.iter_mut().all(|name| name.is_string() && mend_type(name))
        }
        Value::String(name) => {
            name.make_ascii_lowercase();
            if let Some((_, usual)) = OTHER_TYPE_NAMES.iter().find(|(other, _)| other == name) {
                *name = (*usual).into();
            }
            TYPES.contains(&name.as_str())
        }
        _ => false,
    }
}

/// A pointer is followed. Any other reference needs an anchor or an id in the schema, since clients fetch nothing.
fn is_dangling(target: &str, whole: &Value) -> bool {
    match target.strip_prefix('#').filter(|pointer| pointer.is_empty() || pointer.starts_with('/')) {
        Some(pointer) => {
            whole.pointer(&percent_encoding::percent_decode_str(pointer).decode_utf8_lossy()).is_none()
        }
        None => !any_keyword(whole, &|keyword, _| keyword == "$id" || keyword == "$anchor"),
    }
}

fn any_keyword(schema: &Value, holds: &dyn Fn(&str, &Value) -> bool) -> bool {
    match schema {
        Value::Object(fields) => {
            fields.iter().any(|(name, value)| holds(name, value) || any_keyword(value, holds))
        }
        Value::Array(items) => items.iter().any(|item| any_keyword(item, holds)),
        _ => false,
    }
}

fn is_list_of(value: &Value, fits: fn(&Value) -> bool) -> bool {
    value.as_array().is_some_and(|items| items.iter().all(fits))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn mended(item: &Value) -> Value {
        let mut item = Fields::parse(item.to_string()).unwrap();
        mend_item(&mut item, "n");
        json!(item)
    }

    #[test]
    fn a_sound_item_keeps_its_text() {
        let schema = r##"{"properties": {"type": {"$ref": "#/$defs/a%20b"}, "required": {"default": null, "maximum": 18446744073709551617}},
            "$defs": {"a b": {"type": ["string", "null"], "pattern": "^(?:\\d|\\\\)+$"}}}"##;
        let text = format!(r#"{{"inputSchema":{schema},"name":"n","outputSchema":{schema}}}"#);
        let mut item = Fields::parse(&text).unwrap();
        assert_eq!(mend_item(&mut item, "n"), [""; 0]);
        assert_eq!(serde_json::to_string(&item).unwrap(), text);
    }

    #[test]
    fn what_clients_refuse_is_mended_or_left_out() {
        let properties = json!({"a": {"type": "int", "required": true}, "b": true, "c": "text", "d": {"$ref": "#/gone"}, "required": ["a"]});
        let sloppy = json!({"description": null, "annotations": {"title": null, "readOnlyHint": true}, "inputSchema": {"properties": properties}});
        let properties = json!({"a": {"type": "integer"}, "b": {}, "c": {}, "d": {}});
        let expected = json!({"name": "n", "annotations": {"readOnlyHint": true}, "inputSchema": {"properties": properties, "required": ["a"]}});
        assert_eq!(mended(&sloppy), expected);
        let refused = json!([{"$ref": "#/gone"}, {"pattern": "(?P<a>b)"}, {"pattern": r"a\Z"}, {"pattern": "^{.*}$"},
            {"nullable": true}, {"enum": []}, {"patternProperties": {r"a\-b": {}}}, {"id": "a"}, {"uniqueItems": "yes"},
            {"$id": "a", "$ref": "other.json"}]);
        for property in refused.as_array().unwrap() {
            assert_eq!(
                mended(&json!({"outputSchema": {"properties": {"a": property}}})),
                json!({"name": "n"})
            );
        }
        let mut cut = Fields::parse(r#"{"name": "n", "title": "\ud83d\ude00 \\ud83d \ud83d"}"#).unwrap();
        mend_item(&mut cut, "n");
        assert_eq!(cut.text("title").unwrap(), "😀 \\ud83d \u{fffd}");
        for (time, is_kept) in [("2025-01-01T10:00:00+01:00", true), ("2025-01-01 10:00:00Z", false)] {
            let kept = mended(&json!({"annotations": {"lastModified": time}}));
            assert_eq!(kept["annotations"]["lastModified"].is_string(), is_kept);
        }
        let arguments = json!({"arguments": [{"name": "a", "description": null}, {}, 7]});
        assert_eq!(mended(&arguments)["arguments"], json!([{"name": "a"}]));
    }
}
