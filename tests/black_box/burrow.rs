//! JavaScript mods, and BURROW's, under the Node runner. The fixtures are in `tests/burrow`.

mod answers;

use std::{fs, path::Path};

use crate::harness::*;

fn script(source: impl Into<Vec<u8>>) -> Package {
    Package::bare().with("server", "server.mjs").file("server.mjs", source, 0o644)
}

fn fixture(name: &str) -> Package {
    script(fs::read(repository().join(format!("tests/burrow/{name}.mjs"))).unwrap())
}

/// Writes the package with its manifest under BURROW's name for it.
fn as_burrow(host: &Host, package: Package) -> String {
    let folder = host.write(package);
    fs::rename(Path::new(&folder).join("mod.json"), Path::new(&folder).join("burrow.mod.json")).unwrap();
    folder
}

fn running(package: Package) -> Host {
    let host = Host::started();
    host.cli(&["install", &as_burrow(&host, package), "--enable"]);
    host
}

#[track_caller]
fn tool(host: &Host, name: &str, arguments: Value) -> Value {
    host.v1("POST", &format!("mods/m/tools/{name}"), arguments).json()["json"].take()
}

#[track_caller]
fn assert_passes_check(host: &Host, folder: &str) {
    let report = host.cli_json(&["check", folder]);
    let checks = report["checks"].as_array().unwrap();
    assert!(!checks.is_empty() && checks.iter().all(|check| check["verdict"] != "problem"), "{report:#}");
}

#[test]
#[ignore = "needs node, which tests/run installs"]
fn a_handler_gets_the_request_in_burrows_shape() {
    let host = running(fixture("routes"));
    assert_eq!(host.status("m")["kind"], "burrow");
    let mut request = host
        .send("GET", "/api/mods/m/echo/Zo%C3%AB/?a=1&a=2&b=x+y", &[("x-note", "hi")], b"")
        .json()["request"]
        .take();
    let headers = request["headers"].take();
    assert_eq!((&headers["x-note"], &headers["authorization"]), (&json!("hi"), &Value::Null));
    let expected = json!({
        "auth": {"enabled": true, "authenticated": true}, "body": null, "query": {"a": "2", "b": "x y"},
        "params": {"name": "Zoë"}, "method": "GET", "path": "/echo/Zoë", "headers": null,
    });
    assert_eq!(request, expected);
    for method in ["POST", "PUT", "PATCH", "DELETE"] {
        let request = host.send(method, "/api/mods/m/echo/a", &[], b"").json()["request"].take();
        assert_eq!((&request["method"], &request["body"]), (&json!(method), &json!({})));
    }
    assert_eq!(host.post_as("m/echo/a", "text/plain", b"[1]").json()["request"]["body"], json!([1]));
    host.post_as("m/echo/a", "text/plain", b"words").assert_error(400, "mod_refused");
}

#[test]
#[ignore = "needs node, which tests/run installs"]
fn the_first_route_registered_wins() {
    let host = running(fixture("routes"));
    for (path, expected) in [
        ("m", json!({"path": ""})),
        ("m/slashed", json!("slashed")),
        ("m/slashed/", json!("slashed")),
        ("m/items/new", json!("parameter")),
        ("m/items/edit", json!("parameter")),
        ("m/users/edit", json!({"kind": "users"})),
        ("m/users/a%2Fb%25", json!({"id": "a/b%"})),
    ] {
        assert_eq!(host.get(path).json(), expected, "{path}");
    }
    host.get("m/absent").assert_error(404, "route_not_found");
    assert_eq!(host.get("m/gap//end").status, 404);
    host.until_logged("m", "GET /items/new is never called");
}

#[test]
#[ignore = "needs node, which tests/run installs"]
fn an_idle_mod_ignores_a_trailing_slash_after_the_host_restarts() {
    let mut host = running(fixture("routes").timeout("idleMs", 3_600_000));
    host.restart();
    assert_eq!(host.status("m")["state"], "idle");
    assert_eq!(host.get("m/slashed/").json(), "slashed");
}

