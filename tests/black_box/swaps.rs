//! Upgrades, rollbacks and restarts, while calls flow.

use std::{fs, thread};

use crate::harness::*;

fn release(n: u32) -> Package {
    Package::unruly().release(n)
}

#[test]
fn no_write_fails_through_upgrades_restarts_and_rollbacks() {
    let host = Host::running(release(1));
    under_load(&host, "POST", "m/work?ms=5", || {
        for n in 2..=5 {
            host.install(release(n));
            assert_eq!(host.label("m"), n.to_string());
        }
        assert_eq!(host.names_in("releases/m").len(), 3);
        let before = host.pids("m");
        host.cli(&["restart", "m"]);
        assert!(!processes::exists(before[0]));
        for expected in ["4", "3"] {
            host.cli(&["rollback", "m"]);
            assert_eq!(host.label("m"), expected);
        }
        assert_has(&host.refused(&["rollback", "m"]), &["no earlier release"]);
    });
    assert_eq!(host.status("m")["restarts"], 0);
}

#[test]
fn a_bad_upgrade_never_stops_the_old_instance() {
    let host = Host::running(release(1));
    let (pids, truncated) = (host.pids("m"), fs::read(binary("unruly")).unwrap()[..5000].to_vec());
    under_load(&host, "POST", "m/work", || {
        assert_has(
            &host.refused_to_run(release(2).option("start", "refuse")),
            &["refused on purpose", "1.0.0 stays in place"],
        );
        assert_has(
            &host.refused_to_run(release(3).file("server", truncated, 0o755)),
            &["3.0.0 failed to start"],
        );
        assert_has(
            &host.refused_to_run(release(4).file("mod.json", r#"{"id": "m", "na"#, 0o644)),
            &["mod.json"],
        );
        assert_has(
            &host.refused_to_run(release(5).with("secrets", json!({"new": {"required": true}}))),
            &["secrets set m new"],
        );
    });
    let status = host.status("m");
    assert_eq!(
        json!([status["version"], status["pids"], status["restarts"], status["error"]]),
        json!(["1.0.0", pids, 0, null])
    );
    assert_eq!(host.names_in("releases/m").len(), 1);
}

#[test]
fn a_long_call_finishes_on_the_old_instance_while_the_new_one_serves() {
    let host = Host::running(release(1).timeout("stopMs", 200));
    thread::scope(|scope| {
        let long = scope.spawn(|| host.post("m/work?tag=began&until=go", Value::Null));
        host.until_journaled("m", "began");
        host.install(release(2));
        assert_eq!((host.label("m"), host.pids("m").len()), (json!("2"), 2));
        host.release("m", "go");
        assert_eq!(long.join().unwrap().json()["label"], "1");
    });
    until("the old instance has gone", || host.pids("m").len() == 1);
}

#[test]
fn a_host_killed_mid_upgrade_comes_back_on_the_old_release() {
    let mut host = Host::running(release(1));
    let mut upgrade = host.spawn(&["install", &host.write(release(2).option("activateOn", "never"))]);
    host.until_journaled("m", "activating 2");
    host.kill();
    assert_eq!(upgrade.wait().code(), Some(1));
    host.start();
    assert_eq!((host.label("m"), &host.status("m")["version"]), (json!("1"), &json!("1.0.0")));
    assert_eq!(host.names_in("releases/m").len(), 1);
}

#[test]
fn a_disable_overtakes_an_upgrade() {
    let host = Host::running(release(1));
    thread::scope(|scope| {
        let upgrade =
            scope.spawn(|| host.refused(&["install", &host.write(release(2).option("activateOn", "never"))]));
        host.until_journaled("m", "activating 2");
        host.cli(&["disable", "m"]);
        assert_has(&upgrade.join().unwrap(), &["was disabled"]);
    });
    assert_eq!((host.pids("m"), &host.status("m")["version"]), (vec![], &json!("1.0.0")));
}

#[test]
fn exclusive_instances_never_overlap_and_the_old_one_returns_after_a_failure() {
    let exclusive = |n| release(n).with("exclusive", true);
    let host = Host::running(exclusive(1));
    under_load(&host, "POST", "m/work?ms=5", || {
        host.install(exclusive(2));
        host.refused_to_run(exclusive(3).option("start", "refuse"));
        assert_eq!(host.status("m")["state"], "running");
        host.cli(&["restart", "m"]);
        host.install(release(4));
    });
    let life = |n| format!("activating {n}, activate {n}, deactivate {n}");
    let expected =
        [life(1), life(2), "activating 3".into(), life(2), life(2), "activating 4, activate 4".into()];
    assert_eq!(host.journal("m").join(", "), expected.join(", "));
}

#[test]
fn a_changed_variable_swaps_the_instance_and_a_failed_swap_keeps_it() {
    let own_write =
        json!({"method": "secrets.set", "params": {"key": "token", "value": "made at activation"}});
    let package = release(1)
        .with("settings", json!({"level": {"default": 1, "env": "LEVEL"}}))
        .with("secrets", json!({"token": {"env": "TOKEN"}}));
    let host = Host::running(package.option("askWhileActivating", own_write));
    assert_eq!(host.get("m/env").json()["LEVEL"], "1");
    under_load(&host, "POST", "m/work", || {
        host.cli(&["settings", "set", "m", "level", "loud"]);
        host.cli(&["settings", "set", "m", "level", "loud"]);
        assert_eq!(
            (&host.get("m/env").json()["LEVEL"], host.journaled("m", "activate 1")),
            (&json!("loud"), 2)
        );
        host.release("m", "broken");
        assert_has(
            &host.refused(&["settings", "set", "m", "level", "louder"]),
            &["the value is stored, but", "status 8"],
        );
        assert_eq!(host.get("m/env").json()["LEVEL"], "loud");
        assert_has(host.status("m")["error"].as_str().unwrap(), &["status 8"]);
    });
}

#[test]
fn an_upgrade_or_a_rollback_that_asks_for_more_needs_consent() {
    let host = Host::running(release(1).with("permissions", json!({"network": ["a.example:443"]})));
    let greedy =
        host.write(release(2).with("permissions", json!({"network": true, "services": ["scheduler"]})));
    assert_has(
        &host.refused(&["install", &greedy]),
        &["use the network", "scheduler", "--allow-new-permissions"],
    );
    assert_eq!(host.label("m"), "1");
    host.cli(&["install", &greedy, "--allow-new-permissions"]);
    host.install(release(3));
    assert_eq!(host.label("m"), "3");

    assert_has(
        &host.refused(&["rollback", "m"]),
        &["use the network", "scheduler", "--allow-new-permissions"],
    );
    host.v1("POST", "mods/m/rollback", json!({})).assert_error(409, "new_permissions");
    assert_eq!(host.label("m"), "3");
    host.cli(&["rollback", "m", "--allow-new-permissions"]);
    assert_eq!(host.label("m"), "2");
    host.cli(&["rollback", "m"]);
    assert_eq!(host.label("m"), "1");
}

#[test]
fn a_rollback_needs_consent_for_a_path_that_a_restored_setting_grants() {
    let settings = json!({"folder": {"type": "string", "grants": "write"}});
    let host = Host::running(release(1).with("settings", settings.clone()));
    let [wide, narrow] = ["shared", "shared/inbox"].map(|name| host.outside(name).display().to_string());
    fs::create_dir_all(&narrow).unwrap();
    host.cli(&["settings", "set", "m", "folder", &wide]);
    host.install(release(2).with("settings", settings).with("dataVersion", 2));
    host.cli(&["settings", "set", "m", "folder", &narrow]);
    let refusal =
        host.v1("POST", "mods/m/rollback", json!({"restoreData": true})).assert_error(409, "new_permissions");
    assert!(refusal.contains(&format!("read and write {wide}")) && !refusal.contains("inbox"), "{refusal}");
    let status =
        host.v1("POST", "mods/m/rollback", json!({"restoreData": true, "allowNewPermissions": true})).json();
    assert_eq!(status["permissions"]["write"], json!([wide]));
}

#[test]
fn a_binary_is_replaced_a_hundred_times_while_other_mods_start() {
    let host = Host::running(release(0));
    host.run(Package::unruly().id("other"));
    thread::scope(|scope| {
        let upgrades = scope.spawn(|| {
            let folder = host.write(release(0));
            for n in 1..=100 {
                fs::write(format!("{folder}/unruly.json"), json!({"label": n.to_string()}).to_string())
                    .unwrap();
                host.v1("POST", "mods", json!({"source": folder})).json();
            }
        });
        while !upgrades.is_finished() {
            host.v1("POST", "mods/other/restart", json!({})).json();
        }
    });
    assert_eq!(host.label("m"), "100");
    assert!(host.crashes("m").is_empty() && host.crashes("other").is_empty());
}
