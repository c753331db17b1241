//! `mods/memory`, through its tools, routes and hooks.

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
fn files_that_people_edit_are_followed_and_bad_ones_are_reported_and_left_alone() {
    let host = Host::with_memory();
    let id = post(&host, "resolve", playbook(ERROR, Value::Null))["id"].take();
    let edited =
        fs::read_to_string(file(&host, &id)).unwrap().replace(FIX, "Vendor it.").replace('\n', "\r\n");
    fs::write(
        file(&host, &id),
        format!("\u{feff}{edited}").encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>(),
    )
    .unwrap();
    assert_eq!(found(&host, ERROR, Value::Null)[0]["fix"], "Vendor it.");

    let named = |name: &str| file(&host, &name.into());
    fs::write(named("broken"), "---\nkind: playbook\n---\nnothing").unwrap();
    fs::write(named("huge"), "x".repeat(70_000)).unwrap();
    symlink(file(&host, &id), named("link")).unwrap();
    nix::unistd::mkfifo(&named("pipe"), nix::sys::stat::Mode::S_IRWXU).unwrap();
    for report in [host.get("memory/usage").json(), post(&host, "reindex", json!({}))] {
        assert_has(
            &report["invalid"].to_string(),
            &["broken.md", "`## Error`", "shorten it", "links are refused", "not a plain file"],
        );
    }
    assert_eq!(found(&host, ERROR, Value::Null).len(), 1);
    fs::remove_file(file(&host, &id)).unwrap();
    assert!(found(&host, ERROR, Value::Null).is_empty() && named("broken").exists());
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

#[test]
fn a_verified_run_teaches_once_however_often_it_is_replayed() {
    let host = Host::with_memory();
    let work = |run: &str, verification: Value| {
        let started =
            post(&host, "start", json!({"run": run, "task": "tidy", "scope": {"repository": "shop"}}));
        let steps = [
            ("pip install left-pad", "ERROR: No matching distribution found for left-pad"),
            ("pip install left-pad", "ERROR: No matching distribution found for left-pad"),
            ("pip install left-pad", "ERROR: No matching distribution found for left-pad"),
            ("python -m lint src", "bash: python: command not found"),
            ("python3 -m lint src", ""),
            ("pytest", ERROR),
            ("uv add pyyaml", ""),
            ("pytest", ""),
            ("serve", "OSError: [Errno 98] Address already in use"),
            ("serve", ""),
        ];
        for (command, error) in steps {
            post(
                &host,
                "record",
                json!({"run": run, "tool": "Bash", "arguments": {"command": command}, "ok": error.is_empty(), "output": error}),
            );
        }
        (started, post(&host, "finish", json!({"run": run, "verification": verification})))
    };
    let outcomes = |receipt: &Value| -> Value {
        receipt["lessons"]
            .as_array()
            .unwrap()
            .iter()
            .map(|lesson| format!("{} {}", lesson["kind"], lesson["outcome"]).replace('"', ""))
            .collect()
    };
    let proof = json!({"command": "pytest", "exitCode": 0});
    assert_eq!(work("unproven", json!("2 failed")).1["verified"], false);
    let (_, receipt) = work("one", proof.clone());
    assert_eq!(
        outcomes(&receipt),
        json!([
            "rule admitted",
            "playbook dropped",
            "playbook admitted",
            "strategy admitted",
            "avoid admitted"
        ])
    );
    let learnt = || found(&host, ERROR, Value::Null).remove(0);
    assert_has(learnt()["fix"].as_str().unwrap(), &["- Bash `uv add pyyaml`"]);

    assert_eq!(
        json!([work("one", proof.clone()).1["replayed"], learnt()["confidence"]]),
        json!([true, 0.67])
    );
    let (started, receipt) = work("two", proof);
    assert_has(started["message"].as_str().unwrap(), &["> Lesson: Check changes with `pytest`."]);
    assert_eq!(
        outcomes(&receipt),
        json!(["rule merged", "playbook dropped", "playbook merged", "strategy merged", "avoid merged"])
    );
    assert_eq!(learnt()["confidence"], 0.71);
}

#[test]
fn a_corrected_fix_a_reused_name_and_an_unnamed_finish_lose_nothing() {
    let host = Host::with_memory();
    let outcomes = [
        "Set the pool's ping to true",
        "Set the pool's ping to false",
        "set the pool's ping to true, always.",
    ]
    .map(|fix| {
        let mut input = playbook(ERROR, Value::Null);
        input["fix"] = fix.into();
        post(&host, "resolve", input)["outcome"].take()
    });
    assert_eq!(outcomes, ["admitted", "admitted", "merged"]);
    let finish = |fix: &str| {
        post(&host, "finish", json!({"verification": "make: 3 tests passed", "fix": fix}))["lessons"][0]
            .take()
    };
    assert_has(finish("Link libm.")["reason"].as_str().unwrap(), &["`resolve`"]);
    for error in ["undefined reference to `sqrt'", "fatal error: zlib.h: No such file or directory"] {
        post(&host, "record", json!({"run": "hooked", "tool": "make", "ok": false, "output": error}));
        assert_eq!(finish("Install it.")["outcome"], "admitted");
    }
    assert_eq!(host.get("memory/runs").json()["total"], 3);
}

#[test]
fn prune_marks_archives_and_forgets_only_when_it_is_told_to() {
    let host = Host::started();
    for (name, days) in [("fresh", 29), ("stale", 31), ("ancient", 61), ("consulted", 61)] {
        put_file(
            &file(&host, &name.into()),
            &format!("## Error\n{name}Error\n## Fix\nRedo it."),
            days_ago(days),
        );
    }
    put_file(&host.data("memory").join("runs/0a.json"), r#"{"run": "old"}"#, days_ago(8));
    host.run(Package::memory());
    post(&host, "start", json!({"run": "new"}));
    let agent = Api::new(&host.url, &host.agent("ada", &["memory"]));
    assert_eq!(
        post(&agent, "search", json!({"query": "consultedError", "limit": 1}))["results"][0]["id"],
        "consulted"
    );
    assert_eq!(found(&host, "ancientError", Value::Null)[0]["id"], "ancient");
    let totals = host.get("memory/usage").json()["totals"].take();
    assert_eq!(json!([totals["searches"], totals["hits"]]), json!([1, 1]), "only the agent's search counts");

    for is_dry in [true, false] {
        let done = post(&host, "prune", json!({"dryRun": is_dry}));
        assert_eq!(
            done,
            json!({"dryRun": is_dry, "stale": ["stale"], "archived": ["ancient"], "ledgers": 1})
        );
    }
    assert_eq!(
        post(&host, "prune", json!({})),
        json!({"dryRun": false, "stale": [], "archived": [], "ledgers": 0})
    );
    assert_eq!(host.names_in("mods/mod-data/memory/archive"), [".synced.json", "ancient.md"]);
    assert_eq!(found(&host, "staleError", Value::Null)[0]["stale"], true);
    assert!(found(&host, "ancientError", Value::Null).iter().all(|memory| memory["id"] != "ancient"));
}

#[test]
fn the_day_a_memory_was_learnt_outlasts_every_edit_and_one_that_helps_is_not_pruned() {
    let mut host = Host::with_memory();
    let learnt = "2020-02-03T04:05:06Z";
    let body = |error: &str| format!("## Error\n\n```text\n{error}\n```\n\n## Fix\n\n{FIX}\n");
    // The first is as 0.1.0 writes it, and the others as a person does.
    let front = format!(
        "---\nkind: playbook\ntitle: \"t\"\nseen: 1\nhelped: 0\nunhelpful: 0\nupdated: {learnt}\n---\n\n"
    );
    for (name, text) in
        [("dated", front + &body(ERROR)), ("rated", body("AError")), ("edited", body("BError"))]
    {
        put_file(
            &file(&host, &name.into()),
            &text,
            SystemTime::UNIX_EPOCH + Duration::from_secs(1_580_702_706),
        );
    }
    post(&host, "feedback", json!({"id": "rated", "helped": false}));
    for helped in [false, true] {
        assert_eq!(post(&host, "feedback", json!({"id": "dated", "helped": helped}))["updated"], learnt);
    }
    let pruned = |host: &Host| post(host, "prune", json!({"dryRun": true}))["archived"].take();
    assert_eq!(pruned(&host), json!(["edited", "rated"]));
    post(&host, "promote", json!({"id": "dated"}));
    assert_eq!(post(&host, "resolve", playbook(ERROR, Value::Null))["id"], "dated");
    host.stop();
    fs::write(file(&host, &"edited".into()), body("CError")).unwrap();
    host.start();
    assert_eq!(host.get("memory/memories?date=2020-02-03").json()["total"], 3);
    assert_eq!(pruned(&host), json!(["rated"]));
}

#[test]
fn the_id_of_a_deleted_or_archived_memory_goes_to_no_other_and_an_archived_import_stays_away() {
    let host = Host::with_memory();
    let resolve = || post(&host, "resolve", playbook(ERROR, Value::Null))["id"].take();
    let capture = || post(&host, "capture", json!({"error": ERROR}))["id"].take();
    let (archived, deleted) = (capture(), resolve());
    fs::remove_file(file(&host, &deleted)).unwrap();
    for (new, old) in [(capture(), archived), (resolve(), deleted)] {
        assert!(new.is_string() && new != old, "{new}");
        host.post("memory/feedback", json!({"id": old, "helped": false})).assert_error(404, "mod_refused");
    }

    let text = "---\nkind: rule\nupdated: 2020-01-01\n---\n## Lesson\nIndent with tabs";
    let import =
        || post(&host, "import", json!({"files": [{"name": "a.md", "text": text}]}))["imported"].take();
    assert_eq!(import(), 1);
    post(&host, "prune", json!({}));
    assert_eq!(json!([import(), host.get("memory/memories?kind=rule").json()["total"]]), json!([0, 0]));
}

#[test]
fn a_run_that_0_1_0_left_open_goes_on_and_too_many_lessons_are_refused() {
    let host = Host::started();
    let call = json!({"tool": "Bash", "fingerprint": "f", "summary": "pytest", "only_reads": false, "is_poll": false, "edits": false});
    let action = json!({"call": call, "time": "2020-01-01T00:00:00Z", "error": ERROR, "outcome": "o"});
    let ledger = host.data("memory").join("runs/9e9bd64058d50f6329d3c371.json");
    put_file(&ledger, &json!({"run": "old", "actions": [action]}).to_string(), days_ago(1));
    host.run(Package::memory());
    let mut finish = json!({"run": "old", "verification": "pytest: 14 passed", "fix": FIX});
    finish["lessons"] = vec![json!({"kind": "avoid", "text": "Do not vendor it."}); 21].into();
    assert_has(&host.post("memory/finish", finish.clone()).assert_error(422, "mod_refused"), &["at most 20"]);
    finish["lessons"] = Value::Null;
    post(&host, "finish", finish);
    assert_eq!(found(&host, ERROR, Value::Null)[0]["fix"], FIX);
}

#[test]
fn burrs_markdown_is_imported_once() {
    let host = Host::with_memory();
    let text = format!(
        "---\ntitle: ModuleNotFoundError: No module\nsignature: s-1\nkind: playbook\n---\n\n# ModuleNotFoundError: No module\n\n## Error\n\n{ERROR}\n\n\
         ## Root Cause\n\nMissing.\n\n## Fix\n\n{FIX}\n\n## Failed Attempts\n\n- a reboot\n\n## Verification\n\npytest\n\n\
         ## Context\n\nLanguage / Framework / Risk / Confidence\npython / — / low / high\n"
    );
    let files = json!({"files": [{"name": "playbooks/a.md", "text": text}, {"name": "signals/b.md", "text": "nothing"}]});
    let done = post(&host, "import", files.clone());
    assert_eq!(
        json!([done["imported"], done["skipped"][0]["file"], post(&host, "import", files)["known"]]),
        json!([1, "signals/b.md", 1])
    );
    let memory = found(&host, ERROR, Value::Null).remove(0);
    assert_eq!(
        json!([memory["cause"], memory["fix"], memory["scope"]]),
        json!(["Missing.", FIX, {"language": "python"}])
    );
    assert_has(&fs::read_to_string(file(&host, &memory["id"])).unwrap(), &["- a reboot"]);
}

#[test]
#[ignore = "needs PostgreSQL, which tests/run starts"]
fn a_fleet_has_one_memory_with_all_that_each_host_had_and_any_hosts_files_can_be_edited() {
    let [a, b] = crate::fleet::pair();
    let memory = |error: &str, fix: &str| format!("## Error\n{error}\n## Fix\n{fix}\n");
    let today = a.sh("date -u +%F").trim().to_owned();
    // As 0.1.0 leaves them.
    for (host, name) in [(&a, "Alpha"), (&b, "Beta")] {
        let put = |path: &str, text: String| put_file(&host.data("memory").join(path), &text, days_ago(1));
        put(&format!("memories/{name}.md"), memory(&format!("{name}Error"), "Own."));
        put("memories/same.md", memory("SameError", "Same."));
        put(
            "memories/rated.md",
            format!("---\nhelped: {}\n---\n{}", name.len(), memory("RatedError", "Rated.")),
        );
        put("memories/twin.md", memory("TwinError", name));
        put(&format!("archive/{name}-old.md"), memory("OldError", name));
        put(
            "runs/0a.json",
            json!({"run": name, "started": format!("2020-01-0{}T00:00:00Z", name.len())}).to_string(),
        );
        put(&format!("receipts/{name}.json"), json!({"verified": true}).to_string());
        put("usage.json", json!({"days": {&today: {"helped": name.len()}}}).to_string());
    }
    a.run(Package::memory());
    let fixes = |host: &Host, error: &str| {
        let mut fixes =
            Vec::from_iter(found(host, error, Value::Null).iter().map(|memory| memory["fix"].to_string()));
        fixes.sort();
        fixes.join(" ").replace('"', "")
    };
    for host in [&a, &b] {
        assert_eq!(
            ["BetaError", "SameError", "TwinError"].map(|error| fixes(host, error)),
            ["Own.", "Same.", "Alpha Beta"]
        );
        assert_eq!(fixes(host, "RatedError"), "Rated.");
        assert_has(&fs::read_to_string(file(host, &"rated".into())).unwrap(), &["helped: 9"]);
        assert_eq!(host.get("memory/runs").json()["total"], 2);
        assert_eq!(host.get("memory/usage").json()["totals"]["helped"], 9);
        assert_eq!(
            host.names_in("mods/mod-data/memory/archive"),
            [".synced.json", "Alpha-old.md", "Beta-old.md"]
        );
    }
    assert_has(&a.cli(&["storage", "list", "memory", "receipts/"]).stdout, &["Alpha", "Beta"]);

    let step = json!({"run": "r", "tool": "make", "ok": false, "output": ERROR});
    [&a, &b].iter().for_each(|host| _ = post(host, "record", step.clone()));
    assert_eq!(post(&a, "check", step)["decision"], "warn");
    let id = post(&a, "resolve", playbook(ERROR, Value::Null))["id"].take();
    assert_eq!(fixes(&b, ERROR), FIX);
    let edited = fs::read_to_string(file(&b, &id)).unwrap().replace(FIX, "Vendor it.");
    put_file(&file(&b, &id), &edited, SystemTime::now());
    fs::remove_file(file(&a, &"Beta".into())).unwrap();
    until("both follow", || fixes(&a, ERROR) == "Vendor it." && !file(&b, &"Beta".into()).exists());

    // A folder that is lost is no order to forget.
    fs::rename(a.data("memory").join("memories"), a.outside("lost")).unwrap();
    assert_eq!(fixes(&a, "AlphaError"), "Own.");
    assert_eq!(fs::read_to_string(file(&a, &id)).unwrap(), edited);
}

#[test]
fn files_that_are_newer_than_a_restored_storage_are_kept_once() {
    let mut host = Host::with_memory();
    let id = post(&host, "resolve", playbook(ERROR, Value::Null))["id"].take();
    let backup = host.outside("backup").display().to_string();
    host.cli(&["backup", &backup]);
    let rated = post(&host, "feedback", json!({"id": id, "helped": true}))["confidence"].take();
    host.stop();
    // A backup of a running host has its tables from before its files.
    let mut restored = Host::new();
    restored.cli(&["restore", &backup]);
    host.sh(&format!("cp -a {}/. {}", host.data("memory").display(), restored.data("memory").display()));
    restored.start();
    let memories = found(&restored, ERROR, Value::Null);
    assert_eq!(json!([memories.len(), memories[0]["confidence"]]), json!([1, rated]));
}
