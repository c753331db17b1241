//! Limits on an agent's calls in a minute.

use super::*;

#[test]
fn an_agent_is_limited_by_mod_and_overall_and_nobody_else_is() {
    let host = Host::started();
    ["s", "t"].iter().for_each(|id| host.connect(id, json!({"tools": ["ping"]}), &[]));
    let [ada, bob] = ["ada", "bob"].map(|name| Mcp::stateless(&host, &host.agent(name, &["s", "t"]), "/mcp"));
    host.cli(&["agents", "limit", "ada", "2"]);
    host.cli(&["agents", "limit", "ada", "1", "--mod", "s"]);
    let ping = |client: &Mcp, id: &str| text_of(&client.call(&format!("{id}__ping"), json!({}))).to_owned();
    assert_eq!(ping(&ada, "s"), "sping");
    assert_has(&ping(&ada, "s"), &["rate_limited", "1 calls a minute to `s`", "try again in"]);
    assert_eq!(ping(&ada, "t"), "tping");
    assert_has(&ping(&ada, "t"), &["rate_limited", "2 calls a minute"]);
    assert_eq!([(); 3].map(|()| ping(&bob, "s")), ["sping"; 3]);
    assert_has(&copy_of(&host).cli(&["agents", "list"]).stdout, &["at most 2 calls", "at most 1 calls"]);

    host.cli(&["agents", "limit", "ada", "none"]);
    assert_eq!(ping(&ada, "t"), "tping");
    assert_has(&host.refused(&["agents", "limit", "ada", "0"]), &["revoke the grant"]);
}
