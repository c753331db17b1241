//! Converts a setting between JSON and TOML, with nothing lost either way.

use std::collections::BTreeSet;

use modhost_common::json::ExactJson;
use modhost_protocol::RawJson;
use serde_json::json;
use toml_edit::{Item, TableLike, Value};

/// TOML's parsers give up long before JSON's do.
const MAX_DEPTH: usize = 16;
const MAX_LINE_BYTES: usize = 80;

/// `text` is the file that the item is in. `None` for `inf` and `nan`.
pub fn to_json(item: &Item, text: &str) -> Option<String> {
    match item {
        Item::Value(value) => value_to_json(value, text),
        Item::ArrayOfTables(tables) => array(tables.iter().map(|table| table_to_json(table, text))),
        _ => table_to_json(item.as_table_like()?, text),
    }
}

fn value_to_json(value: &Value, text: &str) -> Option<String> {
    let written = value.span().and_then(|span| text.get(span));
    Some(match value {
        Value::String(string) => quoted(string.value()),
        Value::Integer(integer) => integer.value().to_string(),
        // Keep the digits as they are written, since a binary float would round it.
        Value::Float(_) => {
            written.filter(|digits| !digits.contains('n'))?.trim_start_matches('+').replace('_', "")
        }
        Value::Boolean(flag) => flag.value().to_string(),
        Value::Datetime(_) => quoted(written?),
        Value::Array(items) => array(items.iter().map(|item| value_to_json(item, text)))?,
        Value::InlineTable(table) => table_to_json(table, text)?,
    })
}

fn array(items: impl Iterator<Item = Option<String>>) -> Option<String> {
    Some(format!("[{}]", items.collect::<Option<Vec<_>>>()?.join(",")))
}

fn table_to_json(table: &dyn TableLike, text: &str) -> Option<String> {
    let entries = table.iter().map(|(key, item)| Some(format!("{}:{}", quoted(key), to_json(item, text)?)));
    Some(format!("{{{}}}", entries.collect::<Option<Vec<_>>>()?.join(",")))
}

/// `None` for a value that TOML cannot hold.
pub fn to_toml(json: &RawJson) -> Option<String> {
    match ExactJson::of(json) {
        ExactJson::List(items) => {
            Some(list(items.iter().map(|item| inline(item, 1)).collect::<Option<_>>()?))
        }
        other => inline(&other, 0),
    }
}

fn inline(json: &ExactJson<'_>, depth: usize) -> Option<String> {
    match json {
        _ if depth > MAX_DEPTH => None,
        ExactJson::Literal(literal) => {
            // Accept only what every reader of TOML gives back with the same digits.
            let is_held = ["true", "false"].contains(literal)
                || literal.parse::<i64>().is_ok_and(|integer| integer.to_string() == *literal)
                || literal
                    .parse::<f64>()
                    .is_ok_and(|float| float.is_finite() && json!(float).to_string().as_str() == *literal);
            is_held.then(|| (*literal).into())
        }
        ExactJson::Text(text) => Some(quoted(text)),
        ExactJson::List(items) => {
            let items: Option<Vec<_>> = items.iter().map(|item| inline(item, depth + 1)).collect();
            Some(format!("[{}]", items?.join(", ")))
        }
        ExactJson::Object(entries) if entries.is_empty() => Some("{}".into()),
        ExactJson::Object(entries) => {
            let mut seen = BTreeSet::new();
            let entries = entries.iter().map(|(name, value)| {
                seen.insert(name).then_some(format!("{} = {}", key(name), inline(value, depth + 1)?))
            });
            Some(format!("{{ {} }}", entries.collect::<Option<Vec<_>>>()?.join(", ")))
        }
    }
}

/// Writes a list. A long one gets a line for each item, which keeps diffs small.
pub fn list(items: Vec<String>) -> String {
    match items.join(", ") {
        line if line.len() <= MAX_LINE_BYTES => format!("[{line}]"),
        _ => format!("[\n    {},\n]", items.join(",\n    ")),
    }
}

pub fn key(name: &str) -> String {
    let is_bare =
        !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
    if is_bare { name.into() } else { quoted(name) }
}

/// Writes a string literal that is valid in both JSON and TOML.
pub fn quoted(text: &str) -> String {
    json!(text).to_string()
}

/// Writes a string in single quotes if it needs no escape, and else in double quotes.
pub fn verbatim(text: &str) -> String {
    let is_plain = text.bytes().all(|byte| byte != b'\'' && (b' '..=b'~').contains(&byte));
    if is_plain { format!("'{text}'") } else { quoted(text) }
}
