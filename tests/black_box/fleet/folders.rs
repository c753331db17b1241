//! A mod whose data folder is kept, which is the default.

use std::{fs, os::unix::fs::symlink};

use nix::sys::signal::Signal;

use super::{joined, on_each};
use crate::harness::*;

const SERVER: &str = "
import { existsSync, readFileSync, writeFileSync } from 'node:fs';
const note = `${process.env.HOME}/note`;
export async function activate({ api }) {
  api.get('/note', () => (existsSync(note) ? readFileSync(note, 'utf8') : 'none'));
  api.post('/note', ({ body }) => writeFileSync(note, body.text) ?? 'saved');
}";

fn notepad() -> Package {
    Package::bare().with("server", "server.mjs").file("server.mjs", SERVER, 0o644)
}

fn note(host: &Api) -> Value {
    host.get("m/note").json()
}

fn save(host: &Api, text: &str) {
    assert_eq!(host.post("m/note", json!({"text": text})).json(), "saved");
}

/// The first host runs the mod, and the second has joined since.
fn fleet(mut a: Host, package: Package) -> [Host; 2] {
    a.set_env("MODHOST_HOST_NAME", "a");
    a.shorten_lease(3000);
    a.start();
    a.run(package);
    let b = joined(&a, "b");
    b.until_state("m", "running");
    [a, b]
}

fn on_postgres() -> Host {
    let mut host = Host::new();
    host.use_postgres();
    host
}

#[test]
#[ignore = "needs PostgreSQL and node, which tests/run installs"]
fn it_moves_freely_until_it_has_written_and_then_waits_for_its_folder() {
    let [mut a, mut b] = fleet(on_postgres(), notepad());
    assert_eq!(on_each(&b, "m", "state"), json!(["running", "standby"]));
    under_load(&a, "GET", "m/note", || a.cli(&["move", "m", "b"]));
    assert_eq!(on_each(&a, "m", "state"), json!(["standby", "running"]));
    b.kill();
    assert_eq!(note(&a), "none");
    assert_eq!(a.status("m")["folderHost"], Value::Null);

    b.start();
    save(&b, "milk");
    b.cli(&["policy", "set", "m", "timeouts.holdMs", "100"]);
    a.kill();
    b.get("m/note").assert_error(503, "mod_unavailable");
    assert_has(b.until_state("m", "failed")["error"].as_str().unwrap(), &["on the host a", "--from"]);
    assert_has(&b.refused(&["move", "m", "b"]), &["on the host a", "--as-is"]);
    assert_has(&b.refused_to_run(notepad().release(2)), &["on the host a"]);
    assert_has(&b.refused(&["backup", b.outside("lacking").to_str().unwrap()]), &["on the host a"]);

    // The root counts, and not the name.
    a.set_env("MODHOST_HOST_NAME", "renamed");
    a.start();
    until("it is back", || b.get("m/note").status == 200);
    assert_eq!(note(&b), "milk");
    assert_has(&b.cli(&["show", "m"]).stdout, &["on the host renamed"]);
}

#[test]
#[ignore = "needs PostgreSQL and node, which tests/run installs"]
fn a_move_takes_the_folder_and_its_snapshots_along_and_fails_no_call() {
    let [a, b] = fleet(on_postgres(), notepad().release(1));
    save(&b, "first");
    b.install(notepad().release(2).with("dataVersion", 2));
    save(&b, "second");
    let large = Vec::from_iter((0..3_000_000_u32).map(|n| (n % 251) as u8));
    fs::write(a.data("m").join("large"), &large).unwrap();
    symlink("/etc/passwd", a.data("m").join("link")).unwrap();
    fs::create_dir_all(b.data("m")).unwrap();
    fs::write(b.data("m").join("stray"), "").unwrap();

    assert_has(&a.refused(&["move", "m", "nowhere"]), &["name one of a, b"]);
    assert_has(&a.refused(&["move", "m", "b", "--as-is"]), &["the host a is up"]);
    let moved = under_load(&a, "GET", "m/note", || a.another("none").cli(&["move", "m", "b"]));
    assert_has(&moved.stderr, &["m.replaced-"]);
    assert_eq!(on_each(&a, "m", "state"), json!(["standby", "running"]));
    assert_eq!(b.names_in("mods/mod-data/m"), ["large", "link", "note"]);
    assert!(fs::read(b.data("m").join("large")).unwrap() == large && b.data("m").join("link").is_symlink());
    assert!(!a.data("m").exists());
    assert_eq!(note(&a), "second");

    a.cli(&["disable", "m"]);
    b.cli(&["move", "m", "a"]);
    a.cli(&["enable", "m"]);
    b.cli(&["rollback", "m", "--restore-data"]);
    assert_eq!(note(&b), "first");
    a.cli(&["uninstall", "m", "--purge"]);
    until("nothing is left", || [&a, &b].iter().all(|host| host.names_in("mods/mod-data").is_empty()));
    a.run(notepad().per_host());
    assert_has(&a.refused(&["move", "m", "b"]), &["runs on every host"]);
}

