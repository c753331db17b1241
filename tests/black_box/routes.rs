//! Mods' routes over HTTP.

use std::{
    io::{Read, Write},
    net::TcpStream,
};

use crate::harness::*;

#[test]
fn a_route_gets_the_request_without_credentials() {
    let host = Host::running(Package::unruly());
    let headers = [
        ("X-Trace", "a"),
        ("X-Trace", "b"),
        ("Cookie", "c=1"),
        ("Proxy-Authorization", "x"),
        ("Connection", "x-hop"),
        ("X-Hop", "1"),
    ];
    let call = host.send("GET", "/api/mods/m/items/caf%C3%A9%2F1?a=1&a=%20", &headers, b"").json();
    assert_eq!(
        [&call["route"], &call["path"], &call["query"]],
        ["/items/{id}", "/items/caf%C3%A9%2F1", "a=1&a=%20"]
    );
    assert_eq!((&call["params"], &call["caller"]), (&json!({"id": "café/1"}), &json!({"kind": "operator"})));
    assert_eq!(call["headers"]["x-trace"], "a, b");
    for name in ["authorization", "cookie", "proxy-authorization", "connection", "x-hop"] {
        assert_eq!(call["headers"].get(name), None);
    }
    assert_eq!(host.get("m/files/a/b.txt").json()["params"], json!({"rest": "a/b.txt"}));
    assert_eq!([&host.get("m").json()["route"], &host.get("m/").json()["route"]], ["/", "/"]);
}

#[test]
fn a_miss_says_what_is_missing() {
    let host = Host::running(Package::unruly());
    host.get("other/whoami").assert_error(404, "mod_not_found");
    host.get("m/nothing").assert_error(404, "route_not_found");
    host.get("m/items/%FF").assert_error(400, "invalid_arguments");
    host.send("GET", "/elsewhere", &[], b"").assert_error(404, "route_not_found");
    let wrong_method = host.post("m/whoami", json!({}));
    wrong_method.assert_error(405, "method_not_allowed");
    assert_eq!(wrong_method.header("allow"), Some("GET, HEAD"));
    let head = host.send("HEAD", "/api/mods/m/whoami", &[], b"");
    assert_eq!(
        (head.status, head.body.len(), head.header("content-type")),
        (200, 0, Some("application/json"))
    );
}

#[test]
fn only_a_public_route_is_open_to_strangers() {
    let host = Host::running(Package::unruly().public());
    host.run(Package::unruly().id("private"));
    for path in ["m/whoami", "m/nothing", "private/whoami", "absent/whoami"] {
        for headers in [&[][..], &[("authorization", "Bearer wrong")]] {
            let refused = host.anonymously("GET", &format!("/api/mods/{path}"), headers);
            refused.assert_error(401, "unauthenticated");
            assert_eq!(refused.header("www-authenticate"), Some("Bearer"));
        }
    }
    let seen = |authorization: &str| {
        let call = host.anonymously("POST", "/api/mods/m/public", &[("authorization", authorization)]).json();
        json!([call["caller"]["kind"], call["headers"]["authorization"]])
    };
    assert_eq!(seen("Bearer theirs"), json!(["anonymous", "Bearer theirs"]));
    assert_eq!(seen(&format!("bearer  {}", host.token)), json!(["operator", null]));
    assert_eq!(seen(&format!("Token {}", host.token)), json!(["anonymous", null]));
}

#[test]
fn bodies_arrive_whole() {
    let host = Host::running(Package::unruly());
    let pretty = "\u{feff}{\r\n  \"big\": 1180591620717411303425.10,\n  \"text\": \"two\\nlines 漢\"\n}\n";
    let call = host.post_as("m/echo", "application/vnd.api+JSON; charset=utf-8", pretty.as_bytes()).json();
    assert_eq!(call["json"]["text"], "two\nlines 漢");
    assert_has(call["line"].as_str().unwrap(), &["1180591620717411303425.10"]);
    assert_eq!(host.post_as("m/echo", "text/plain", b"two\nlines").json()["text"], "two\nlines");
    assert_eq!(host.post_as("m/echo", "text/plain", b"\xff\n").json()["base64"], "/wo=");
    assert_eq!(host.post_as("m/echo", "application/json", b"").json().get("json"), None);
    for bytes in [Vec::new(), b"{not json".into(), (0..=255).cycle().take(1_000_000).collect()] {
        let reply = host.post_as("m/raw", "application/json", &bytes);
        assert!(reply.status == 201 && reply.body == bytes);
    }
}

