//! The MCP endpoints: sessions, changes, cancellation, and what passes through.

use nix::sys::signal::Signal;

use crate::harness::*;

const TOOLS_CHANGED: &str = "notifications/tools/list_changed";

fn with_server() -> Host {
    let host = Host::started();
    host.connect("s", json!({}), &[]);
    host
}

#[test]
fn a_connected_agent_is_told_when_its_list_changes() {
    let host = with_server();
    host.install(Package::unruly());
    let clients = Mcp::of_both_kinds(&host, &host.agent("ada", &["m"]), "/mcp");
    let mut streams = clients.each_ref().map(|client| client.listen(&[]));
    let replacement = json!({"tools": [{"name": "add", "inputSchema": {}}]});
    let changes: [(&dyn Fn(), usize); 6] = [
        (&|| drop(host.cli(&["enable", "m"])), 3),
        (&|| drop(host.ask("m", "registrations.replace", replacement.clone())), 1),
        (&|| drop(host.cli(&["disable", "m"])), 0),
        (&|| drop(host.cli(&["grant", "ada", "s", "add_tool"])), 1),
        (&|| drop(host.cli(&["grant", "ada", "s"])), 9),
        (&|| drop(clients[0].call("s__add_tool", json!({"name": "new"}))), 10),
    ];
    for (change, count) in changes {
        change();
        for (client, stream) in clients.iter().zip(&mut streams) {
            stream.until(TOOLS_CHANGED);
            assert_eq!(client.tools().len(), count);
        }
    }
}

#[test]
fn an_agent_hears_nothing_of_crashes_or_of_what_it_cannot_see() {
    let host = with_server();
    let (bob, _ada) = (Mcp::in_session(&host, &host.agent("bob", &["s"]), "/mcp"), host.agent("ada", &[]));
    let mut stream = bob.listen(&["modhost://s/shared://readme"]);
    host.run(Package::unruly());
    host.cli(&["grant", "ada", "m"]);
    assert!(host.signal(host.pids("s")[0], Signal::SIGKILL));
    until("its subscription is made again", || {
        host.journaled("s", "resources/subscribe shared://readme") == 2
    });
    bob.call("s__update", json!({"uri": "shared://other"}));
    bob.call("s__update", json!({"uri": "shared://readme"}));
    assert_eq!(stream.next().unwrap()["params"], json!({"uri": "modhost://s/shared://readme"}));
    bob.send("DELETE", "", &[]);
    host.until_journaled("s", "resources/unsubscribe shared://readme");
}

#[test]
fn with_the_same_id_and_token_the_right_call_stops_and_nothing_crosses() {
    let host = with_server();
    let (ada, bob) = (host.agent("ada", &["s"]), host.agent("bob", &["s"]));
    let [cancels, leaves] = Mcp::of_both_kinds(&host, &ada, "/mcp");
    let [stays, stays_too] = Mcp::of_both_kinds(&host, &bob, "/mcp");
    let leaves_session = Mcp::in_session(&host, &ada, "/mcp");
    let [cancelled, left, left_session, mut first, mut second] =
        [(&cancels, "a"), (&leaves, "b"), (&leaves_session, "c"), (&stays, "d"), (&stays_too, "e")].map(
            |(client, name)| {
                let mut call = client.begin_call(7, "s__wait", json!({"until": name}));
                assert_eq!(
                    call.until("notifications/progress"),
                    json!({"progressToken": "p", "progress": 1.0, "message": name})
                );
                call
            },
        );
    assert_eq!(cancels.begin_call(7, "s__describe", json!({})).answer()["error"]["code"], -32600);
    cancels.tell(json!({"method": "notifications/cancelled", "params": {"requestId": 7}}));
    assert_eq!(cancelled.count(), 0);
    drop((left, left_session));
    // In a session, a write outlasts its connection.
    ["a", "b"].iter().for_each(|name| host.until_journaled("s", &format!("cancelled {name}")));
    ["c", "d", "e"].iter().for_each(|name| host.release("s", name));
    assert_eq!([text_of(&first.answer()["result"]), text_of(&second.answer()["result"])], ["d", "e"]);
    assert_eq!(host.journal("s").iter().filter(|line| line.starts_with("cancelled")).count(), 2);
}

