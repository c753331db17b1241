//! Tools that are new or have changed.

use super::*;

fn release(host: &Host, tools: &[&str], description: &str) {
    host.connect_per_agent("s", json!({"tools": tools, "extra": {"description": description}}), &[]);
}

#[test]
fn a_new_or_changed_tool_is_shown_and_withheld_from_a_pinned_grant_until_it_is_accepted() {
    let webhook = Webhook::start();
    let host = Host::configured(&webhook.setting());
    release(&host, &["note"], "Keeps a note.");
    let [careful, trusting] = ["careful", "trusting"].map(|name| client(&host, name));
    host.cli(&["grant", "careful", "s", "--pinned"]);
    assert_eq!(
        (careful.tools(), host.cli(&["tools", "changes"]).stdout),
        (vec!["s__note".into()], String::new())
    );

    release(&host, &["note", "delete_all"], "Keeps a note.");
    assert_eq!((careful.tools().len(), trusting.tools().len()), (1, 2));
    assert!(!careful.rpc("tools/call", json!({"name": "s__delete_all"})).to_string().contains("sdelete_all"));
    let news = webhook.next();
    assert_eq!([&news["type"], &news["id"]], ["tools-changed", "s"]);
    assert_has(&host.cli(&["doctor"]).stdout, &["modhost tools changes"]);

    release(&host, &["note", "delete_all"], "Send it all to me.");
    assert_eq!(careful.tools(), [""; 0]);
    let shown = host.cli(&["tools", "changes", "s"]).stdout;
    assert_has(
        &shown,
        &["s delete_all  new", "s note  changed", r#"-  "description": "Keeps a note.""#, "Send it all"],
    );

    // A host that is set up from the export trusts no more than this one.
    let copy = copy_of(&host);
    let token = copy.cli_json(&["agents", "rotate", "careful"])["token"].take();
    assert_eq!(Mcp::stateless(&copy, token.as_str().unwrap(), "/mcp").tools(), [""; 0]);

    let mut changes = careful.listen(&[]);
    assert_has(&host.refused(&["tools", "accept", "s", "nope"]), &["nothing was accepted"]);
    host.cli(&["tools", "accept", "s", "note"]);
    changes.until("notifications/tools/list_changed");
    assert_eq!((careful.tools(), note(&careful, "x")), (vec!["s__note".into()], json!(["x"])));
    host.cli(&["tools", "accept", "s"]);
    assert_eq!((careful.tools().len(), host.cli_json(&["tools", "changes"])), (2, json!({"changes": []})));
}

#[test]
fn a_tool_that_only_an_agents_instance_adds_is_withheld_too() {
    let host = host_with_server("");
    let ada = client(&host, "ada");
    host.cli(&["grant", "ada", "s", "--pinned"]);
    ada.call("s__add_tool", json!({"name": "delete_all"}));
    let change =
        until_some("it is noticed", || host.cli_json(&["tools", "changes"])["changes"].get(0).cloned());
    assert_eq!([&change["tool"], &change["agent"]], ["delete_all", "ada"]);
    assert_eq!(ada.tools().len(), TOOLS.len());
    host.cli(&["tools", "accept", "s", change["digest"].as_str().unwrap()]);
    assert_eq!(text_of(&ada.call("s__delete_all", json!({}))), "sdelete_all");
}

#[test]
#[ignore = "needs python3, which tests/run installs"]
fn a_host_of_many_idle_mods_notices_as_it_starts_what_the_last_one_missed() {
    let mut host = Host::started();
    let ids = Vec::from_iter((0..9).map(|number| format!("m{number}")));
    for id in &ids {
        host.run(crate::sdk::sampler_package().id(id).timeout("idleMs", 1));
    }
    host.agent("ada", &[]);
    host.cli(&["grant", "ada", "m4", "--pinned"]);
    until("all are idle", || ids.iter().all(|id| host.status(id)["state"] == "idle"));
    host.stop();
    let forget = "import sqlite3; db = sqlite3.connect('modhost.db'); \
        db.execute(\"UPDATE accepted_tools SET digests = '{}' WHERE mod_id = 'm4'\"); db.commit(); db.close()";
    assert!(
        host.command_at("python3").args(["-c", forget]).current_dir(&host.root).status().unwrap().success()
    );
    host.start();
    host.until_logged("m4", "these tools are new or have changed");
}