#[test]
#[ignore = "needs node, which tests/run installs"]
fn a_result_is_an_envelope_or_the_body() {
    let host = running(fixture("routes"));
    let returning = |value: Value| host.post("m/return", json!({"value": value}));
    let records = [
        json!({"id": 7, "title": "Crash", "body": "Steps"}),
        json!({"id": 7, "status": 404}),
        json!({"url": "/", "headers": {"a": "b"}}),
        json!({"headers": ["Name"], "body": [["Ada"]]}),
        json!({"status": "ready", "body": 1}),
        json!({"status": 0}),
    ];
    for plain in records.into_iter().chain([json!({}), json!([1]), json!("text"), json!(0), Value::Null]) {
        assert_eq!(returning(plain.clone()).json(), plain);
    }
    assert_eq!(host.post("m/return", json!({})).json(), json!({"ok": true}));
    assert_eq!(returning(json!({"body": false})).json(), false);
    let reply = returning(json!({"status": 202, "headers": {"X-Count": 3}}));
    assert_eq!((reply.status, reply.header("x-count"), reply.json()), (202, Some("3"), json!({"ok": true})));
    let reply = returning(json!({"status": 204}));
    assert_eq!((reply.status, reply.body.len()), (204, 0));
}

#[test]
#[ignore = "needs node, which tests/run installs"]
fn a_fault_fails_its_own_call_only() {
    let host = running(fixture("routes"));
    let pids = host.pids("m");
    let throwing = |status: u16| host.post("m/throw", json!({"statusCode": status}));
    assert_has(&throwing(409).assert_error(409, "mod_refused"), &["thrown to order"]);
    for (given, status) in [(503, 503), (500, 500), (200, 500)] {
        assert!(!throwing(given).assert_error(status, "mod_error").contains("thrown to order"));
    }
    for path in ["m/function", "m/null-thrown", "m/large?bytes=34000000"] {
        host.get(path).assert_error(500, "mod_error");
    }
    assert_has(&host.until_logged("m", "too large"), &["thrown to order", "server.mjs:", "a function"]);
    assert_eq!(host.get("m/slashed").json(), "slashed");
    assert_eq!(host.pids("m"), pids);
}

#[test]
#[ignore = "needs node, which tests/run installs"]
fn a_message_of_many_chunks_arrives_whole() {
    let host = running(fixture("routes"));
    let text = "漢🙂\n".repeat(500_000);
    assert!(host.post("m/return", json!({"value": text})).json() == text.as_str());
}

#[test]
#[ignore = "needs node, which tests/run installs"]
fn a_mod_that_cannot_activate_says_why() {
    let host = Host::started();
    let activating =
        |body: &str| format!("export function activate({{ api, tools }}) {{ const f = () => 1; {body} }}");
    let mut cases = vec![
        ("\n\nexport function activate( {{".to_owned(), "server.mjs:3"),
        ("import './absent.mjs';".to_owned(), "absent.mjs"),
        ("export const other = 1;".to_owned(), "exports no `activate`"),
        (activating("throw new Error('no luck');"), "no luck"),
        (activating("api.get('/a', f); api.get('/a/', f);"), "GET /a is already registered"),
        (activating("api.get('/_diagnostics/a', f);"), "reserved"),
        (activating("api.get('/:d/e');"), "needs a handler"),
        (activating("api.get('/:a/b', f); api.get('/a/:b', f, { access: 'agent' });"), "`access` differs"),
        (activating("tools.register({ name: 't', description: 'd', handler: f });"), "`inputSchema`"),
    ];
    for path in ["a", "/a?b", "/a#b", "/a//b", "/a//", "/a/../b", "/./a", "/a%20b", "/:1", "/{a}"] {
        cases.push((activating(&format!("api.get('{path}', f);")), "the path `"));
    }
    for (index, (source, reason)) in cases.into_iter().enumerate() {
        let package = script(source).id(&format!("m{index}")).with("restart", json!({"policy": "never"}));
        assert_has(&host.refused_to_run(package), &[reason]);
    }
}

