//! What a host makes of a database that has been away.

use nix::sys::signal::Signal;

use crate::{harness::*, sdk::sampler_package};

fn host_on(database: &Cluster) -> Host {
    let mut host = Host::new();
    host.set_env("MODHOST_DATABASE_URL", &database.url());
    host.start();
    host
}

fn take_away(database: &Cluster, host: &Host) {
    assert!(database.stop());
    until("the host has noticed", || {
        host.process().stderr().rsplit("is back").next().unwrap().contains("last knew")
    });
}

fn starting_with(id: &str, statement: &str) -> Package {
    let script = format!(
        "export async function activate(context) {{ await context.{statement}; context.api.get('/pid', () => process.pid); }}"
    );
    let package = Package::bare().id(id).with("server", "server.mjs").file("server.mjs", script, 0o644);
    package.services(&["scheduler"]).with("restart", json!({"maxRestarts": 1}))
}

#[test]
#[ignore = "needs PostgreSQL and node, which tests/run installs"]
fn a_mod_that_sets_its_job_restarts_in_an_outage_and_one_that_must_write_starts_after_it() {
    let database = Cluster::started();
    let host = host_on(&database);
    host.agent("ada", &[]);
    host.run(starting_with(
        "timed",
        "jobs.set({id: 'tidy', cron: '0 3 * * *', agentId: 'ada', prompt: 'Tidy.'})",
    ));
    host.run(starting_with("writer", "settings.set('started', Date.now())"));
    let before = host.own_pids("timed")[0];
    take_away(&database, &host);
    assert!(["timed", "writer"].iter().all(|id| host.signal(host.pids(id)[0], Signal::SIGKILL)));
    until("it has restarted", || host.get("timed/pid").json() != before);
    until("the other has failed", || host.status("writer")["state"] == "failed");
    assert_has(&host.cli(&["settings", "list", "writer"]).stdout, &["started"]);

    database.start();
    until("the other runs", || host.status("writer")["state"] == "running");
    until("its crashes are on record", || host.cli(&["crashes", "writer"]).stdout.contains("SIGKILL"));
}

#[test]
#[ignore = "needs PostgreSQL, which tests/run starts"]
fn a_host_follows_a_database_that_returns_at_an_earlier_state() {
    let database = Cluster::started();
    let host = host_on(&database);
    host.run(sampler_package());
    host.cli(&["settings", "set", "m", "greeting", "early"]);
    let data = database.data().display().to_string();
    take_away(&database, &host);
    host.sh(&format!("cp -a {data} {data}.early"));
    database.start();
    until("writes work", || host.v1("PUT", "mods/m/settings/greeting", json!("late")).status < 300);
    let ada = Api::new(&host.url, &host.agent("ada", &["m"]));
    host.run(Package::unruly().id("late"));
    let late = host.pids("late")[0];
    assert_ne!(ada.get("m/greeting").status, 401);

    take_away(&database, &host);
    host.sh(&format!("rm -r {data}; mv {data}.early {data}"));
    database.start();
    until("the token has ended", || ada.get("m/greeting").status == 401);
    until("the later mod has stopped", || !processes::is_live(late));
    until("the earlier value is kept for an outage", || {
        take_away(&database, &host);
        let greeting = host.get("m/greeting").json();
        database.start();
        until("it is back", || host.v1("GET", "audit", Value::Null).status == 200);
        greeting == "early"
    });
}
