//! Fatal calls, deadlocks and hung hooks.

use super::*;

#[test]
fn a_fatal_request_is_closed_to_its_sender_and_others_are_served() {
    let host = Host::configured("trusted_proxies = [\"127.0.0.1\"]");
    host.run(opening(&["/crash", "/work"]).with("restart", json!({"maxRestarts": 1})));
    let from = |client, path: &str| {
        host.anonymously("POST", &format!("/api/mods/m/{path}"), &[("x-forwarded-for", client)])
    };
    let statuses = [(); 12].map(|()| from("192.0.2.1", "crash").status);
    assert_eq!(statuses[..4], [502, 502, 502, 503]);
    let refusal = from("192.0.2.1", "crash");
    assert_has(&refusal.assert_error(503, "quarantined"), &["POST /crash"]);
    assert!((2..=30).contains(&retry_after(&refusal)));
    assert_eq!((host.journaled("m", "crash POST"), from("192.0.2.1", "work").status), (3, 200));
    assert_has(
        &host.cli(&["show", "m"]).stdout,
        &["running", "POST /crash, to the client at 192.0.2.1", "modhost restart m"],
    );

    let others =
        ["192.0.2.2", "192.0.2.3", "192.0.2.4", "192.0.2.5"].map(|client| from(client, "crash").status);
    assert_eq!(others, [502, 502, 502, 503]);
    assert_eq!(host.status("m")["quarantine"][1]["to"], "all anonymous callers");
    host.cli(&["restart", "m"]);
    assert_eq!(host.status("m")["quarantine"], json!([]));
    assert_eq!(from("192.0.2.1", "crash").status, 502);
}

#[test]
fn a_fatal_read_is_closed_to_its_agent_alone() {
    let host = Host::running(Package::unruly());
    let [fatal, other] = ["a", "b"].map(|name| Mcp::stateless(&host, &host.agent(name, &["m"]), "/mcp"));
    let code =
        |agent: &Mcp| text_of(&agent.call("m__crash", json!({}))).split(':').next().unwrap().to_owned();
    assert_eq!(
        [&fatal, &fatal, &fatal, &other].map(code),
        ["outcome_unknown", "outcome_unknown", "quarantined", "outcome_unknown"]
    );
    assert_eq!(text_of(&fatal.call("m__add", json!({"a": 1, "b": 2}))), r#"{"sum":3}"#);
}

#[test]
fn a_failed_mod_says_when_it_is_tried_again() {
    let host = Host::running(Package::unruly().with("restart", json!({"maxRestarts": 0})));
    host.post("m/crash", Value::Null);
    host.until_state("m", "failed");
    assert!((200..=300).contains(&retry_after(&host.get("m/whoami"))));
}

#[test]
fn a_deadlocked_mod_is_replaced_and_its_reads_are_answered() {
    let host = Host::running(Package::unruly().timeout("callMs", 2000).timeout("pingMs", 2000));
    let first = host.pids("m")[0];
    host.post("m/deadlock", Value::Null);
    under_load(&host, "GET", "m/work", || until("it is replaced", || !processes::exists(first)));
    let crash = until_some("it is on record", || host.crashes("m").pop());
    assert_has(crash["reason"].as_str().unwrap(), &["answered none of its calls"]);
}

#[test]
fn a_request_that_keeps_the_mod_from_answering_is_closed_to_its_sender() {
    let host = Host::running(opening(&["/hasty"]).timeout("pingMs", 1000));
    until("it is closed", || host.anonymously("GET", "/api/mods/m/hasty?until=go", &[]).status == 503);
    assert_eq!(host.status("m")["quarantine"][0]["call"], "GET /hasty");
    assert_has(&host.cli(&["show", "m"]).stdout, &["answered none of its calls"]);
}

#[test]
fn a_hung_hook_is_skipped_until_it_answers_unless_it_must_allow_the_call() {
    let host = Host::running(Package::unruly());
    let guard = |id, before: Value| {
        Package::unruly().id(id).services(&["hooks"]).option("listens", json!({"hooks": {"before": before}}))
    };
    host.run(guard("guard", json!({"timeoutMs": 1000})));
    let agent = Mcp::stateless(&host, &host.agent("a", &["m"]), "/mcp");
    let add =
        |before: Value| text_of(&agent.call("m__add", json!({"a": 1, "b": 2, "before": before}))).to_owned();
    assert_eq!([(); 5].map(|()| add(json!("wait"))), [r#"{"sum":3}"#; 5]);
    let counted = host.cli_json(&["hooks", "list"])["hooks"][0].take();
    assert_eq!([&counted["failed"], &counted["skipped"]], [2, 3]);
    host.release("guard", "go");
    until("it guards again", || add(json!({"decision": "block"})).starts_with("blocked"));

    host.run(guard("strict", json!({"timeoutMs": 100, "onFailure": "block"})));
    assert!([(); 4].map(|()| add(json!("wait"))).iter().all(|text| text.starts_with("blocked")));
}
