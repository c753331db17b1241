//! What an author is told about a faulty manifest.

use modhost_protocol::{
    PackagePath,
    manifest::{Inspector, Manifest, Severity},
};
use serde_json::{Value, json};

use crate::reading::{read, read_with};

#[test]
fn all_errors_come_at_once_in_the_order_of_the_file() {
    let reading = read(
        r#"{
  "replicas": 0,
  "name": "漢字", "id": "My Notes",
  "permissions": {"network": [0, 443,
    "ssh"]},
  "restart": {"policy": "often"}
}"#,
    );
    assert_eq!(reading.manifest, None);
    let found: Vec<_> = reading.diagnostics.iter().map(|d| (d.position.unwrap(), d.field.as_str())).collect();
    let expected = [
        ((2, 3), "replicas"),
        ((3, 17), "id"),
        ((4, 31), "permissions.network[0]"),
        ((5, 5), "permissions.network[2]"),
        ((6, 15), "restart.policy"),
    ];
    assert_eq!(found, expected);
    assert_eq!(
        reading.diagnostics[0].to_string(),
        "mod.json:2:3: replicas: expected a whole number in range, found 0\n  \
         fix: write a number from 1 to 64, without quotes or a unit"
    );
}

#[test]
fn missing_fields_are_named() {
    let fields: Vec<_> = read("{}").diagnostics.into_iter().map(|d| d.field).collect();
    assert_eq!(fields, ["id", "name"]);
}

#[test]
fn an_unknown_field_warns_with_the_nearest_name() {
    for (fields, field, fix) in [
        (json!({"permisions": {}}), "permisions", "did you mean `permissions`?"),
        (json!({"restart": {"max_restarts": 1}}), "restart.max_restarts", "did you mean `maxRestarts`?"),
        (json!({"secrets": {"a": {"requried": true}}}), "secrets.a.requried", "did you mean `required`?"),
        (json!({"ui": {"controls": "a.js"}}), "ui.controls", "did you mean `control`?"),
        (json!({"zzz": 1}), "zzz", "remove it"),
    ] {
        let reading = read_with(&fields);
        let found: Vec<_> = reading.diagnostics.iter().map(|d| (d.severity, &*d.field, &*d.fix)).collect();
        assert_eq!(found, [(Severity::Warning, field, fix)]);
        assert!(reading.manifest.is_some());
    }
}

#[test]
fn a_fault_in_the_text_has_a_line_and_a_column() {
    for (text, position) in [
        (&b"{\n  \"id\": \"a\"\r\n  \"name\": \"b\"}"[..], (2, 12)),
        ("{\"name\": \"漢字\", 'id': 1}".as_bytes(), (1, 16)),
        (b"{\n\"name\": \"caf\xe9\"}", (2, 1)),
        (b"", (1, 1)),
        (b"// to do\n", (1, 1)),
        (b"\n  []", (2, 3)),
    ] {
        let positions: Vec<_> = read(text).diagnostics.iter().map(|d| d.position).collect();
        assert_eq!(positions, [Some(position)], "{}", text.escape_ascii());
    }
}

#[test]
fn curly_quotes_are_pointed_out() {
    assert!(read("{“id”: “notes”}").diagnostics[0].fix.contains("straight double quotes"));
}

#[test]
fn a_field_given_twice_is_an_error_but_a_comment_key_is_not() {
    let reading = read("{\"//\": 1, \"//\": 2, \"id\": \"a\", \"name\": \"A\",\n\"id\": \"b\"}");
    let found: Vec<_> = reading.diagnostics.iter().map(|d| (d.severity, &*d.field, d.position)).collect();
    assert_eq!(found, [(Severity::Error, "id", Some((2, 1)))]);
}

#[test]
fn a_secret_written_into_the_manifest_is_not_repeated() {
    for secrets in [json!({"token": "hunter2"}), json!({"token": {"value": "hunter2"}})] {
        let diagnostics = read_with(&json!({"secrets": secrets})).diagnostics;
        assert_eq!(diagnostics.len(), 1);
        assert!(!diagnostics[0].to_string().contains("hunter2"));
    }
}

#[test]
fn nesting_past_the_limit_is_an_error_and_overflows_no_stack() {
    let nested = |depth: usize| {
        let (open, close) = ("[".repeat(depth - 1), "]".repeat(depth - 1));
        read(format!(r#"{{"id": "a", "name": "A", "author": {open}{close}}}"#))
    };
    assert_eq!(nested(128).diagnostics, []);
    for reading in [nested(129), nested(500), nested(500_000), read(r#"{"a":"#.repeat(200_000))] {
        assert_eq!(reading.manifest, None);
        assert!(reading.diagnostics[0].position.is_some());
    }
}

#[test]
fn a_flood_of_warnings_is_cut_short_and_hides_no_error() {
    let mut fields: Value = (0..1000).map(|n| (format!("field{n}"), 1)).collect();
    fields["replicas"] = json!(0);
    let reading = read_with(&fields);
    assert_eq!((reading.manifest, reading.diagnostics.len()), (None, 101));
}

struct Strict;

impl Inspector for Strict {
    fn file(&self, _: &PackagePath) -> Result<(), String> {
        Err("is a link that leaves the package".into())
    }

    fn schema(&self, _: &Value) -> Result<(), String> {
        Err("its default does not fit".into())
    }
}

#[test]
fn what_the_inspector_finds_comes_with_the_other_errors() {
    let text = r#"{"id": "A", "name": "A", "server": "a", "ui": {"control": "b"}, "settings": {"c": {}}}"#;
    let found = Manifest::read("burrow.mod.json", text.as_bytes(), &Strict).diagnostics;
    assert_eq!(
        found.iter().map(|d| &*d.field).collect::<Vec<_>>(),
        ["id", "server", "ui.control", "settings.c"]
    );
    assert_eq!(found[1].message, r#""a" is a link that leaves the package"#);
    assert!(found.iter().all(|d| d.file == "burrow.mod.json"));
}
