//! Short ways to read a manifest.

use modhost_protocol::manifest::{Manifest, Reading, Severity, Trusting};
use serde_json::{Value, json};

pub fn read(bytes: impl AsRef<[u8]>) -> Reading {
    Manifest::read("mod.json", bytes.as_ref(), &Trusting)
}

/// Reads the smallest manifest with `fields` laid over it.
pub fn read_with(fields: &Value) -> Reading {
    let mut manifest = json!({"id": "notes", "name": "Notes"});
    manifest.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    read(format!("{manifest:#}"))
}

#[track_caller]
pub fn valid(fields: Value) -> Manifest {
    let reading = read_with(&fields);
    assert_eq!(reading.diagnostics, [], "{fields}");
    reading.manifest.unwrap()
}

/// Asserts one error, at `field`, and returns its fix.
#[track_caller]
pub fn assert_refused(fields: Value, field: &str) -> String {
    let reading = read_with(&fields);
    let found: Vec<_> = reading.diagnostics.iter().map(|d| (d.severity, d.field.as_str())).collect();
    assert_eq!(found, [(Severity::Error, field)], "{fields}");
    assert_eq!(reading.manifest, None);
    reading.diagnostics[0].fix.clone()
}
