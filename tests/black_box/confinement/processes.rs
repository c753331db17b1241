//! Other processes and their sockets, and machines that cannot confine.

use std::os::{
    linux::net::SocketAddrExt,
    unix::net::{SocketAddr, UnixDatagram, UnixListener},
};

use nix::sys::signal::Signal;

use super::{assert_reach, file};
use crate::harness::{processes, *};

#[test]
fn a_mod_cannot_touch_other_processes_unless_its_sandbox_is_off() {
    Machine::each(|host| {
        let name = format!("modhost-test-{}", fastrand::u64(..));
        file(&host, "readable/file");
        let _listeners = [
            UnixListener::bind(host.outside("socket")).unwrap(),
            UnixListener::bind(host.outside("readable/socket")).unwrap(),
            UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name).unwrap()).unwrap(),
        ];
        let _receiver = UnixDatagram::bind(host.outside("readable/datagrams")).unwrap();
        host.install(Package::unruly().id("free"));
        host.cli(&["policy", "set", "free", "sandbox", "off"]);
        assert_has(&host.cli(&["enable", "free"]).stderr, &["its sandbox is off"]);
        let on_host = |act| (act, json!(host.pid()));
        let acts = [
            on_host("signal"),
            on_host("own-signals"),
            on_host("limit"),
            on_host("renice"),
            ("read", json!(format!("/proc/{}/environ", host.pid()))),
            ("read", json!(format!("/proc/{}/cmdline", host.pid()))),
            ("unix", json!(host.outside("socket"))),
            ("unix", json!(host.outside("readable/socket"))),
            ("datagram", json!(host.outside("readable/datagrams"))),
            ("abstract", json!(name)),
        ];
        assert_reach(&host, "free", &acts, &[]);
        for (id, network) in [("m", false), ("online", true)] {
            let permissions = json!({"network": network, "read": [host.outside("readable")]});
            host.run(Package::unruly().id(id).with("permissions", permissions));
            let own = host.get(&format!("{id}/whoami")).json()["pid"].take();
            let child = host.post(&format!("{id}/spawn"), json!({})).json();
            let warden = json!(processes::own_pid(processes::parent(host.pids(id)[0]).unwrap()));
            let allowed = [
                ("signal", own.clone()),
                ("signal", child),
                ("limit", own),
                ("meet", json!(host.data(id).join("socket"))),
                ("meet", json!(format!("@{name}-{id}"))),
            ];
            let on_warden = [("trace", warden.clone()), ("list", json!(format!("/proc/{warden}/fd/3")))];
            assert_reach(&host, id, &allowed, &[&acts[..], &on_warden, &[on_host("trace")]].concat());
            assert_eq!(processes::status(host.pids(id)[0], "CapEff").unwrap(), "0".repeat(16));
        }
    });
}

#[test]
fn with_namespaces_nothing_is_left_whoever_is_killed_and_instances_differ_in_pid() {
    let host = Host::running(Package::unruly().with("replicas", 2));
    assert_eq!(host.hides_paths("m"), has_namespaces());
    if !has_namespaces() {
        return;
    }
    assert_ne!(host.own_pids("m")[0], host.own_pids("m")[1]);
    host.post("m/spawn", json!({}));
    let wardens: Vec<_> = host.pids("m").into_iter().filter_map(processes::parent).collect();
    let keeper = processes::parent(wardens[0]).unwrap();
    let tree = processes::descendants(keeper);
    // Stopped, the keeper cannot clean up.
    assert!(host.signal(keeper, Signal::SIGSTOP));
    assert!(wardens.iter().all(|warden| host.signal(*warden, Signal::SIGKILL)));
    until("the trees are gone", || !tree.iter().copied().any(processes::is_live));
    assert!(host.signal(keeper, Signal::SIGCONT));
}

#[test]
fn a_machine_that_cannot_confine_starts_no_mod_unless_it_is_told_to() {
    let host = Machine { landlock: 0, allows_namespaces: false }.start(Host::new());
    let lack = "neither Landlock nor user namespaces";
    assert_has(&host.refused_to_run(Package::unruly()), &[lack, "modhost policy set m sandbox off"]);
    assert_eq!(host.journal("m"), [""; 0]);
    assert_has(&host.cli_with_input(&["doctor"], b"").stdout, &[lack]);
    host.cli(&["policy", "set", "m", "sandbox", "off"]);
    host.cli(&["enable", "m"]);
    assert_reach(&host, "m", &[("read", file(&host, "outside"))], &[]);
}
