//! `reload` and `SIGHUP` take up `modhost.toml`.

use nix::sys::signal::Signal;

use super::*;

#[test]
fn a_reload_takes_up_what_it_can_names_the_rest_and_fails_no_call() {
    let host = Host::running(Package::unruly());
    host.run(Package::unruly().id("other"));
    let untouched = host.pids("other");
    host.configure("host_name = \"renamed\"\nallowed_hosts = [\"mods.example\"]\nlimits.body_bytes = 100\n[mods.m]\nreplicas = 2");
    let said = under_load(&host, "POST", "m/work", || host.cli(&["reload"]).stderr);
    assert_has(
        &said,
        &[
            "allowed_hosts, limits.body_bytes, mods.m",
            "restart the host to take up from modhost.toml: host_name",
        ],
    );
    assert_eq!((host.pids("m").len(), host.pids("other")), (2, untouched));
    host.post_as("m/echo", "text/plain", &[b'x'; 101]).assert_error(413, "too_large");
    host.send("GET", "/api/mods/m/whoami", &[("host", "other.example")], b"").assert_error(403, "forbidden");
}

#[test]
fn a_hangup_reloads_and_a_faulty_file_changes_nothing() {
    let host = Host::running(Package::unruly().with("dataVersion", 2));
    let echo = || host.post_as("m/echo", "text/plain", &[b'x'; 101]).status;
    let until_said = |text: &str| until(text, || host.process().stderr().contains(text));
    for (fault, said) in [("lmits = 1", "no such key"), ("mods.m.dataVersion = 1", "is at dataVersion 2")] {
        host.configure(format!("limits.body_bytes = 100\n{fault}"));
        host.send_signal(Signal::SIGHUP);
        until_said(said);
        assert_has(&host.v1("POST", "reload", json!({})).text(), &["nothing was changed", said]);
        assert_eq!(echo(), 200);
    }
    host.configure("limits.body_bytes = 100");
    host.send_signal(Signal::SIGHUP);
    until_said("Took up from modhost.toml: limits.body_bytes");
    assert_eq!(echo(), 413);
}
