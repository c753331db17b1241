//! `modhost dev`.

use std::{fs, path::Path, thread};

use nix::sys::signal::Signal;

use crate::harness::*;

/// Returns the command, and the first thing that it printed.
fn dev(host: &Host, arguments: &[&str]) -> (Running, Value) {
    let dev = Running::spawn(host.command("modhost").args(["dev", "--json"]).args(arguments));
    let about =
        until_some("it has introduced itself", || serde_json::from_str(dev.stdout().lines().next()?).ok());
    (dev, about)
}

fn client(about: &Value) -> Api {
    Api::new(about["url"].as_str().unwrap(), about["token"].as_str().unwrap())
}

/// As editors do it: a new file takes the old one's place.
fn save(folder: &str, name: &str, text: &str) {
    fs::write(format!("{folder}/.swap"), text).unwrap();
    fs::rename(format!("{folder}/.swap"), format!("{folder}/{name}")).unwrap();
}

#[test]
fn a_save_swaps_the_mod_and_a_broken_one_leaves_the_last_good_build_serving() {
    // Its output differs on every run, which must not set off builds without end.
    const BUILD: &str = "grep -q label src/options || { echo 'line 1: no label' >&2; exit 1; }; cp src/options unruly.json; echo $$ > stamp";
    let host = Host::new();
    let folder = host.write(Package::unruly().with("build", json!(["sh", "-c", BUILD])).file(
        "src/options",
        r#"{"label": "1"}"#,
        0o644,
    ));
    let (mut dev, about) = dev(&host, &[&folder, "--setting", "kept=1"]);
    let api = client(&about);
    let says = |text: &str| until(text, || dev.stderr().contains(text));
    says("stamp changed during each of 3 builds");
    under_load(&api, "POST", "m/work", || {
        save(&folder, "src/options", r#"{"label": "2"}"#);
        until("the new build serves", || api.label("m") == "2");
        save(&folder, "src/options", "a compile error");
        says("line 1: no label");
        says("The last good build serves on");
        save(&folder, "src/options", r#"{"label": "3", "start": "exit"}"#);
        says("last words before exit");
        assert_eq!(api.label("m"), "2");
        save(&folder, "src/options", r#"{"label": "4"}"#);
        until("the mended build serves", || api.label("m") == "4");
    });
    api.post("m/print", json!({"text": "shown inline\n"}));
    says("shown inline");
    assert_eq!(api.ask("m", "settings.get", json!({"key": "kept"}))["result"], 1);

    assert!(dev.end_with(Signal::SIGHUP).success());
    assert!(!Path::new(about["root"].as_str().unwrap()).exists());
}

#[test]
fn a_mod_that_does_not_start_at_first_is_run_once_it_is_mended() {
    let host = Host::new();
    let folder = host.write(Package::unruly().option("start", "exit"));
    let mut dev = Running::spawn(host.command("modhost").args(["dev", &folder]));
    until("it has said why", || dev.stderr().contains("it is rebuilt when you save"));
    save(&folder, "unruly.json", "{}");
    until("it runs", || dev.stdout().contains("curl"));
    dev.end_with(Signal::SIGTERM);
    assert_has(&host.refused(&["dev", &format!("{folder}/absent")]), &["does not exist"]);
}

#[test]
fn every_save_during_a_build_is_taken_up_and_a_stop_ends_the_build() {
    // A build reads its source, says so, and waits to be let go.
    const BUILD: &str = "read=$(cat source); echo \"has read $read.\"; \
        sh -c \"until [ -e .go-$read ]; do sleep 0.01; done\"; echo \"{\\\"label\\\": \\\"$read\\\"}\" > .options";
    let host = Host::new();
    let package = Package::unruly()
        .with("build", json!(["sh", "-c", BUILD]))
        .file("source", "0", 0o644)
        .file(".go-0", "", 0o644);
    let folder = host.write(package);
    fs::remove_file(format!("{folder}/unruly.json")).unwrap();
    std::os::unix::fs::symlink(".options", format!("{folder}/unruly.json")).unwrap();
    let (mut dev, about) = dev(&host, &[&folder]);
    for n in 1..=2 {
        save(&folder, "source", &n.to_string());
        fs::write(format!("{folder}/.go-{}", n - 1), "").unwrap();
        dev.until_it_says(&format!("has read {n}."), 1);
    }
    assert_eq!(client(&about).label("m"), "1");
    let tree = processes::descendants(dev.pid());
    assert!(dev.end_with(Signal::SIGTERM).success());
    until("the build has gone too", || !tree.iter().copied().any(processes::is_live));
}

#[test]
fn a_newly_required_secret_is_asked_for_on_the_scratch_root() {
    let host = Host::new();
    let folder = host.write(Package::unruly().release(1));
    let (mut dev, about) = dev(&host, &[&folder]);
    let needy =
        host.write(Package::unruly().release(2).with("secrets", json!({"token": {"required": true}})));
    save(&folder, "mod.json", &fs::read_to_string(format!("{needy}/mod.json")).unwrap());
    let root = about["root"].as_str().unwrap();
    dev.until_it_says(&format!("`modhost --root {root} secrets set m token`"), 1);
    assert_eq!(
        Done::of(host.command("modhost").args(["--root", root, "secrets", "set", "m", "token"]), b"x").code,
        Some(0)
    );
    until("the new build serves", || client(&about).status("m")["version"] == "2.0.0");
    dev.end_with(Signal::SIGTERM);
}

#[test]
fn attach_waits_for_a_mod_that_is_started_by_hand_and_sets_no_deadline() {
    let host = Host::new();
    let hasty = ["activateMs", "callMs", "holdMs", "pingMs"]
        .iter()
        .fold(Package::bare(), |package, name| package.timeout(name, 1));
    let folder = host.write(hasty.with("server", "not-built"));
    let (mut dev, about) = dev(&host, &[&folder, "--attach"]);
    let api = client(&about);
    let by_hand = || {
        let variables =
            about["env"].as_object().unwrap().iter().map(|(name, value)| (name, value.as_str().unwrap()));
        Running::spawn(host.command("unruly").envs(variables).env("HOME", &folder).current_dir(&folder))
    };
    api.until_state("m", "starting");
    let mut running = thread::scope(|scope| {
        let held = scope.spawn(|| api.get("m/hasty?ms=300").json());
        until("the call is held", || api.metric("modhost_holds_total{mod=\"m\"}") == 1.0);
        let running = by_hand();
        assert_eq!(held.join().unwrap()["pid"], running.pid());
        running
    });
    running.end_with(Signal::SIGKILL);
    let mut running = by_hand();
    assert_eq!(api.get("m/whoami").json()["pid"], running.pid());
    assert!(dev.end_with(Signal::SIGTERM).success() && running.wait().success());
}
