//! Several hosts on one PostgreSQL database.

mod disasters;
mod folders;
mod outages;
mod servers;
mod singletons;
mod tls;

use std::{fs, thread};

use crate::{console, harness::*, sdk::sampler_package};

fn first_host() -> Host {
    let mut host = Host::new();
    host.use_postgres();
    host.set_env("MODHOST_HOST_NAME", "a");
    host.start();
    host
}

fn joined(first: &Host, name: &str) -> Host {
    let mut host = first.another(name);
    host.start();
    host
}

pub fn pair() -> [Host; 2] {
    let first = first_host();
    let second = joined(&first, "b");
    [first, second]
}

/// One field of a mod on each host, in the order of their names.
fn on_each(host: &Api, id: &str, field: &str) -> Value {
    host.status(id)["hosts"].as_array().into_iter().flatten().map(|there| there[field].clone()).collect()
}

#[test]
#[ignore = "needs PostgreSQL, which tests/run starts"]
fn a_host_with_an_empty_root_catches_up_and_a_command_takes_effect_on_every_host() {
    let a = first_host();
    let odd_names =
        sampler_package().per_host().file("._resource-fork", "kept", 0o644).file("bin/tool", "", 0o755);
    a.run(odd_names);
    a.set_secret("m", "key", "hunter2hunter2");
    let b = joined(&a, "b");
    let release = format!("releases/m/{}", a.status("m")["release"].as_str().unwrap());
    assert_eq!(b.get("m/secret").json(), a.get("m/secret").json());
    assert_eq!(b.names_in(&release), a.names_in(&release));

    for greeting in ["Hi", "Moin"] {
        a.cli(&["settings", "set", "m", "greeting", greeting]);
        assert_eq!(b.get("m/greeting").json(), greeting);
    }
    a.cli(&["settings", "unset", "m", "greeting"]);
    assert_eq!(b.get("m/greeting").json(), "Hello");
    let listed = a.cli(&["list"]).stdout;
    let rows: Vec<_> =
        listed.lines().map(|line| line.split_whitespace().take(4).collect::<Vec<_>>()).collect();
    assert_eq!(rows[1..3], [["m", "a", "1.0.0", "running"], ["m", "b", "1.0.0", "running"]]);
    assert_has(&listed, &[&a.url, &b.url, &b.pids("m")[0].to_string()]);
    assert_has(&b.cli_with_input(&["doctor"], b"").stdout, &["ok       host a"]);

    fs::write(b.data("m").join("cache"), "").unwrap();
    b.cli(&["disable", "m"]);
    a.get("m/greeting").assert_error(404, "mod_not_found");
    a.cli(&["uninstall", "m", "--purge"]);
    until("b has cleared up", || b.names_in("releases").is_empty() && !b.data("m").exists());
}

#[test]
#[ignore = "needs PostgreSQL, which tests/run starts"]
fn an_upgrade_is_proven_on_one_host_before_the_others_take_it() {
    let [a, b] = pair();
    a.run(Package::unruly().per_host().release(1));
    assert_has(
        &a.refused_to_run(Package::unruly().per_host().release(2).option("start", "refuse")),
        &["refused on purpose"],
    );
    assert_eq!([a.journaled("m", "activating 2"), b.journaled("m", "activating 2")], [1, 0]);

    // A command on a root that has no host leaves the trial to one that runs.
    let elsewhere = a.another("none");
    assert_has(
        &elsewhere.refused_to_run(Package::unruly().per_host().release(3).option("start", "refuse")),
        &["on the host"],
    );
    assert_eq!(a.journaled("m", "activating 3") + b.journaled("m", "activating 3"), 1);
    assert_eq!(elsewhere.cli_json(&["show", "m"])["state"], "running");

    under_load(&b, "POST", "m/work", || a.install(Package::unruly().per_host().release(4)));
    assert_eq!([a.label("m"), b.label("m")], ["4", "4"]);

    fs::write(b.data("m").join("broken"), "").unwrap();
    assert_has(&a.refused_to_run(Package::unruly().per_host().release(5)), &["on the host b", "serves on"]);
    assert_has(&a.cli_with_input(&["doctor"], b"").stdout, &["running on the host b"]);
    assert_eq!(on_each(&a, "m", "version"), json!(["5.0.0", "4.0.0"]));
    fs::remove_file(b.data("m").join("broken")).unwrap();
    b.cli(&["rollback", "m"]);
    assert_eq!([a.label("m"), b.label("m")], ["4", "4"]);
}

