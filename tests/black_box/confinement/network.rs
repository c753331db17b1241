//! The network, by address and by name.

use std::{
    net::{TcpListener, UdpSocket},
    process::Command,
    sync::mpsc,
    thread,
};

use super::{assert_reach, denials, succeeds};
use crate::harness::*;

fn with_network(id: &str, network: Value) -> Package {
    Package::unruly().id(id).with("permissions", json!({"network": network}))
}

/// Sends each datagram back, until one says `stop`.
fn echo(socket: &UdpSocket) {
    let mut buffer = [0; 16];
    while let Ok((length, from)) = socket.recv_from(&mut buffer)
        && &buffer[..length] != b"stop"
    {
        socket.send_to(&buffer[..length], from).unwrap();
    }
}

#[test]
fn this_machine_is_reached_only_where_a_rule_names_it() {
    let named = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = named.local_addr().unwrap().port();
    let _neighbour = TcpListener::bind(("127.0.0.2", port)).unwrap();
    let udp = UdpSocket::bind("127.0.0.1:0").unwrap();
    let udp_address = udp.local_addr().unwrap();
    let echoing = thread::spawn(move || echo(&udp));
    let connect = |host: &str| ("connect", json!(format!("{host}:{port}")));
    let to_named = ["localhost", "127.0.0.1", "0.0.0.0"].map(connect);
    let neighbour = [connect("127.0.0.2")];
    let datagrams = ["echo", "echo-connected"].map(|act| (act, json!(udp_address)));
    let never = [("send-by-copy", json!(udp_address)), ("mptcp", Value::Null)];
    let own = [("meet", json!("127.0.0.1:0")), ("send-to-itself", Value::Null)];
    Machine::each(|host| {
        let by_name = json!([format!("localhost:{port}"), udp_address]);
        for (id, network) in
            [("none", json!(false)), ("open", json!(true)), ("port", json!([port])), ("name", by_name)]
        {
            host.run(with_network(id, network));
        }
        let all = [&to_named[..], &neighbour, &datagrams, &never].concat();
        assert_reach(&host, "none", &[], &[&all[..], &own, &[("socket", Value::Null)]].concat());
        assert_reach(&host, "open", &own, &all);
        assert_reach(
            &host,
            "port",
            &[&to_named[..], &neighbour].concat(),
            &[&datagrams[..], &never].concat(),
        );
        assert_reach(
            &host,
            "name",
            &[&to_named[..], &datagrams, &own].concat(),
            &[&neighbour[..], &never].concat(),
        );
    });
    UdpSocket::bind("127.0.0.1:0").unwrap().send_to(b"stop", udp_address).unwrap();
    echoing.join().unwrap();
}

