//! The scheduler. The rules of time itself, daylight saving among them, are tested in `services/schedule.rs`.

use crate::harness::*;

const PAST: &str = "2020-01-01T00:00:00Z";
const YEARLY: &str = "0 0 1 1 *";

fn worker() -> Package {
    Package::unruly()
        .services(&["scheduler"])
        .option("listens", json!({"jobs": [{"name": "work"}]}))
        .with("restart", tireless())
}

/// It calls `work`, unless it has a prompt.
fn set(host: &Host, mut job: Value) -> Value {
    job["handler"] = if job["prompt"].is_null() { "work".into() } else { Value::Null };
    host.served("m", "scheduler.set", job)
}

fn runs(host: &Api, job: &str) -> Vec<Value> {
    host.v1("GET", &format!("mods/m/jobs/{job}/runs"), Value::Null).json()["items"]
        .as_array()
        .unwrap()
        .clone()
}

#[track_caller]
fn until_run(host: &Api, job: &str, status: &str) -> Value {
    until_some(&format!("a run of {job} is {status}"), || {
        runs(host, job).into_iter().find(|run| run["status"] == status)
    })
}

#[test]
fn each_kind_of_schedule_calls_its_handler_and_keeps_a_history() {
    let host = Host::running(worker());
    set(&host, json!({"id": "once", "at": PAST, "payload": {"n": 1}}));
    set(&host, json!({"id": "beat", "everyMs": 1000}));
    set(&host, json!({"id": "cron", "cron": "* * * * * *", "timezone": "Asia/Tokyo"}));
    let result = until_run(&host, "once", "succeeded")["result"].take();
    assert_eq!(result, json!({"handler": "work", "caller": "scheduler", "payload": {"n": 1}}));
    until("both have run twice", || {
        ["beat", "cron"].iter().all(|job| host.journaled("m", &format!("job {job} 1")) >= 2)
    });

    assert_eq!(set(&host, json!({"id": "once", "at": PAST}))["nextRunAt"], Value::Null);
    assert_eq!(host.journaled("m", "job once 1"), 1);
    for verb in ["run", "pause"] {
        host.cli(&["jobs", verb, "m", "once"]);
    }
    assert_eq!(host.cli_json(&["jobs", "resume", "m", "once"])["nextRunAt"], Value::Null);
    assert_has(&host.cli(&["jobs", "list"]).stdout, &["every 1s", "* * * * * * in Asia/Tokyo", "succeeded"]);
    let first = host.served("m", "scheduler.list", json!({"limit": 2}));
    let rest = host.served("m", "scheduler.list", json!({"cursor": first["nextCursor"]}));
    assert_eq!(
        json!([first["items"][1]["id"], rest["items"][0]["id"], rest["nextCursor"]]),
        json!(["cron", "once", null])
    );
}

#[test]
fn one_mod_cannot_see_or_touch_anothers_jobs() {
    let host = Host::running(worker());
    host.run(worker().id("other"));
    set(&host, json!({"id": "mine", "cron": YEARLY}));
    assert_eq!(host.served("other", "scheduler.list", json!({"mod": "m"}))["items"], json!([]));
    for verb in ["get", "trigger", "runs"] {
        host.denied(
            "other",
            &format!("scheduler.{verb}"),
            json!({"id": "mine", "mod": "m"}),
            "scheduled_job_not_found",
        );
    }
    assert_eq!(host.served("other", "scheduler.delete", json!({"id": "mine"})), false);
    host.served("other", "scheduler.set", json!({"id": "mine", "everyMs": 3_600_000}));
    assert_eq!(host.served("m", "scheduler.get", json!({"id": "mine"}))["cron"], YEARLY);
}

#[test]
fn a_failed_or_crashed_attempt_is_retried_as_often_as_the_job_says() {
    let host = Host::running(worker());
    set(
        &host,
        json!({"id": "fails", "at": PAST, "retries": 1, "retryDelayMs": 1, "payload": {"failures": 9}}),
    );
    let run = until_run(&host, "fails", "failed");
    assert_eq!(json!([run["attempts"], run["error"]]), json!([2, "attempt 2 failed on purpose"]));
    assert_has(&host.cli(&["jobs", "runs", "m", "fails"]).stdout, &["attempt 2 failed on purpose"]);
    set(
        &host,
        json!({"id": "mends", "at": PAST, "retries": 5, "retryDelayMs": 1, "payload": {"crashes": 1, "failures": 2, "until": "go"}}),
    );
    host.release("m", "go");
    assert_eq!(until_run(&host, "mends", "succeeded")["attempts"], 3);
    set(&host, json!({"id": "dies", "at": PAST, "payload": {"crashes": 1, "until": "die"}}));
    host.release("m", "die");
    assert_eq!(until_run(&host, "dies", "interrupted")["attempts"], 1);
}

