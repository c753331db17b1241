//! A mod on the SDK, under a real host.

use std::thread;

use crate::harness::*;

pub fn sampler_package() -> Package {
    let settings = json!({"greeting": {"type": "string", "default": "Hello"}});
    Package::of("sampler").with("settings", settings).file("panel.js", "", 0o644)
}

pub fn sampler() -> Host {
    Host::running(sampler_package())
}

#[test]
fn handlers_get_typed_input_and_a_misfit_names_its_field() {
    let host = sampler();
    assert_eq!(host.get("m/users/Zo%C3%AB/posts/7?limit=2").json(), json!(["Zoë", 7, 2]));
    assert_has(&host.get("m/users/a/posts/seven").assert_error(400, "mod_refused"), &["seven"]);
    assert_has(&host.get("m/users/a/posts/7?limit=-1").assert_error(400, "mod_refused"), &["limit"]);
    assert_eq!(host.post("m/people", json!({"name": "a"})).json(), json!({"name": "a", "age": null}));
    assert_has(
        &host.post("m/people", json!({"name": "a", "age": 300})).assert_error(400, "mod_refused"),
        &["age"],
    );
    let raw = host.send("PUT", "/api/mods/m/bytes", &[("content-type", "application/json")], b"{\xff\n");
    assert_eq!((raw.status, raw.header("x-made-by"), &raw.body[..]), (201, Some("sampler"), &b"\n\xff{"[..]));
    let large: Vec<u8> = (0..3_000_000_u32).map(|n| (n % 251) as u8).collect();
    assert!(host.send("PUT", "/api/mods/m/bytes", &[], &large).body.iter().eq(large.iter().rev()));
}

