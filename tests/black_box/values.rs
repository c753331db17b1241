//! Settings and secrets.

use std::{fs, path::Path, thread};

use crate::harness::*;

fn declaring() -> Package {
    let settings = json!({"size": {"type": "integer", "minimum": 1, "default": 3}, "name": {"type": "string"},
                          "port": {"enum": ["80", "443"]}});
    Package::unruly().with("settings", settings)
}

#[test]
fn a_declared_setting_is_checked_on_every_write() {
    let host = Host::running(declaring());
    assert_eq!(host.ask("m", "settings.get", json!({"key": "size"}))["result"], 3);
    assert_has(&host.refused(&["settings", "set", "m", "size", "large"]), &["`size`", "integer"]);
    assert_has(&host.refused(&["settings", "set", "m", "size", "-1"]), &["minimum of 1"]);
    assert_eq!(host.ask("m", "settings.set", json!({"key": "size", "value": 0}))["error"]["code"], -32602);
    host.cli(&["settings", "set", "m", "size", "7"]);
    assert_eq!(host.cli_json(&["settings", "get", "m", "size"]), 7);
    assert_has(&host.cli(&["settings", "set", "m", "sise", "7"]).stderr, &["`size`; did you mean"]);
    host.cli(&["settings", "unset", "m", "size"]);
    assert_eq!(host.ask("m", "settings.list", json!({}))["result"], json!({"size": 3, "sise": 7}));
}

#[test]
fn a_typed_value_is_read_by_its_declaration() {
    let host = Host::new();
    host.install(declaring());
    let cases = [
        ("name", "007", "\"007\""),
        ("name", "true", "\"true\""),
        ("port", "443", "\"443\""),
        ("free", "true", "true"),
        ("free", "not json", "\"not json\""),
        ("free", "", "\"\""),
        ("a/b?c #%é", "[1180591620717411303425.10]", "[1180591620717411303425.10]"),
    ];
    for (key, typed, stored) in cases {
        host.cli(&["settings", "set", "m", key, typed]);
        assert_eq!(host.cli(&["settings", "get", "m", key, "--json"]).stdout.trim_end(), stored);
    }
    for key in ["", "..", "a\nb"] {
        assert_has(&host.refused(&["settings", "set", "m", key, "1"]), &["is not a key"]);
    }
}

#[test]
fn values_belong_to_the_connections_mod() {
    let host = Host::running(Package::unruly());
    host.run(Package::unruly().id("other"));
    for kind in ["settings", "secrets"] {
        host.ask("m", &format!("{kind}.set"), json!({"key": "k", "value": "mine"}));
        assert_eq!(
            host.ask("other", &format!("{kind}.get"), json!({"key": "k", "id": "m", "mod": "m"}))
                .get("result"),
            Some(&Value::Null)
        );
        assert_eq!(host.ask("m", &format!("{kind}.get"), json!({"key": "k"}))["result"], "mine");
    }
    for (method, existed) in [
        ("secrets.clear", true),
        ("secrets.clear", false),
        ("settings.delete", true),
        ("settings.delete", false),
    ] {
        assert_eq!(host.ask("m", method, json!({"key": "k"}))["result"], existed);
    }
}

#[test]
fn of_writes_that_expect_the_same_value_one_wins() {
    let host = Host::running(declaring());
    for (method, key, expect) in [("settings.set", "size", json!(3)), ("secrets.set", "token", Value::Null)] {
        let value = |n: u32| if key == "size" { json!(10 + n) } else { json!(format!("token-{n}")) };
        let replies: Vec<_> = thread::scope(|scope| {
            let (host, expect) = (&host, &expect);
            let write = |n| {
                scope.spawn(move || {
                    host.ask("m", method, json!({"key": key, "value": value(n), "expect": expect}))
                })
            };
            (0..8).map(write).collect::<Vec<_>>().into_iter().map(|writer| writer.join().unwrap()).collect()
        });
        assert_eq!(replies.iter().filter(|reply| reply["error"]["code"] == -32001).count(), 7, "{replies:?}");
    }
}

#[test]
fn a_mod_hears_of_a_change_before_the_next_call() {
    let host = Host::running(Package::unruly());
    host.cli(&["settings", "set", "m", "a", "1"]);
    host.set_secret("m", "b", "open sesame");
    let heard: Vec<_> = host
        .get("m/notifications")
        .json()
        .as_array()
        .unwrap()
        .iter()
        .map(|n| json!([n["method"], n["params"]]))
        .collect();
    assert_eq!(
        heard,
        [
            json!(["config.changed", {"kind": "setting", "key": "a"}]),
            json!(["config.changed", {"kind": "secret", "key": "b"}])
        ]
    );
}

#[test]
fn each_limit_on_values_is_named() {
    let host = Host::configured("[limits]\nsetting_bytes = 10\nsecret_bytes = 5\nkeys = 2");
    host.run(Package::unruly());
    assert_has(&host.refused(&["settings", "set", "m", "a", "12345678901"]), &["limits.setting_bytes"]);
    assert_has(
        &host.cli_with_input(&["secrets", "set", "m", "s"], b"123456").stderr,
        &["limits.secret_bytes"],
    );
    host.set_secret("m", "s", "12345");
    host.cli(&["settings", "set", "m", "a", "1234567890"]);
    assert_has(
        host.ask("m", "settings.set", json!({"key": "b", "value": 1}))["error"]["message"].as_str().unwrap(),
        &["limits.keys"],
    );
    host.cli(&["settings", "set", "m", "a", "2"]);
    host.cli(&["secrets", "clear", "m", "s"]);
    host.cli(&["settings", "set", "m", "b", "1"]);
}

