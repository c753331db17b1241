//! Calls that wait for a person.

use super::*;

fn waiting(host: &Host) -> Vec<Value> {
    serde_json::from_value(host.cli_json(&["approvals", "list"])).unwrap()
}

/// Returns the call once it has sent its first keep-alive, with its approval's id.
fn begin_note(host: &Host, client: &Mcp, text: &str) -> (Messages, String) {
    let mut call = client.begin_call(1, "s__note", json!({"text": text}));
    call.until("notifications/progress");
    let approval = waiting(host).into_iter().find(|approval| approval["arguments"] == json!({"text": text}));
    (call, approval.unwrap()["id"].as_str().unwrap().into())
}

#[test]
fn a_call_waits_until_a_person_decides_and_an_approval_serves_once() {
    let webhook = Webhook::start();
    let host = host_with_server(&webhook.setting());
    let token = host.agent("ada", &["s"]);
    host.cli(&["grant", "ada", "s", "note", "--ask"]);
    assert_has(&host.cli(&["agents", "list"]).stdout, &["the whole mod; calls to note wait for a person"]);
    for (earlier, ada) in Mcp::of_both_kinds(&host, &token, "/mcp").iter().enumerate() {
        variable(ada, "HOME");
        let (mut call, id) = begin_note(&host, ada, "denied-\u{202e}words");
        let news = webhook.next();
        assert_eq!(
            [&news["type"], &news["approval"], &news["agent"], &news["tool"]],
            ["approval", &id, "ada", "note"]
        );
        assert!(!news.to_string().contains("words"));
        assert_has(
            &host.cli(&["approvals", "list"]).stdout,
            &[&id, "ada calls note of s", r"denied-\u{202e}words"],
        );
        host.cli(&["approvals", "deny", &id]);
        assert_refused(&call.answer()["result"], "not_approved");

        let (mut call, id) = begin_note(&host, ada, "allowed-words");
        webhook.next();
        host.cli(&["approvals", "allow", &id]);
        assert_eq!(json_of(&call.answer()["result"]), json!(vec!["allowed-words"; earlier + 1]));
        assert_has(&host.refused(&["approvals", "allow", &id]), &["no call waits"]);
    }
    let trail = host.cli(&["audit"]).stdout;
    assert!(trail.contains("approvals.allow") && !trail.contains("-words"), "{trail}");

    host.cli(&["grant", "ada", "s", "note", "--no-ask"]);
    note(&Mcp::stateless(&host, &token, "/mcp"), "at once");
}

#[test]
fn a_call_that_nobody_allows_or_that_its_agent_leaves_is_forgotten() {
    let mut host = host_with_server("");
    let ada = client(&host, "ada");
    host.cli(&["grant", "ada", "s", "--ask"]);
    drop(begin_note(&host, &Mcp::stateless(&host, &ada.api.token, "/mcp"), "left"));
    until("it is forgotten", || waiting(&host).is_empty());

    let (mut call, _) = begin_note(&host, &ada, "revoked");
    host.cli(&["revoke", "ada", "s"]);
    assert!(!call.answer().to_string().contains(r#"[\"revoked\"]"#));
    until("it is forgotten", || waiting(&host).is_empty());

    host.cli(&["grant", "ada", "s", "--ask"]);
    host.configure("limits.approval_ms = 200");
    host.restart();
    let menu = Mcp::stateless(&host, &ada.api.token, "/mcp/menu");
    let late = menu.call(
        "mcp_call",
        json!({"provider": "mod.s", "mcpToolName": "note", "mcpArguments": {"text": "late"}}),
    );
    assert_has(text_of(&late), &["not_approved", "limits.approval_ms"]);
    assert_eq!((waiting(&host), running(&host)), (vec![], vec![]));
    assert_has(&copy_of(&host).cli(&["agents", "list"]).stdout, &["every call waits for a person"]);
}

#[test]
#[ignore = "needs PostgreSQL, which tests/run starts"]
fn a_call_is_allowed_on_another_host() {
    let [a, b] = crate::fleet::pair();
    connect_server(&a, &[]);
    let token = a.agent("ada", &[]);
    a.cli(&["grant", "ada", "s", "--ask"]);
    let (mut call, id) = begin_note(&a, &Mcp::stateless(&b, &token, "/mcp"), "x");
    a.cli(&["approvals", "allow", &id]);
    assert_eq!(json_of(&call.answer()["result"]), json!(["x"]));
}

#[test]
fn neither_a_route_nor_another_mod_leads_around_an_approval() {
    let registrations = json!({"routes": [{"method": "POST", "path": "/echo", "access": "agent"}]});
    let host = Host::running(Package::unruly().option("listens", registrations));
    let helper = "tools.register({name: 'ask', description: 'Asks.', inputSchema: {type: 'object'}, handler: () => mods.call('m', 'add', {a: 1, b: 2})});";
    host.run(Package::script("helper", helper).with("permissions", json!({"mods": ["m"]})));
    let token = host.agent("ada", &["m", "helper"]);
    let (routes, tools) = (Api::new(&host.url, &token), Mcp::stateless(&host, &token, "/mcp"));
    let through_helper = || tools.call("helper__ask", json!({})).to_string();
    assert_has(&through_helper(), &["sum"]);
    assert_eq!(routes.post("m/echo", json!({})).status, 200);
    host.cli(&["grant", "ada", "m", "add", "--ask"]);
    assert_has(&through_helper(), &["mod_error"]);
    until("the helper logs why", || {
        host.cli(&["logs", "helper"]).stdout.contains("only with a person's consent")
    });
    routes.post("m/echo", json!({})).assert_error(403, "forbidden");
}
