//! Pruning and archiving.

use super::*;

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