#[test]
fn a_large_json_body_is_read_as_a_small_one_is() {
    let (host, name) = (sampler(), "é".repeat(200_000));
    let post = |kind, body: String| {
        host.send("POST", "/api/mods/m/people", &[("content-type", kind)], body.as_bytes())
    };
    for (kind, mark) in [("application/json", ""), ("application/json", "\u{feff}"), ("text/plain", "")] {
        let answer = post(kind, format!("{mark}{{\r\n \"name\": \"{name}\"\r\n}}\r\n"));
        assert_eq!(answer.header("content-type"), Some("application/json"));
        assert!(answer.json() == json!({"name": name, "age": null}));
    }
    let with = |rest: &str| post("application/json", format!(r#"{{"name": "{name}", {rest}}}"#));
    assert_has(&with(r#""age": 300"#).assert_error(400, "mod_refused"), &["age"]);
    with(r#""age": 3,"#).assert_error(400, "invalid_json");
    let deep = format!(r#""other": {}{}"#, "[".repeat(128), "]".repeat(128));
    assert_has(&with(&deep).assert_error(400, "invalid_json"), &["128"]);
    let unchecked = post("text/plain", format!(r#"{{"name": "{name}", {deep}}}"#));
    assert_has(&unchecked.assert_error(400, "mod_refused"), &["128"]);
}

#[test]
fn tools_and_ui_come_from_types_and_doc_comments() {
    let host = sampler();
    let status = host.status("m");
    let tool = &status["tools"][0];
    assert_eq!(
        [&tool["description"], &tool["inputSchema"]["properties"]["name"]["description"]],
        ["Greets a person.", "What they are called."]
    );
    assert_eq!(
        (&tool["annotations"]["readOnlyHint"], &tool["outputSchema"]["type"]),
        (&json!(true), &json!("object"))
    );
    assert_eq!(
        host.cli_json(&["call", "m", "greet", r#"{"name": "world"}"#])["json"]["name"],
        "Hello, world"
    );
    assert_eq!(status["ui"], json!([{"slot": "control", "entry": "panel.js", "title": "Sampler"}]));
}

#[test]
fn a_handler_knows_its_mod_and_its_call() {
    let host = sampler();
    let about =
        host.send("GET", "/api/mods/m/about", &[("x-trace", "t"), ("x-request-id", "mine-1")], b"").json();
    let expected = json!({"id": "m", "version": "1.0.0", "dataDir": host.data("m"), "baseUrl": format!("{}/api/mods/m", host.url),
                          "operator": true, "trace": "t", "requestId": "mine-1"});
    assert_eq!(about, expected);
}

#[test]
fn an_error_or_a_panic_fails_one_call() {
    let host = sampler();
    assert_has(&host.get("m/teapot").assert_error(418, "mod_refused"), &["short and stout"]);
    host.get("m/panic").assert_error(500, "mod_error");
    host.get("m/missing-file").assert_error(500, "mod_error");
    assert_has(&host.until_logged("m", "a bug in one handler"), &["No such file"]);
    assert_eq!(host.status("m")["restarts"], 0);
}

#[test]
fn settings_are_watched_and_updated_without_a_lost_write() {
    let host = sampler();
    assert_eq!(host.get("m/greeting").json(), "Hello");
    host.cli(&["settings", "set", "m", "greeting", "Howdy"]);
    assert_eq!(host.get("m/greeting").json(), "Howdy");
    host.until_logged("m", "warn  the greeting is now Howdy");
    thread::scope(|scope| {
        (0..10).for_each(|_| drop(scope.spawn(|| host.post("m/count", Value::Null).json())))
    });
    assert_eq!(host.cli_json(&["settings", "get", "m", "count"]), 10);
}

#[test]
fn a_secret_does_not_print_and_a_log_line_names_its_request() {
    let host = sampler();
    host.get("m/secret").assert_error(500, "mod_error");
    host.set_secret("m", "key", "open sesame");
    let reply = host.get("m/secret");
    assert!(reply.json()["length"] == 11 && !reply.text().contains("sesame"));
    let request = reply.header("x-request-id").unwrap();
    assert_has(
        &host.cli(&["logs", "m"]).stdout,
        &["modhost secrets set m key", &format!("read the key exposed=\"[secret]\" request={request}")],
    );
}

#[test]
fn a_handler_hears_of_cancellation_and_tasks_end_with_the_mod() {
    let host = sampler();
    host.get("m/patient").assert_error(504, "timeout");
    until("the handler has heard", || host.data("m").join("cancelled").exists());
    host.cli(&["disable", "m"]);
    assert_eq!(host.names_in(host.data("m")), ["cancelled", "cleaned", "task-ended"]);
    assert_eq!(host.status("m")["lastStop"]["clean"], true);
}

#[test]
fn started_by_hand_a_mod_says_how_to_run_it() {
    let done = Done::of(&mut Host::new().command("hello"), b"");
    assert_eq!(done.code, Some(1));
    assert_has(&done.stderr, &["modhost dev ."]);
}

#[test]
fn typed_routes_are_described_in_an_openapi_document() {
    let host = sampler();
    let document: Value = serde_json::from_str(&host.cli(&["openapi", "m"]).stdout).unwrap();
    assert_eq!(document["servers"][0]["url"], format!("{}/api/mods/m", host.url));
    let parameters = document["paths"]["/users/{user}/posts/{post}"]["get"]["parameters"].as_array().unwrap();
    let described: Vec<_> =
        parameters.iter().map(|p| json!([p["name"], p["in"], p["required"], p["schema"]["type"]])).collect();
    let expected = json!([
        ["user", "path", true, "string"],
        ["post", "path", true, "integer"],
        ["limit", "query", false, ["integer", "null"]]
    ]);
    assert_eq!(json!(described), expected);
    assert!(document["paths"]["/bytes"]["put"]["requestBody"]["content"]["*/*"].is_object());

    // The schema is used from its place in the document, as a generator of clients would.
    let mut from_its_place = document.clone();
    from_its_place["$ref"] = "#/paths/~1tree/post/responses/2XX/content/application~1json/schema".into();
    let tree = jsonschema::validator_for(&from_its_place).unwrap();
    assert!(
        tree.is_valid(&json!({"children": [{"children": []}]}))
            && !tree.is_valid(&json!({"children": [{"children": [{}]}]}))
    );
    assert_eq!(document["paths"]["/tree"]["post"]["summary"], "Returns a tree");
}
