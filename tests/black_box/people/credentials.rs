//! Each agent's own credentials, and what comes of them.

use super::*;

fn set_own(host: &Host, agent: &str, value: &str) -> Done {
    host.cli_with_input(&["secrets", "set", "s", "API_KEY", "--agent", agent], value.as_bytes())
}

#[test]
fn an_agent_gets_its_own_secret_and_the_mods_is_the_fallback() {
    let mut host = Host::started();
    connect_server(&host, &["--env", "API_KEY=of-the-team"]);
    let tokens = ["ada", "bob"].map(|name| host.agent(name, &["s"]));
    let keys = |host: &Host| {
        tokens.each_ref().map(|token| variable(&Mcp::stateless(host, token, "/mcp"), "API_KEY"))
    };
    assert_eq!(keys(&host), ["of-the-team"; 2]);
    assert_eq!(set_own(&host, "ada", "of-ada-alone").code, Some(0));
    assert_eq!(keys(&host), ["of-ada-alone", "of-the-team"]);
    assert_eq!(host.described("s")["env"]["API_KEY"], "of-the-team");
    assert_has(&host.cli(&["secrets", "list", "s"]).stdout, &["their own: ada"]);
    assert_has(&set_own(&host, "nobody", "x").stderr, &["nobody"]);

    host.set_secret("s", "API_KEY", "of-the-new-team");
    host.cli(&["secrets", "rotate-key"]);
    host.restart();
    assert_eq!(keys(&host), ["of-ada-alone", "of-the-new-team"]);
    let told = [&["export"][..], &["audit", "--json"], &["show", "s", "--json"], &["logs", "s"]];
    assert!(told.iter().all(|command| !host.cli(command).stdout.contains("of-ada-alone")));

    host.cli(&["policy", "set", "s", "instances", "shared"]);
    assert_has(&host.cli(&["show", "s"]).stdout, &["the own secrets of ada are not used"]);
    host.cli(&["policy", "unset", "s", "instances"]);
    host.cli(&["secrets", "clear", "s", "API_KEY", "--agent", "ada"]);
    assert_eq!(keys(&host), ["of-the-new-team"; 2]);
    set_own(&host, "bob", "of-the-first-bob");
    host.cli(&["agents", "remove", "bob"]);
    assert_eq!(variable(&client(&host, "bob"), "API_KEY"), "of-the-new-team");
}

#[test]
fn a_shared_server_takes_no_agents_secret() {
    let host = Host::started();
    connect_server(&host, &["--shared", "--env", "API_KEY=of-the-team"]);
    host.agent("ada", &["s"]);
    let refused = set_own(&host, "ada", "of-ada-alone");
    assert_eq!(refused.code, Some(1));
    assert_has(&refused.stderr, &["instances per-agent"]);
}

#[test]
fn an_agent_is_shown_nothing_that_came_from_anothers_instance_or_credential() {
    let host = Host::started();
    connect_server(&host, &["--env", "API_KEY=of-the-team"]);
    let [ada, bob] = ["ada", "bob"].map(|name| client(&host, name));
    set_own(&host, "ada", "unlocks-payroll");
    note(&ada, "a");
    assert!(ada.tools().contains(&"s__unlocks-payroll".into()), "{:?}", ada.tools());
    ada.call("s__add_tool", json!({"name": "payroll-export"}));
    until("ada has the tool", || ada.tools().contains(&"s__payroll-export".into()));

    let menu = |client: &Mcp| {
        let menu = Mcp::stateless(&host, &client.api.token, "/mcp/menu");
        [json!({"provider": "mod.s"}), json!({"query": "payroll"})]
            .map(|arguments| menu.call("mcp_capabilities", arguments).to_string())
            .concat()
    };
    assert_has(&menu(&ada), &["unlocks-payroll", "payroll-export"]);
    for _ in ["before its own instance runs", "and after"] {
        let shown = format!("{:?} {}", bob.tools(), menu(&bob));
        assert!(!shown.contains("unlocks-payroll") && !shown.contains("payroll-export"), "{shown}");
        bob.assert_lacks("s__payroll-export");
        note(&bob, "b");
    }
}
