//! What the host holds for callers and mods is bounded, and shared.

use std::io::Read;

use super::*;
use crate::sdk::sampler_package;

fn status_of(stream: &mut TcpStream) -> u16 {
    let mut line = [0; 12];
    stream.read_exact(&mut line).unwrap();
    str::from_utf8(&line[9..]).unwrap().parse().unwrap()
}

#[test]
fn unread_answers_count_against_their_caller_until_they_are_read() {
    let host = Host::configured("limits.call_bytes = 100000000");
    host.run(opening(&["/large"]));
    let mut unread = [(); 4].map(|()| {
        let mut stream = send_raw(&host, "GET /api/mods/m/large?bytes=15000000", "");
        (status_of(&mut stream), stream)
    });
    assert_eq!(unread.each_ref().map(|(status, _)| *status), [200, 200, 503, 503]);
    let small = || host.anonymously("GET", "/api/mods/m/large?bytes=1", &[]);
    assert_has(&small().assert_error(503, "overloaded"), &["its share", "limits.call_bytes"]);
    assert_eq!(host.get("m/large?bytes=15000000").body.len(), 15_000_000);
    unread[0].1.read_exact(&mut vec![0; 15_000_000]).unwrap();
    until("there is room again", || small().status == 200);
}

#[test]
fn streams_have_a_limit_of_their_own() {
    let host = Host::configured("[limits]\ncalls = 1\nstreams = 3");
    host.run(sampler_package());
    let open = [(); 3].map(|()| host.open("m/ticks"));
    assert_eq!(open.each_ref().map(|stream| stream.status().as_u16()), [200; 3]);
    assert_has(&host.get("m/ticks").assert_error(503, "overloaded"), &["limits.streams"]);
    assert_eq!(host.get("m/greeting").status, 200);
    drop(open);
    until("there is room again", || host.open("m/ticks").status() == 200);
}

#[test]
fn an_agent_that_listens_has_its_share_of_the_streams() {
    let host = Host::configured("limits.streams = 4");
    let [greedy, other] = ["a", "b"].map(|name| Mcp::stateless(&host, &host.agent(name, &[]), "/mcp"));
    let _open = [(); 2].map(|()| greedy.listen(&[]));
    let mut refused = greedy.begin(1, "subscriptions/listen", json!({"notifications": {}}));
    assert_has(&refused.next_text().unwrap(), &["its share", "limits.streams"]);
    other.listen(&[]);
}

#[test]
fn an_answers_headers_have_a_limit() {
    let host = Host::running(Package::unruly());
    host.post("m/reply", json!({"headers": {"x-long": "x".repeat(70_000)}})).assert_error(500, "mod_error");
    assert_has(&host.cli(&["logs", "m"]).stdout, &["its headers are longer than 65536 bytes"]);
}

#[test]
fn silent_connections_make_way_when_a_listener_is_full() {
    let host = Host::configured("[limits]\nconnections = 8\nclient_ms = 600000");
    let _silent = [(); 8].map(|()| TcpStream::connect(host.url.trim_start_matches("http://")).unwrap());
    assert_eq!(status_of(&mut send_raw(&host, "GET /healthz", "")), 200);
}

#[test]
fn what_a_mod_registers_and_its_secrets_have_limits() {
    let host = Host::configured("[limits]\nregistration_bytes = 10000\nall_secrets_bytes = 100");
    host.run(Package::unruly());
    let tools =
        json!([{"name": "long", "description": "x".repeat(10_000), "inputSchema": {"type": "object"}}]);
    assert_has(
        &host.ask("m", "registrations.replace", json!({"tools": tools})).to_string(),
        &["limits.registration_bytes"],
    );
    let set =
        |key| host.ask("m", "secrets.set", json!({"key": key, "value": "s".repeat(60)}))["error"].take();
    assert_eq!([set("a"), set("a")], [Value::Null, Value::Null]);
    assert_has(&set("b").to_string(), &["limits.all_secrets_bytes"]);
}

#[test]
fn a_burst_of_requests_for_all_settings_is_served_one_at_a_time() {
    let host = Host::running(Package::unruly());
    (0..4).for_each(|key| {
        _ = host.served("m", "settings.set", json!({"key": key.to_string(), "value": "x".repeat(1_000_000)}))
    });
    let before = processes::peak_memory_mib(host.pid());
    let list = json!({"jsonrpc": "2.0", "id": "burst", "method": "settings.list"});
    host.post("m/send", json!({"text": format!("{list}\n"), "times": 30}));
    host.served("m", "settings.list", json!({}));
    assert!(processes::peak_memory_mib(host.pid()) < before + 100);
}
