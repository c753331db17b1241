//! The examples, as the README uses them.

use std::{
    fs,
    io::{BufRead, Read, Write},
    net::TcpListener,
    path::Path,
    process::Command,
};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};

use crate::harness::*;

/// An example's own manifest and pages, with its binary where `--build` would put it.
pub fn example(path: &str) -> Package {
    let (folder, name) = (repository().join("examples").join(path), path.rsplit('/').next().unwrap());
    let pages = fs::read_dir(folder.join("ui")).into_iter().flatten();
    let pages = pages.map(|page| format!("ui/{}", page.unwrap().file_name().to_str().unwrap()));
    let package = Package::bare().file(&format!("bin/{name}"), fs::read(binary(name)).unwrap(), 0o755);
    let copy =
        |package: Package, file: String| package.file(&file, fs::read(folder.join(&file)).unwrap(), 0o644);
    pages.chain(["mod.json".into()]).fold(package, copy)
}

#[test]
fn hello_echoes_its_body() {
    let body = r#"{"text":"two\nlines 漢","n":1180591620717411303425.10,"a":null}"#;
    assert_eq!(
        Host::running(example("hello")).post_as("hello/echo", "application/json", body.as_bytes()).text(),
        body
    );
}

#[test]
fn notes_keeps_notes_under_its_setting_and_its_secret() {
    let mut host = Host::running(example("notes"));
    let note = host.post("notes/notes", json!({"text": "Buy milk"})).json();
    assert_eq!((&note["id"], &note["text"]), (&json!(1), &json!("Buy milk")));
    host.cli(&["settings", "set", "notes", "maxLength", "3"]);
    host.post("notes/notes", json!({"text": "Too long"})).assert_error(422, "mod_refused");
    host.restart();
    assert_eq!(host.cli_json(&["call", "notes", "find", r#"{"text": "MILK"}"#]), json!({"json": [note]}));
    let json = [("content-type", "application/json")];
    host.send("PUT", "/api/mods/notes/sharing", &json, br#"{"key": ""}"#).assert_error(422, "mod_refused");
    host.set_secret("notes", "shareKey", "open sesame");
    let shared = |key| host.anonymously("GET", "/api/mods/notes/shared", &[("x-share-key", key)]).status;
    assert_eq!([shared("open sesame"), shared("guess")], [200, 403]);
    assert_eq!(host.send("DELETE", "/api/mods/notes/notes/1", &[], b"").status, 204);
    host.get("notes/notes/1").assert_error(404, "mod_refused");
}

/// Adds a note and deletes it, and returns the id that it had.
fn pass_through_notes(host: &Api) -> u64 {
    let id = host.post("notes/notes", json!({"text": "brief"})).json()["id"].as_u64().unwrap();
    assert_eq!(host.send("DELETE", &format!("/api/mods/notes/notes/{id}"), &[], b"").status, 204);
    id
}

#[test]
fn notes_gives_each_id_once_through_deletes_kills_and_a_restart_with_two_instances() {
    let mut host = Host::new();
    host.configure(
        "[mods.notes]\nreplicas = 2\nrestart = {maxRestarts = 100, minDelayMs = 0, maxDelayMs = 0}",
    );
    host.start();
    host.run(example("notes"));
    let mut ids = Vec::new();
    for _ in 0..3 {
        let api: &Api = &host;
        std::thread::scope(|scope| {
            let write = || (0..4).map(|_| pass_through_notes(api)).collect::<Vec<_>>();
            let writers = [(); 3].map(|()| scope.spawn(write));
            ids.push(pass_through_notes(api));
            until("one is killed", || {
                host.pids("notes").first().is_some_and(|pid| host.signal(*pid, Signal::SIGKILL))
            });
            ids.extend(writers.into_iter().flat_map(|writer| writer.join().unwrap()));
        });
    }
    host.restart();
    ids.push(pass_through_notes(&host));
    ids.sort_unstable();
    assert_eq!(ids, Vec::from_iter(1..=40));
}

#[test]
#[ignore = "needs PostgreSQL, which tests/run starts"]
fn notes_takes_over_each_hosts_folder_and_skips_the_ids_that_it_may_have_given() {
    let [a, mut b] = crate::fleet::pair();
    b.stop();
    // As 0.1.0 leaves them after three notes, of which the first and the last were deleted.
    for (host, text) in [(&a, "Buy milk"), (&b, "Buy tea")] {
        fs::create_dir_all(host.data("notes").join("notes")).unwrap();
        let file = fs::File::create(host.data("notes").join("notes/2.txt")).unwrap();
        write!(&file, "{text}").unwrap();
        file.set_modified(std::time::UNIX_EPOCH + std::time::Duration::from_secs(99)).unwrap();
    }
    a.run(example("notes"));
    assert_eq!([(); 2].map(|()| pass_through_notes(&a)), [1_000_003, 1_000_004]);
    b.start();
    let notes = json!([{"id": 1_000_006, "text": "Buy tea", "written": 99}, {"id": 2, "text": "Buy milk", "written": 99}]);
    assert_eq!([b.get("notes/notes").json(), a.get("notes/notes").json()], [notes.clone(), notes]);
    assert_eq!(b.names_in("mods/mod-data/notes"), [""; 0]);
}

#[test]
#[ignore = "needs curl, which tests/run installs"]
fn dev_builds_the_example_and_its_curl_line_works_through_a_kill() {
    let place = Host::new();
    let mut dev =
        Running::spawn(place.command("modhost").args(["dev", "examples/notes"]).current_dir(repository()));
    dev.until_it_says("curl", 1);
    let curl = || Done::of(Command::new("sh").args(["-c", &dev.stdout()]).env("NO_PROXY", "*"), b"").stdout;
    assert_eq!(curl(), "[]");

    let all = processes::descendants(dev.pid());
    let child = *all.iter().find(|&&pid| processes::status(pid, "Name").as_deref() == Some("notes")).unwrap();
    let root = until_some("it has named its root", || {
        Some(dev.stderr().split("--root ").nth(1)?.split(' ').next()?.to_owned())
    });
    assert_has(&dev.stderr(), &[&format!("pid {child}"), "GET /notes/{id}"]);
    kill(Pid::from_raw(child as i32), Signal::SIGKILL).unwrap();
    assert_eq!(curl(), "[]");
    until("the crash is shown", || dev.stderr().contains("killed by SIGKILL"));

    assert!(dev.end_with(Signal::SIGINT).success());
    assert!(!Path::new(&root).exists() && !repository().join("examples/notes/bin").exists());
}

#[test]
fn the_webhook_takes_a_signed_delivery_from_a_stranger() {
    let host = Host::started();
    host.refused_to_run(example("webhook"));
    host.set_secret("webhook", "signingKey", "Jefe");
    let signature = "sha256=5bdcc146bf60754e6a042426089575c75a003f089d2739839dec58b964ec3843";
    let headers = [("x-hub-signature-256", signature), ("content-type", "application/json")];
    let deliver =
        |body: &[u8]| host.try_send("POST", "/api/mods/webhook/hook", &headers, body).unwrap().status;
    assert_eq!(
        [deliver(b"what do ya want for nothing?"), deliver(b"what do ya want for nothing? ")],
        [204, 401]
    );
}

#[test]
fn the_feed_reaches_a_listener_as_it_is_posted() {
    let host = Host::running(example("feed"));
    let mut lines = host.open("feed/messages").into_body().lines();
    assert_eq!(host.post("feed/messages", json!({"text": "one\ntwo"})).json()["listeners"], 1);
    assert_eq!(lines.next().unwrap().unwrap(), r#"data: {"text":"one\ntwo"}"#);
    drop(lines);
    until("the listener is gone", || {
        host.post("feed/messages", json!({"text": ""})).json()["listeners"] == 0
    });
}

#[test]
fn the_oauth_flow_uses_the_public_url_and_takes_its_state_once() {
    let provider = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = provider.local_addr().unwrap();
    let mut host = Host::new();
    host.configure(format!(
        "public_url = \"https://mods.example/\"\n[mods.oauth]\npermissions.network = [{}]",
        address.port()
    ));
    host.set_env("NO_PROXY", "*");
    host.install(example("oauth"));
    for (key, value) in [
        ("clientId", "id"),
        ("authorizeUrl", "https://provider.example/"),
        ("tokenUrl", &format!("http://{address}/")),
    ] {
        host.cli(&["settings", "set", "oauth", key, value]);
    }
    host.set_secret("oauth", "clientSecret", "the-client-secret");
    host.cli(&["enable", "oauth"]);
    host.start();

    let callback_url = "redirect_uri=https%3A%2F%2Fmods.example%2Fapi%2Fmods%2Foauth%2Fcallback";
    let url = host.post("oauth/connect", Value::Null).json()["url"].as_str().unwrap().to_owned();
    assert_has(&url, &[callback_url, "code_challenge="]);
    let state = url.split('&').find(|pair| pair.starts_with("state=")).unwrap();
    host.cli(&["restart", "oauth"]);
    let call_back = |state: &str| {
        host.anonymously("GET", &format!("/api/mods/oauth/callback?code=granted&{state}"), &[]).status
    };
    assert_eq!(call_back("state=guess"), 400);
    let exchange = std::thread::spawn(move || {
        let (mut stream, mut request) = (provider.accept().unwrap().0, Vec::new());
        while !request.ends_with(b"the-client-secret") {
            let mut byte = [0];
            stream.read_exact(&mut byte).unwrap();
            request.extend(byte);
        }
        stream.write_all(b"HTTP/1.0 200 OK\r\n\r\n{\"access_token\": \"the-token\"}").unwrap();
        String::from_utf8(request).unwrap()
    });
    assert_eq!([call_back(state), call_back(state)], [200, 400]);
    assert_has(&exchange.join().unwrap(), &["code=granted", "code_verifier=", callback_url]);
    assert_eq!(host.get("oauth/connection").json()["connected"], true);
}

#[test]
#[ignore = "needs python3, which tests/run installs"]
fn the_python_mod_is_short_passes_check_and_serves() {
    let (host, folder) = (Host::started(), repository().join("examples/python"));
    assert!(fs::read_to_string(folder.join("mod.py")).unwrap().lines().count() < 100);
    let folder = folder.to_str().unwrap();
    assert!(
        host.cli_json(&["check", folder])["checks"]
            .as_array()
            .unwrap()
            .iter()
            .all(|check| check["verdict"] == "ok")
    );
    host.cli(&["install", folder, "--enable"]);
    assert_eq!(host.get("words/hello/Zo%C3%AB").json()["message"], "Hello, Zoë!");
    assert_eq!(host.cli_json(&["call", "words", "count", r#"{"text": "one two"}"#])["json"]["words"], 2);
}

#[test]
fn every_rust_example_passes_check() {
    let host = Host::new();
    for name in
        ["hello", "notes", "webhook", "oauth", "feed", "digest", "embed/mods/guard", "embed/mods/badges"]
    {
        assert_eq!(host.cli_json(&["check", &host.write(example(name))])["ok"], true);
    }
}
