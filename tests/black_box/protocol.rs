//! The wire protocol, against a mod that breaks it.

use std::thread;

use crate::harness::*;

#[test]
fn a_reply_of_the_wrong_shape_fails_only_its_call() {
    let host = Host::running(Package::unruly());
    let replies = [
        json!(7),
        json!([200]),
        json!({"status": 101}),
        json!({"status": "ok"}),
        json!({"base64": "!"}),
        json!({"json": 1, "text": "two"}),
        json!({"headers": {"x": "a\r\nSet-Cookie: b"}}),
        json!({"headers": {"a b": "c"}}),
    ];
    for reply in replies {
        host.post("m/reply", reply).assert_error(500, "mod_error");
    }
    host.post("m/refuse", json!("not an error object")).assert_error(500, "mod_error");
    assert_has(&host.cli(&["logs", "m"]).stdout, &["`status` must be from 200 to 599"]);
    assert_eq!(host.status("m")["restarts"], 0);
}

#[test]
fn what_the_host_does_not_know_is_ignored_or_refused() {
    let host = Host::running(Package::unruly());
    let lines = [
        json!({"jsonrpc": "2.0", "id": 987_654, "result": "for a call that was never made"}),
        json!({"jsonrpc": "2.0", "method": "novelty", "params": {}, "unknown": true}),
        json!({"jsonrpc": "2.0", "method": "log", "params": [1]}),
    ];
    assert_eq!(
        host.post("m/send", json!({"text": lines.map(|line| format!("{line}\n")).concat()})).status,
        200
    );
    assert_eq!(host.ask("m", "no.such", json!({}))["error"]["code"], -32601);
    assert_eq!(host.ask("m", "settings.get", json!({"key": 1}))["error"]["code"], -32602);
    assert_eq!(host.ask("m", "hello", json!({"protocol": 1, "token": ""}))["error"]["code"], -32600);
    assert_eq!(host.status("m")["restarts"], 0);
}

#[test]
fn a_mod_that_breaks_the_connection_is_replaced() {
    let host = Host::configured("[limits]\nmessage_bytes = 100000");
    host.run(Package::unruly().with("restart", tireless()).option("stop", "deaf"));
    let breaches = [
        (
            "send?until=never",
            json!({"text": "hello, world\n"}),
            "no JSON-RPC 2.0 message (it is not a JSON object): hello, world",
        ),
        ("send?until=never", json!({"text": "x", "times": 100_001}), "limits.message_bytes"),
        ("hang-up", json!({}), "closed its socket"),
    ];
    for (path, body, reason) in breaches {
        let pid = host.pids("m")[0];
        host.post(&format!("m/{path}"), body).assert_error(502, "outcome_unknown");
        assert_eq!(host.get("m/whoami").status, 200);
        assert_has(host.status("m")["lastExit"]["reason"].as_str().unwrap(), &[reason]);
        assert!(!processes::exists(pid));
    }
}

#[test]
fn a_wrong_hello_is_refused_with_its_fault() {
    let host = Host::started();
    for (hello, fault) in [
        (json!({"token": "guess"}), "MOD_TOKEN"),
        (json!({"protocol": 2}), "speaks protocol 2"),
        (json!({"token": null}), "takes"),
    ] {
        let package = Package::unruly().option("hello", hello).with("restart", json!({"policy": "never"}));
        assert_has(&host.refused_to_run(package), &[fault]);
    }
    assert_eq!(host.journal("m"), [""; 0]);
}

