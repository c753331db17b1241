//! Metrics, events, the webhook and `doctor`.

use std::{
    io::{BufRead, BufReader, Write},
    net::TcpStream,
};

use crate::harness::*;

#[test]
fn metrics_count_calls_by_mod_and_outcome() {
    let host = Host::running(Package::unruly());
    for path in ["whoami", "whoami", "nothing", "hasty?until=never"] {
        host.get(&format!("m/{path}"));
    }
    host.post("m/crash", Value::Null);
    host.until_state("m", "running");
    until("the restart is counted", || {
        host.metric("modhost_restarts_total{mod=\"m\"}") == 1.0 && host.metric("modhost_up{mod=\"m\"}") == 1.0
    });
    let calls = |outcome| host.metric(&format!("modhost_calls_total{{mod=\"m\",outcome=\"{outcome}\"}}"));
    assert_eq!(
        ["ok", "refused", "timeout", "outcome_unknown", "mod_error"].map(calls),
        [2.0, 1.0, 1.0, 1.0, 0.0]
    );
    assert_eq!(host.metric("modhost_call_duration_seconds_count{mod=\"m\"}"), 5.0);
    assert!(host.send("GET", "/metrics", &[], b"").text().ends_with("\n# EOF\n"));
}

#[test]
fn the_event_stream_tells_each_change_of_state() {
    let host = Host::started();
    host.install(Package::unruly());
    let mut stream = TcpStream::connect(host.url.trim_start_matches("http://")).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    write!(stream, "GET /api/v1/events HTTP/1.0\r\nAuthorization: {}\r\n\r\n", host.bearer()).unwrap();
    let mut lines = BufReader::new(stream).lines().map(Result::unwrap);
    lines.find(|line| line.starts_with(':')).unwrap();
    host.cli(&["enable", "m"]);
    host.post("m/crash", Value::Null);
    host.get("m/whoami");
    host.cli(&["disable", "m"]);
    let events = lines.filter_map(|line| serde_json::from_str::<Value>(line.strip_prefix("data: ")?).ok());
    let states: Vec<_> = events.take(6).map(|event| event["state"].as_str().unwrap().to_owned()).collect();
    assert_eq!(states, ["starting", "running", "starting", "running", "stopping", "disabled"]);
}

#[test]
fn the_webhook_is_told_of_a_failed_mod_until_it_has_heard() {
    let webhook = Webhook::start();
    let host = Host::configured(&webhook.setting());
    host.run(Package::unruly().with("restart", json!({"policy": "never"})));
    host.post("m/crash", Value::Null);
    for status in ["500 Down", "204 Heard"] {
        let event = webhook.answer_next(status);
        assert_eq!([&event["id"], &event["state"]], ["m", "failed"]);
        assert_has(event["error"].as_str().unwrap(), &["exited with status 3"]);
    }
}

#[test]
fn doctor_passes_a_healthy_root_and_names_what_is_wrong() {
    let mut host = Host::new();
    assert_has(&host.cli(&["doctor"]).stdout, &["master key", "sandbox", "user of its own"]);
    host.configure("[mods.ghost]\nreplicas = 2");
    host.run(
        Package::bare().with("command", json!(["absent-lang"])).with("restart", json!({"policy": "never"})),
    );
    for _ in ["with no host", "with one"] {
        let done = host.cli_with_input(&["doctor"], b"");
        assert_eq!(done.code, Some(1));
        assert_has(&done.stdout, &["mod m", "`absent-lang` is not on PATH", "[mods.ghost]"]);
        host.kill();
        host.start();
        host.until_state("m", "failed");
    }
}
