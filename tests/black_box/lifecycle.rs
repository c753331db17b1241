//! Installing, enabling, disabling and uninstalling, with a host and without.

use std::{fs, os::unix::fs::PermissionsExt, thread};

use crate::harness::*;

#[test]
fn a_mod_serves_only_while_it_is_enabled() {
    let host = Host::started();
    host.install(Package::unruly());
    assert_eq!(host.status("m")["state"], "disabled");
    host.get("m/whoami").assert_error(404, "mod_not_found");

    host.cli(&["enable", "m"]);
    let pid = host.find_process("m", &host.get("m/whoami").json()["pid"]);
    assert_eq!(host.pids("m"), [pid]);

    host.cli(&["disable", "m"]);
    host.get("m/whoami").assert_error(404, "mod_not_found");
    assert!(!processes::exists(pid));
    assert_eq!(host.journal("m"), ["activating", "activate", "deactivate"]);
    let status = host.status("m");
    assert_eq!(
        (&status["lastStop"], &status["routes"]),
        (&json!({"clean": true, "problems": []}), &json!([]))
    );
}

#[test]
fn repeating_a_command_changes_nothing() {
    let host = Host::running(Package::unruly());
    let pids = host.pids("m");
    host.cli(&["enable", "m"]);
    assert_eq!(
        host.cli_json(&["install", &host.write(Package::unruly()), "--enable"])["outcome"],
        "unchanged"
    );
    assert_eq!(host.pids("m"), pids);
    host.cli(&["disable", "m"]);
    host.cli(&["disable", "m"]);
    assert_has(&host.refused(&["restart", "m"]), &["disabled", "modhost enable m"]);
}

#[test]
fn a_root_is_prepared_with_no_host_and_is_private() {
    let mut host = Host::new();
    assert_has(&host.run(Package::unruly()).stderr, &["no host is running"]);
    host.cli(&["settings", "set", "m", "greeting", "hello there"]);
    host.set_secret("m", "key", "open sesame");
    assert_eq!(host.cli_json(&["show", "m"])["state"], "stopped");
    assert_has(&host.refused(&["call", "m", "add"]), &["no host is running", "modhost serve"]);

    host.start();
    assert_eq!(host.ask("m", "settings.get", json!({"key": "greeting"}))["result"], "hello there");
    let mode = |name| fs::metadata(host.root.join(name)).unwrap().permissions().mode() & 0o777;
    assert_eq!([".", "operator.token", "master.key", "modhost.db"].map(mode), [0o700, 0o600, 0o600, 0o600]);
}

#[test]
fn commands_with_no_host_take_turns() {
    let host = Host::new();
    thread::scope(|scope| {
        for id in ["a", "b", "c", "d"] {
            scope.spawn(|| host.install(Package::bare().id(id)));
        }
    });
    assert_eq!(host.cli_json(&["list"])["mods"].as_array().unwrap().len(), 4);
}

#[test]
fn a_second_host_names_the_first() {
    let host = Host::started();
    assert_has(&host.refused_to_serve(), &["already running", &format!("pid {}", host.pid())]);
    assert_eq!(host.anonymously("GET", "/healthz", &[]).status, 200);
}

#[test]
fn the_host_file_of_a_killed_host_is_not_trusted() {
    let mut host = Host::running(Package::unruly());
    host.kill();
    assert!(host.root.join("host.json").exists());
    assert_eq!(host.cli_json(&["show", "m"])["state"], "stopped");
    host.start();
    assert_eq!(host.get("m/whoami").status, 200);
    host.stop();
    assert!(!host.root.join("host.json").exists());
}

#[test]
fn a_shutdown_lets_calls_finish_and_then_deactivates() {
    let mut host = Host::running(Package::unruly());
    let (api, data) = (Api::clone(&host), host.data("m"));
    thread::scope(|scope| {
        let call = scope.spawn(|| api.post("m/work?tag=began&until=go", json!({})));
        host.until_journaled("m", "began");
        scope.spawn(|| {
            until("the host refuses connections", || {
                Api::new(&api.url, "").try_send("GET", "/readyz", &[], b"").is_err()
            });
            fs::write(data.join("go"), "").unwrap();
        });
        host.stop();
        assert_eq!(call.join().unwrap().status, 200);
    });
    assert_eq!(host.journal("m").last().unwrap(), "deactivate");
}

#[test]
fn uninstalling_keeps_values_and_data_until_they_are_purged() {
    let host = Host::running(Package::unruly());
    host.cli(&["settings", "set", "m", "kept", "1"]);
    host.set_secret("m", "key", "open sesame");
    let pids = host.pids("m");
    host.cli(&["uninstall", "m"]);
    assert!(!processes::exists(pids[0]) && host.names_in("releases").is_empty() && host.data("m").exists());
    host.v1("GET", "mods/m", Value::Null).assert_error(404, "mod_not_found");

    host.install(Package::unruly());
    assert_eq!(host.status("m")["state"], "disabled");
    host.cli(&["enable", "m"]);
    assert_eq!(host.ask("m", "secrets.get", json!({"key": "key"}))["result"], "open sesame");

    host.cli(&["uninstall", "m"]);
    host.cli(&["uninstall", "m", "--purge"]);
    assert!(!host.data("m").exists() && host.names_in("logs").is_empty());
    host.run(Package::unruly());
    assert_eq!(host.ask("m", "settings.list", json!({}))["result"], json!({}));
    assert_eq!(host.ask("m", "secrets.has", json!({"key": "key"}))["result"], false);
}

#[test]
fn a_mod_with_only_ui_runs_without_a_process() {
    let host = Host::started();
    let package = Package::bare().with("ui", json!({"control": "panel.js"})).file("panel.js", "", 0o644);
    host.install(package.clone());
    assert_eq!(host.status("m")["ui"], json!([]));
    host.cli(&["enable", "m"]);
    host.install(package.release(2));
    host.cli(&["restart", "m"]);
    let status = host.status("m");
    assert_eq!(
        [&status["state"], &status["version"], &status["pids"]],
        [&json!("running"), &json!("2.0.0"), &json!([])]
    );
    assert_eq!(status["ui"], json!([{"slot": "control", "entry": "panel.js"}]));
    host.get("m/anything").assert_error(404, "route_not_found");
}

#[test]
fn a_disable_overtakes_a_start_that_hangs() {
    let host = Host::started();
    host.install(Package::unruly().option("activateOn", "never"));
    let pid = thread::scope(|scope| {
        let enabling = scope.spawn(|| host.refused(&["enable", "m"]));
        host.until_journaled("m", "activating");
        let pid = until_some("it has a pid", || host.pids("m").pop());
        host.cli(&["disable", "m"]);
        assert_has(&enabling.join().unwrap(), &["was disabled"]);
        pid
    });
    assert!(!processes::exists(pid));
}
