//! `modhost.toml` and the variables.

use std::{fs, net::TcpListener};

use crate::harness::*;

#[test]
fn a_flag_beats_a_variable_which_beats_the_file() {
    let busy = TcpListener::bind("127.0.0.1:0").unwrap();
    let busy = busy.local_addr().map(|address| (address.to_string(), busy)).unwrap();
    let mut host = Host::new();
    host.configure(format!("listen = \"{}\"\n[limits]\nsetting_bytes = 1\nsecret_bytes = 1", busy.0));
    assert_has(&host.refused(&["serve"]), &["cannot listen on", &busy.0, "--listen"]);

    host.set_env("MODHOST_LISTEN", "127.0.0.1:0");
    host.set_env("MODHOST_LIMITS_SETTING_BYTES", "5");
    host.adopt(host.spawn(&["serve"]));
    host.install(Package::bare());
    host.cli(&["settings", "set", "m", "a", "12345"]);
    assert_has(&host.cli_with_input(&["secrets", "set", "m", "a"], b"12").stderr, &["limit of 1 bytes"]);
    host.stop();

    host.set_env("MODHOST_LISTEN", &busy.0);
    host.start();
}

#[test]
fn every_fault_of_the_configuration_is_reported_with_its_place() {
    let mut host = Host::new();
    host.set_env("MODHOST_LIMITS_CALLS", "many");
    host.configure(
        "databse_url = \"x\"\nlisten = \"everywhere\"\nsandbox = true\ndatabase_url = \"mysql://me:hunter2@db\"\n\
         [limits]\nbody_bytes = \"16MB\"\nroute = 5\n[mods.notes]\nreplicas = 0\ntimeouts = { callMS = 1 }\n[mods.Bad_Id]",
    );
    insta::assert_snapshot!(host.refused(&["serve"]).replace(host.root.to_str().unwrap(), "ROOT"));
    assert_eq!(host.names_in(""), ["modhost.toml"]);

    host.configure("client_ms = 1\npublic_url = 'http://a/?b'\n[limits]\nlisten = 1");
    assert_has(&host.refused(&["list"]), &["below a line `[limits]`", "no `?`", "above the first"]);

    host.configure("\n\ndatabase_url = \"postgres://me:hunter2@db");
    let error = host.refused(&["list"]);
    assert_has(&error, &["modhost.toml", "line 3"]);
    assert!(!error.contains("hunter2"), "{error}");

    fs::remove_file(host.root.join("modhost.toml")).unwrap();
    host.env = [("MODHOST_DATABSE_URL".into(), "x".into())].into();
    assert_has(&host.cli(&["list"]).stderr, &["did you mean MODHOST_DATABASE_URL?"]);
    std::os::unix::fs::symlink("unmounted", host.root.join("modhost.toml")).unwrap();
    assert_has(&host.refused(&["list"]), &["cannot read", "modhost.toml"]);
}

#[test]
fn a_mods_table_overrides_its_manifest_however_the_file_was_saved() {
    let mut host = Host::new();
    let toml =
        "\u{feff}[mods.m]\r\nreplicas = 2\r\npermissions.network = [443]\r\ntimeouts.callMs = 77000\r\n";
    host.configure(toml.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>());
    host.start();
    host.run(Package::unruly());
    assert_eq!((host.pids("m").len(), &host.status("m")["permissions"]["network"]), (2, &json!([443])));
    assert_eq!(host.get("m/").json()["timeoutMs"], 77_000);
}

#[test]
fn the_commented_example_is_valid_and_shows_the_defaults() {
    let example = fs::read_to_string(repository().join("config/modhost.toml")).unwrap();
    let host = Host::new();
    host.configure(
        example.lines().map(|line| line.strip_prefix("# ").unwrap_or(line)).collect::<Vec<_>>().join("\n"),
    );
    let loaded = modhost::Config::load(&host.root).unwrap();
    assert_eq!(loaded.limits, modhost::Limits::default());
    for limit in json!(loaded.limits).as_object().unwrap().keys() {
        assert_has(&example, &[&format!("# {limit} = ")]);
    }
}

#[test]
fn a_store_that_cannot_be_opened_is_named_and_left_alone() {
    let mut host = Host::new();
    fs::create_dir(&host.root).unwrap();
    fs::write(host.root.join("modhost.db"), "not a database, but long enough to be taken for one".repeat(10))
        .unwrap();
    assert_has(&host.refused_to_serve(), &["cannot open the store", "modhost.db"]);
    assert_eq!(fs::read(host.root.join("modhost.db")).unwrap().len(), 510);

    host.set_env(
        "MODHOST_DATABASE_URL",
        &format!("postgres://me:hunter2@localhost/db?host={}", host.outside("no-server").display()),
    );
    let error = host.refused_to_serve();
    assert!(error.contains("cannot connect to PostgreSQL") && !error.contains("hunter2"), "{error}");
}
