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
    // Its output differs on every run, which must not set off the next.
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
    assert!(dev.stderr().matches("The new build is in place").count() < 8, "{}", dev.stderr());

    assert!(dev.end_with(Signal::SIGHUP).success());
    assert!(!Path::new(about["root"].as_str().unwrap()).exists());
}

#[test]
fn a_mod_that_does_not_start_at_first_is_run_once_it_is_mended() {
    let host = Host::new();
    let folder = host.write(Package::unruly().option("start", "exit"));
    let dev = Running::spawn(host.command("modhost").args(["dev", &folder]));
    until("it has said why", || dev.stderr().contains("it is rebuilt when you save"));
    save(&folder, "unruly.json", "{}");
    until("it runs", || dev.stdout().contains("curl"));
    assert_has(&host.refused(&["dev", &format!("{folder}/absent")]), &["does not exist"]);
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
