//! Limits on processes, CPU time and disk. That on memory is in `health`.

use std::{fs, process::Command};

use super::{denials, succeeds};
use crate::harness::{processes, *};

#[test]
fn a_mod_is_refused_more_processes_or_is_replaced() {
    for machine in [Machine::THIS, Machine::DOCKER] {
        let host = machine.start(Host::new());
        host.run(Package::unruly().with("processes", 40));
        assert!(succeeds(&host, "m", "multiply", &json!(10)));
        assert_eq!(denials(&host, "m"), "[]");
        let reply = host.post("m/try", json!({"act": "multiply", "on": 100}));
        until("it is held to its limit", || {
            (reply.status == 200 && reply.json() == false) || host.status("m")["restarts"] == 1
        });
        until("it is reported", || denials(&host, "m").contains("modhost policy set m processes 80"));
        assert_eq!(host.get("m/whoami").status, 200);
    }
}

#[test]
fn a_mod_over_its_disk_is_replaced_and_may_then_clean_up() {
    let host = Host::running(Package::unruly().with("diskMb", 4));
    let cache = host.get("m/env").json()["XDG_CACHE_HOME"].as_str().unwrap().to_owned();
    let mut files = (0..200).map(|number| json!(format!("{cache}/{number}")));
    until("it is replaced", || {
        files.next().map(|file| host.post("m/try", json!({"act": "fill", "on": file})));
        host.status("m")["restarts"] != 0
    });
    assert_has(host.crashes("m")[0]["reason"].as_str().unwrap(), &["limit of 4 (diskMb)"]);
    assert_has(&denials(&host, "m"), &["modhost policy set m diskMb 8"]);
    assert!(succeeds(&host, "m", "remove", &json!(format!("{cache}/0"))));
}

#[test]
fn without_a_cgroup_a_spinning_mod_is_paused_or_gives_way() {
    let host = Host::running(Package::unruly().with("cpus", 0.1));
    let pid = host.pids("m")[0];
    assert_eq!(fs::read_to_string(format!("/proc/{pid}/oom_score_adj")).unwrap(), "1000\n");
    host.post("m/try", json!({"act": "spin", "on": 1}));
    until("it is paused", || processes::status(pid, "State").unwrap().starts_with('T'));
    assert_eq!(host.get("m/whoami").json()["pid"], processes::own_pid(pid));
    host.cli(&["disable", "m"]);

    host.run(Package::unruly().id("crowd"));
    let cores = std::thread::available_parallelism().unwrap().get();
    host.post("crowd/try", json!({"act": "spin", "on": cores * 4}));
    let niceness = |pid: u32| {
        let stat = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap();
        stat.split(' ').nth(18).unwrap().parse::<i32>().unwrap()
    };
    until("its priority is lowered", || niceness(host.pids("crowd")[0]) >= 4);
}

#[test]
#[ignore = "changes cgroups, so it runs only in the guest machine of tests/kernel/run"]
fn in_guest_a_delegated_cgroup_enforces_the_limits() {
    assert!(std::env::var_os("TEST_IN_GUEST").is_some(), "run this through tests/kernel/run");
    let group = format!("/sys/fs/cgroup/tests/host-{}", fastrand::u32(..));
    fs::create_dir(&group).unwrap();
    let mark = "import os, sys; os.setxattr(sys.argv[1], 'user.delegate', b'1')";
    assert!(Command::new("python3").args(["-c", mark, &group]).status().unwrap().success());
    let mut host = Host::new();
    let mut serve = host.command_at("sh");
    serve.args(["-c", r#"echo 0 >"$0/cgroup.procs" && exec "$@""#, &group]).arg(binary("modhost"));
    host.adopt(Running::spawn(serve.arg("--root").arg(&host.root).args([
        "serve",
        "--listen",
        "127.0.0.1:0",
    ])));
    assert_has(&host.cli(&["doctor"]).stdout, &["each instance has a cgroup"]);
    host.run(Package::unruly().with("processes", 30).with("memoryMb", 40).with("cpus", 0.5));
    let own_group = || {
        let line = fs::read_to_string(format!("/proc/{}/cgroup", host.pids("m")[0])).unwrap();
        format!("/sys/fs/cgroup{}", line.trim().strip_prefix("0::").unwrap())
    };
    let first = own_group();
    let read = |name: &str| fs::read_to_string(format!("{first}/{name}")).unwrap();
    assert_eq!(["pids.max", "memory.max", "cpu.max"].map(read), ["30\n", "52428800\n", "50000 100000\n"]);

    host.post("m/try", json!({"act": "spin", "on": 1}));
    until("it is throttled", || !read("cpu.stat").contains("nr_throttled 0\n"));
    assert!(!succeeds(&host, "m", "multiply", &json!(50)));
    host.cli(&["restart", "m"]);
    assert_has(&denials(&host, "m"), &["modhost policy set m processes 60"]);
    until("its cgroup is removed", || !fs::exists(&first).unwrap());

    assert_eq!(host.post("m/spawn", json!({"mib": 500})).status, 502);
    until("it is reported", || denials(&host, "m").contains("modhost policy set m memoryMb 80"));
    assert_eq!(host.get("m/whoami").status, 200);
}
