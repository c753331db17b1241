//! The audit trail.

use crate::harness::*;

/// Oldest first.
fn trail(host: &Host, filter: &[&str]) -> Vec<String> {
    let entries = host.cli_json(&[&["audit"], filter].concat())["entries"].take();
    let line = |entry: &Value| {
        ["actor", "agent", "action", "mod", "subject", "outcome"]
            .iter()
            .filter_map(|field| entry[field].as_str())
            .collect::<Vec<_>>()
            .join(" ")
    };
    entries.as_array().unwrap().iter().rev().map(line).collect()
}

fn changes_and_calls_are_recorded_without_their_values(mut host: Host) {
    let folder = host.write(Package::unruly());
    host.cli(&["install", &folder]);
    host.set_secret("m", "key", "hidden-secret");
    host.start();
    host.cli(&["enable", "m"]);
    host.cli(&["settings", "set", "m", "a b", "hidden-setting"]);
    host.refused(&["rollback", "m"]);
    let ada = Mcp::in_session(&host, &host.agent("ada", &[]), "/mcp");
    host.cli(&["grant", "ada", "m", "reply", "add"]);
    ada.call("m__reply", json!({"result": {"json": "hidden-argument"}}));
    ada.call("m__reply", json!({"result": {"content": [], "isError": true}}));
    ada.call("m__add", json!({"a": "hidden-argument"}));
    ada.assert_lacks("m__crash");
    ada.assert_lacks("\u{1b}[2J\0");
    host.cli(&["call", "m", "add", r#"{"a": 1, "b": 2}"#]);
    host.stop();
    let expected = [
        &format!("operator install m {folder} ok"),
        "operator secrets.set m key ok",
        "operator enable m ok",
        "operator settings.set m a b ok",
        "operator rollback m conflict",
        "operator ada agents.add ok",
        "operator ada grant m reply, add ok",
        "agent ada call m reply ok",
        "agent ada call m reply tool_error",
        "agent ada call m add invalid_arguments",
        "agent ada call m crash forbidden",
        "agent ada call \u{1b}[2J  tool_not_found",
        "operator call m add ok",
    ];
    assert_eq!(trail(&host, &[]), expected);
    assert_eq!(trail(&host, &["--agent", "ada", "--mod", "m", "--failed", "-n", "2"]), expected[9..11]);
    assert_eq!(trail(&host, &["--action", "enable", "--since", "1h"]), expected[2..3]);
    let entries = host.cli_json(&["audit"])["entries"].take();
    assert_eq!(trail(&host, &["--before", entries[10]["time"].as_str().unwrap()]), expected[..2]);
    assert!(entries[0]["durationMs"].as_f64().unwrap() > 0.0 && !entries.to_string().contains("hidden"));
    assert!(!host.cli(&["audit"]).stdout.contains('\u{1b}'));
}

#[test]
fn changes_and_calls_are_recorded_on_sqlite() {
    changes_and_calls_are_recorded_without_their_values(Host::new());
}

#[test]
#[ignore = "needs PostgreSQL, which tests/run starts"]
fn changes_and_calls_are_recorded_on_postgres() {
    let mut host = Host::new();
    host.use_postgres();
    changes_and_calls_are_recorded_without_their_values(host);
}

#[test]
fn a_call_that_its_client_left_is_recorded_as_cancelled() {
    let host = Host::started();
    host.connect("s", json!({}), &[]);
    Mcp::stateless(&host, &host.agent("ada", &["s"]), "/mcp")
        .begin_call(1, "s__wait", json!({"until": "never"}))
        .until("notifications/progress");
    until("it is recorded", || trail(&host, &["--action", "call"]) == ["agent ada call s wait cancelled"]);
}

#[test]
fn the_trail_is_bounded_and_calls_push_out_no_change() {
    let host = Host::configured("limits.audit_entries = 60");
    host.run(Package::unruly());
    let call = |name: &str| host.v1("POST", &format!("mods/m/tools/{name}"), json!({}));
    std::thread::scope(|scope| {
        (0..4).for_each(|_| _ = scope.spawn(|| (0..100).for_each(|_| drop(call("add")))))
    });
    call("last");
    let calls = trail(&host, &["--action", "call", "-n", "1000"]);
    assert!((60..=66).contains(&calls.len()) && calls.last().unwrap().contains("last"), "{}", calls.len());
    assert_eq!(trail(&host, &["--action", "enable"]), ["operator enable m ok"]);
}