#[test]
#[ignore = "needs PostgreSQL, which tests/run starts"]
fn the_values_migrate_once_and_each_data_folder_by_itself() {
    let at_version = |n: u32| Package::unruly().per_host().release(n).with("dataVersion", n);
    let format = |host: &Host| fs::read_to_string(host.data("m").join("format")).unwrap();
    let [a, b] = pair();
    let mut late = joined(&a, "c");
    a.run(at_version(1));
    [&a, &b, &late].iter().for_each(|host| fs::write(host.data("m").join("format"), "1").unwrap());
    a.cli(&["settings", "set", "m", "format", "\"1\""]);
    late.stop();

    let failing = at_version(2).option("activateOn", "go").option("start", "refuse");
    thread::scope(|scope| {
        let upgrade = scope.spawn(|| a.refused_to_run(failing));
        until("one has migrated", || a.cli_json(&["settings", "get", "m", "format"]) == "2");
        assert_eq!([a.journaled("m", "deactivate 1"), b.journaled("m", "deactivate 1")], [1, 1]);
        let trier = [&a, &b].into_iter().find(|host| host.journaled("m", "activating 2") == 1).unwrap();
        trier.release("m", "go");
        upgrade.join().unwrap();
    });
    assert_eq!(json!([a.label("m"), b.label("m"), format(&a), format(&b)]), json!(["1", "1", "1", "1"]));
    assert_eq!(b.cli_json(&["settings", "get", "m", "format"]), "1");

    under_load(&b, "POST", "m/work", || a.install(at_version(2)));
    late.start();
    for host in [&a, &b, &late] {
        assert_eq!(json!([host.label("m"), format(host)]), json!(["2", "2 from 1"]));
    }
    b.cli(&["rollback", "m", "--restore-data"]);
    for host in [&a, &b, &late] {
        assert_eq!(json!([host.label("m"), format(host)]), json!(["1", "1"]));
    }
    assert_eq!(a.cli_json(&["settings", "get", "m", "format"]), "1");

    // One host misses a whole version, and later both a rollback and the upgrade after it.
    late.stop();
    (2..=3).for_each(|n| _ = a.install(at_version(n)));
    late.start();
    assert_eq!(json!([late.label("m"), format(&late)]), json!(["3", "3 from 1"]));
    a.cli(&["rollback", "m", "--restore-data"]);
    assert_eq!([format(&a), format(&late)], ["2 from 1"; 2]);
    a.install(at_version(3));
    fs::write(late.data("m").join("spoilt"), "").unwrap();
    late.stop();
    a.cli(&["rollback", "m", "--restore-data"]);
    a.install(at_version(3).option("label", "mended"));
    late.start();
    assert_eq!(json!([late.label("m"), format(&late)]), json!(["mended", "mended from 2"]));
    assert!(!late.data("m").join("spoilt").exists());
}

#[test]
#[ignore = "needs PostgreSQL, which tests/run starts"]
fn a_host_that_cannot_fetch_a_release_or_is_configured_apart_holds_up_no_other() {
    let [a, mut b] = pair();
    fs::write(b.root.join("releases"), "in the way").unwrap();
    assert_has(
        &a.refused_to_run(Package::unruly().per_host().release(1)),
        &["on the host b", "cannot write"],
    );
    assert_eq!(a.label("m"), "1");
    fs::remove_file(b.root.join("releases")).unwrap();
    a.cli(&["restart", "m"]);
    assert_eq!(b.label("m"), "1");

    b.configure("[mods.m]\nsingleton = true");
    b.restart();
    assert_eq!(b.get("m/whoami").json()["pid"], b.own_pids("m")[0]);
}