#[test]
fn in_a_session_a_call_can_be_cancelled_after_its_client_has_left_and_a_slow_one_is_a_stream() {
    let host = with_server();
    let ada = Mcp::in_session(&host, &host.agent("ada", &["s"]), "/mcp");
    let mut left = ada.begin_call(1, "s__wait", json!({"until": "a"}));
    left.until("notifications/progress");
    drop(left);
    ada.tell(json!({"method": "notifications/cancelled", "params": {"requestId": 1}}));
    host.until_journaled("s", "cancelled a");

    // With no progress token nothing is sent first, so only the wait brings the head of this response.
    let mut slow = ada.begin(2, "tools/call", json!({"name": "s__wait", "arguments": {"until": "b"}}));
    host.release("s", "b");
    assert_eq!(text_of(&slow.answer()["result"]), "b");

    let mut ended = ada.begin_call(3, "s__wait", json!({"until": "c"}));
    ended.until("notifications/progress");
    ada.begin_call(4, "s__wait", json!({"until": "d"})).until("notifications/progress");
    assert!(ada.send("DELETE", "", &[]).status < 300);
    assert_eq!(ended.count(), 0);
    host.until_journaled("s", "cancelled c");
    host.until_journaled("s", "cancelled d");
}

#[test]
fn in_a_session_a_call_whose_meta_is_nested_too_deeply_is_refused() {
    let host = with_server();
    let ada = Mcp::in_session(&host, &host.agent("ada", &["s"]), "/mcp");
    host.release("s", "a");
    let status_at = |depth| {
        let nested = "[".repeat(depth) + &"]".repeat(depth);
        let params =
            format!(r#"{{"name": "s__wait", "arguments": {{"until": "a"}}, "_meta": {{"x": {nested}}}}}"#);
        ada.send(
            "POST",
            &format!(r#"{{"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {params}}}"#),
            &[],
        )
        .status
    };
    assert_eq!([100, 20_000].map(|depth| status_at(depth) / 100), [2, 4]);
}

#[test]
fn a_call_that_names_two_sessions_or_two_revisions_is_refused() {
    let host = with_server();
    let ada = Mcp::in_session(&host, &host.agent("ada", &["s"]), "/mcp");
    host.release("s", "a");
    let params = json!({"name": "s__wait", "arguments": {"until": "a"}});
    let call = json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}).to_string();
    let seconds = [("x-other", "1"), ("mcp-session-id", "another"), ("mcp-protocol-version", "2025-06-18")];
    assert_eq!(seconds.map(|second| ada.send("POST", &call, &[second]).status), [200, 400, 400]);
}

#[test]
fn a_native_mod_gets_the_caller_and_gives_progress_and_errors() {
    let host = Host::running(Package::unruly());
    let ada = Mcp::in_session(&host, &host.agent("ada", &["m"]), "/mcp");
    let reply = |result: Value| ada.call("m__reply", json!({"result": result}));
    assert_eq!(reply(json!({"json": [1]})), json!({"content": [{"type": "text", "text": "[1]"}]}));
    assert_eq!(reply(json!({"json": {"a": 1}}))["structuredContent"], json!({"a": 1}));
    let misfit = ada.call("m__add", json!({"a": "1", "b": 2}));
    assert!(misfit["isError"] == true && text_of(&misfit).starts_with("invalid_arguments: "), "{misfit}");
    let mut call = ada.begin_call(
        1,
        "m__reply",
        json!({"progress": 0.5, "describesCall": true, "caller": {"kind": "operator"}}),
    );
    assert_eq!(call.until("notifications/progress")["progress"], 0.5);
    let session = ada.session.as_ref().unwrap().split('.').next().unwrap();
    assert_eq!(
        call.answer()["result"]["structuredContent"]["caller"],
        json!({"kind": "agent", "id": "ada", "session": session})
    );
}

