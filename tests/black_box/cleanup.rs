//! After a stop, nothing of a mod is left.

use std::{fs, os::unix::fs::PermissionsExt, path::PathBuf};

use nix::sys::signal::Signal;

use crate::harness::*;

/// What an instance leaves if nobody cleans up: itself, a descendant in a session of its own, and a full folder.
struct Litter {
    pids: [u32; 2],
    temporary: PathBuf,
}

impl Litter {
    fn make(host: &Host) -> Self {
        let descendant = host.find_process("m", &host.post("m/spawn", json!({})).json());
        let temporary = PathBuf::from(host.get("m/env").json()["TMPDIR"].as_str().unwrap());
        fs::create_dir_all(temporary.join("locked/inner")).unwrap();
        fs::set_permissions(temporary.join("locked"), fs::Permissions::from_mode(0o000)).unwrap();
        Self { pids: [host.pids("m")[0], descendant], temporary }
    }

    fn is_gone(&self) -> bool {
        !self.pids.into_iter().any(processes::exists) && !self.temporary.exists()
    }
}

#[test]
fn a_stop_ends_and_names_what_the_mod_left_running() {
    let host = Host::running(Package::unruly());
    let litter = Litter::make(&host);
    let named = format!("pid {}", processes::own_pid(litter.pids[1]));
    assert_has(&host.cli(&["disable", "m"]).stderr, &["warning", "left a process running"]);
    assert!(litter.is_gone());
    let stop = &host.status("m")["lastStop"];
    assert_eq!(stop["clean"], false);
    assert_has(&stop["problems"].to_string(), &[&named]);
    assert_eq!(host.names_in("run"), ["keeper.lock"]);
    let is_keeper = |pid: &_| processes::parent(*pid) == Some(host.pid());
    until("only keepers are left", || processes::descendants(host.pid()).iter().all(is_keeper));
}

#[test]
fn a_crash_ends_the_whole_tree_before_the_next_instance_starts() {
    let host = Host::running(Package::unruly());
    let litter = Litter::make(&host);
    host.post("m/crash", Value::Null);
    assert_eq!(host.get("m/whoami").status, 200);
    assert!(!litter.pids.iter().copied().any(processes::is_live));
    until("its files are gone too", || litter.is_gone());
}

#[test]
fn nothing_outlives_a_killed_host() {
    let mut host = Host::running(Package::unruly().option("stop", "deaf"));
    let (litter, tree) = (Litter::make(&host), processes::descendants(host.pid()));
    assert!(host.signal(litter.pids[0], Signal::SIGSTOP));
    host.kill();
    until("all is gone", || litter.is_gone() && !tree.iter().copied().any(processes::is_live));
    assert_eq!(host.names_in("run"), ["keeper.lock"]);
}

#[test]
fn the_hosts_own_helpers_can_be_killed_too() {
    let host = Host::running(Package::unruly());
    let litter = Litter::make(&host);
    let warden = processes::parent(litter.pids[0]).unwrap();
    let keeper = processes::parent(warden).unwrap();
    assert!(host.signal(warden, Signal::SIGKILL));
    until("the tree is gone", || litter.is_gone());
    let pid = host.get("m/whoami").json()["pid"].take();

    assert!(host.signal(keeper, Signal::SIGKILL));
    until("the keeper is dead", || !processes::is_live(keeper));
    assert_eq!(host.get("m/whoami").json()["pid"], pid);
    host.cli(&["restart", "m"]);
    assert_ne!(host.get("m/whoami").json()["pid"], pid);
}

#[test]
fn a_mod_that_will_not_stop_is_signalled_and_that_is_recorded() {
    let host = Host::started();
    let cases = [
        ("fail", 60_000, &["cleanup failed on purpose"][..]),
        ("hang", 400, &["did not answer `deactivate`"]),
        ("deaf", 400, &["SIGKILL"]),
    ];
    for (stop, limit, problems) in cases {
        host.run(Package::unruly().id(stop).option("stop", stop).timeout("stopMs", limit));
        let pid = host.pids(stop)[0];
        host.cli(&["disable", stop]);
        assert!(!processes::exists(pid));
        assert_has(&host.status(stop)["lastStop"]["problems"].to_string(), problems);
    }
    assert_eq!(
        [&host.status("hang")["lastExit"]["signal"], &host.status("deaf")["lastExit"]["signal"]],
        [15, 9]
    );
}

#[test]
fn a_call_that_never_ends_does_not_keep_a_mod_from_stopping() {
    let host = Host::running(Package::unruly().timeout("stopMs", 200));
    std::thread::scope(|scope| {
        let endless = scope.spawn(|| host.post("m/work?tag=began&until=never", Value::Null));
        host.until_journaled("m", "began");
        assert_has(&host.cli(&["disable", "m"]).stderr, &["still in flight"]);
        endless.join().unwrap().assert_error(502, "outcome_unknown");
    });
}
