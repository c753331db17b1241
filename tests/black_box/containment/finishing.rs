//! Work that is begun is finished.

use std::{io::Read, thread};

use nix::sys::signal::Signal;

use super::*;

#[test]
fn a_read_is_cancelled_when_its_client_leaves_and_a_write_is_not() {
    let host = Host::running(Package::unruly());
    let headers = format!("Authorization: {}\r\n", host.bearer());
    for (method, tag) in [("POST", "write"), ("GET", "read")] {
        let _stream = send_raw(&host, &format!("{method} /api/mods/m/work?tag={tag}&until=go"), &headers);
        host.until_journaled("m", tag);
    }
    let cancelled = || host.get("m/notifications").json().as_array().unwrap().len();
    until("the read is cancelled", || cancelled() > 0);
    let answered = || host.metric("modhost_calls_total{mod=\"m\",outcome=\"ok\"}");
    let before = answered();
    host.release("m", "go");
    until("the write is answered", || answered() > before);
    assert_eq!(cancelled(), 1);
}

#[test]
fn a_shutdown_waits_for_calls_beyond_stop_ms_and_up_to_its_own_limit() {
    for (limit, status) in [(60_000, 200), (100, 502)] {
        let mut host = Host::configured(&format!("limits.shutdown_ms = {limit}"));
        host.run(Package::unruly().timeout("stopMs", 100));
        let api = Api::new(&host.url, &host.token);
        // The host's 5 s for accepted requests are over before this call is.
        let call = thread::spawn(move || api.post("m/work?tag=begun&ms=7000", Value::Null).status);
        host.until_journaled("m", "begun");
        host.stop();
        assert_eq!(call.join().unwrap(), status);
    }
}

#[test]
fn a_whole_answer_reaches_a_slow_client_through_a_shutdown() {
    let mut host = Host::running(opening(&["/large"]));
    let mut stream = send_raw(&host, "GET /api/mods/m/large?bytes=20000000", "");
    stream.read_exact(&mut [0; 1000]).unwrap();
    host.send_signal(Signal::SIGTERM);
    host.until_journaled("m", "deactivate");
    let mut rest = Vec::new();
    stream.read_to_end(&mut rest).unwrap();
    assert!(rest.len() > 19_999_000);
    host.until_stopped();
}

#[test]
fn an_answer_that_is_too_long_fails_only_its_own_call() {
    let host = Host::configured("limits.message_bytes = 100000");
    host.run(Package::unruly());
    thread::scope(|scope| {
        let other = scope.spawn(|| host.post("m/work?tag=begun&until=go", Value::Null).status);
        host.until_journaled("m", "begun");
        assert_has(
            &host.get("m/large?bytes=300000").assert_error(500, "mod_error"),
            &["limits.message_bytes"],
        );
        host.release("m", "go");
        assert_eq!(other.join().unwrap(), 200);
    });
    assert_eq!(host.status("m")["restarts"], 0);
}

#[test]
fn a_write_in_an_mcp_session_outlasts_its_connection() {
    let host = Host::running(Package::unruly());
    let agent = Mcp::in_session(&host, &host.agent("a", &["m"]), "/mcp");
    let call = agent.begin_call(1, "m__add", json!({"a": 1, "b": 2, "tag": "begun", "until": "go"}));
    host.until_journaled("m", "begun");
    let sockets = || processes::descriptors(host.pid()).iter().filter(|to| to.starts_with("socket:")).count();
    let before = sockets();
    drop(call);
    until("the host has closed the connection", || sockets() < before);
    host.release("m", "go");
    let outcome =
        || host.cli_json(&["audit", "--agent", "a", "--action", "call"])["entries"][0]["outcome"].take();
    assert_eq!(until_some("the call has ended", || Some(outcome()).filter(Value::is_string)), "ok");
}