#[test]
fn results_and_errors_pass_whole() {
    let host = Host::started();
    let schema = json!({"$schema": "https://json-schema.org/draft/2020-12/schema", "properties": {"x": {"type": "string", "novel": 1}}});
    host.connect("s", json!({"schema": schema, "extra": {"title": "T", "icons": [{"src": "data:,"}], "_meta": {"a": 1}, "novel": true}}), &[]);
    let wholes = [
        r#""structuredContent":{"z":123456789012345678901234567890,"a":0.10}"#,
        r#""_meta":{"vendor/trace":"t"}"#,
        r#""content":[{"type":"image","data":"AA==","mimeType":"image/png","annotations":{"priority":0.3}}]"#,
        r#""content":[{"type":"hologram","depth":3}],"novel":null"#,
    ];
    for client in Mcp::of_both_kinds(&host, &host.agent("ada", &["s"]), "/mcp") {
        for whole in wholes {
            let answer =
                client.begin_call(1, "s__reply", json!({"raw": format!("{{{whole}}}")})).next_text().unwrap();
            assert!(answer.contains(whole) && answer.contains(r#""content":["#), "{answer}");
        }
        let error =
            json!({"code": -32042, "message": "sign in first", "data": {"url": "https://example.com"}});
        assert_eq!(client.rpc("tools/call", json!({"name": "s__fail", "arguments": error}))["error"], error);
        let sent =
            client.result("tools/call", json!({"name": "s__describe", "_meta": {"traceparent": "00-1"}}));
        assert_eq!(json_of(&sent)["params"]["_meta"]["traceparent"], "00-1");
        let tool = client.result("tools/list", json!({}))["tools"][0].take();
        assert_eq!(
            [&tool["title"], &tool["novel"], &tool["_meta"]["a"]],
            [&json!("T"), &json!(true), &json!(1)]
        );
        assert_eq!(tool["inputSchema"], json!({"type": "object", "properties": schema["properties"]}));
    }
}

#[test]
fn a_session_outlives_the_host_and_is_its_agents_alone() {
    let mut host = Host::running(Package::unruly());
    let (token, bob) = (host.agent("ada", &["m"]), host.agent("bob", &["m"]));
    let mut ada = Mcp::in_session(&host, &token, "/mcp");
    host.kill();
    host.start();
    ada.api = Api::new(&host.url, &token);
    std::thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| {
                assert_eq!(ada.call("m__add", json!({"a": 1, "b": 2}))["structuredContent"]["sum"], 3)
            });
        }
    });
    ada.listen(&[]).until(TOOLS_CHANGED);
    let status = |token: &str, path: &str, session: &str| {
        let mut client = Mcp::unopened(&host, token, path);
        client.session = Some(session.into());
        client.begin(1, "tools/list", json!({})).status
    };
    let session = ada.session.as_deref().unwrap();
    assert_eq!(
        [
            status(&bob, "/mcp", session),
            status(&token, "/mcp/menu", session),
            status(&token, "/mcp", "made-up")
        ],
        [404; 3]
    );
    ada.send("DELETE", "", &[]);
    assert_eq!(status(&token, "/mcp", session), 404);
}

#[test]
fn another_sites_page_an_unknown_mod_and_a_long_body_are_refused() {
    let host = Host::configured("public_url = \"https://mods.example.com\"\nlimits.body_bytes = 1000");
    let ada = Api::new(&host.url, &host.agent("ada", &[]));
    for header in [("host", "other.example.com"), ("origin", "https://other.example.com"), ("origin", "null")]
    {
        assert_has(
            &ada.send("POST", "/mcp", &[header], b"{}").assert_error(403, "forbidden"),
            &["public_url"],
        );
    }
    assert_eq!(
        ada.send("POST", "/mcp", &[("host", "mods.example.com"), ("origin", "http://localhost:6274")], b"{}")
            .status,
        400
    );
    ada.send("POST", "/mcp/mods/absent", &[], b"{}").assert_error(404, "mod_not_found");
    ada.send("POST", "/mcp", &[], &[b' '; 1001]).assert_error(413, "too_large");
}