#[test]
#[ignore = "needs PostgreSQL and node, which tests/run installs"]
fn a_backup_from_another_host_has_the_folder_and_replaces_a_lost_host() {
    let [mut a, b] = fleet(on_postgres(), notepad());
    let [early, backup] = ["early", "backup"].map(|name| b.outside(name).display().to_string());
    b.cli(&["backup", &early]);
    save(&b, "saved");
    b.cli(&["backup", &backup]);
    save(&b, "lost");
    a.stop();
    assert_has(&b.refused(&["move", "m", "b", "--from", &early]), &["no data folder of `m`"]);
    b.cli(&["move", "m", "b", "--from", &backup]);
    assert_eq!(note(&b), "saved");
    a.start();
    assert_eq!(note(&a), "saved");
    assert_has(&b.refused(&["move", "m", "a", "--as-is"]), &["modhost disable m"]);
    for command in [&["disable", "m"][..], &["move", "m", "a", "--as-is"], &["enable", "m"]] {
        b.cli(command);
    }
    assert_eq!(note(&b), "lost");

    let mut restored = on_postgres();
    restored.set_env("MODHOST_MASTER_KEY", &b.env["MODHOST_MASTER_KEY"]);
    restored.cli(&["restore", &backup]);
    let empty = joined(&restored, "empty");
    restored.start();
    assert_eq!(note(&empty), "saved");
}

#[test]
#[ignore = "needs PostgreSQL and node, which tests/run installs"]
fn an_old_copy_of_the_root_or_a_missing_folder_is_used_only_when_asked() {
    let [mut a, b] = fleet(on_postgres(), notepad());
    save(&b, "old");
    let mut copy = a.another("copy");
    let [from, to] = [&a, &copy].map(|host| host.root.display().to_string());
    a.sh(&format!("mkdir -p {to} && cp -a {from}/mods {from}/snapshots {to}"));
    save(&a, "new");
    a.cli(&["policy", "set", "m", "timeouts.holdMs", "100"]);
    a.stop();
    fs::rename(a.data("m"), a.outside("unmounted")).unwrap();
    fs::create_dir(a.data("m")).unwrap();
    a.start();
    copy.start();
    for host in [&a, &copy] {
        host.until_state("m", "failed");
        host.get("m/note").assert_error(503, "mod_unavailable");
    }
    b.cli(&["move", "m", "copy", "--as-is"]);
    assert_eq!(note(&a), "old");
}

#[test]
#[ignore = "needs PostgreSQL and node, which tests/run installs"]
fn it_serves_through_an_outage_but_its_first_write_waits_for_the_database() {
    let database = Cluster::started();
    let mut a = Host::new();
    a.set_env("MODHOST_DATABASE_URL", &database.url());
    a.set_env("MODHOST_MASTER_KEY", &format!("{}=", "A".repeat(43)));
    a.shorten_lease(3000);
    a.start();
    a.run(Package::unruly().id("written"));
    a.run(Package::unruly().id("fenced").with("singleton", true));
    a.stop();
    let [a, b] = fleet(a, notepad());
    ["written", "fenced"]
        .iter()
        .for_each(|id| _ = (a.until_state(id, "running"), b.until_state(id, "running")));
    let fenced = a.pids("fenced")[0];

    assert!(database.stop());
    until("the leases are past", || !processes::is_live(fenced));
    assert_eq!(note(&b), "none");
    assert!(a.signal(a.pids("written")[0], Signal::SIGKILL));
    assert_eq!(b.get("written/whoami").status, 200);
    b.post("m/note", json!({"text": "unsure"})).assert_error(502, "outcome_unknown");
    database.start();
    until("it is pinned", || !b.status("m")["folderHost"].is_null());
    until("it answers", || b.get("m/note").status == 200);
}

#[test]
#[ignore = "needs PostgreSQL and node, which tests/run installs"]
fn a_mod_from_before_folders_were_kept_runs_on_every_host_until_one_is_chosen() {
    let [mut a, mut b] = fleet(on_postgres(), notepad());
    [&mut a, &mut b].into_iter().for_each(Host::stop);
    let earlier = "ALTER TABLE mods DROP folder_mark, DROP folder_host, DROP has_split_folders; \
        DELETE FROM modhost_migrations WHERE version = 10";
    a.sh(&format!("psql '{}' --command '{earlier}'", a.env["MODHOST_DATABASE_URL"]));
    [&mut a, &mut b].into_iter().for_each(Host::start);
    let doctor = || a.cli_with_input(&["doctor"], b"").stdout;
    [&a, &b].iter().for_each(|host| save(host, "same"));
    assert_has(&a.cli(&["backup", a.outside("partial").to_str().unwrap()]).stderr, &["has only one"]);
    assert!(!doctor().contains("differ"));
    save(&b, "of b");
    assert_eq!([note(&a), note(&b)], ["same", "of b"]);
    assert_has(&doctor(), &["hosts a and b differ", "modhost move m HOST"]);

    let c = joined(&a, "c");
    assert_has(&a.refused(&["move", "m", "c"]), &["c has no data", "on a, b differ"]);
    save(&a, "of b");
    under_load(&a, "GET", "m/note", || a.cli(&["move", "m", "c"]));
    assert_eq!([note(&a), note(&b), note(&c)], ["of b"; 3]);
    assert_eq!(on_each(&a, "m", "state"), json!(["standby", "standby", "running"]));
    assert!(b.data("m").join("note").exists());
    assert!(!doctor().contains("differ"));
}

#[test]
#[ignore = "needs PostgreSQL and node, which tests/run installs"]
fn files_that_the_store_does_not_know_of_pin_the_mod() {
    let [a, b] = fleet(on_postgres(), notepad().per_host());
    save(&b, "only here");
    a.cli(&["policy", "set", "m", "dataFolder", "kept"]);
    assert_eq!(note(&a), "only here");

    let forget = "UPDATE mods SET folder_mark = NULL, generation = generation + 1";
    a.sh(&format!("psql '{}' --command '{forget}'", a.env["MODHOST_DATABASE_URL"]));
    until("it is pinned again", || a.status("m")["folderHost"] == "b");
}
