//! Transactional calls.

use std::{sync::atomic::Ordering::SeqCst, thread};

use super::*;

on_both_databases![
    a_call_sees_its_own_writes_and_commits_them_only_with_success,
    a_call_whose_reads_have_changed_runs_again,
    a_job_commits_with_the_call_and_other_writes_are_refused,
    a_repeated_key_gets_the_first_answer,
];

fn steps(host: &Api, steps: Value, mut options: Value) -> Reply {
    options["steps"] = steps;
    host.post("m/tx/steps", options)
}

/// The host's replies to the steps of a call that then answers with 400.
fn seen_before_failing(host: &Api, work: Value) -> Value {
    let reply = steps(host, work, json!({"status": 400}));
    assert_eq!(reply.status, 400);
    serde_json::from_slice(&reply.body).unwrap()
}

/// Each host's clients move one unit at a time to the same account. Returns the balances that they were told.
fn transfer_at_once(hosts: &[&Host], clients: usize, each: usize) -> Vec<u64> {
    let transfers = |client: usize| {
        let transfer = |nth| json!({"from": client + 1, "to": 0, "tag": format!("{client}-{nth}")});
        let host = hosts[client % hosts.len()];
        Vec::from_iter((0..each).map(|nth| {
            assert_eq!(host.get("m/tx/total").json(), 0);
            host.post("m/tx/transfer", transfer(nth)).json().as_u64().unwrap()
        }))
    };
    let mut balances: Vec<_> = thread::scope(|scope| {
        let running = Vec::from_iter((0..clients).map(|client| scope.spawn(move || transfers(client))));
        running.into_iter().flat_map(|client| client.join().unwrap()).collect()
    });
    balances.sort_unstable();
    balances
}

fn a_call_sees_its_own_writes_and_commits_them_only_with_success(host: Host) {
    let host = started(host, transacting());
    let changes = ["a", "c", "d", "e"].map(|key| json!({"key": key, "value": 0}));
    host.served("m", "storage.write", json!({"changes": changes}));
    let changes = json!([{"key": "b", "value": 1}, {"key": "a", "delete": true}, {"key": "c", "delete": true}, {"key": "f", "value": 1}]);
    let work = json!([
        ["storage.write", {"changes": changes}],
        ["storage.get", {"key": "b"}],
        ["storage.list", {"limit": 2}],
        ["storage.list", {"reverse": true}],
    ]);
    let seen = seen_before_failing(&host, work.clone());
    assert_eq!(seen[1]["result"], json!({"value": 1, "version": 0}));
    assert_eq!([2, 3].map(|step| keys_of(&seen[step]["result"])), [&["b", "d"][..], &["f", "e", "d", "b"]]);
    assert_has(
        &steps(&host, work.clone(), json!({"crashes": 3})).assert_error(500, "mod_error"),
        &["nothing was written"],
    );
    assert_eq!(all_keys(&host, json!({})), ["a", "c", "d", "e"]);
    assert_eq!(steps(&host, work, json!({"crashes": 1})).status, 200);
    assert_eq!(all_keys(&host, json!({})), ["b", "d", "e", "f"]);

    let ended: u64 = host.journal("m").last().unwrap().strip_prefix("steps ").unwrap().parse().unwrap();
    host.denied(
        "m",
        "storage.write",
        json!({"changes": [{"key": "late", "value": 1}], "parent": ended}),
        "transaction_ended",
    );
}

fn a_call_whose_reads_have_changed_runs_again(host: Host) {
    let host = started(host, transacting());
    let runs = || host.journal("m").iter().filter(|line| line.starts_with("steps")).count();
    let table = [
        (json!(["storage.get", {"key": "a"}]), put("a", 1), 2),
        (json!(["storage.get", {"key": "a"}]), put("b/1", 1), 1),
        (json!(["storage.list", {"prefix": "b/"}]), put("b/2", 1), 2),
        (json!(["storage.list", {"prefix": "b/", "limit": 1}]), put("b/3", 1), 1),
        (json!(["storage.list", {"prefix": "b/"}]), json!({"changes": [{"key": "b/1", "delete": true}]}), 2),
    ];
    for (row, (read, meanwhile, expected)) in table.into_iter().enumerate() {
        let (before, file) = (runs(), format!("go-{row}"));
        thread::scope(|scope| {
            let work = json!([read, ["storage.write", put("row", row)]]);
            let call = scope.spawn(|| steps(&host, work, json!({"until": file})).status);
            until("it has read", || runs() > before);
            host.served("m", "storage.write", meanwhile);
            host.release("m", &file);
            assert_eq!(call.join().unwrap(), 200);
        });
        assert_eq!((runs() - before, stored(&host, "row")), (expected, json!(row)), "row {row}");
    }
}

