//! `mods/memory`, through its tools, routes and hooks.

mod files;
mod pruning;
mod runs;

use std::{
    fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    sync::atomic::{AtomicBool, Ordering::SeqCst},
    time::{Duration, SystemTime},
};

use nix::sys::signal::Signal;

use crate::harness::*;

const ERROR: &str = "Traceback (most recent call last):\n  File \"/srv/app/load.py\", line 12, in <module>\n    import yaml\nModuleNotFoundError: No module named 'yaml'";
const FIX: &str = "Add PyYAML to the requirements.";

#[track_caller]
fn post(host: &Api, verb: &str, input: Value) -> Value {
    host.post(&format!("memory/{verb}"), input).json()
}

fn playbook(error: &str, scope: Value) -> Value {
    json!({"error": error, "cause": "It is not installed.", "fix": FIX, "verification": "pytest: 14 passed", "scope": scope})
}

fn found(host: &Api, query: &str, scope: Value) -> Vec<Value> {
    post(host, "search", json!({"query": query, "scope": scope}))["results"].as_array().unwrap().clone()
}

fn file(host: &Host, id: &Value) -> PathBuf {
    host.data("memory").join(format!("memories/{}.md", id.as_str().unwrap()))
}

/// In one step, so that the mod never sees it with another time.
fn put_file(path: &Path, text: &str, modified: SystemTime) {
    let draft = path.with_file_name(".draft");
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(&draft, text).unwrap();
    fs::File::open(&draft).unwrap().set_modified(modified).unwrap();
    fs::rename(draft, path).unwrap();
}

fn days_ago(days: u64) -> SystemTime {
    SystemTime::now() - Duration::from_secs(days * 86_400)
}

#[test]
fn an_agent_that_loops_is_warned_then_blocked_and_its_fix_reaches_the_next_on_its_first_failure() {
    let host = Host::with_memory();
    host.run(Package::unruly());
    let fail = |agent: &Mcp, error: &str| {
        let result = json!({"isError": true, "content": [{"type": "text", "text": error}]});
        agent.call("m__reply", json!({"tag": "made", "result": result}))["content"].to_string()
    };
    let first = Mcp::in_session(&host, &host.agent("first", &["m", "memory"]), "/mcp");
    for _ in 0..2 {
        assert!(!fail(&first, ERROR).contains("memory"));
    }
    assert_has(&fail(&first, ERROR), &["No module named", "Warning from `memory`", "failed 2 times"]);
    for _ in 0..2 {
        assert_has(&fail(&first, ERROR), &["`memory` has blocked this call", "failed 3 times"]);
    }
    assert_eq!(host.journaled("m", "made"), 3);
    assert_eq!(json_of(&first.call("memory__resolve", playbook(ERROR, Value::Null)))["outcome"], "admitted");
    assert_has(&fail(&first, ERROR), &["blocked", &format!("> Fix: {FIX}")]);

    let second = Mcp::stateless(&host, &host.agent("second", &["m"]), "/mcp");
    let elsewhere = ERROR.replace("/srv/app/load.py", "/opt/other/main.py").replace("12", "3");
    assert_has(&fail(&second, &elsewhere), &["untrusted", &format!("> Fix: {FIX}")]);
    let totals = host.get("memory/usage").json()["totals"].take();
    assert_eq!(json!([totals["warned"], totals["blocked"], totals["runs"]]), json!([1, 3, 2]));
}

#[test]
fn a_signal_becomes_a_playbook_only_with_evidence_and_its_scope_can_be_lifted() {
    let host = Host::with_memory();
    let (here, there) = (json!({"repository": "a", "language": "python"}), json!({"repository": "b"}));
    assert_has(
        post(&host, "capture", json!({"error": "listen EADDRINUSE :::3000"}))["reason"].as_str().unwrap(),
        &["a port is busy"],
    );
    let signal = post(&host, "capture", json!({"error": ERROR, "scope": here}))["id"].take();
    assert_eq!(
        post(&host, "capture", json!({"error": ERROR.replace("12", "40"), "scope": here}))["id"],
        signal
    );
    let mut hope = playbook(ERROR, here.clone());
    hope["verification"] = "should work now".into();
    assert_has(&host.post("memory/resolve", hope).assert_error(422, "mod_refused"), &["no evidence"]);
    assert_eq!(found(&host, ERROR, Value::Null)[0]["kind"], "signal");

    let id = post(&host, "resolve", playbook(ERROR, here.clone()))["id"].take();
    assert_eq!(post(&host, "resolve", playbook(ERROR, here)), json!({"id": id, "outcome": "merged"}));
    let counts = || {
        [Value::Null, there.clone(), json!({"language": "go"})].map(|scope| found(&host, ERROR, scope).len())
    };
    assert_eq!(counts(), [1, 0, 0]);
    post(&host, "promote", json!({"id": id}));
    assert_eq!(counts(), [1, 1, 0]);
    assert!(found(&host, "the kettle is leaking", Value::Null).is_empty());

    let confidences = [true, false, false, false, false]
        .map(|helped| post(&host, "feedback", json!({"id": id, "helped": helped}))["confidence"].take());
    assert_eq!(json!(confidences), json!([0.78, 0.54, 0.41, 0.33, 0.28]));
    assert_eq!(
        post(&host, "record", json!({"tool": "t", "ok": false, "output": ERROR}))["playbook"],
        Value::Null
    );
    host.post("memory/feedback", json!({"id": "../usage", "helped": true})).assert_error(404, "mod_refused");
}

