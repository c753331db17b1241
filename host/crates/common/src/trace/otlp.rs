//! OTLP's JSON encoding: ids in hexadecimal, enumerations as numbers, and 64-bit integers as strings.

use std::collections::BTreeMap;

use modhost_protocol::ModId;
use serde_json::{Value, json};

use super::{Record, Settings};

const KIND_INTERNAL: u8 = 1;
const KIND_SERVER: u8 = 2;
const STATUS_UNSET: u8 = 0;
const STATUS_ERROR: u8 = 2;

/// An `ExportTraceServiceRequest`, in which each mod is a service of its own.
pub(super) fn encode(settings: &Settings, records: &[Record]) -> String {
    let mut by_service = BTreeMap::<_, Vec<_>>::new();
    for record in records {
        by_service.entry(record.by_mod.as_ref()).or_default().push(span(record));
    }
    let scope = json!({"name": "modhost", "version": env!("CARGO_PKG_VERSION")});
    let services = by_service.into_iter().map(|(by_mod, spans)| {
        json!({"resource": {"attributes": resource(settings, by_mod)}, "scopeSpans": [{"scope": scope, "spans": spans}]})
    });
    json!({"resourceSpans": services.collect::<Value>()}).to_string()
}

fn resource(settings: &Settings, by_mod: Option<&ModId>) -> Value {
    let name = by_mod.map_or_else(|| settings.service.clone(), |id| format!("{}.{id}", settings.service));
    let others = settings.resource.iter().map(|(name, value)| attribute(name, &value.as_str().into()));
    others.chain([attribute("service.name", &name.into())]).collect()
}

fn span(record: &Record) -> Value {
    let nanoseconds = |micros: u64| micros.saturating_mul(1000).to_string();
    json!({
        "traceId": format!("{:032x}", record.trace_id),
        "spanId": format!("{:016x}", record.id),
        "parentSpanId": record.parent_id.map(|id| format!("{id:016x}")).unwrap_or_default(),
        "name": record.name,
        "kind": if record.is_served { KIND_SERVER } else { KIND_INTERNAL },
        "startTimeUnixNano": nanoseconds(record.start_micros),
        "endTimeUnixNano": nanoseconds(record.end_micros),
        "attributes": record.attributes.iter().map(|(name, value)| attribute(name, value)).collect::<Value>(),
        "status": {"code": if record.has_failed { STATUS_ERROR } else { STATUS_UNSET }},
    })
}

fn attribute(name: &str, value: &Value) -> Value {
    let value = match value {
        Value::String(text) => json!({"stringValue": text}),
        Value::Bool(flag) => json!({"boolValue": flag}),
        Value::Number(number) if number.is_i64() => json!({"intValue": number.to_string()}),
        Value::Number(number) if number.is_f64() => json!({"doubleValue": number}),
        other => json!({"stringValue": other.to_string()}),
    };
    json!({"key": name, "value": value})
}