fn a_job_commits_with_the_call_and_other_writes_are_refused(host: Host) {
    host.configure("limits.jobs = 1");
    let host = started(host, transacting().services(&["scheduler"]));
    let work = |id: &str| json!([["storage.write", put(id, true)], ["scheduler.set", {"id": id, "everyMs": 3_600_000}], ["settings.set", {"key": id, "value": 1}]]);
    let jobs = || host.served("m", "scheduler.list", json!({}))["items"].as_array().unwrap().len();
    let seen = seen_before_failing(&host, work("mail"));
    assert_eq!(
        (&seen[1]["result"]["id"], &seen[2]["error"]["data"]["code"], jobs()),
        (&json!("mail"), &json!("in_transaction"), 0)
    );
    assert_eq!((steps(&host, work("mail"), json!({})).status, jobs()), (200, 1));
    assert_has(&steps(&host, work("more"), json!({})).assert_error(413, "too_large"), &["limits.jobs"]);
    assert_eq!(all_keys(&host, json!({})), ["mail"]);
}

fn a_repeated_key_gets_the_first_answer(host: Host) {
    let mut host = started(host, transacting());
    let agent = format!("Bearer {}", host.agent("a", &["m"]));
    let send = |host: &Api, bearer: &str, to: u32| {
        let headers =
            [("authorization", bearer), ("content-type", "application/json"), ("idempotency-key", "order-1")];
        let body = json!({"from": 1, "to": to, "tag": "t"}).to_string();
        host.try_send("POST", "/api/mods/m/tx/transfer", &headers, body.as_bytes()).unwrap()
    };
    let answers = thread::scope(|scope| {
        [(); 4]
            .map(|()| scope.spawn(|| send(&host, &host.bearer(), 0).json()))
            .map(|call| call.join().unwrap())
    });
    assert_eq!(answers, [1; 4]);
    host.kill();
    host.start();
    assert_eq!(send(&host, &host.bearer(), 0).json(), 1);
    send(&host, &host.bearer(), 2).assert_error(422, "idempotency_key_reused");
    assert_eq!(send(&host, &agent, 0).json(), 2);
    assert_eq!(all_keys(&host, json!({})), ["account/0", "account/1", "tag/t"]);
}

#[test]
fn a_strangers_key_writes_once_and_gives_its_answer_to_no_other_address() {
    let host = Host::configured("trusted_proxies = ['127.0.0.1']");
    host.run(transacting().public().option("opens", json!(["/tx/transfer"])));
    let send = |key: &str, address: &str| {
        let headers =
            [("content-type", "application/json"), ("idempotency-key", key), ("x-forwarded-for", address)];
        let body = json!({"from": 1, "to": 0, "tag": "t"}).to_string();
        host.try_send("POST", "/api/mods/m/tx/transfer", &headers, body.as_bytes()).unwrap()
    };
    let long = "0123456789abcdef";
    assert_eq!([(); 2].map(|()| send(long, "192.0.2.1").json()), [1, 1]);
    send(long, "192.0.2.2").assert_error(422, "idempotency_key_reused");
    assert_eq!(
        ["192.0.2.1", "192.0.2.2", "192.0.2.1"].map(|address| send("short", address).json()),
        [2, 3, 2]
    );
}

#[test]
fn a_slow_call_commits_beside_many_plain_writers_of_its_key() {
    let host = Host::running(transacting());
    let has_committed = std::sync::atomic::AtomicBool::new(false);
    thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| {
                until("the call has committed", || {
                    host.served("m", "storage.write", put("hot", 1));
                    has_committed.load(SeqCst)
                })
            });
        }
        let mut work = vec![json!(["storage.get", {"key": "hot"}]); 100];
        work.push(json!(["storage.write", put("done", true)]));
        let status = steps(&host, work.into(), json!({})).status;
        has_committed.store(true, SeqCst);
        assert_eq!(status, 200);
    });
    assert_eq!(stored(&host, "done"), true);
}

#[test]
fn calls_on_a_hot_key_all_commit_in_one_order_across_replicas() {
    let host = Host::running(transacting().with("replicas", 2));
    assert_eq!(transfer_at_once(&[&host], 16, 10), Vec::from_iter(1..=160));
}

#[test]
#[ignore = "needs PostgreSQL, which tests/run starts"]
fn calls_on_a_hot_key_all_commit_in_one_order_across_hosts() {
    let [a, b] = crate::fleet::pair();
    a.run(transacting());
    assert_eq!(transfer_at_once(&[&a, &b], 8, 20), Vec::from_iter(1..=160));
}
