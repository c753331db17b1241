//! The examples, as the README uses them.

use std::{fs, path::Path, process::Command};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};

use crate::harness::*;

/// An example's own manifest, with its binary where `--build` would put it.
pub fn example(name: &str) -> Package {
    let manifest = fs::read(repository().join(format!("examples/{name}/mod.json"))).unwrap();
    Package::bare().file("mod.json", manifest, 0o644).file(
        &format!("bin/{name}"),
        fs::read(binary(name)).unwrap(),
        0o755,
    )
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
    assert_eq!(host.post("notes/notes", json!({"text": "Buy milk"})).json()["id"], 1);
    host.cli(&["settings", "set", "notes", "maxLength", "3"]);
    host.post("notes/notes", json!({"text": "Too long"})).assert_error(422, "mod_refused");
    host.restart();
    assert_eq!(
        host.cli_json(&["call", "notes", "find", r#"{"text": "MILK"}"#]),
        json!({"json": [{"id": 1, "text": "Buy milk"}]})
    );
    host.set_secret("notes", "shareKey", "open sesame");
    let shared = |key| host.anonymously("GET", "/api/mods/notes/shared", &[("x-share-key", key)]).status;
    assert_eq!([shared("open sesame"), shared("guess")], [200, 403]);
    assert_eq!(host.send("DELETE", "/api/mods/notes/notes/1", &[], b"").status, 204);
    host.get("notes/notes/1").assert_error(404, "mod_refused");
    assert_has(&host.cli(&["logs", "notes"]).stdout, &["tidied the drafts"]);
}

#[test]
#[ignore = "needs curl, which tests/run installs"]
fn dev_builds_the_example_and_its_curl_line_works_through_a_kill() {
    let mut dev = Running::spawn(
        Host::new().command("modhost").args(["dev", "examples/notes"]).current_dir(repository()),
    );
    // The build has no deadline of its own: it may be waiting for another on the same folder.
    while !dev.stdout().contains("curl") {
        assert!(!dev.has_ended(), "{}", dev.stderr());
        std::thread::sleep(std::time::Duration::from_millis(50));
    }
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
