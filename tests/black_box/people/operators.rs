//! Named operators and their roles.

use super::*;

/// All that a viewer may do. A verb that is added later is an admin's until it is listed here.
const FOR_VIEWERS: &str = "activity audit changes crashes doctor events get_setting list list_agents list_connections \
    list_hooks list_points list_policy list_secrets list_services list_settings list_skills list_subscribers \
    list_tool_changes list_tools logs mod_document model_usage new_link profile show show_agent show_operator \
    show_skill sign_out storage_usage stored_skill timeline who_am_i";

fn operator(host: &Host, name: &str, role: &str) -> Api {
    Api::new(&host.url, host.cli(&["tokens", "add", name, "--role", role]).stdout.trim())
}

fn status_of(api: &Api, method: &str, path: &str) -> u16 {
    api.begin(method, path, &[("authorization", &api.bearer())], b"{}").unwrap().status().as_u16()
}

#[test]
fn every_verb_is_open_to_just_the_roles_that_should_have_it() {
    let host = Host::running(Package::unruly());
    let [admin, viewer, metrics] = ["admin", "viewer", "metrics"].map(|role| operator(&host, role, role));
    let agent = Api::new(&host.url, &host.agent("ada", &["m"]));
    let document = admin.v1("GET", "openapi.json", Value::Null).json();
    let mut open_to_viewers = Vec::new();
    for (path, operations) in document["paths"].as_object().unwrap() {
        for (method, operation) in operations.as_object().unwrap() {
            let name = operation["operationId"].as_str().unwrap();
            if ["sign_in", "show_provider", "begin_sign_in", "finish_sign_in"].contains(&name) {
                continue;
            }
            // No mod or agent has the name of a parameter, so an admin changes none.
            let (method, path) = (method.to_uppercase(), path.replace(['{', '}'], ""));
            let is_let_in = |api| ![401, 403].contains(&status_of(api, &method, &path));
            assert!(is_let_in(&admin) && !is_let_in(&metrics) && !is_let_in(&agent), "{name}");
            open_to_viewers.extend(is_let_in(&viewer).then_some(name));
        }
    }
    open_to_viewers.sort();
    assert_eq!(open_to_viewers, Vec::from_iter(FOR_VIEWERS.split_whitespace()));

    let others = [
        ("GET", "/metrics", [200, 200, 200]),
        ("GET", "/api/v1/openapi.json", [200, 200, 403]),
        ("GET", "/api/mods/m/work", [200, 403, 403]),
        ("POST", "/api/v1/console/session", [200, 200, 403]),
        ("POST", "/mcp", [403, 403, 403]),
    ];
    for (method, path, expected) in others {
        assert_eq!([&admin, &viewer, &metrics].map(|api| status_of(api, method, path)), expected, "{path}");
    }
}

#[test]
fn the_audit_trail_names_who_acted_and_who_was_refused() {
    let mut host = Host::running(Package::unruly());
    let [admin, viewer] =
        [("ann", "admin"), ("vic", "viewer")].map(|(name, role)| operator(&host, name, role));
    viewer.v1("POST", "mods/m/disable", Value::Null).assert_error(403, "forbidden");
    admin.v1("POST", "mods/m/tools/add", json!({"a": 1, "b": 2})).json();
    let url = host.url.clone();
    host.set_env("MODHOST_TOKEN", &admin.token);
    host.cli(&["--host", &url, "disable", "m"]);
    let expected = [
        ["operator vic", "disable", "forbidden"],
        ["operator ann", "call", "ok"],
        ["operator ann", "disable", "ok"],
    ];
    until("all three are recorded", || {
        let trail = host.cli_json(&["audit"]);
        let entries = trail["entries"].as_array().unwrap();
        expected.iter().all(|row| {
            entries.iter().any(|entry| [&entry["actor"], &entry["action"], &entry["outcome"]] == *row)
        })
    });
}

#[test]
fn a_token_ends_with_its_sessions_when_it_is_removed_or_expires() {
    let host = Host::started();
    let viewer = operator(&host, "vic", "viewer");
    let session = viewer.v1("POST", "console/session", Value::Null).json();
    let session = Api::new(&host.url, session["token"].as_str().unwrap());
    assert_eq!(session.v1("GET", "whoami", Value::Null).json(), json!({"name": "vic", "role": "viewer"}));
    session.v1("POST", "agents", json!({"id": "ada"})).assert_error(403, "forbidden");
    let link = session.v1("POST", "console/links", Value::Null).json();
    let link = Api::new(&host.url, link["url"].as_str().unwrap().rsplit('/').next().unwrap());
    let by_link = link.v1("POST", "console/session", Value::Null).json();
    let by_link = Api::new(&host.url, by_link["token"].as_str().unwrap());
    assert_eq!(by_link.v1("GET", "whoami", Value::Null).json()["role"], "viewer");

    assert_has(&host.refused(&["tokens", "add", "vic", "--role", "admin"]), &["vic"]);
    let mut stream = viewer.open("/api/v1/events").into_body();
    host.cli(&["tokens", "remove", "vic"]);
    for ended in [&viewer, &session, &by_link] {
        ended.v1("GET", "mods", Value::Null).assert_error(401, "unauthenticated");
    }
    _ = std::io::copy(&mut stream, &mut std::io::sink());

    let brief = host.cli_json(&["tokens", "add", "brief", "--role", "admin", "--expires", "1s"]);
    let brief = Api::new(&host.url, brief["token"].as_str().unwrap());
    until("it has expired", || status_of(&brief, "GET", "/api/v1/mods") == 401);
    let listed = host.cli(&["tokens", "list"]).stdout;
    assert!(listed.contains("expired") && !listed.contains(&brief.token), "{listed}");
}
