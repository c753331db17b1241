//! Servers and clients as they are found in use, flaws included.

use crate::harness::*;

fn host_with(options: Value) -> (Host, Mcp) {
    let host = Host::started();
    host.connect_per_agent("s", options, &[]);
    let ada = Mcp::in_session(&host, &host.agent("ada", &["s"]), "/mcp");
    (host, ada)
}

#[test]
fn an_answer_that_is_almost_json_is_repaired_or_fails_at_once() {
    let (host, ada) = host_with(json!({"tools": ["line"]}));
    let answer = |before: &str, id: &str, text: &str| {
        let line = format!(
            r#"{before}{{"jsonrpc":"2.0","id":{id},"result":{{"content":[{{"type":"text","text":{text}}}]}}}}"#
        );
        ada.rpc("tools/call", json!({"name": "s__line", "arguments": {"text": line}}))
    };
    let cases = [
        ("", "ID", "\"café\"", "caf\u{fffd}"),
        ("", "ID", "\"a\tb\"", "a\tb"),
        ("", "ID", r#""ok","size":NaN"#, "ok"),
        ("", "\"ID\"", "\"ok\"", "ok"),
        ("", "ID.0", "\"ok\"", "ok"),
        (r#"DEBUG {"a": 1} "#, "ID", "\"ok\"", "ok"),
    ];
    for (before, id, text, expected) in cases {
        assert_eq!(text_of(&answer(before, id, text)["result"]), expected);
    }
    assert_has(&answer("", "ID", "'unquoted'")["error"].to_string(), &["is not JSON"]);
    assert_has(&host.until_logged("s", "unquoted"), &["DEBUG"]);
}

#[test]
fn a_server_judges_its_own_arguments() {
    let schema = json!({"type": "object", "properties": {"page": {"type": "number"}}, "required": ["scale"]});
    let (_host, ada) = host_with(json!({"schema": schema}));
    assert_eq!(
        json_of(&ada.call("s__describe", json!({"page": "1"})))["params"]["arguments"],
        json!({"page": "1"})
    );
}

#[test]
fn a_list_goes_on_after_an_empty_cursor_and_is_read_again_once_its_time_is_up() {
    let listed =
        json!({"first": {"tools": [{"name": "a"}], "nextCursor": ""}, "": {"tools": [{"name": "b"}]}});
    assert_eq!(host_with(json!({"listed": listed})).1.tools(), ["s__a", "s__b"]);
    for (ttl_ms, count) in [(0, 2), (3_600_000, 1)] {
        let (_host, ada) = host_with(json!({"tools": ["add_tool"], "listExtra": {"ttlMs": ttl_ms}}));
        ada.call("s__add_tool", json!({"name": "later", "quietly": true}));
        assert_eq!(ada.tools().len(), count);
    }
}

#[test]
fn a_client_is_served_whatever_it_says_it_accepts_and_a_local_page_may_ask() {
    let (host, ada) = host_with(json!({"tools": ["reply"]}));
    let list = br#"{"jsonrpc": "2.0", "id": 1, "method": "tools/list"}"#;
    let (session, origin) =
        (("mcp-session-id", ada.session.as_deref().unwrap()), ("origin", "http://localhost:6274"));
    let post = |header| ada.api.send("POST", "/mcp", &[session, origin, header], list);
    for header in [("accept", "*/*"), ("accept", "text/event-stream"), ("content-type", "text/plain")] {
        assert_has(&post(header).text(), &["s__reply"]);
    }
    let only_json = post(("accept", "application/json"));
    assert_eq!(only_json.json()["result"]["tools"][0]["name"], "s__reply");
    assert_eq!(only_json.header("access-control-allow-origin"), Some(origin.1));

    let asked = ("access-control-request-headers", "authorization");
    let allowed = host.anonymously("OPTIONS", "/mcp", &[origin, asked]);
    assert_eq!(
        (allowed.status, allowed.header("access-control-allow-headers")),
        (204, Some("authorization"))
    );
    let refused = host.anonymously("OPTIONS", "/mcp", &[("origin", "https://elsewhere.example"), asked]);
    assert_eq!((refused.status, refused.header("access-control-allow-origin")), (403, None));
}

#[test]
fn a_silent_stateless_call_is_kept_alive_until_its_answer() {
    let host = Host::started();
    host.connect("s", json!({}), &[]);
    let ada = Mcp::stateless(&host, &host.agent("ada", &["s"]), "/mcp");
    // It returns with the response's head, which only a keep-alive can bring before the answer.
    let mut call = ada.begin_call(1, "s__wait", json!({"until": "go", "quietly": true}));
    host.release("s", "go");
    assert_eq!(text_of(&call.answer()["result"]), "go");
}

#[test]
fn an_app_works_through_every_endpoint_and_under_a_single_tools_grant() {
    let page = json!({"ui": {"resourceUri": "ui://view"}});
    let tools = json!([{"name": "describe", "_meta": page}, {"name": "poll", "_meta": {"ui": {"visibility": ["app"]}}}, {"name": "other"}]);
    let (host, plain) = host_with(json!({"listed": {"first": {"tools": tools}}}));
    assert_eq!(plain.tools(), ["s__describe", "s__other"]);
    let found = Mcp::stateless(&host, &plain.api.token, "/mcp/menu").call("mcp_capabilities", json!({}));
    assert_eq!(json_of(&found)["totalCount"], 2);

    let token = host.agent("bob", &[]);
    host.cli(&["grant", "bob", "s", "describe", "poll"]);
    let apps = json!({"io.modelcontextprotocol/ui": {"mimeTypes": ["text/html;profile=mcp-app"]}});
    for (path, prefix) in [("/mcp", "s__"), ("/mcp/menu", "s__"), ("/mcp/mods/s", "")] {
        let bob = Mcp::with_capabilities(&host, &token, path, json!({"extensions": apps}));
        assert_eq!(bob.about["capabilities"]["extensions"], apps);
        let listed = bob.result("tools/list", json!({}))["tools"].take();
        let [.., shown, poll] = &listed.as_array().unwrap()[..] else { panic!("{listed}") };
        assert_eq!(poll["name"], format!("{prefix}poll"));
        assert_eq!(
            json_of(&bob.call(shown["name"].as_str().unwrap(), json!({})))["offered"]["extensions"],
            apps
        );
        let uri = &shown["_meta"]["ui"]["resourceUri"];
        assert_eq!(bob.result("resources/read", json!({"uri": uri}))["contents"][0]["uri"], *uri);
        // The page knows the tool only by the server's own name for it.
        assert_eq!(text_of(&bob.call("poll", json!({}))), "spoll");
        bob.assert_lacks("other");
        assert!(
            bob.rpc("resources/read", json!({"uri": "modhost://s/shared://readme"}))["error"].is_object()
        );
    }
}

#[test]
fn an_entrys_own_path_finds_its_command_and_its_interpreter() {
    let host = Host::started();
    let launcher = format!("#!/usr/bin/env own-shell\nexec python3 {} '{{}}'\n", mcp_file("unruly.py"));
    let folder = host.folder("v22", &[("bin/own-npx", &launcher)]);
    host.sh("chmod +x v22/bin/own-npx; cp /bin/sh v22/bin/own-shell");
    let path = format!("PATH={folder}/bin:{}", std::env::var("PATH").unwrap());
    host.cli(&[
        "connect",
        "s",
        "--enable",
        "--read",
        &mcp_file("unruly.py"),
        "--env",
        &path,
        "--",
        "own-npx",
    ]);
    assert_has(host.described("s")["env"]["PATH"].as_str().unwrap(), &[&folder]);
}