#[test]
fn bad_registrations_fail_whole_and_name_each_fault() {
    let host = Host::configured("[limits]\nroutes = 3");
    let route = |path: &str| json!({"method": "GET", "path": path});
    let cases = [
        (
            json!({"routes": [route("/fine"), route("no-slash"), {"method": "GET", "path": "/p", "access": "public"}],
                   "tools": [{"name": "t", "inputSchema": {"type": "object", "minProperties": "two"}}],
                   "ui": [{"slot": "control", "entry": "absent.js"}], "requires": ["teleport"]}),
            &["routes[1]", "publicRoutes", "tools[0] (t): `inputSchema`", "ui[0].entry", "teleport"][..],
        ),
        (json!({"routes": (["/a", "/b", "/c", "/d"].map(route))}), &["limits.routes"]),
        (json!({"routes": [{"method": "GET"}]}), &["routes[0]", "path"]),
        (json!([]), &["must be an object"]),
    ];
    for (registrations, faults) in cases {
        let package = Package::unruly()
            .option("registrations", registrations)
            .with("restart", json!({"policy": "never"}));
        assert_has(&host.refused_to_run(package), faults);
        let status = host.status("m");
        assert_eq!([&status["routes"], &status["tools"], &status["ui"]], [&json!([]); 3]);
    }
}

#[test]
fn registrations_are_replaced_whole_or_not_at_all() {
    let host = Host::running(Package::unruly().file("page.js", "", 0o644));
    let (ask, fresh) =
        (json!({"method": "POST", "path": "/host"}), json!({"method": "GET", "path": "/fresh/:name"}));
    let refused = host.ask("m", "registrations.replace", json!({"routes": [ask, fresh, fresh]}));
    assert_has(refused["error"]["message"].as_str().unwrap(), &["routes[2]"]);
    host.get("m/fresh/x").assert_error(404, "route_not_found");

    let ui = json!([{"slot": "archive", "entry": "page.js", "title": "Past"}]);
    assert_eq!(
        host.ask("m", "registrations.replace", json!({"routes": [ask, fresh], "ui": ui})).get("result"),
        Some(&Value::Null)
    );
    assert_eq!(host.get("m/fresh/x").json()["route"], "/fresh/:name");
    host.get("m/whoami").assert_error(404, "route_not_found");
    assert_eq!((&host.status("m")["ui"], &host.status("m")["tools"]), (&ui, &json!([])));
}

#[test]
fn two_hundred_large_calls_that_call_back_do_not_deadlock() {
    let host = Host::running(Package::unruly());
    let params = json!({"key": "absent", "ballast": "x".repeat(1_000_000)});
    let body = json!({"method": "settings.get", "params": params}).to_string();
    thread::scope(|scope| {
        for _ in 0..200 {
            scope.spawn(|| {
                assert_eq!(
                    host.post_as("m/host", "application/json", body.as_bytes()).json().get("result"),
                    Some(&Value::Null)
                )
            });
        }
    });
}

#[test]
fn a_mod_gets_only_the_variables_that_are_its_own() {
    let mut host = Host::new();
    for (name, value) in
        [("HOST_ONLY", "canary"), ("TZ", "Asia/Tokyo"), ("NO_PROXY", "*"), ("MODHOST_TOKEN", "x")]
    {
        host.set_env(name, value);
    }
    host.start();
    host.run(Package::unruly());
    host.run(Package::unruly().id("online").with("permissions", json!({"network": true})));
    let variables = host.get("m/env").json();
    let names: Vec<_> = variables.as_object().unwrap().keys().map(String::as_str).collect();
    assert_eq!(
        names,
        [
            "HOME",
            "LANG",
            "MOD_SOCKET",
            "MOD_TOKEN",
            "PATH",
            "TMPDIR",
            "TZ",
            "XDG_CACHE_HOME",
            "npm_config_cache"
        ]
    );
    assert_eq!(variables["HOME"], json!(host.data("m")));
    assert!(
        !std::path::Path::new(variables["MOD_SOCKET"].as_str().unwrap()).exists(),
        "the token is good for one connection"
    );
    assert_eq!(host.get("online/env").json()["NO_PROXY"], "*");
    let open: Vec<_> =
        processes::descriptors(host.pids("m")[0]).into_iter().filter(|to| to.starts_with('/')).collect();
    assert_eq!(open, ["/dev/null"]);
}
