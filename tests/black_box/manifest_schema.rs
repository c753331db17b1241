//! The manifest's JSON Schema agrees with what `install` accepts.

use std::fs;

use crate::harness::*;

#[test]
fn the_published_schema_is_the_generated_one() {
    let published = fs::read_to_string(repository().join("docs/mod.schema.json")).unwrap();
    assert!(Host::new().cli(&["schema"]).stdout == published, "run `modhost schema > docs/mod.schema.json`");
}

#[test]
fn the_schema_and_the_host_judge_manifests_alike() {
    let host = Host::new();
    let schema = host.cli_json(&["schema"]);
    let validator = jsonschema::validator_for(&schema).unwrap();
    let page = fs::read_to_string(repository().join("docs/manifest.md")).unwrap();
    let documented: Value =
        serde_json::from_str(page.split("```json").nth(1).unwrap().split("```").next().unwrap()).unwrap();
    let agree = |pointer: &str, value: Value| {
        let mut manifest = documented.clone();
        *pointer.split('/').fold(&mut manifest, |place, name| &mut place[name]) = value.clone();
        let package = Package::bare().file("bin/notes", "", 0o755).file("ui/control.js", "", 0o644);
        let done = host.cli_with_input(
            &[
                "pack",
                &host.write(package.file("mod.json", manifest.to_string(), 0o644)),
                "-o",
                host.outside("").to_str().unwrap(),
            ],
            b"",
        );
        let is_accepted = done.code == Some(0) && !done.stderr.contains("warning");
        assert_eq!(validator.is_valid(&manifest), is_accepted, "{pointer} = {value}: {}", done.stderr);
        is_accepted
    };
    for section in ["permissions", "restart", "timeouts"] {
        for (name, field) in schema["properties"][section]["properties"].as_object().unwrap() {
            let pointer = format!("{section}/{name}");
            let verdicts = [json!(0), json!(1), json!(true), json!("never"), json!(["/"]), json!(["a"])]
                .map(|value| agree(&pointer, value));
            assert!(verdicts.contains(&true) && verdicts.contains(&false), "{pointer}");
            assert!(
                field.get("default").is_none_or(|default| *default == documented[section][name]),
                "{pointer}"
            );
        }
    }
    assert!(agree("$schema", json!("./mod.schema.json")) && agree("memoryMb", json!(64)));
    let faults = [
        ("id", json!("Bad")),
        ("id", json!("mod-data")),
        ("name", json!(" ")),
        ("server", json!("../x")),
        ("command", json!(["x"])),
    ];
    for (pointer, value) in faults
        .into_iter()
        .chain(["replica", "replicas", "ui/panel", "timeouts/callMS"].map(|name| (name, json!(0))))
    {
        assert!(!agree(pointer, value));
    }
}
