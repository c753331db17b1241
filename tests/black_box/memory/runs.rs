//! Runs, and what they teach.

use super::*;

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
