//! Models as a service: connections, keys, budgets and cancellation.

use crate::harness::*;

fn connected(mut host: Host, package: Package) -> (Host, Provider) {
    let provider = Provider::start();
    host.connect_model(&provider);
    host.start();
    host.run(package.services(&["models"]));
    (host, provider)
}

fn generate(host: &Api, prompt: &str) -> Value {
    host.served("m", "models.generate", json!({"prompt": prompt}))
}

#[test]
fn a_mod_gets_answers_and_never_the_key() {
    let (host, provider) = connected(Host::new(), Package::unruly());
    host.cli(&["secrets", "rotate-key"]);
    let answer = generate(&host, "hi");
    assert_eq!(
        json!([answer["text"], answer["connection"], answer["usage"]["inputTokens"]]),
        json!(["answer to: hi", "local", 10])
    );
    assert_eq!(provider.requests()[0]["authorization"], format!("Bearer {}", Provider::KEY));
    let refusal = generate(&host, "deny");
    assert_eq!(json!([refusal["error"]["code"], refusal["incomplete"]]), json!(["unauthorized", "error"]));

    host.served("m", "models.generate", json!({"prompt": "ho", "stream": 4}));
    let pieces = host.get("m/notifications").json();
    let text: String =
        pieces.as_array().unwrap().iter().filter_map(|piece| piece["params"]["text"].as_str()).collect();
    assert_eq!((text.as_str(), &pieces[0]["params"]["stream"]), ("answer to: ho", &json!(4)));

    host.cli(&["models", "set", "local", "--context", "100"]);
    let inspected = host.served("m", "models.inspect", json!({"prompt": "word ".repeat(200)}));
    assert_eq!(
        json!([inspected["fits"], inspected["body"]["model"], provider.requests().len()]),
        json!([false, "m1", 3])
    );
    let shown = json!([
        refusal,
        inspected,
        host.served("m", "models.list", json!({})),
        host.cli_json(&["models", "list"])
    ]);
    let stored = ["modhost.db", "modhost.db-wal"]
        .map(|name| std::fs::read(host.root.join(name)).unwrap_or_default())
        .concat();
    assert!(!format!("{shown}{}", String::from_utf8_lossy(&stored)).contains(Provider::KEY));
    assert_has(&host.cli(&["models", "test", "local"]).stderr, &["m1 answered"]);
}

#[test]
fn a_request_that_passes_the_context_is_neither_sent_nor_charged() {
    let (host, provider) = connected(Host::new(), Package::unruly());
    host.cli(&["models", "set", "local", "--context", "100"]);
    let long = "word ".repeat(200);
    for request in [
        json!({"prompt": long}),
        json!({"prompt": long, "stream": 1}),
        json!({"prompt": "hi", "maxTokens": 99}),
    ] {
        assert_eq!(host.served("m", "models.generate", request)["error"]["code"], "context_too_long");
    }
    let id = host.served("m", "models.submit", json!({"prompt": long, "idempotencyKey": "k"}))["id"].take();
    let ended = until_some("it has ended", || {
        Some(host.served("m", "models.read", json!({"id": id}))).filter(|read| read["status"] != "running")
    });
    assert_eq!([&ended["status"], &ended["generation"]["error"]["code"]], ["failed", "context_too_long"]);
    assert_eq!((provider.requests().len(), &host.cli_json(&["models", "usage"])["usage"]), (0, &json!([])));
    assert_eq!(generate(&host, "hi")["error"], Value::Null);

    // The estimate is 5, and the provider counts 10.
    host.cli(&["models", "set", "local", "--context", "10"]);
    assert_has(
        generate(&host, "hi")["error"]["message"].as_str().unwrap(),
        &["fills the connection's context"],
    );
}

#[test]
fn a_bad_connection_or_request_says_what_to_do() {
    let host = Host::running(Package::unruly().services(&["models"]));
    let ask = |request: Value, code: &str| host.denied("m", "models.generate", request, code);
    assert_has(&ask(json!({"prompt": "hi"}), "model_not_found"), &["modhost models set"]);
    assert_has(
        &host.refused(&["models", "set", "x", "--model", "m", "--adapter", "openai"]),
        &["openai-chat"],
    );
    assert_has(&host.refused(&["models", "set", "x", "--adapter", "anthropic"]), &["1 to 1000 models"]);
    let provider = Provider::start();
    host.connect_model(&provider);
    assert_has(
        &host.refused(&["models", "set", "local", "--url", "http://127.0.0.1:1/v1"]),
        &["give the key again"],
    );
    assert_has(&host.refused(&["models", "set", "local", "--url", "localhost:11434"]), &["http://"]);
    let pasted = format!("{}/chat/completions/", provider.url);
    assert_eq!(host.cli_json(&["models", "set", "local", "--url", &pasted])["url"], provider.url);
    assert_has(&ask(json!({"prompt": "hi", "model": "m2"}), "model_not_found"), &["`m2`"]);
    ask(json!({"prompt": "hi", "connection": "other"}), "connection_not_found");
    ask(json!({}), "invalid_arguments");
    assert!(provider.requests().is_empty());
}