#[test]
#[ignore = "needs node, which tests/run installs"]
fn settings_and_secrets_answer_as_burrows_do() {
    let host = running(fixture("values"));
    for (method, arguments, expected) in [
        ("settings/get", json!(["activated:by.id"]), json!("m")),
        ("settings/get", json!(["a"]), Value::Null),
        ("settings/get", json!(["a", 7]), json!(7)),
        ("settings/set", json!(["a", false]), json!(false)),
        ("settings/get", json!(["a", 7]), json!(false)),
        ("settings/set", json!(["a", null]), Value::Null),
        ("settings/get", json!(["a", 7]), Value::Null),
        ("settings/delete", json!(["a"]), json!(true)),
        ("settings/delete", json!(["a"]), json!(false)),
        ("secrets/set", json!(["k", "first value"]), json!(true)),
        ("secrets/get", json!(["k"]), json!("first value")),
        ("secrets/set", json!(["k", ""]), json!(true)),
        ("secrets/has", json!(["k"]), json!(false)),
        ("secrets/set", json!(["k", "second value"]), json!(true)),
        ("secrets/has", json!(["k"]), json!(true)),
        ("secrets/clear", json!(["k"]), json!(true)),
        ("secrets/set", json!(["k", null]), json!(true)),
        ("secrets/get", json!(["k"]), Value::Null),
    ] {
        let reply = host.post(&format!("m/call/{method}"), arguments.clone()).json();
        assert_eq!(reply, json!({"result": expected}), "{method} {arguments}");
    }
    assert_eq!(host.post("m/burst", json!({})).json(), 5000);
    let logged = host.post("m/call/logger/warn", json!(["several", {"parts": 1}, 2]));
    host.until_logged("m", r#"several {"parts":1} 2"#);
    assert_has(&host.cli(&["logs", "m", "--json"]).stdout, &[logged.header("x-request-id").unwrap()]);
    host.post("m/late", json!({})).assert_error(500, "mod_error");
    host.until_logged("m", "before `activate` ends");
    let services = "agents api baseUrl conversations diagnostics events hooks id jobs logger models mods \
        operator points scheduler secrets services settings siteUrl sockets storage tools tracing user";
    assert_eq!(host.get("m/services").json(), json!(services.split(' ').collect::<Vec<_>>()));
}

#[test]
#[ignore = "needs node, which tests/run installs"]
fn both_forms_of_cleanup_are_awaited_and_may_call_the_host() {
    let host = running(fixture("values"));
    host.cli(&["settings", "set", "m", "closable", "true"]);
    for form in ["function", "object"] {
        host.cli(&["enable", "m"]);
        host.cli(&["disable", "m"]);
        assert_eq!(host.cli_json(&["settings", "get", "m", "closed"]), form);
        assert_eq!(host.status("m")["lastStop"]["clean"], true);
    }
}

#[test]
#[ignore = "needs node, which tests/run installs"]
fn a_mod_that_leaves_a_timer_passes_check() {
    let host = Host::new();
    assert_passes_check(&host, &as_burrow(&host, fixture("values")));
}

#[test]
#[ignore = "needs node, which tests/run installs"]
fn a_tool_gets_checked_arguments_and_a_frozen_caller() {
    let host = running(fixture("tools"));
    let valid = json!({"count": 1, "day": "2024-02-29", "pair": ["a", 1]});
    assert_eq!(tool(&host, "typed", valid.clone()), valid);
    for invalid in [json!({"count": "1"}), json!({"day": "2023-02-29"}), json!({"pair": [1]})] {
        host.v1("POST", "mods/m/tools/typed", invalid).assert_error(400, "invalid_arguments");
    }
    for value in [json!({"status": 404, "content": []}), json!("text"), Value::Null] {
        assert_eq!(tool(&host, "return", json!({"value": value})), value);
    }
    let operator = json!({
        "agentId": null, "sessionId": null, "conversationId": null, "runId": null, "signal": false, "frozen": true,
        "caller": {"kind": "operator"},
    });
    assert_eq!(tool(&host, "caller", json!({})), operator);
    let agent = Mcp::in_session(&host, &host.agent("ada", &["m"]), "/mcp");
    let caller = json_of(&agent.call("m__caller", json!({})));
    assert!(caller["agentId"] == "ada" && caller["sessionId"].is_string(), "{caller}");
}

#[test]
#[ignore = "needs node, which tests/run installs"]
fn a_cancelled_call_has_its_signal_aborted() {
    let host = running(fixture("tools").timeout("callMs", 300));
    host.post("m/wait", json!({})).assert_error(504, "timeout");
    host.until_logged("m", "route aborted");
    host.v1("POST", "mods/m/tools/wait", json!({})).assert_error(504, "timeout");
    host.until_logged("m", "tool aborted");
}

#[test]
#[ignore = "needs node, which tests/run installs"]
fn a_protected_value_reaches_no_agent_and_no_log() {
    let host = running(fixture("tools"));
    let token = host.agent("ada", &["m"]);
    let agent = Mcp::stateless(&host, &token, "/mcp");
    let bearer = format!("Bearer {token}");
    let by_route = host.anonymously("GET", "/api/mods/m/protected", &[("authorization", bearer.as_str())]);
    for result in [json_of(&agent.call("m__protected", json!({}))), by_route.json()] {
        assert!(result["plain"] == 1 && !result.to_string().contains("hunter2"), "{result}");
        for handle in [&result["deep"][0]["sensitive"], &result["managed"], &result["text"]] {
            assert_has(handle.as_str().unwrap(), &["protected://"]);
        }
    }
    for name in ["m__malformed", "m__cycle", "m__careless"] {
        let answer = agent.rpc("tools/call", json!({"name": name, "arguments": {}})).to_string();
        assert!(
            answer.contains("isError") && !answer.contains("hunter2") && !answer.contains("beside"),
            "{answer}"
        );
    }
    for printed in ["sensitive: { '[protected]", r#"{"[protected]"#] {
        host.until_logged("m", printed);
    }
    let log = host.until_logged("m", "Error: careless");
    assert_has(&log, &["withheld", r#"logged {"sensitive":"[protected]"}"#]);
    assert!(!log.contains("hunter2"), "{log}");
}

#[test]
#[ignore = "needs node, which tests/run installs"]
fn the_operator_reads_diagnostics_in_bounded_pages() {
    let host = running(fixture("diagnostics"));
    let jobs = |rest: &str| host.get(&format!("m/_diagnostics/jobs{rest}"));
    for (query, length, next) in [("", 50, json!("50")), ("?limit=100&cursor=50", 70, Value::Null)] {
        let page = jobs(query).json();
        assert_eq!((page["jobs"].as_array().unwrap().len(), &page["nextCursor"]), (length, &next));
        assert_eq!(page["hasMore"], next.is_string());
    }
    let job = json!({"id": "job-7", "status": "running", "progress": {"completed": 7}});
    assert_eq!(jobs("/job-7").json()["job"], job);
    jobs("/absent").assert_error(404, "mod_refused");
    jobs("?limit=101").assert_error(400, "mod_refused");
    jobs("?cursor=all").assert_error(500, "mod_error");

    let bearer = format!("Bearer {}", host.agent("ada", &["m"]));
    let as_agent = |path: &str| host.anonymously("GET", path, &[("authorization", bearer.as_str())]).status;
    assert_eq!((as_agent("/api/mods/m/a/b"), as_agent("/api/mods/m/_diagnostics/jobs")), (200, 403));
}

#[test]
#[ignore = "needs node, which tests/run installs"]
fn a_new_node_mod_passes_its_tests_and_check_and_serves() {
    let host = Host::started();
    let folder = host.outside("greeter");
    let path = folder.to_str().unwrap();
    host.cli(&["new", path, "--lang", "node"]);
    assert!(folder.join("modhost.d.ts").is_file() && folder.join(".modignore").is_file());
    let tests =
        Done::of(host.command_at("node").args(["--test", "--test-reporter=tap"]).current_dir(&folder), b"");
    assert_has(&tests.stdout, &["# pass 3", "# fail 0"]);
    assert_passes_check(&host, path);
    host.cli(&["install", path, "--enable"]);
    assert_eq!(host.get("greeter/hello?name=Ada").json()["message"], "Hello, Ada!");
}

#[test]
#[ignore = "needs node, which tests/run installs"]
fn the_example_passes_check_and_keeps_its_tasks() {
    let (host, folder) = (Host::started(), repository().join("examples/node"));
    let folder = folder.to_str().unwrap();
    assert_passes_check(&host, folder);
    host.cli(&["install", folder, "--enable"]);
    host.cli(&["settings", "set", "tasks", "maxTasks", "1"]);
    let task = host.post("tasks/tasks", json!({"title": "Buy milk"})).json();
    host.v1("POST", "mods/tasks/tools/add", json!({"title": "More"})).assert_error(409, "mod_refused");
    host.cli(&["restart", "tasks"]);
    assert_eq!(host.get("tasks/tasks").json(), json!({"tasks": [task]}));
    host.v1("POST", "mods/tasks/tools/finish", json!({"id": task["id"]})).json();
    assert_eq!(host.cli_json(&["call", "tasks", "list"])["json"], json!({"tasks": []}));
}
