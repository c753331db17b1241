//! PostgreSQL as people run it: behind PgBouncer, and as several servers of which one takes writes.

use std::{fs, os::unix::fs::PermissionsExt, process::Command};

use nix::unistd::geteuid;

use crate::harness::*;

fn socket_folder(cluster: &Cluster) -> String {
    cluster.data().parent().unwrap().to_str().unwrap().into()
}

fn host_on(url: &str) -> Host {
    let mut host = Host::new();
    host.set_env("MODHOST_DATABASE_URL", url);
    host.start();
    host.run(Package::unruly().per_host());
    host
}

#[test]
#[ignore = "needs PostgreSQL and PgBouncer, which tests/run installs"]
fn a_host_works_through_pgbouncer_with_its_default_settings() {
    let cluster = Cluster::started();
    let (folder, file) = (socket_folder(&cluster), cluster.data().with_file_name("pgbouncer.ini"));
    let settings = format!(
        "[databases]\n* = host={folder} user=postgres\n[pgbouncer]\nunix_socket_dir = {folder}\nauth_type = any\n"
    );
    fs::write(&file, settings).unwrap();
    fs::set_permissions(&file, fs::Permissions::from_mode(0o644)).unwrap();
    let unpacked = repository().join("target/pgbouncer/usr/sbin/pgbouncer");
    let mut command = Command::new(if unpacked.exists() { unpacked } else { "pgbouncer".into() });
    let _pooler = Running::spawn(command.args(geteuid().is_root().then_some("--user=nobody")).arg(&file));
    until("it listens", || file.with_file_name(".s.PGSQL.6432").exists());

    let host = host_on(&format!("postgres://postgres@localhost:6432/postgres?host={folder}"));
    host.cli(&["settings", "set", "m", "greeting", "Moin"]);
    assert_eq!(host.cli(&["settings", "get", "m", "greeting"]).stdout, "Moin\n");
}

#[test]
#[ignore = "needs PostgreSQL, which tests/run starts"]
fn of_several_servers_a_host_uses_the_one_that_takes_writes_and_follows_a_failover() {
    let (standby, primary) = (Cluster::started(), Cluster::started());
    assert!(standby.stop() && standby.start_with("-c default_transaction_read_only=on"));
    let hosts = [socket_folder(&standby), socket_folder(&primary)].join(",");
    let host = host_on(&format!("postgres://postgres@localhost/postgres?host={hosts}"));
    host.cli(&["settings", "set", "m", "greeting", "before"]);

    assert!(primary.stop() && standby.stop());
    host.sh(&format!("rm -r '{0}'; cp -a '{1}' '{0}'", standby.data().display(), primary.data().display()));
    standby.start();
    until("it writes again", || {
        host.cli_with_input(&["settings", "set", "m", "other", "after"], b"").code == Some(0)
    });
    assert_has(&host.cli(&["settings", "list", "m"]).stdout, &["before", "after"]);
}