fn spend_a_budget(host: Host) {
    let (host, provider) = connected(host, Package::unruly());
    host.run(Package::unruly().id("other").services(&["models"]));
    host.cli(&["models", "budget", "m", "32"]);
    for _ in 0..2 {
        generate(&host, "hi");
    }
    assert_has(
        &host.denied("m", "models.generate", json!({"prompt": "hi"}), "budget_exceeded"),
        &["2 tokens left"],
    );
    host.served("other", "models.generate", json!({"prompt": "hi"}));
    let allowed: Vec<_> = provider.requests().iter().map(|request| request["max_tokens"].as_u64()).collect();
    assert_eq!(allowed, [Some(27), Some(12), None]);
    let usage = host.cli_json(&["models", "usage"])["usage"].take();
    let rows = usage
        .as_array()
        .unwrap()
        .iter()
        .map(|row| json!([row["mod"], row["requests"], row["inputTokens"], row["outputTokens"]]));
    assert_eq!(rows.collect::<Value>(), json!([["m", 2, 20, 10], ["other", 1, 10, 5]]));
    host.cli(&["models", "budget", "m", "--none"]);
    generate(&host, "hi");

    host.cli(&["models", "budget", "m", "1000"]);
    let api: &Api = &host;
    std::thread::scope(|scope| (0..4).for_each(|_| _ = scope.spawn(|| generate(api, "hi"))));
}

#[test]
fn usage_is_counted_by_mod_and_a_budget_ends_it() {
    spend_a_budget(Host::new().at_noon());
}

#[test]
#[ignore = "needs PostgreSQL, which tests/run starts"]
fn a_budget_holds_on_postgres() {
    let mut host = Host::new();
    host.use_postgres();
    spend_a_budget(host.at_noon());
}

#[test]
fn a_request_stops_with_the_call_or_the_instance_that_made_it() {
    let (host, provider) = connected(Host::new(), Package::unruly().timeout("callMs", 2000));
    let request = json!({"method": "models.generate", "params": {"prompt": "hang"}, "isChild": true});
    host.post("m/host", request).assert_error(504, "timeout");
    host.until_journaled("m", "child cancelled");
    until("the provider is left", || provider.hang_ups() == provider.requests().len());

    let before = provider.hang_ups();
    let line =
        json!({"jsonrpc": "2.0", "id": 900, "method": "models.generate", "params": {"prompt": "hang"}});
    host.post("m/send", json!({"text": format!("{line}\n")}));
    until("the provider is asked", || provider.requests().len() > before);
    host.post("m/crash", Value::Null);
    until("the provider is left again", || provider.hang_ups() > before);
}

#[test]
fn a_submission_is_made_once_and_read_later_by_its_mod_alone() {
    let (mut host, provider) = connected(Host::new(), Package::unruly());
    let submit = |host: &Host, prompt: &str| {
        host.served("m", "models.submit", json!({"prompt": prompt, "idempotencyKey": prompt}))
    };
    let id = json!({"id": submit(&host, "hi")["id"]});
    until("it has ended", || host.served("m", "models.read", id.clone())["status"] == "succeeded");
    submit(&host, "hang");
    until("the provider is asked", || provider.requests().len() == 2);
    host.restart();
    let again = submit(&host, "hi");
    assert_eq!(json!([again["replayed"], again["generation"]["text"]]), json!([true, "answer to: hi"]));
    assert_eq!(
        json!([submit(&host, "hang")["status"], provider.requests().len()]),
        json!(["interrupted", 2])
    );
    host.denied("m", "models.submit", json!({"prompt": "other", "idempotencyKey": "hi"}), "conflict");
    host.run(Package::unruly().id("other").services(&["models"]));
    host.denied("other", "models.read", id, "generation_not_found");

    host.served("other", "models.submit", json!({"prompt": "hang", "idempotencyKey": "k"}));
    until("the provider is asked", || provider.requests().len() == 3);
    host.cli(&["disable", "other"]);
    until("the provider is left", || provider.hang_ups() == 2);
}

#[test]
#[ignore = "needs the programs that tests/run installs"]
fn each_adapters_request_fits_the_types_of_its_providers_own_sdk() {
    let host = Host::running(Package::unruly().services(&["models"]));
    let messages = json!([
        {"role": "system", "text": "Be brief."},
        {"role": "user", "text": "Find it.", "images": [{"mediaType": "image/png", "base64": "cG5n"}]},
        {"role": "assistant", "text": "On it.", "toolCalls": [{"id": "a", "name": "find", "arguments": {"q": 1}}]},
        {"role": "tool", "toolCallId": "a", "text": "Not found.", "isError": true},
    ]);
    let tools = json!([{"name": "find", "description": "Finds.", "inputSchema": {"type": "object"}}]);
    for (adapter, model) in
        [("anthropic", "claude-sonnet-5-6"), ("openai-chat", "gpt"), ("openai-responses", "gpt")]
    {
        host.cli(&["models", "set", adapter, "--adapter", adapter, "--model", model]);
        let request = json!({"connection": adapter, "messages": messages, "tools": tools, "maxTokens": 2000, "effort": "low"});
        let mut body = host.served("m", "models.inspect", request)["body"].take();
        let check = |body: &Value| {
            let mut python = std::process::Command::new(peers().join("python/bin/python3"));
            Done::of(python.args([&mcp_file("provider_types.py"), adapter]), body.to_string().as_bytes())
        };
        let done = check(&body);
        assert_eq!(done.code, Some(0), "{adapter}: {}\n{body}", done.stderr);
        if adapter == "anthropic" {
            body["messages"][0]["content"][0]["misspelt"] = true.into();
            assert_has(&check(&body).stderr, &["body.messages[].content[]"]);
        }
    }
}
