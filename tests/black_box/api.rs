//! The operator API itself, and tools through it.

use crate::harness::*;

#[test]
fn every_described_operation_exists_and_needs_the_token() {
    let host = Host::started();
    let document = host.v1("GET", "openapi.json", Value::Null).json();
    let mut count = 0;
    for (path, operations) in document["paths"].as_object().unwrap() {
        for (method, operation) in operations.as_object().unwrap() {
            let (method, path) = (method.to_uppercase(), path.replace(['{', '}'], ""));
            if path != "/api/v1/console/provider" {
                host.anonymously(&method, &path, &[]).assert_error(401, "unauthenticated");
            }
            assert!(
                operation["summary"].is_string() && operation["responses"]["default"].is_object(),
                "{path}"
            );
            if path.contains("/id") {
                let body = match (&*method, path.ends_with("/login")) {
                    ("POST", true) => json!({"redirectUri": host.url}),
                    (_, true) => json!({"url": host.url}),
                    _ if path.ends_with("/move") => json!({"host": "a"}),
                    _ => json!({}),
                };
                let path = path.replace("/id/folder", "/id/folder?host=a");
                let reply = host.send(&method, &path, &[], body.to_string().as_bytes());
                reply.assert_error(404, "mod_not_found");
            }
            count += 1;
        }
    }
    assert!(count > 20, "{count}");
    for reference in document.to_string().split("\"$ref\":\"#").skip(1) {
        let pointer = reference.split('"').next().unwrap();
        assert!(document.pointer(pointer).is_some(), "{pointer} leads nowhere");
    }
    for path in ["/metrics", "/api/v1/openapi.json"] {
        host.anonymously("GET", path, &[]).assert_error(401, "unauthenticated");
    }
}

#[test]
fn the_status_has_the_fields_that_the_document_gives_it() {
    let host = Host::running(Package::unruly());
    let document = host.v1("GET", "openapi.json", Value::Null).json();
    let names = |object: &Value| object.as_object().unwrap().keys().cloned().collect::<Vec<_>>();
    let mut documented = names(&document["components"]["schemas"]["Status"]["properties"]);
    // Only a fleet has them.
    documented.retain(|name| name != "hosts" && name != "folderHost");
    assert_eq!(names(&host.status("m")), documented);
    assert_eq!(host.cli_json(&["list"]), json!({"mods": [host.cli_json(&["show", "m"])]}));
}

#[test]
fn a_bad_request_gets_the_hosts_own_kind_of_error() {
    let host = Host::started();
    host.send("POST", "/api/v1/mods", &[], b"{").assert_error(400, "invalid_json");
    let invalid = |method, path, body| host.v1(method, path, body).assert_error(400, "invalid_arguments");
    assert_has(&invalid("POST", "mods", json!({"source": 1})), &["source"]);
    assert_has(&invalid("POST", "mods", json!({"source": "/x", "enabel": true})), &["enabel"]);
    assert_has(&invalid("POST", "mods", json!({"source": "relative"})), &["absolute"]);
    assert_has(&invalid("GET", "mods/m/logs?lines=many", Value::Null), &["lines"]);
    invalid("GET", "mods/%FF", Value::Null);
    host.v1("GET", "mods/..%2F..%00", Value::Null).assert_error(404, "mod_not_found");
    host.v1("PUT", "mods", json!({})).assert_error(405, "method_not_allowed");
}

#[test]
fn a_tools_arguments_are_checked_against_its_schema() {
    let host = Host::running(Package::unruly());
    let call = |name: &str, arguments| host.v1("POST", &format!("mods/m/tools/{name}"), arguments);
    assert_eq!(call("add", json!({"a": 2, "b": 3})).json(), json!({"json": {"sum": 5}}));
    assert_has(
        &call("add", json!({"a": "2", "b": 3})).assert_error(400, "invalid_arguments"),
        &["/a", "number"],
    );
    assert_has(
        &call("add", json!({"a": 2})).assert_error(400, "invalid_arguments"),
        &["\\\"b\\\" is a required"],
    );
    call("add", json!([2, 3])).assert_error(400, "invalid_arguments");
    assert_has(&call("ad", json!({})).assert_error(404, "tool_not_found"), &["did you mean `add`?"]);
    assert_eq!(
        host.v1("GET", "tools", Value::Null).json()["tools"][0]["inputSchema"]["required"],
        json!(["a", "b"])
    );
}

#[test]
fn a_whole_mcp_result_passes_through() {
    let host = Host::running(Package::unruly());
    let result =
        json!({"content": [{"type": "text", "text": "no such city"}], "isError": true, "_meta": {"a": 1}});
    assert_eq!(host.v1("POST", "mods/m/tools/reply", json!({"result": result})).json(), result);
    let done =
        host.cli_with_input(&["call", "m", "reply", "-"], json!({"result": result}).to_string().as_bytes());
    assert_eq!((done.code, done.stdout.as_str()), (Some(1), "no such city\n"));
    for malformed in [json!({}), json!([1]), json!(null), json!({"content": 1})] {
        host.v1("POST", "mods/m/tools/reply", json!({"result": malformed})).assert_error(500, "mod_error");
    }
}