#[test]
fn a_mod_waits_for_its_required_values() {
    let host = Host::started();
    let needy = Package::unruly()
        .with("secrets", json!({"token": {"required": true}}))
        .with("settings", json!({"url": {"required": true}}));
    assert_has(&host.refused_to_run(needy), &["modhost secrets set m token", "modhost settings set m url"]);
    host.get("m/whoami").assert_error(503, "mod_unavailable");
    assert_has(&host.refused(&["settings", "set", "m", "token", "open sesame"]), &["is a secret"]);
    host.set_secret("m", "token", "open sesame");
    assert_eq!(host.status("m")["state"], "needs-config");
    host.cli(&["settings", "set", "m", "url", "here"]);
    assert_eq!(host.status("m")["state"], "running");
    host.cli(&["secrets", "clear", "m", "token"]);
    assert_eq!((&host.status("m")["state"], host.pids("m")), (&json!("needs-config"), vec![]));
}

#[test]
fn a_secret_is_read_as_people_pipe_it() {
    let host = Host::running(Package::unruly());
    let cases: [(&[u8], &str); 4] = [
        (b" two\nlines \n\n", " two\nlines \n"),
        (b"windows\r\n", "windows"),
        (b"\xEF\xBB\xBFmarked", "marked"),
        (b"\xFF\xFEw\0i\0d\0e\0\r\0\n\0", "wide"),
    ];
    for (input, stored) in cases {
        assert_eq!(host.cli_with_input(&["secrets", "set", "m", "key"], input).code, Some(0));
        assert_eq!(host.ask("m", "secrets.get", json!({"key": "key"}))["result"], stored);
    }
    assert_has(&host.refused(&["secrets", "set", "m", "key"]), &["no value"]);
    let as_argument = host.cli_with_input(&["secrets", "set", "m", "key", "hunter2"], b"");
    assert!(as_argument.code == Some(2) && !as_argument.stderr.contains("hunter2"), "{as_argument:?}");
}

#[test]
fn a_secret_that_a_mod_prints_is_nowhere() {
    const SECRET: &str = "s3cret-value-9f41c2";
    fn assert_in_no_file(folder: &Path) {
        for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
            match fs::read(&path) {
                Ok(bytes) => assert!(!String::from_utf8_lossy(&bytes).contains(SECRET), "{path:?}"),
                Err(_) => assert_in_no_file(&path),
            }
        }
    }

    let mut host = Host::new();
    host.run(
        Package::unruly().with("secrets", json!({"token": {"env": "TOKEN"}})).with("restart", tireless()),
    );
    host.set_secret("m", "token", SECRET);
    host.start();
    assert_eq!(host.get("m/env").json()["TOKEN"], SECRET);
    let arguments = |pid| fs::read_to_string(format!("/proc/{pid}/cmdline")).unwrap_or_default();
    let mut shown: Vec<_> = processes::descendants(host.pid()).into_iter().map(arguments).collect();
    host.post("m/print", json!({"text": &SECRET[..8]}));
    host.post("m/print", json!({"text": format!("{} printed in two writes\n", &SECRET[8..])}));
    host.post("m/log", json!({"level": SECRET, "message": SECRET, "fields": {SECRET: [SECRET]}}));
    shown.push(host.post("m/refuse", json!({"message": SECRET, "data": {"status": 400}})).text());
    shown.push(host.post("m/refuse", json!({"message": SECRET})).text());
    shown.push(
        host.post("m/send?until=never", json!({"text": format!("{}{SECRET}\n", "x".repeat(190))})).text(),
    );
    assert_eq!(host.get("m/whoami").status, 200);
    assert_has(&host.cli(&["logs", "m"]).stdout, &["[secret] printed in two writes"]);
    for command in
        [&["logs", "m"][..], &["show", "m"], &["crashes", "m"], &["secrets", "list", "m"], &["list"]]
    {
        shown.push(host.cli_json(command).to_string());
    }
    shown.push(host.process().stderr());
    assert!(!shown.concat().contains(&SECRET[..8]), "{shown:#?}");
    host.stop();
    assert_in_no_file(&host.root);
}

fn acknowledged_writes_survive_a_kill(mut host: Host) {
    host.run(Package::unruly());
    for round in 0..3 {
        host.start();
        host.ask("m", "settings.set", json!({"key": format!("by-mod-{round}"), "value": round}));
        host.set_secret("m", "key", &format!("secret-{round}"));
        host.kill();
    }
    host.start();
    assert_eq!(
        host.ask("m", "settings.list", json!({}))["result"],
        json!({"by-mod-0": 0, "by-mod-1": 1, "by-mod-2": 2})
    );
    assert_eq!(host.ask("m", "secrets.get", json!({"key": "key"}))["result"], "secret-2");
}

#[test]
fn acknowledged_writes_survive_a_kill_on_sqlite() {
    acknowledged_writes_survive_a_kill(Host::new());
}

#[test]
#[ignore = "needs PostgreSQL, which tests/run starts"]
fn acknowledged_writes_survive_a_kill_on_postgres() {
    let mut host = Host::new();
    host.use_postgres();
    host.cli(&["list"]);
    assert!(!host.root.join("modhost.db").exists());
    acknowledged_writes_survive_a_kill(host);
}
