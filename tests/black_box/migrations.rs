//! Upgrades that raise `dataVersion`. The unruly mod migrates by writing `format`, as a file and as a setting.

use std::{fs, thread};

use crate::harness::*;

fn at_version(n: u32) -> Package {
    Package::unruly().release(n).with("dataVersion", n)
}

fn on_version_1() -> Host {
    let host = Host::running(at_version(1));
    fs::write(host.data("m").join("format"), "1").unwrap();
    host.cli(&["settings", "set", "m", "format", "\"1\""]);
    host
}

#[track_caller]
fn assert_serves(host: &Host, label: &str, file: &str) {
    assert_eq!(host.label("m"), label);
    assert_eq!(fs::read_to_string(host.data("m").join("format")).unwrap(), file);
    assert_eq!(host.cli_json(&["settings", "get", "m", "format"]), label);
}

#[test]
fn a_mod_migrates_alone_and_once_while_calls_are_held() {
    let host = on_version_1();
    under_load(&host, "POST", "m/work", || host.install(at_version(2).with("replicas", 2)));
    assert_serves(&host, "2", "2 from 1");
    assert_eq!(
        host.journal("m")[2..].join(", "),
        "deactivate 1, activating 2, activate 2, activating 2, activate 2"
    );
    fs::write(host.data("m").join("format"), "in use").unwrap();
    host.cli(&["restart", "m"]);
    assert_serves(&host, "2", "in use");
}

#[test]
fn a_failed_migration_is_undone_but_for_what_the_operator_set_meanwhile() {
    let host = on_version_1();
    thread::scope(|scope| {
        let upgrade = scope.spawn(|| {
            host.refused_to_run(at_version(2).option("activateOn", "go").option("start", "refuse"))
        });
        until("it has migrated", || host.cli_json(&["settings", "get", "m", "format"]) == "2");
        host.cli(&["settings", "set", "m", "meanwhile", "true"]);
        host.release("m", "go");
        upgrade.join().unwrap();
    });
    assert_serves(&host, "1", "1");
    assert_eq!(host.cli_json(&["settings", "get", "m", "meanwhile"]), true);
    assert!(!host.data("m").join("go").exists());
}

#[test]
fn a_migration_that_the_hosts_death_cut_short_is_undone() {
    let mut host = on_version_1();
    for is_read_with_no_host in [false, true] {
        let _upgrade = host.spawn(&["install", &host.write(at_version(2).option("activateOn", "never"))]);
        until("it has migrated", || host.cli_json(&["settings", "get", "m", "format"]) == "2");
        host.kill();
        if is_read_with_no_host {
            assert_eq!(host.cli_json(&["settings", "get", "m", "format"]), "1");
        }
        host.start();
        assert_serves(&host, "1", "1");
    }
}

#[test]
fn going_back_needs_the_old_data_back() {
    let host = on_version_1();
    host.set_secret("m", "key", "from before");
    host.install(at_version(2));
    host.set_secret("m", "key", "from after");
    host.cli(&["secrets", "rotate-key"]);
    assert_has(&host.refused(&["rollback", "m"]), &["dataVersion 1", "--restore-data"]);
    assert_has(&host.refused_to_run(at_version(1).release(7)), &["dataVersion 2", "--restore-data"]);
    under_load(&host, "POST", "m/work", || host.cli(&["rollback", "m", "--restore-data"]));
    assert_serves(&host, "1", "1");
    assert_eq!(host.ask("m", "secrets.get", json!({"key": "key"}))["result"], "from before");
}

#[test]
fn a_rollback_that_fails_keeps_the_newer_data() {
    let host = on_version_1();
    host.install(at_version(2));
    fs::write(host.root.join("snapshots/m/1/broken"), "").unwrap();
    host.refused(&["rollback", "m", "--restore-data"]);
    assert_serves(&host, "2", "2 from 1");
}

#[test]
fn with_no_host_an_upgrade_migrates_at_the_next_start_and_a_rollback_restores_at_once() {
    let mut host = on_version_1();
    host.stop();
    host.install(at_version(2));
    host.start();
    assert_serves(&host, "2", "2 from 1");
    host.stop();
    host.cli(&["rollback", "m", "--restore-data"]);
    host.cli(&["settings", "set", "m", "afterwards", "true"]);
    host.start();
    assert_serves(&host, "1", "1");
    assert_eq!(host.cli_json(&["settings", "get", "m", "afterwards"]), true);
}
