//! Pings, memory and bounded queues.

use std::thread;

use nix::sys::signal::Signal;

use crate::harness::*;

#[test]
fn a_frozen_mod_is_replaced_and_its_caller_answered() {
    let host = Host::running(Package::unruly().timeout("pingMs", 500).with("restart", tireless()));
    let pid = host.pids("m")[0];
    let own_pid = processes::own_pid(pid);
    assert!(host.signal(pid, Signal::SIGSTOP));
    until("it is frozen", || processes::status(pid, "State").is_none_or(|state| state.starts_with('T')));
    assert_ne!(host.get("m/whoami").json()["pid"], own_pid);
    assert!(!processes::exists(pid));
    assert_has(host.status("m")["lastExit"]["reason"].as_str().unwrap(), &["timeouts.pingMs"]);
}

#[test]
fn the_memory_limit_covers_the_whole_tree() {
    let host = Host::running(Package::unruly().with("memoryMb", 100));
    let first = host.find_process("m", &host.post("m/spawn", json!({"mib": 60})).json());
    assert!(host.metric("modhost_memory_bytes{mod=\"m\"}") > 60e6);
    assert_eq!(host.status("m")["restarts"], 0);
    under_load(&host, "GET", "m/work", || {
        host.post("m/spawn", json!({"mib": 60}));
        until("it is replaced", || host.status("m")["restarts"] == 1);
    });
    assert_has(host.crashes("m")[0]["reason"].as_str().unwrap(), &["memory", "limit of 100 (memoryMb)"]);
    assert!(!processes::exists(first));
}

#[test]
fn a_full_mod_refuses_more_and_delays_no_other() {
    let host = Host::configured("[limits]\ncalls = 2\ncall_bytes = 1000");
    host.run(Package::unruly());
    host.run(Package::unruly().id("other"));
    thread::scope(|scope| {
        let first = scope.spawn(|| host.post_as("m/work?tag=first&until=go", "text/plain", &[b'x'; 600]));
        host.until_journaled("m", "first");
        assert_has(
            &host.post_as("m/echo", "text/plain", &[b'x'; 600]).assert_error(503, "overloaded"),
            &["limits.call_bytes"],
        );
        let second = scope.spawn(|| host.get("m/work?tag=second&until=go"));
        host.until_journaled("m", "second");
        let refused = host.get("m/whoami");
        assert_has(&refused.assert_error(503, "overloaded"), &["limits.calls"]);
        assert!(refused.header("retry-after").is_some());
        assert_eq!(host.get("other/whoami").status, 200);
        host.release("m", "go");
        assert_eq!([first, second].map(|call| call.join().unwrap().status), [200; 2]);
    });
    assert_eq!(host.post_as("m/echo", "text/plain", &[b'x'; 1000]).status, 200);
}

#[test]
fn a_mod_that_floods_the_host_fails_no_other_mods_calls() {
    let host = Host::running(Package::unruly());
    host.run(Package::unruly().id("other"));
    let log = json!({"jsonrpc": "2.0", "method": "log", "params": {"level": "info", "message": "flood"}});
    let write = json!({"jsonrpc": "2.0", "id": "flood", "method": "settings.get", "params": {"key": "k"}});
    under_load(&host, "POST", "other/work", || {
        assert_eq!(
            host.post("m/send", json!({"text": format!("{log}\n{write}\n"), "times": 20_000})).status,
            200
        );
        assert_eq!(host.ask("other", "settings.set", json!({"key": "k", "value": 1})).get("error"), None);
    });
}
