//! What holds for every service, and agents, the operator and conversations.

use crate::{examples::example, harness::*};

#[test]
fn an_undeclared_service_is_refused_with_the_permissions_name() {
    let host = Host::running(Package::unruly());
    for method in ["agents.list", "operator.get", "conversations.list", "scheduler.set", "models.generate"] {
        let permission = format!("the permission `{}`", method.split_once('.').unwrap().0);
        assert_has(
            &host.denied("m", method, json!({}), "permission_denied"),
            &[&permission, "permissions.services"],
        );
    }
    let listens = json!({"jobs": [{"name": "j"}], "events": [{"name": "e"}], "hooks": {"before": {}}});
    let refusal = host.refused_to_run(Package::unruly().id("n").option("listens", listens));
    assert_has(
        &refusal,
        &["the permission `scheduler`", "the permission `events`", "the permission `hooks`"],
    );
    let warned = host.install(Package::unruly().id("o").services(&["model", "agents"])).stderr;
    assert_has(&warned, &["no such service; did you mean `models`?"]);
    assert_eq!(
        host.cli_json(&["services"])["services"][0],
        json!({"name": "agents", "methods": null, "mods": ["o"]})
    );
}

#[test]
fn a_mod_lists_agents_in_pages_and_reads_the_operator() {
    let host = Host::running(Package::unruly().services(&["agents", "operator"]));
    for name in ["c", "a", "b"] {
        host.agent(name, &[]);
    }
    let first = host.served("m", "agents.list", json!({"limit": 2}));
    assert_eq!(first["items"], json!([{"id": "a"}, {"id": "b"}]));
    assert_eq!(
        host.served("m", "agents.list", json!({"cursor": first["nextCursor"]})),
        json!({"items": [{"id": "c"}], "nextCursor": null})
    );
    host.denied("m", "agents.list", json!({"cursor": "nonsense"}), "invalid_arguments");

    host.cli(&["operator", "--name", "Night shift", "--timezone", "europe/lisbon"]);
    assert_has(
        &host.refused(&["operator", "--name", "Other", "--timezone", "Europe/Lisbn"]),
        &["`Europe/Lisbon`?"],
    );
    assert_eq!(
        host.served("m", "operator.get", json!({})),
        json!({"name": "Night shift", "timezone": "Europe/Lisbon"})
    );
}

fn record_and_read(mut host: Host) {
    host.start();
    host.run(Package::unruly().services(&["conversations"]));
    let append = |path: &str, messages: Value| {
        host.v1("POST", &format!("conversations/{path}"), json!({"messages": messages}))
    };
    let message = |n: usize| json!({"id": format!("m{n}"), "role": "user", "content": format!("{n}\0{}", "é".repeat(50_000))});
    append("a/s", (0..4).map(message).collect()).json();
    assert_eq!(append("a/s", (3..5).map(message).collect()).json()["messageCount"], 5);
    append("b/old%2Fone", json!([{"role": "user", "content": "x\u{1b}[2J", "time": "2020-01-01T00:00:00Z"}]))
        .json();
    let refusal = append("a/s", json!([message(9), {"role": "user", "content": "x".repeat(256_000)}]));
    assert_has(&refusal.assert_error(413, "too_large"), &["messages[1]"]);

    let (mut ids, mut cursor) = (Vec::new(), Value::Null);
    while ids.is_empty() || !cursor.is_null() {
        let mut page = host.served(
            "m",
            "conversations.read",
            json!({"agentId": "a", "sessionId": "s", "cursor": cursor}),
        );
        assert!(page.to_string().len() <= 256_000);
        ids.extend(page["items"].as_array().unwrap().iter().map(|message| message["id"].clone()));
        cursor = page["nextCursor"].take();
    }
    assert_eq!(ids, ["m4", "m3", "m2", "m1", "m0"]);
    let sessions = |filter: Value| -> Value {
        host.served("m", "conversations.list", filter)["items"]
            .as_array()
            .unwrap()
            .iter()
            .map(|each| each["sessionId"].clone())
            .collect()
    };
    assert_eq!(sessions(json!({})), json!(["old/one", "s"]));
    assert_eq!(
        [json!({"agentId": "a"}), json!({"since": "2021-01-01T00:00:00Z"})].map(sessions),
        [json!(["s"]), json!(["s"])]
    );
    assert_has(&host.cli(&["conversations", "show", "b", "old/one"]).stdout, &["    x\\u{1b}[2J"]);
    host.cli(&["conversations", "remove", "a", "s"]);
    host.denied(
        "m",
        "conversations.read",
        json!({"agentId": "a", "sessionId": "s"}),
        "conversation_not_found",
    );
}

#[test]
fn conversations_are_appended_whole_and_read_in_bounded_pages() {
    record_and_read(Host::new());
}

#[test]
#[ignore = "needs PostgreSQL, which tests/run starts"]
fn conversations_work_on_postgres() {
    let mut host = Host::new();
    host.use_postgres();
    record_and_read(host);
}

#[test]
fn on_a_schedule_the_digest_sums_up_the_days_conversations() {
    let (mut host, provider) = (Host::new().at_noon(), Provider::start());
    host.connect_model(&provider);
    host.start();
    let old = json!({"role": "user", "content": "Long ago", "time": "2020-01-01T00:00:00Z"});
    host.v1(
        "POST",
        "conversations/a/s",
        json!({"messages": [old, {"role": "user", "content": "Ship the parser"}]}),
    )
    .json();
    host.run(example("digest"));
    host.cli(&["settings", "set", "digest", "schedule", "* * * * * *"]);
    let text = until_some("there is a digest", || {
        host.get("digest/digests").json()[0]["text"].as_str().map(String::from)
    });
    assert!(
        text.starts_with("answer to: ") && text.contains("Ship the parser") && !text.contains("Long ago"),
        "{text}"
    );
    assert_eq!(host.cli_json(&["models", "usage"])["usage"][0]["mod"], "digest");
}