#[test]
fn a_job_never_overlaps_itself_even_when_it_is_deleted_and_set_again() {
    let host = Host::running(worker());
    let slow = json!({"id": "slow", "everyMs": 1000, "payload": {"until": "go"}});
    set(&host, slow.clone());
    host.until_journaled("m", "job slow 1");
    assert_has(&host.refused(&["jobs", "run", "m", "slow"]), &["has not ended"]);
    host.cli(&["jobs", "remove", "m", "slow"]);
    set(&host, slow);
    set(&host, json!({"id": "clock", "everyMs": 1000}));
    until("two more of its times have passed", || host.journaled("m", "job clock 1") >= 2);
    assert_eq!(host.journaled("m", "job slow 1"), 1);
    host.release("m", "go");
    until("it runs again", || host.journaled("m", "job slow 1") >= 2);
}

#[test]
fn jobs_outlive_a_killed_host_and_wake_an_idle_mod() {
    let mut host = Host::running(worker().timeout("idleMs", 100));
    set(&host, json!({"id": "cut", "at": PAST, "retries": 1, "retryDelayMs": 1, "payload": {"until": "go"}}));
    let next = set(&host, json!({"id": "later", "everyMs": 3_600_000}))["nextRunAt"].take();
    host.until_journaled("m", "job cut 1");
    host.kill();
    host.release("m", "go");
    host.start();
    assert_eq!(until_run(&host, "cut", "succeeded")["attempts"], 2);
    assert_eq!(set(&host, json!({"id": "later", "everyMs": 3_600_000}))["nextRunAt"], next);
    host.until_state("m", "idle");
    host.cli(&["jobs", "run", "m", "later"]);
    assert_eq!(until_run(&host, "later", "succeeded")["manual"], true);
}

#[test]
fn a_missed_time_is_run_once_or_skipped() {
    let host = Host::running(worker());
    set(&host, json!({"id": "skips", "at": PAST, "missed": "skip"}));
    assert_eq!(until_run(&host, "skips", "skipped")["attempts"], 0);
    set(&host, json!({"id": "waits", "cron": YEARLY}));
    host.cli(&["disable", "m"]);
    host.cli(&["jobs", "run", "m", "waits"]);
    assert_eq!(runs(&host, "waits")[0]["status"], "queued");
    host.cli(&["enable", "m"]);
    assert_eq!(until_run(&host, "waits", "succeeded")["attempts"], 1);
}

#[test]
fn the_operators_pause_and_time_zone_bind_the_mod() {
    let host = Host::running(worker());
    let job = json!({"id": "j", "cron": YEARLY});
    let next = || host.served("m", "scheduler.get", json!({"id": "j"}))["nextRunAt"].take();
    set(&host, job.clone());
    host.cli(&["operator", "--timezone", "Asia/Tokyo"]);
    assert_has(next().as_str().unwrap(), &["-12-31T15:00:00Z"]);
    host.cli(&["jobs", "pause", "m", "j"]);
    assert_eq!(set(&host, job)["nextRunAt"], Value::Null);
    assert_has(&host.denied("m", "scheduler.trigger", json!({"id": "j"}), "conflict"), &["paused"]);
    host.cli(&["jobs", "resume", "m", "j"]);
    assert!(next().is_string());
    assert_has(&host.cli(&["audit"]).stdout, &["jobs.pause", "jobs.resume"]);
}

#[test]
fn a_failed_upgrade_leaves_the_jobs_as_they_were() {
    let host = Host::running(worker());
    set(&host, json!({"id": "j", "cron": YEARLY}));
    for id in ["j", "added"] {
        let asked =
            json!({"method": "scheduler.set", "params": {"id": id, "cron": YEARLY, "handler": "newer"}});
        host.refused_to_run(
            worker().release(2).option("askWhileActivating", asked).option("start", "refuse"),
        );
    }
    let jobs = host.served("m", "scheduler.list", json!({}))["items"].take();
    assert_eq!(json!([jobs[0]["id"], jobs[0]["handler"], jobs[1]]), json!(["j", "work", null]));
}

#[test]
fn a_pause_holds_back_a_retry() {
    let host = Host::running(worker());
    set(
        &host,
        json!({"id": "j", "at": PAST, "retries": 1, "retryDelayMs": 1, "payload": {"until": "go", "failures": 1}}),
    );
    host.until_journaled("m", "job j 1");
    host.cli(&["jobs", "pause", "m", "j"]);
    host.release("m", "go");
    until_run(&host, "j", "queued");
    set(&host, json!({"id": "clock", "everyMs": 1000}));
    until_run(&host, "clock", "succeeded");
    assert_eq!(runs(&host, "j")[0]["attempts"], 1);
    host.cli(&["jobs", "resume", "m", "j"]);
    until_run(&host, "j", "succeeded");
}