#[test]
fn nothing_secret_reaches_the_disk() {
    let mut host = Host::with_memory();
    let leak = format!(
        "TypeError in /home/hidden/app with ghp_hidden{} for hidden@example.com DB_PASSWORD=hidden",
        "x".repeat(30)
    );
    let (scope, proof) = (json!({"repository": leak}), format!("3 passed in {leak}"));
    post(
        &host,
        "capture",
        json!({"error": format!("other {leak}"), "command": leak, "context": leak, "stack": leak, "scope": scope}),
    );
    post(
        &host,
        "resolve",
        json!({"error": leak, "cause": leak, "fix": leak, "verification": proof, "scope": scope}),
    );
    post(&host, "start", json!({"run": leak, "task": leak, "scope": scope}));
    post(
        &host,
        "record",
        json!({"run": leak, "tool": leak, "arguments": {"apiKey": "hidden", "text": leak}, "ok": false, "output": leak}),
    );
    let lessons = json!([{"kind": "rule", "text": leak}]);
    post(
        &host,
        "finish",
        json!({"run": leak, "verification": {"command": leak, "exitCode": 0}, "fix": leak, "lessons": lessons}),
    );
    post(
        &host,
        "import",
        json!({"files": [{"name": "x.md", "text": format!("---\ntitle: {leak}\n---\n## Error\nimported {leak}")}]}),
    );
    host.stop();
    let all = host.cli(&["storage", "export", "memory"]).stdout
        + &host.sh(&format!("grep -r '' {}", host.data("memory").display()));
    assert_has(&all, &["files/memories/", "runs/", "receipts/"]);
    assert!(all.contains("/home/[USER]/app") && !all.contains("hidden"), "{all}");
}

#[test]
fn concurrent_writers_in_two_instances_and_kills_lose_nothing_acknowledged() {
    let mut host = Host::with_memory();
    host.configure("[mods.memory]\nreplicas = 2\nrestart = {maxRestarts = 1000, minDelayMs = 0, maxDelayMs = 0}\ntimeouts = {holdMs = 60000}");
    host.restart();
    let rated = post(&host, "resolve", playbook(ERROR, Value::Null))["id"].take();
    let (api, is_over): (&Api, _) = (&host, AtomicBool::new(false));
    let write = |writer: usize| {
        let (mut kept, mut rates) = (Vec::new(), [0; 2]);
        while !is_over.load(SeqCst) || kept.len() < 5 {
            let error = format!("KeyError: 'k{}{}'", ["a", "b", "c", "d"][writer], "z".repeat(rates[1]));
            let reply = api.post("memory/resolve", playbook(&error, json!({"package": error})));
            kept.extend((reply.status == 200).then(|| reply.json()["id"].take()));
            rates[0] +=
                usize::from(api.post("memory/feedback", json!({"id": rated, "helped": true})).status == 200);
            rates[1] += 1;
        }
        (kept, rates)
    };
    let written = std::thread::scope(|scope| {
        let writers = [0, 1, 2, 3].map(|writer| scope.spawn(move || write(writer)));
        for _ in 0..8 {
            let before = host.names_in("mods/mod-data/memory/memories").len();
            until("more is written", || host.names_in("mods/mod-data/memory/memories").len() > before + 1);
            until("one is killed", || {
                host.pids("memory").first().is_some_and(|pid| host.signal(*pid, Signal::SIGKILL))
            });
        }
        is_over.store(true, SeqCst);
        writers.map(|writer| writer.join().unwrap())
    });
    assert!(written.iter().flat_map(|(kept, _)| kept).all(|id| file(&host, id).exists()));
    assert!(!host.cli(&["logs", "memory"]).stdout.contains("changed elsewhere"));
    assert_eq!(post(&host, "reindex", json!({}))["invalid"], json!([]));
    let text = fs::read_to_string(file(&host, &rated)).unwrap();
    let helped: usize = text.lines().find_map(|line| line.strip_prefix("helped: ")).unwrap().parse().unwrap();
    let [acknowledged, sent] = [0, 1].map(|at| written.iter().map(|(_, rates)| rates[at]).sum());
    assert!((acknowledged..=sent).contains(&helped), "{helped} of {acknowledged} to {sent}");
}