#[test]
#[ignore = "needs PostgreSQL, which tests/run starts"]
fn tokens_grants_sign_ins_and_mcp_work_on_any_host() {
    let [a, b] = pair();
    a.run(Package::unruly().per_host());
    b.connect("s", json!({}), &[]);
    let token = a.agent("ada", &["m", "s"]);
    let [in_session, stateless] = Mcp::of_both_kinds(&b, &token, "/mcp");
    assert_eq!(json_of(&in_session.through(&a).call("m__add", json!({"a": 1, "b": 2}))), json!({"sum": 3}));

    let answer = json!({"action": "accept", "content": {"name": "Ada"}});
    let mut call = in_session.begin_call(1, "s__ask", json!({"message": "Who?"}));
    in_session.through(&a).tell(json!({"id": call.next().unwrap()["id"], "result": answer}));
    assert_eq!(json_of(&call.answer()["result"])["result"], answer);
    let mut params = json!({"name": "s__ask", "arguments": {"message": "Who?"}});
    params["requestState"] = stateless.result("tools/call", params.clone())["requestState"].take();
    params["inputResponses"] = json!({"question": answer});
    assert_eq!(json_of(&stateless.through(&a).result("tools/call", params))["result"], answer);

    let mut call = in_session.begin_call(2, "s__wait", json!({"until": "never"}));
    call.until("notifications/progress");
    in_session.through(&a).tell(json!({"method": "notifications/cancelled", "params": {"requestId": 2}}));
    assert!(call.all(|message| message["result"].is_null()));

    a.cli(&["revoke", "ada", "m"]);
    in_session.assert_lacks("m__add");
    b.cli(&["agents", "rotate", "ada"]);
    Api::new(&a.url, &token).get("m/whoami").assert_error(401, "unauthenticated");
    let browser = Api::new(&b.url, &console::session(&a).token);
    assert_eq!(browser.status("m")["state"], "running");
    a.v1("DELETE", "console/sessions", Value::Null).json();
    browser.v1("GET", "mods", Value::Null).assert_error(401, "unauthenticated");
    for path in ["/api/fleet/calls/m", "/api/fleet/mcp"] {
        a.send("POST", path, &[("modhost-fleet-token", &a.token)], b"").assert_error(403, "forbidden");
    }
}

#[test]
#[ignore = "needs PostgreSQL, which tests/run starts"]
fn a_fleet_has_one_master_key_one_operator_token_if_told_and_no_drop_ins() {
    let a = first_host();
    let mut b = a.another("b");
    let key = b.env.remove("MODHOST_MASTER_KEY").unwrap();
    assert_has(&b.refused_to_serve(), &["share one master key", "MODHOST_MASTER_KEY"]);
    assert!(!b.root.join("master.key").exists());
    b.set_env("MODHOST_MASTER_KEY", &format!("{}=", "A".repeat(43)));
    assert_has(&b.refused_to_serve(), &["share one master key"]);
    b.set_env("MODHOST_MASTER_KEY", &key);
    b.set_env("MODHOST_OPERATOR_TOKEN", "short");
    assert_has(&b.refused_to_serve(), &["MODHOST_OPERATOR_TOKEN", "16 or more"]);

    b.set_env("MODHOST_OPERATOR_TOKEN", &a.token);
    Package::bare().id("dropped").write_in(&b.root.join("mods"));
    b.start();
    let refused = Api::new(&b.url, &a.token).status("dropped");
    assert_eq!(refused["state"], "invalid");
    assert_has(refused["error"].as_str().unwrap(), &["no drop-ins", "modhost install"]);
    assert_has(&b.refused(&["reload"]), &["no drop-ins"]);
    assert_eq!(a.cli_json(&["list"])["mods"], json!([]));

    assert_has(&a.refused(&["secrets", "rotate-key"]), &["use the master key: b"]);
    b.stop();
    a.cli(&["secrets", "rotate-key"]);
}
