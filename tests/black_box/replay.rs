//! Calls that are held while an instance comes, and delivered again when one dies.

use std::thread;

use nix::sys::signal::Signal;

use crate::harness::*;

#[test]
fn calls_are_held_from_the_moment_the_host_is_announced() {
    let mut host = Host::new();
    host.run(Package::unruly().option("activateOn", "go"));
    host.start();
    thread::scope(|scope| {
        let write = scope.spawn(|| host.post("m/work?tag=written", Value::Null));
        until("the call is held", || host.metric("modhost_holds_total{mod=\"m\"}") == 1.0);
        host.until_journaled("m", "activating");
        assert_eq!(host.status("m")["state"], "starting");
        host.release("m", "go");
        assert_eq!(write.join().unwrap().status, 200);
    });
    assert_eq!(host.journaled("m", "written"), 1);
}

#[test]
fn a_hold_ends_at_its_limit() {
    let mut host = Host::new();
    host.run(Package::unruly().option("activateOn", "never").timeout("holdMs", 50));
    host.start();
    let refused = host.get("m/whoami");
    assert_has(&refused.assert_error(503, "mod_unavailable"), &["timeouts.holdMs"]);
    assert!(refused.header("retry-after").is_some());
}

#[test]
fn a_read_in_flight_at_a_kill_is_delivered_again_and_a_write_is_not() {
    let host = Host::running(Package::unruly());
    thread::scope(|scope| {
        let read = scope.spawn(|| host.get("m/work?tag=read&until=go"));
        let write = scope.spawn(|| host.post("m/work?tag=write&until=go", Value::Null));
        host.until_journaled("m", "read");
        host.until_journaled("m", "write");
        assert!(host.signal(host.pids("m")[0], Signal::SIGKILL));
        write.join().unwrap().assert_error(502, "outcome_unknown");
        host.release("m", "go");
        assert_eq!(read.join().unwrap().status, 200);
    });
    assert_eq!([host.journaled("m", "read"), host.journaled("m", "write")], [2, 1]);
    assert_eq!(host.metric("modhost_replays_total{mod=\"m\"}"), 1.0);
}

#[test]
fn a_write_that_cannot_have_reached_the_dead_process_succeeds() {
    let host = Host::running(Package::unruly().with("restart", tireless()));
    for round in 0..20 {
        assert!(host.signal(host.pids("m")[0], Signal::SIGKILL));
        assert_eq!(host.post(&format!("m/work?tag=write-{round}"), Value::Null).status, 200);
        assert_eq!(host.journaled("m", &format!("write-{round}")), 1);
    }
}

#[test]
fn a_call_that_always_kills_is_given_three_deliveries_and_uses_one_restart() {
    let host = Host::running(Package::unruly().with("restart", json!({"maxRestarts": 3})));
    host.get("m/crash").assert_error(502, "outcome_unknown");
    host.send("PUT", "/api/mods/m/crash", &[], b"").assert_error(502, "outcome_unknown");
    host.v1("POST", "mods/m/tools/crash", json!({})).assert_error(502, "outcome_unknown");
    assert_eq!(host.get("m/whoami").status, 200);
    assert_eq!(["crash GET", "crash PUT", "crash tool"].map(|line| host.journaled("m", line)), [3; 3]);
    assert_eq!(host.status("m")["restarts"], 9);
}

#[test]
fn a_call_that_always_kills_fails_alone() {
    for replicas in [1, 3] {
        let host = Host::running(Package::unruly().with("replicas", replicas));
        under_load(&host, "GET", "m/work?ms=10", || {
            thread::scope(|scope| {
                // The last may find the route closed.
                (0..3).for_each(|_| {
                    drop(scope.spawn(|| assert!([502, 503].contains(&host.get("m/crash").status))))
                })
            });
        });
    }
}

#[test]
fn no_read_fails_through_kills() {
    let host = Host::running(Package::unruly().with("restart", tireless()));
    for kills in 1..=10 {
        under_load(&host, "GET", "m/work?ms=2", || {
            assert!(host.signal(host.pids("m")[0], Signal::SIGKILL));
            until("the kill is counted", || host.status("m")["restarts"] == kills);
        });
    }
}

#[test]
fn slow_reads_beside_a_call_that_kills_are_spared_its_second_crash() {
    let host = Host::running(Package::unruly());
    thread::scope(|scope| {
        let reads: Vec<_> =
            (0..12).map(|_| scope.spawn(|| host.get("m/work?tag=slow&until=go").status)).collect();
        until("all are in flight", || host.journaled("m", "slow") == 12);
        // They are slow: older than this call, and so than the one that follows it.
        host.get("m/work?ms=500").json();
        // Alone, each would wait for `go` in turn, and this would never return.
        host.get("m/crash").assert_error(502, "outcome_unknown");
        until("all are in flight together again", || host.journaled("m", "slow") == 24);
        host.release("m", "go");
        assert!(reads.into_iter().all(|read| read.join().unwrap() == 200));
    });
}