#[test]
fn a_denial_is_shown_once_with_the_command_that_ends_it() {
    let service = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = json!(service.local_addr().unwrap());
    let host = Host::running(with_network("m", json!(true)));
    for _ in 0..2 {
        assert!(!succeeds(&host, "m", "connect", &address));
        until("it is reported", || denials(&host, "m").contains("may not connect to localhost"));
        host.cli(&["restart", "m"]);
    }
    let rules = format!(r#"["*:*","localhost:{}"]"#, service.local_addr().unwrap().port());
    let command = format!("modhost policy set m permissions.network '{rules}'");
    assert_eq!(["show", "logs"].map(|verb| host.cli(&[verb, "m"]).stdout.matches(&command).count()), [1, 1]);
    host.cli(&["policy", "set", "m", "permissions.network", &rules]);
    assert!(succeeds(&host, "m", "connect", &address));
    assert_eq!(denials(&host, "m"), "[]");
}

#[test]
#[ignore = "needs curl, which tests/run installs"]
fn a_connected_server_reaches_what_its_entry_names_and_a_failure_names_the_rule() {
    let (host, other) = (Host::started(), Host::started());
    let url = format!("{}/readyz", host.url);
    let connect = |id, options: &[&str], script: &str| {
        let server = format!("{script} && exec python3 {} {{}}", mcp_file("unruly.py"));
        let (variable, folder) = (format!("API_URL={url}"), mcp_file(""));
        let start = ["connect", id, "--enable", "--env", &variable, "--read", &folder];
        host.cli_with_input(&[&start[..], options, &["--", "sh", "-c", &server]].concat(), b"")
    };
    let named = connect("named", &[], "curl -fsSo ready $API_URL");
    assert_eq!(named.code, Some(0), "{named:?}");
    assert_has(&named.stderr, &["it may reach 127.0.0.1:", "which its entry names"]);
    assert!(host.data("named").join("ready").exists(), "its working folder is its data folder");

    let port = other.url.rsplit(':').next().unwrap();
    let fetch = format!("port={port}; curl -fsSo ready localhost:$port/readyz");
    let refused = connect("other", &["--network", "a.example:443"], &fetch);
    assert_has(&refused.stderr, &[&format!(r#"permissions.network '["a.example:443","localhost:{port}"]'"#)]);
    assert_eq!(connect("other", &["--network", &format!("localhost:{port}")], &fetch).code, Some(0));
    let (set_up, file) = (host.cli(&["export"]).stdout, host.outside("set-up.toml"));
    let line = format!(r#"network = ["localhost:{port}"]"#);
    assert_has(&set_up, &[&line]);
    std::fs::write(&file, set_up.replace(&line, "network = []")).unwrap();
    assert_has(&host.refused(&["apply", file.to_str().unwrap()]), &["a list of hosts"]);
}

#[test]
fn a_package_that_looks_like_an_entry_does_not_get_the_addresses_that_it_names() {
    let service = TcpListener::bind("127.0.0.1:0").unwrap();
    let host = Host::started();
    let url = format!("http://{}/mcp", service.local_addr().unwrap());
    let manifest = json!({"id": "m", "name": "m", "mcp": {"url": url}}).to_string();
    let folder = host.write(Package::bare().file("mod.json", manifest, 0o644));
    assert_has(&host.refused(&["install", &folder, "--enable"]), &["does not allow 127.0.0.1:"]);
    let archive = Command::new("tar").args(["cf", "-", "-C", &folder, "mod.json"]).output().unwrap().stdout;
    let refusal = host.send("POST", "/api/v1/packages", &[], &archive).assert_error(400, "invalid_package");
    assert_has(&refusal, &["cannot be told from a server"]);
}

/// Answers each query for an IPv4 address: with loopback for `local.…`, and otherwise with a new address every time.
fn resolve(socket: &UdpSocket, asked: &mpsc::Sender<String>) {
    let mut query = [0; 512];
    for turn in 1_u8..250 {
        let (length, from) = socket.recv_from(&mut query).unwrap();
        let mut answer = query[..length].to_vec();
        let name = String::from_utf8_lossy(&query[13..length - 5]).replace(char::is_control, ".");
        answer[2..4].copy_from_slice(&[0x81, 0x80]);
        if query[length - 3] == 1 {
            answer[7] = 1;
            answer.extend([0xC0, 12, 0, 1, 0, 1, 0, 0, 0, 0, 0, 4]);
            answer.extend(if name.starts_with("local.") { [127, 0, 0, 1] } else { [198, 51, 100, turn] });
        }
        asked.send(name).unwrap();
        socket.send_to(&answer, from).unwrap();
    }
}

#[test]
#[ignore = "needs user namespaces, and ip, which tests/run installs"]
fn a_list_of_names_resolves_and_reaches_those_alone() {
    // The route makes addresses that are on no interface lead to this test's own listener.
    let set_up = "ip route add local 198.51.100.0/24 dev lo; ip address add 192.0.2.7/32 dev lo; \
        settings=$(mktemp); chmod a+r $settings; echo nameserver 127.0.0.53 >$settings; \
        mount --bind $settings /etc/resolv.conf; rm $settings";
    if !in_own_namespaces(set_up) {
        return;
    }
    let _services = [443, 22].map(|port| TcpListener::bind(("0.0.0.0", port)).unwrap());
    let resolver = UdpSocket::bind("127.0.0.53:53").unwrap();
    let (sender, asked) = mpsc::channel();
    thread::spawn(move || resolve(&resolver, &sender));
    let connect = |address| ("connect", json!(address));
    for machine in [Machine::THIS, Machine::DOCKER] {
        let host = machine.start(Host::new());
        host.run(with_network("m", json!(["api.example:443", "*.cdn.example:*"])));
        let allowed = ["api.example:443", "api.example:443", "a.cdn.example:22"].map(connect);
        let refused = ["api.example:22", "other.example:443", "198.51.100.250:443", "local.cdn.example:443"];
        assert_reach(&host, "m", &allowed, &refused.map(connect));
        let own = ["198.51.100.250:8443", "127.0.0.1:8443"]
            .map(|address| ("connect-past-own-listener", json!(address)));
        assert_reach(&host, "m", &[], &own);
        let names: Vec<_> = asked.try_iter().collect();
        assert!(
            names.contains(&"api.example".into()) && !names.contains(&"other.example".into()),
            "{names:?}"
        );
        until("all are reported", || denials(&host, "m").contains("localhost:443"));
        assert_has(&denials(&host, "m"), &["connect to api.example:22", "look up other.example"]);

        host.run(with_network("open", json!(true)));
        let allowed = ["any.example:22", "198.51.100.250:443"].map(connect);
        assert_reach(&host, "open", &allowed, &["local.example:443", "192.0.2.7:443"].map(connect));
    }
}
