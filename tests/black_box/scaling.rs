//! Replicas, and mods that stop when idle.

use std::{collections::HashSet, thread};

use nix::sys::signal::Signal;

use crate::harness::*;

#[test]
fn a_call_goes_to_the_replica_with_the_least_in_flight() {
    let host = Host::running(Package::unruly().with("replicas", 3));
    let served: HashSet<_> = thread::scope(|scope| {
        let begin = |n| {
            let call = scope.spawn({
                let host = &host;
                move || host.get(&format!("m/work?tag={n}&until=go")).json()["pid"].as_u64().unwrap() as u32
            });
            host.until_journaled("m", &format!("{n}"));
            call
        };
        let calls = [0, 1, 2].map(begin);
        host.release("m", "go");
        calls.into_iter().map(|call| call.join().unwrap()).collect()
    });
    assert_eq!(served, host.own_pids("m").into_iter().collect());
}

#[test]
fn the_other_replicas_take_a_dead_ones_calls_without_waiting_for_it() {
    let host = Host::running(Package::unruly().with("replicas", 2));
    host.release("m", "broken");
    let pids = host.pids("m");
    under_load(&host, "GET", "m/work?ms=2", || {
        assert!(host.signal(pids[0], Signal::SIGKILL));
        until("its replacement has failed too", || host.crashes("m").len() > 1);
    });
    assert_eq!(
        (&host.status("m")["state"], host.metric("modhost_holds_total{mod=\"m\"}")),
        (&json!("running"), 0.0)
    );
    std::fs::remove_file(host.data("m").join("broken")).unwrap();
    until("it is whole again", || host.pids("m").len() == 2 && host.status("m")["error"].is_null());
}

#[test]
fn an_idle_mod_stops_and_only_a_call_that_it_takes_wakes_it() {
    let host = Host::running(Package::unruly().timeout("idleMs", 50));
    let idle = host.until_state("m", "idle");
    assert_eq!((&idle["pids"], &idle["tools"][0]["name"]), (&json!([]), &json!("add")));
    host.get("m/nothing").assert_error(404, "route_not_found");
    host.v1("POST", "mods/m/tools/add", json!({})).assert_error(400, "invalid_arguments");
    host.send("POST", "/api/mods/m/echo", &[("content-type", "application/json")], b"{bad")
        .assert_error(400, "invalid_json");
    assert_eq!(host.journal("m"), ["activating", "activate", "deactivate"]);
    assert_eq!(host.post("m/work?ms=200", Value::Null).status, 200);
    assert_eq!((&host.until_state("m", "idle")["restarts"], host.journaled("m", "activate")), (&json!(0), 2));
}

#[test]
fn a_host_starts_without_starting_its_idle_mods() {
    let mut host = Host::running(Package::unruly().timeout("idleMs", 3_600_000));
    host.restart();
    assert_eq!(host.status("m")["state"], "idle");
    assert_has(&host.cli(&["tools"]).stdout, &["add"]);
    assert_eq!(host.journaled("m", "activate"), 1);
    assert_eq!(host.cli_json(&["call", "m", "add", r#"{"a": 1, "b": 2}"#])["json"]["sum"], 3);
}

#[test]
fn no_write_is_lost_to_a_mod_that_keeps_falling_asleep() {
    let host = Host::running(Package::unruly().timeout("idleMs", 1).with("exclusive", true));
    let mut sent = 0;
    until("it has woken often", || {
        assert_eq!(host.post("m/work?tag=write", Value::Null).status, 200);
        sent += 1;
        host.journaled("m", "activate") > 20
    });
    assert_eq!(host.journaled("m", "write"), sent);
}

#[test]
fn an_idle_mod_that_was_reconfigured_with_no_host_registers_anew_at_the_next_start() {
    let settings = json!({"mode": {"type": "string", "env": "MODE"}});
    let mut host = Host::running(Package::unruly().timeout("idleMs", 3_600_000).with("settings", settings));
    host.stop();
    host.cli(&["settings", "set", "m", "mode", "wide"]);
    host.start();
    host.until_state("m", "running");
    host.restart();
    assert_eq!((&host.status("m")["state"], host.journaled("m", "activate")), (&json!("idle"), 2));
}

#[test]
fn without_the_permission_a_mod_authorized_tool_needs_a_grant_even_while_its_mod_is_idle() {
    let tools = json!([{"name": "reply", "inputSchema": {}, "availability": "mod-authorized"}]);
    let package =
        Package::unruly().option("registrations", json!({"tools": tools})).timeout("idleMs", 3_600_000);
    let mut host = Host::started();
    assert_has(&host.run(package).stderr, &["`modhost policy set m permissions.ungrantedTools true`"]);
    let [ada, bob] = [host.agent("ada", &["m"]), host.agent("bob", &[])];
    assert_eq!(Mcp::stateless(&host, &ada, "/mcp").tools(), ["m__reply"]);
    Mcp::stateless(&host, &bob, "/mcp").assert_lacks("m__reply");

    for (is_permitted, availability) in [(true, "mod-authorized"), (false, "grant-required")] {
        host.configure(format!("[mods.m]\npermissions = {{ ungrantedTools = {is_permitted} }}"));
        host.restart();
        let status = host.status("m");
        assert_eq!([&status["state"], &status["tools"][0]["availability"]], ["idle", availability]);
        assert_eq!(status["notes"] == json!([]), is_permitted);
        assert_eq!(Mcp::stateless(&host, &bob, "/mcp").tools().len(), usize::from(is_permitted));
    }
    Mcp::stateless(&host, &bob, "/mcp").assert_lacks("m__reply");
}