#[test]
fn a_bad_body_is_refused_before_the_mod_sees_it() {
    let host = Host::configured("[limits]\nbody_bytes = 100000\nmessage_bytes = 120000");
    host.run(Package::unruly());
    assert_has(
        &host.post_as("m/echo", "application/json", b"{\"a\": ").assert_error(400, "invalid_json"),
        &["line 1 column"],
    );
    assert_has(
        &host.post_as("m/echo", "application/json", b"\"\xff\"").assert_error(400, "invalid_json"),
        &["unicode"],
    );
    let deep = "[".repeat(129) + &"]".repeat(129);
    assert_has(
        &host.post_as("m/echo", "application/json", deep.as_bytes()).assert_error(400, "invalid_json"),
        &["128"],
    );
    assert_has(
        &host.post_as("m/raw", "a/b", &[0; 100_001]).assert_error(413, "too_large"),
        &["limits.body_bytes"],
    );
    assert_has(
        &host.post_as("m/raw", "a/b", &[0; 100_000]).assert_error(413, "too_large"),
        &["limits.message_bytes"],
    );

    let mut chunked = TcpStream::connect(host.url.trim_start_matches("http://")).unwrap();
    let head = format!(
        "POST /api/mods/m/raw HTTP/1.1\r\nHost: h\r\nAuthorization: {}\r\nTransfer-Encoding: chunked\r\n\r\n",
        host.bearer()
    );
    chunked.write_all((head + &format!("c350\r\n{}\r\n", "x".repeat(50_000)).repeat(3)).as_bytes()).unwrap();
    let mut status_line = [0; 12];
    chunked.read_exact(&mut status_line).unwrap();
    assert_eq!(&status_line, b"HTTP/1.1 413");
    assert_eq!(host.status("m")["restarts"], 0);
}

#[test]
fn a_mod_cannot_speak_for_the_hosts_origin() {
    let host = Host::running(Package::unruly());
    let headers = json!({"Content-Type": "text/html", "link": ["<a>", "<b>"], "Set-Cookie": "a=1", "clear-site-data": "*",
        "service-worker-allowed": "/", "content-security-policy": "default-src *", "strict-transport-security": "max-age=9",
        "content-length": "2", "transfer-encoding": "chunked", "x-request-id": "forged"});
    let reply = host.post("m/reply", json!({"status": 202, "headers": headers, "text": "<p>hello</p>"}));
    assert_eq!((reply.status, reply.text().as_str()), (202, "<p>hello</p>"));
    let mut names: Vec<_> = reply.headers.iter().map(|(name, _)| name.as_str()).collect();
    names.sort_unstable();
    let expected = "content-length content-security-policy content-type date link link x-content-type-options x-request-id";
    assert_eq!(names.join(" "), expected);
    assert_eq!(reply.header("content-security-policy"), Some("sandbox"));
    assert_ne!(reply.header("x-request-id"), Some("forged"));
}

#[test]
fn a_caller_sees_only_the_errors_that_are_theirs() {
    let host = Host::running(Package::unruly());
    let refuse = |status: Value| {
        host.post(
            "m/refuse",
            json!({"code": 1, "message": "detail 7731", "data": {"status": status}, "extra": 1}),
        )
    };
    assert_has(&refuse(418.into()).assert_error(418, "mod_refused"), &["detail 7731"]);
    for status in [json!(500), json!(200), json!(null), json!("404"), json!(70000)] {
        assert!(!refuse(status).assert_error(500, "mod_error").contains("7731"));
    }
    let request_id = refuse(Value::Null).header("x-request-id").unwrap().to_owned();
    assert_has(
        &host.cli(&["logs", "m", "-n", "1"]).stdout,
        &["POST /refuse failed: detail 7731", &request_id],
    );
}

#[test]
fn a_slow_call_is_cancelled_and_the_mod_lives() {
    let host = Host::running(Package::unruly());
    assert_has(&host.get("m/hasty?until=go").assert_error(504, "timeout"), &["100 ms"]);
    assert_eq!(host.get("m/notifications").json()[0]["method"], "$/cancel");
    host.release("m", "go");
    assert_eq!(host.get("m/whoami").status, 200);
    assert_eq!(host.status("m")["restarts"], 0);
}

#[test]
fn a_caller_that_leaves_cancels_its_call() {
    let host = Host::running(Package::unruly());
    let mut caller = TcpStream::connect(host.url.trim_start_matches("http://")).unwrap();
    write!(
        caller,
        "GET /api/mods/m/work?tag=began&until=go HTTP/1.1\r\nHost: h\r\nAuthorization: {}\r\n\r\n",
        host.bearer()
    )
    .unwrap();
    host.until_journaled("m", "began");
    drop(caller);
    until("the mod is told", || host.get("m/notifications").json()[0]["method"] == "$/cancel");
}
