//! `modhost check`.

use crate::harness::*;

fn sound() -> Package {
    Package::unruly()
}

/// The checks that found a problem, with what they said.
fn problems(host: &Host, package: Package) -> Vec<(String, String)> {
    let done = host.cli_with_input(&["check", &host.write(package), "--json"], b"");
    let report: Value = serde_json::from_str(&done.stdout).unwrap();
    let failed = report["checks"].as_array().unwrap().iter().filter(|check| check["verdict"] == "problem");
    let failed: Vec<_> = failed
        .map(|check| (check["name"].as_str().unwrap().into(), check["detail"].as_str().unwrap().into()))
        .collect();
    assert_eq!((done.code, &report["ok"]), (Some(i32::from(!failed.is_empty())), &json!(failed.is_empty())));
    failed
}

#[test]
fn a_sound_mod_passes_with_none_of_its_routes_or_writing_tools_called() {
    let host = Host::new();
    let calls = host.outside("calls");
    std::fs::write(&calls, "").unwrap();
    let package = sound().option("noteCallsIn", json!(calls)).with("permissions", json!({"write": [calls]}));
    insta::assert_snapshot!(host.cli(&["check", &host.write(package)]).stdout);
    assert!(std::fs::read(calls).unwrap().is_empty() && !host.root.exists());
}

#[test]
fn each_fault_fails_its_own_check_and_no_other() {
    let host = Host::new();
    let registering = |registrations| sound().option("registrations", registrations);
    let fragile =
        json!({"name": "crash", "inputSchema": {"required": ["a"]}, "annotations": {"readOnlyHint": true}});
    let cases = [
        (sound().with("name", ""), "manifest", "/m/mod.json:"),
        (sound().with("ui", json!({"control": "absent.js"})), "manifest", "absent.js"),
        (sound().option("start", "exit"), "activation", "last words before exit"),
        (registering(json!({"routes": [{"method": "GET", "path": "bad"}]})), "registrations", "routes[0]"),
        (
            registering(json!({"tools": [{"name": "t", "inputSchema": {"required": 1}}]})),
            "schemas",
            "tools[0]",
        ),
        (registering(json!({"ui": [{"slot": "control", "entry": "absent.js"}]})), "ui files", "absent.js"),
        (sound().option("fault", "no-ping"), "ping", "-32601"),
        (sound().option("fault", "dies-of-novelty"), "unknown method", "it crashed"),
        (registering(json!({"tools": [fragile]})), "bad arguments", "`crash` was sent {}"),
        (sound().option("fault", "starts-once"), "second activation", "set `exclusive`"),
        (sound().option("stop", "fail"), "cleanup", "failed on purpose"),
        (sound().option("fault", "leaks"), "cleanup", "server (pid "),
    ];
    for (package, name, said) in cases {
        let found = problems(&host, package);
        assert!(
            matches!(&found[..], [(check, detail)] if check == name && detail.contains(said)),
            "{name}: {found:?}"
        );
    }
    let deaf = problems(&host, sound().option("stop", "deaf").timeout("stopMs", 200));
    assert_eq!(deaf.iter().map(|(name, _)| name).collect::<Vec<_>>(), ["socket close", "cleanup"]);
}

#[test]
fn required_values_are_given_or_made_up() {
    let mut host = Host::new();
    let settings = json!({"port": {"type": "integer", "required": true}, "url": {"type": "string", "pattern": "^https:", "required": true}});
    let folder =
        host.write(sound().with("settings", settings).with("secrets", json!({"token": {"required": true}})));
    assert_has(&host.cli_with_input(&["check", &folder], b"").stdout, &["the setting `url`", "--setting"]);
    assert_has(
        &host.cli(&["check", &folder, "--setting", "url=https://a"]).stdout,
        &["stand in for token, port"],
    );
    assert!(!host.refused(&["check", &folder, "--secret", "token=hunter2"]).contains("hunter2"));
    host.set_env("THE_TOKEN", "hunter2");
    let given = [
        "check",
        &folder,
        "--setting",
        "url=https://a",
        "--setting",
        "port=1",
        "--secret",
        "token=THE_TOKEN",
    ];
    assert!(!host.cli(&given).stdout.contains("warning"));
}
