//! Folders in the root's `mods/`.

use std::fs;

use crate::harness::*;

fn drop_in(host: &Host, package: Package) -> String {
    package.write_in(&host.root.join("mods"))
}

#[test]
fn drop_ins_are_found_disabled_and_a_bad_one_hurts_no_other() {
    let mut host = Host::new();
    let good = drop_in(&host, Package::unruly().id("good"));
    fs::rename(format!("{good}/mod.json"), format!("{good}/burrow.mod.json")).unwrap();
    fs::rename(drop_in(&host, Package::bare().id("other")), host.root.join("mods/Mis Named")).unwrap();
    drop_in(&host, Package::bare().id("torn").file("mod.json", "{", 0o644));
    for folder in ["mod-data", ".hidden", "empty"] {
        fs::create_dir(host.root.join("mods").join(folder)).unwrap();
    }
    fs::write(host.root.join("mods/README"), "").unwrap();
    host.start();
    let states: Vec<_> = host.cli_json(&["list"])["mods"]
        .as_array()
        .unwrap()
        .iter()
        .map(|m| json!([m["id"], m["state"]]))
        .collect();
    assert_eq!(
        json!(states),
        json!([["Mis Named", "invalid"], ["empty", "invalid"], ["good", "disabled"], ["torn", "invalid"]])
    );
    assert_has(&host.refused(&["enable", "Mis Named"]), &["rename the folder to `other`"]);
    assert_has(&host.cli(&["show", "torn"]).stdout, &["mod.json:1"]);
    host.cli(&["enable", "good"]);
    assert_eq!(host.get("good/whoami").status, 200);
}

#[test]
fn a_reload_of_three_with_one_broken_reports_each() {
    let host = Host::started();
    let ids = ["a", "b", "c"];
    ids.iter().for_each(|id| drop(drop_in(&host, Package::unruly().id(id).release(1))));
    assert_has(&host.refused(&["enable", "a"]), &["modhost reload"]);
    host.cli(&["reload"]);
    ids.iter().for_each(|id| drop(host.cli(&["enable", id])));

    drop_in(&host, Package::unruly().id("a").release(2));
    drop_in(&host, Package::unruly().id("b").release(2).option("start", "refuse"));
    host.cli(&["restart", "a"]);
    assert_eq!(host.label("a"), "1");
    let done = under_load(&host, "POST", "b/work", || host.cli_with_input(&["reload"], b""));
    assert_eq!(
        (done.code, done.stdout.as_str()),
        (Some(1), "ID  OUTCOME\na   upgraded\nb   failed\nc   unchanged\n")
    );
    assert_has(&done.stderr, &["refused on purpose"]);
    assert_eq!(ids.map(|id| host.label(id)), ["2", "1", "1"]);
    assert_has(host.status("b")["error"].as_str().unwrap(), &["drop-in was not taken up"]);
}

#[test]
fn a_start_takes_up_a_changed_drop_in_only_if_it_activates() {
    let mut host = Host::new();
    drop_in(&host, Package::unruly().release(1));
    host.cli(&["reload"]);
    host.cli(&["enable", "m"]);
    for (package, serving) in [
        (Package::unruly().release(2), "2"),
        (Package::unruly().release(3).option("start", "exit"), "2"),
        (Package::unruly().release(4).with("permissions", json!({"network": true})), "2"),
    ] {
        drop_in(&host, package);
        host.start();
        assert_eq!(host.label("m"), serving);
        host.stop();
    }
    host.start();
    host.cli(&["reload", "--allow-new-permissions"]);
    assert_eq!(host.label("m"), "4");
    host.cli(&["rollback", "m"]);
    host.cli(&["reload"]);
    assert_eq!(host.label("m"), "2");
}

#[test]
fn a_removed_drop_in_is_uninstalled_and_keeps_its_data() {
    let host = Host::started();
    let folder = drop_in(&host, Package::unruly());
    host.cli(&["reload"]);
    host.cli(&["enable", "m"]);
    fs::remove_dir_all(folder).unwrap();
    assert_eq!(host.cli_json(&["reload"])["mods"][0]["outcome"], "removed");
    assert_eq!(host.cli_json(&["list"]), json!({"mods": []}));
    assert_eq!(host.journaled("m", "deactivate"), 1);
}