#[test]
fn a_bad_job_is_refused_with_its_fault() {
    let host = Host::configured("[limits]\njobs = 1");
    host.run(worker());
    for (job, fault) in [
        (json!({"id": "j"}), "one of `cron`, `everyMs` and `at`"),
        (json!({"id": "j", "cron": "daily"}), "not a cron pattern"),
        (json!({"id": "j", "cron": YEARLY, "timezone": "Mars", "enabled": false}), "no time zone `Mars`"),
        (json!({"id": "a b", "cron": YEARLY}), "`id`"),
        (json!({"id": "j", "everyMs": "1h"}), "do not fit"),
    ] {
        assert_has(&host.denied("m", "scheduler.set", job, "invalid_arguments"), &[fault]);
    }
    host.denied(
        "m",
        "scheduler.set",
        json!({"id": "j", "cron": YEARLY, "agentId": "a", "prompt": "p"}),
        "agent_not_found",
    );
    host.served("m", "scheduler.set", json!({"id": "lost", "at": PAST, "retrys": 1}));
    host.until_logged("m", "did you mean `retries`?");
    assert_eq!(until_run(&host, "lost", "failed")["error"], "the mod has no job handler `lost`");
    assert_has(
        &host.denied("m", "scheduler.set", json!({"id": "j", "cron": YEARLY}), "too_large"),
        &["limits.jobs"],
    );
}

#[test]
fn a_prompt_waits_until_the_application_acknowledges_it() {
    let mut host = Host::running(worker());
    host.agent("a", &[]);
    let waiting = |host: &Host| host.v1("GET", "prompts?waitMs=60000", Value::Null).json()["items"][0].take();
    set(
        &host,
        json!({"id": "ask", "at": PAST, "agentId": "a", "prompt": "Tidy up.", "retries": 1, "retryDelayMs": 1}),
    );
    let id = waiting(&host)["id"].as_str().unwrap().to_owned();
    host.restart();
    assert_eq!(runs(&host, "ask")[0]["status"], "waiting");
    assert_has(&host.cli(&["jobs", "prompts"]).stdout, &[&id, "Tidy up."]);
    assert_eq!(host.v1("GET", &format!("prompts?except={id}"), Value::Null).json()["items"], json!([]));
    host.cli(&["jobs", "acknowledge", &id, "--error", "busy"]);
    assert_eq!(waiting(&host)["attempt"], 2);
    host.v1("POST", &format!("prompts/{id}/acknowledge"), json!({"error": "busy", "attempt": 1}))
        .assert_error(404, "prompt_not_found");
    let acknowledge = || host.v1("POST", &format!("prompts/{id}/acknowledge"), json!({"result": "tidy"}));
    acknowledge().json();
    assert_eq!(until_run(&host, "ask", "succeeded")["result"], "tidy");
    acknowledge().assert_error(404, "prompt_not_found");
}

#[test]
fn a_result_that_is_too_long_to_keep_does_not_pass_for_none() {
    let host = Host::running(worker());
    set(&host, json!({"id": "long", "at": PAST, "payload": "x".repeat(20_000)}));
    let run = until_run(&host, "long", "succeeded");
    assert_has(run["error"].as_str().unwrap(), &["its result was not kept"]);
}

#[test]
#[ignore = "needs PostgreSQL, which tests/run starts"]
fn two_hosts_on_one_database_fire_each_run_once() {
    let mut first = Host::new();
    first.use_postgres();
    first.start();
    first.run(worker().per_host());
    let mut second = first.another("second");
    second.start();
    second.until_state("m", "running");
    (0..5).for_each(|n| _ = set(&first, json!({"id": format!("j{n}"), "cron": "* * * * * *"})));
    let done = |host: &Host| {
        host.journal("m").into_iter().filter(|line| line.starts_with("done")).collect::<Vec<_>>()
    };
    until("both have fired some", || done(&first).len() >= 5 && done(&second).len() >= 5);
    (0..5).for_each(|n| _ = second.cli(&["jobs", "pause", "m", &format!("j{n}")]));
    let all = || (0..5).flat_map(|n| runs(&first, &format!("j{n}"))).collect::<Vec<_>>();
    // A run that was queued just before the pause stays so.
    let ended = until_some("each run that has begun was done once", || {
        let begun = Vec::from_iter(all().into_iter().filter(|run| run["status"] != "queued"));
        let is_done = begun.iter().all(|run| run["status"] == "succeeded");
        (is_done && done(&first).len() + done(&second).len() == begun.len()).then_some(begun)
    });
    let times: std::collections::HashSet<_> =
        ended.iter().map(|run| json!([run["jobId"], run["scheduledAt"]]).to_string()).collect();
    assert_eq!(times.len(), ended.len());
}