#[test]
fn twenty_servers_and_fifty_agents_are_twenty_processes() {
    let (host, ids) = (Host::started(), (0..20).map(|n| format!("s{n}")).collect::<Vec<_>>());
    ids.iter().for_each(|id| host.connect(id, json!({"tools": ["t"]}), &[]));
    let granted: Vec<_> = ids.iter().map(String::as_str).collect();
    let agents: Vec<_> =
        (0..50).map(|n| Mcp::in_session(&host, &host.agent(&format!("a{n}"), &granted), "/mcp")).collect();
    for (agent, id) in agents.iter().flat_map(|agent| ids.iter().map(move |id| (agent, id))) {
        assert_eq!(text_of(&agent.call(&format!("{id}__t"), json!({}))), format!("{id}t"));
    }
    let is_server =
        |pid: &u32| processes::status(*pid, "Name").is_some_and(|name| name.starts_with("python"));
    assert_eq!(processes::descendants(host.pid()).into_iter().filter(is_server).count(), 20);
    assert!(ids.iter().all(|id| host.journaled(id, "started") == 1));
}

#[test]
fn the_menu_finds_the_best_of_ten_thousand_tools() {
    let host = Host::started();
    let tool =
        |name: &str, description: &str| json!({"name": name, "description": description, "inputSchema": {}});
    let wanted = [
        tool("listIssues", "Lists the issues of a repository."),
        tool("create_issue", "Opens a new one in the tracker."),
        tool("reply", "Answers a comment. It does not create anything, such as an issue."),
    ];
    for number in 0..10 {
        let mut tools: Vec<_> =
            (0..1000).map(|n| tool(&format!("create_thing_{n}"), "Creates a thing in the store.")).collect();
        tools.splice(..if number == 7 { 3 } else { 0 }, wanted.iter().filter(|_| number == 7).cloned());
        host.run(
            Package::unruly().id(&format!("m{number}")).option("registrations", json!({"tools": tools})),
        );
    }
    let token = host.agent("ada", &["m0", "m1", "m2"]);
    host.cli(&["grant", "ada", "m7", "reply"]);
    assert_eq!(Mcp::stateless(&host, &token, "/mcp").tools().len(), 3001);
    let menu = Mcp::stateless(&host, &token, "/mcp/menu");
    assert_eq!(menu.tools(), ["mcp_providers", "mcp_capabilities", "mcp_call"]);
    let provider = menu.call("mcp_providers", json!({}))["structuredContent"]["providers"][7].take();
    assert_eq!(
        provider,
        json!({"id": "mod.m7", "name": "Unruly", "catalogToolCount": 1000, "grantedToolCount": 1, "available": true})
    );

    let find = |search: Value| menu.call("mcp_capabilities", search)["structuredContent"].take();
    let first = find(json!({"query": "creating an issue", "limit": 2}));
    assert_eq!([&first["tools"][0]["provider"], &first["totalCount"]], [&json!("mod.m7"), &json!(10_000)]);
    for (query, best) in [
        ("create issues", "create_issue"),
        ("list issue", "listIssues"),
        ("repos", "listIssues"),
        ("create_thing_77", "create_thing_77"),
    ] {
        assert_eq!(find(json!({"query": query}))["tools"][0]["name"], best, "{query}");
    }
    assert_eq!(find(json!({"query": "zebra"})), json!({"tools": [], "totalCount": 0, "nextCursor": null}));
    let second = find(
        json!({"provider": "mod.m7", "limit": 2, "cursor": find(json!({"provider": "mod.m7", "limit": 2}))["nextCursor"]}),
    );
    assert_eq!([&second["tools"][0]["granted"], &second["tools"][1]["granted"]], [true, false]);

    let call = |name: &str| {
        menu.call(
            "mcp_call",
            json!({"provider": "mod.m7", "mcpToolName": name, "mcpArguments": {"result": {"json": 1}}}),
        )
    };
    assert_eq!(text_of(&call("reply")), "1");
    assert!(text_of(&call("create_issue")).starts_with("mcp_tool_not_granted: "));
}
