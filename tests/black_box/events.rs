//! The embedding application's events.

use crate::harness::*;

fn subscriber() -> Package {
    Package::unruly().services(&["events"]).option("listens", json!({"events": [{"name": "order.*"}]}))
}

fn emit(host: &Host, id: &str, payload: Value) -> Value {
    host.cli_json(&["emit", "order.paid", &payload.to_string(), "--id", id])
}

fn pending(host: &Host) -> Value {
    host.cli_json(&["deliveries", "list"])["items"].take()
}

#[test]
fn an_event_reaches_each_subscriber_in_order_and_its_id_is_emitted_once() {
    let host = Host::running(subscriber());
    host.run(subscriber().id("idle").timeout("idleMs", 50));
    host.run(Package::unruly().id("deaf").services(&["events"]));
    host.until_state("idle", "idle");
    assert_eq!(emit(&host, "a", json!({"until": "go"}))["subscribers"], json!(["idle", "m"]));
    assert_eq!(emit(&host, "a", json!({})), json!({"id": "a", "subscribers": [], "replayed": true}));
    for id in ["c", "b"] {
        emit(&host, id, json!({}));
    }
    assert_has(&host.cli(&["emit", "other"]).stderr, &["No enabled mod subscribes"]);
    for id in ["m", "idle"] {
        host.release(id, "go");
        host.until_journaled(id, "done b");
        let taken: Vec<_> = host.journal(id).into_iter().filter(|line| line.starts_with("event")).collect();
        assert_eq!(taken, ["event a 1", "event c 1", "event b 1"]);
    }
    until("none is left", || pending(&host) == json!([]));
    assert_has(&host.cli(&["deliveries", "subscribers"]).stdout, &["idle  order.*"]);
}

#[test]
fn an_event_emitted_while_its_subscriber_is_crashing_still_arrives() {
    let host = Host::running(subscriber().with("restart", json!({"maxRestarts": 1, "minDelayMs": 0})));
    host.release("m", "broken");
    host.post("m/crash", Value::Null);
    host.until_state("m", "failed");
    emit(&host, "e", json!({}));
    until("it has been tried", || pending(&host)[0]["error"].is_string());
    std::fs::remove_file(host.data("m").join("broken")).unwrap();
    host.cli(&["restart", "m"]);
    host.until_journaled("m", "done e");
    assert_eq!(host.journaled("m", "event e 1"), 1);

    emit(&host, "fatal", json!({"crashes": 1}));
    host.until_journaled("m", "done fatal");
    assert_eq!(host.journaled("m", "event fatal 2"), 1);
}

fn outlive_the_host(mut host: Host) {
    host.start();
    host.run(subscriber());
    emit(&host, "cut", json!({"until": "go"}));
    host.until_journaled("m", "event cut 1");
    host.kill();
    host.install(subscriber().release(2));
    assert_eq!(emit(&host, "offline", json!({}))["subscribers"], json!(["m"]));
    host.release("m", "go");
    host.start();
    host.until_journaled("m", "event cut 2");
    host.until_journaled("m", "done offline");
}

#[test]
fn events_outlive_a_killed_host_and_can_be_emitted_with_none() {
    outlive_the_host(Host::new());
}

#[test]
#[ignore = "needs PostgreSQL, which tests/run starts"]
fn on_postgres_a_killed_hosts_event_is_taken_up_when_its_lease_ends() {
    let mut host = Host::new();
    host.use_postgres();
    host.shorten_lease(2000);
    outlive_the_host(host);
}

#[test]
fn what_keeps_failing_is_listed_holds_up_no_other_and_can_be_retried_or_discarded() {
    let host = Host::configured("[limits]\nevent_attempts = 2\nevents = 3\nevent_bytes = 100");
    host.run(subscriber());
    for (id, failures) in [("x", 9), ("y", 9), ("fine", 0), ("z", 9)] {
        until("there is room", || pending(&host).as_array().unwrap().len() < 3);
        emit(&host, id, json!({"failures": failures}));
    }
    until("three have failed", || host.cli_json(&["deliveries", "list", "--failed"])["items"][2].is_object());
    assert_has(
        &host.cli(&["deliveries", "list", "m"]).stdout,
        &["order.paid", "failed", "attempt 2 failed on purpose"],
    );
    for id in ["p", "q", "r"] {
        emit(&host, id, json!({"until": "go"}));
    }
    assert_has(&host.refused(&["emit", "order.paid"]), &["limits.events", "deliveries discard m"]);
    host.release("m", "go");
    until("only the failed are left", || pending(&host).as_array().unwrap().len() == 3);

    host.release("m", "mended");
    host.cli(&["deliveries", "discard", "m", "x"]);
    assert_has(&host.refused(&["deliveries", "retry", "m", "x"]), &["no event `x`"]);
    assert_eq!(host.cli_json(&["deliveries", "retry", "m"]), json!({"count": 2}));
    until("none is left", || pending(&host) == json!([]));
    assert_eq!(["x", "y", "z", "fine"].map(|id| host.journaled("m", &format!("done {id}"))), [0, 1, 1, 1]);

    assert_has(&host.refused(&["emit", "order paid"]), &["cannot name an event"]);
    assert_has(&host.refused(&["emit", "order.paid", "{"]), &["not valid JSON"]);
    assert_has(
        &host.refused(&["emit", "order.paid", &json!("x".repeat(100)).to_string()]),
        &["limits.event_bytes"],
    );
}
