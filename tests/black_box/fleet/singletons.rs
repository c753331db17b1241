//! A mod that runs on one host, and is called through any.

use super::{first_host, joined, on_each};
use crate::{harness::*, sdk::sampler_package};

pub fn singleton() -> Package {
    Package::unruly().per_host().with("singleton", true)
}

#[test]
#[ignore = "needs PostgreSQL, which tests/run starts"]
fn every_kind_of_call_is_forwarded_to_the_host_that_runs_it() {
    let mut a = first_host();
    let listens = json!({"events": [{"name": "*"}], "hooks": {"before": {}}});
    let permissions = json!({"publicRoutes": true, "services": ["events", "hooks"]});
    a.run(singleton().public().with("permissions", permissions).option("listens", listens));
    a.run(sampler_package().id("sdk").with("singleton", true));
    let mut b = a.another("b");
    [&a, &b].iter().for_each(|host| host.configure("[mods.s]\nsingleton = true"));
    a.restart();
    a.connect("s", json!({}), &[]);
    ["m", "sdk"].iter().for_each(|id| _ = a.until_state(id, "running"));
    b.start();

    assert_eq!(b.get("m/whoami").json()["pid"], a.own_pids("m")[0]);
    b.until_state("m", "running");
    assert_eq!(on_each(&b, "m", "state"), json!(["running", "standby"]));
    let bytes: Vec<u8> = (0..=255).cycle().take(300_000).collect();
    let reply = b.post_as("m/raw", "application/octet-stream", &bytes);
    assert!(reply.status == 201 && reply.body == bytes);
    let seen = b
        .send("GET", "/api/mods/m/items/a%20b?x=1", &[("x-request-id", "r-1"), ("x-own", "kept")], b"")
        .json();
    assert_eq!(
        json!([
            seen["params"]["id"],
            seen["query"],
            seen["requestId"],
            seen["headers"]["x-own"],
            seen["caller"]
        ]),
        json!(["a b", "x=1", "r-1", "kept", {"kind": "operator"}])
    );
    assert_eq!(b.send("DELETE", "/api/mods/m/echo", &[], b"").header("allow"), Some("POST"));
    assert_has(&b.get("sdk/teapot").assert_error(418, "mod_refused"), &["short and stout"]);
    b.anonymously("GET", "/api/mods/m/whoami", &[]).assert_error(401, "unauthenticated");
    assert_eq!(b.anonymously("POST", "/api/mods/m/public", &[]).json()["caller"]["kind"], "anonymous");
    assert_eq!(b.get("sdk/download/3").body.len(), 3 << 20);
    // The stream may break before its head has left the host.
    assert!(b.try_send("GET", "/api/mods/sdk/torn", &[("authorization", &b.bearer())], b"").is_err());
    b.post("m/crash", Value::Null).assert_error(502, "outcome_unknown");
    until("the crash is on record", || b.crashes("m").first().is_some_and(|crash| crash["host"] == "a"));

    let ada = Mcp::in_session(&b, &b.agent("ada", &["m", "s"]), "/mcp");
    let mut call = ada.begin_call(1, "m__add", json!({"a": 1, "b": 2, "progress": 0.5}));
    assert_eq!(call.until("notifications/progress")["progress"], 0.5);
    assert_eq!(json_of(&call.answer()["result"]), json!({"sum": 3}));
    let blocked = json!({"before": {"decision": "block", "message": "not today"}});
    assert_has(text_of(&ada.call("s__reply", blocked)), &["not today"]);
    let (mut call, answer) =
        (ada.begin_call(2, "s__ask", json!({"message": "Who?"})), json!({"action": "decline"}));
    ada.tell(json!({"id": call.next().unwrap()["id"], "result": answer}));
    assert_eq!(json_of(&call.answer()["result"])["result"], answer);
    assert_eq!(ada.result("resources/read", json!({"uri": "shared://readme"}))["contents"][0]["text"], "s");
    b.v1("POST", "emit", json!({"name": "door.opened", "id": "e1", "payload": {}})).json();
    a.until_journaled("m", "done e1");

    let routes = json!({"routes": [{"method": "GET", "path": "/whoami"}], "tools": []});
    b.served("m", "registrations.replace", routes);
    until("b knows", || b.status("m")["tools"] == json!([]));
    assert_eq!(b.journal("m"), [""; 0]);
}

#[test]
#[ignore = "needs PostgreSQL, which tests/run starts"]
fn it_never_overlaps_itself_as_it_is_upgraded_or_its_host_stops() {
    let a = first_host();
    let b = joined(&a, "b");
    let shared = a.outside("shared");
    std::fs::create_dir(&shared).unwrap();
    let release = |n| {
        singleton()
            .release(n)
            .option("locks", shared.to_str())
            .with("permissions", json!({"write": [shared]}))
    };
    a.run(release(1).with("singleton", false).option("locks", Value::Null));
    let mut hosts = [a, b];
    under_load(&hosts[1], "POST", "m/work", || {
        hosts[0].install(release(2));
        hosts.iter().for_each(|host| _ = host.cli(&["restart", "m"]));
    });
    hosts.sort_by_key(|host| host.pids("m").len());
    let [standby, holder] = &mut hosts;
    assert_eq!([standby.pids("m").len(), holder.pids("m").len()], [0, 1]);
    under_load(standby, "GET", "m/work", || {
        assert_has(&standby.refused_to_run(release(3).option("start", "refuse")), &["refused on purpose"]);
        standby.install(release(4));
        assert_eq!([standby.journaled("m", "activating 3"), standby.journaled("m", "activating 4")], [0, 0]);
        holder.stop();
    });
    assert_eq!(standby.label("m"), "4");
    assert_eq!(on_each(standby, "m", "state"), json!(["running"]));
    assert!(!shared.join("overlap").exists());
}

#[test]
#[ignore = "needs PostgreSQL, which tests/run starts"]
fn every_host_lists_the_last_routes_of_one_that_has_failed() {
    let a = first_host();
    a.run(singleton().with("restart", json!({"policy": "never"})));
    let b = joined(&a, "b");
    let routes = a.status("m")["routes"].take();
    assert_ne!(routes, json!([]));
    a.post("m/crash", Value::Null).assert_error(502, "outcome_unknown");
    for host in [&a, &b] {
        assert_eq!(host.until_state("m", "failed")["routes"], routes);
    }
}
