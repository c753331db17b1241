//! What the command line prints, and how it exits.

use crate::harness::*;

#[test]
fn lists_are_aligned_plain_and_safe_to_print() {
    let host = Host::new();
    host.install(Package::bare().id("notes").with("name", "漢字 \u{1b}[2J\nforged row"));
    host.install(
        Package::bare()
            .id("a")
            .with("version", "2026.01.31.7")
            .with("settings", json!({"size": {"default": 3, "title": "Size"}, "url": {}})),
    );
    insta::assert_snapshot!(host.cli(&["list"]).stdout + &host.cli(&["settings", "list", "a"]).stdout, @r#"
    ID     VERSION       STATE     PID  RESTARTS  NAME
    a      2026.01.31.7  disabled  -    0         Unruly
    notes  1.0.0         disabled  -    0         漢字 \u{1b}[2J\nforged row
    KEY   VALUE  ABOUT
    size  3      Size
    url   unset
    "#);
}

#[test]
fn an_error_has_a_cause_a_hint_and_its_exit_code() {
    let host = Host::new();
    host.install(Package::bare().id("notes"));
    assert_eq!(
        host.refused(&["enable", "ntoes"]),
        "error: no mod is named `ntoes`\nhint: did you mean `notes`?\n"
    );
    let as_json = host.cli_with_input(&["show", "..", "--json"], b"");
    assert_eq!(
        (as_json.stdout.as_str(), &serde_json::from_str::<Value>(&as_json.stderr).unwrap()["error"]["code"]),
        ("", &json!("mod_not_found"))
    );
    for usage in [
        &["enable"][..],
        &["frobnicate"],
        &["logs", "notes", "--since", "soon"],
        &["serve", "--listen", "everywhere"],
    ] {
        assert_eq!(host.cli_with_input(usage, b"").code, Some(2), "{usage:?}");
    }
}

#[test]
fn enable_and_show_say_what_a_mod_may_do() {
    let host = Host::started();
    host.install(Package::unruly().with("permissions", json!({"network": [443], "read": ["/srv/shared"]})));
    let abilities = ["connect to TCP port 443", "read /srv/shared"];
    assert_has(&host.cli(&["enable", "m"]).stderr, &abilities);
    assert_has(
        &host.cli(&["show", "m"]).stdout,
        &[&abilities[..], &["running since", "/items/{id}", "Adds two numbers."]].concat(),
    );
    assert_has(&host.cli(&["tools"]).stdout, &["m    add    Adds two numbers."]);
    assert_eq!(host.cli(&["call", "m", "add", r#"{"a": 2, "b": 3}"#]).stdout, "{\"sum\":5}\n");
}

#[test]
fn a_host_is_reached_by_url_and_token() {
    let remote = Host::running(Package::unruly());
    let mut local = Host::new();
    assert_has(&local.refused(&["--host", &remote.url, "list"]), &["MODHOST_TOKEN"]);
    local.set_env("MODHOST_TOKEN", &remote.token);
    local.cli(&["--host", &format!("{}/", remote.url), "disable", "m"]);
    assert_eq!(remote.status("m")["state"], "disabled");
    assert_has(&local.refused(&["--host", "not a url", "list"]), &["http://"]);
    assert!(!local.root.exists());
}

#[test]
fn the_root_is_the_variable_or_else_the_data_folder() {
    let host = Host::new();
    let mut command = host.command("modhost");
    assert_eq!(Done::of(command.arg("list").env("XDG_DATA_HOME", host.outside("data")), b"").code, Some(0));
    assert!(host.outside("data/modhost/modhost.db").exists());
    assert_eq!(Done::of(command.env("MODHOST_ROOT", host.outside("odd ?#% é")), b"").code, Some(0));
    assert!(std::fs::metadata(host.outside("odd ?#% é/modhost.db")).unwrap().len() > 0);
}
