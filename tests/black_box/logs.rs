//! What mods print, and reading it back.

use crate::harness::*;

#[test]
fn a_flood_is_cut_memory_is_bounded_and_the_next_line_is_kept() {
    let host = Host::running(Package::unruly());
    let before = processes::peak_memory_mib(host.pid());
    for flood in [
        json!({"text": "x".repeat(1000), "times": 50_000, "bytes": b"\n"}),
        json!({"text": "y", "times": 1_000_000, "to": "stderr", "bytes": b"\n"}),
        json!({"text": "not UTF-8: ", "bytes": b"\xff\xc3\x1b[2J\nthe next line\n"}),
    ] {
        assert_eq!(host.post("m/print", flood).status, 200);
    }
    let log = host.until_logged("m", "the next line");
    assert_has(
        &log,
        &[
            &format!("stdout {}…\n", "x".repeat(16_384)),
            "stderr yyy",
            "not UTF-8: \u{fffd}\u{fffd}\\u{1b}[2J\n",
        ],
    );
    assert!(log.len() < 40_000, "{}", log.len());
    assert!(processes::peak_memory_mib(host.pid()) < before + 25);
}

#[test]
fn a_log_notification_keeps_its_level_its_fields_and_its_request() {
    let host = Host::running(Package::unruly());
    let log = json!({"level": "warn", "message": "two\nlines", "fields": {"n": 1}}).to_string();
    host.send(
        "POST",
        "/api/mods/m/log",
        &[("content-type", "application/json"), ("x-request-id", "trace-7")],
        log.as_bytes(),
    );
    let entry = host.cli_json(&["logs", "m", "--lines", "1"])["entries"][0].take();
    let expected = json!({"time": entry["time"], "source": "mod", "pid": host.pids("m")[0], "level": "warn",
                          "message": "two\nlines", "fields": {"n": 1}, "requestId": "trace-7"});
    assert_eq!(entry, expected);
    assert_has(&host.cli(&["logs", "m"]).stdout, &["warn  two\n    lines n=1 request=trace-7"]);
}

#[test]
fn since_selects_and_follow_goes_on_through_a_crash() {
    let mut host = Host::running(Package::unruly());
    host.post("m/log", json!({"message": "early"}));
    host.post("m/log", json!({"message": "late"}));
    let late = host.cli_json(&["logs", "m", "-n", "1"])["entries"][0]["time"].as_str().unwrap().to_owned();
    assert_has(&host.cli(&["logs", "m", "--since", "1h"]).stdout, &["early"]);

    let mut follower = host.spawn(&["logs", "m", "--follow", "--since", &late]);
    until("it has caught up", || follower.stdout().contains("late"));
    host.post("m/crash", Value::Null);
    host.post("m/print", json!({"text": "from the next instance\n"}));
    until("it has followed", || follower.stdout().contains("from the next instance"));
    assert!(!follower.stdout().contains("early") && follower.stdout().matches("late").count() == 1);
    host.stop();
    assert!(follower.wait().success());
    assert_has(&host.cli(&["logs", "m"]).stdout, &["early", "about to crash", "has stopped"]);
}
