//! Streamed responses.

use std::{
    fs,
    io::{BufRead, Read},
    thread,
};

use nix::sys::signal::Signal;

use crate::{
    harness::*,
    sdk::{sampler, sampler_package},
};

#[track_caller]
fn read_download(body: &mut impl Read, mibs: std::ops::Range<usize>) {
    let mut mib = vec![0; 1 << 20];
    for n in mibs {
        body.read_exact(&mut mib).unwrap();
        assert!(mib == vec![n as u8; 1 << 20], "MiB {n}");
    }
}

fn first_event(host: &Host) -> (u32, impl BufRead + use<>) {
    let (head, mut body) = host.open("m/ticks").into_parts();
    assert_eq!(
        [&head.headers["content-type"], &head.headers["content-security-policy"]],
        ["text/event-stream", "sandbox"]
    );
    let lines: Vec<_> = body.by_ref().lines().take(3).map(Result::unwrap).collect();
    assert_eq!([&lines[0], &lines[2]], ["event: pid", ""]);
    (host.find_process("m", &lines[1].strip_prefix("data: ").unwrap().parse().unwrap()), body)
}

#[test]
fn a_large_download_goes_at_the_clients_pace_in_constant_memory() {
    let host = sampler();
    let (pids, sent) =
        ([host.pid(), host.pids("m")[0]], || fs::read(host.data("m").join("sent")).unwrap_or_default().len());
    let before = pids.map(processes::peak_memory_mib);
    let (head, mut body) = host.open("m/download/120").into_parts();
    assert_eq!(head.headers["content-length"], (120 << 20).to_string());
    for n in 0..120 {
        read_download(&mut body, n..n + 1);
        // Other calls pass meanwhile, and give a mod that ignored the client time to run ahead.
        host.get("m/greeting").json();
        assert!(sent() < n + 60, "the mod has sent {} MiB, and the client has read {n}", sent());
    }
    assert_eq!(body.read(&mut [0]).unwrap(), 0);
    for (pid, before) in pids.into_iter().zip(before) {
        assert!(processes::peak_memory_mib(pid) < before + 25);
    }
}

#[test]
fn an_event_arrives_at_once_and_the_mod_learns_when_the_client_leaves() {
    let host = Host::running(sampler_package().timeout("callMs", 2000).timeout("idleMs", 1));
    let (pid, body) = first_event(&host);
    // While the stream is open, the mod is neither idle nor late.
    host.get("m/patient").assert_error(504, "timeout");
    assert!(host.pids("m") == [pid] && !host.data("m").join("left").exists());
    drop(body);
    assert_has(&host.until_logged("m", "the client has left"), &["refused=true"]);
    host.until_state("m", "idle");
}

#[test]
fn a_stream_that_fails_or_loses_its_mod_is_not_taken_for_whole() {
    let host = sampler();
    let torn = host.try_send("GET", "/api/mods/m/torn", &[("authorization", &host.bearer())], b"");
    assert!(torn.is_err(), "{torn:?}");
    host.until_logged("m", "the disk went away");

    let (pid, mut body) = first_event(&host);
    assert!(host.signal(pid, Signal::SIGKILL));
    assert!(body.read_to_end(&mut Vec::new()).is_err());
    assert_ne!(first_event(&host).0, pid);
}

#[test]
fn a_download_outlasts_an_upgrade_and_an_event_stream_moves_on() {
    let host = Host::running(sampler_package().timeout("stopMs", 300));
    let (mut download, (old, mut events)) = (host.open("m/download/80").into_body(), first_event(&host));
    read_download(&mut download, 0..1);
    host.install(sampler_package().release(2));
    assert!(events.read_to_end(&mut Vec::new()).is_err());
    assert_ne!(first_event(&host).0, old);
    read_download(&mut download, 1..80);
    until("the old instance has gone", || !processes::exists(old));
}

#[test]
fn open_streams_do_not_hold_up_a_shutdown() {
    let mut host = sampler();
    let (_, mut events) = first_event(&host);
    thread::scope(|scope| {
        scope.spawn(move || events.read_to_end(&mut Vec::new()));
        host.stop();
    });
    assert!(host.data("m").join("cleaned").exists());
}

#[test]
fn only_a_mod_that_asked_for_streams_is_read_from() {
    let host = Host::started();
    let streaming = Package::unruly().option("hello", json!({"features": ["streams", "teleport"]}));
    host.run(Package::unruly().id("old"));
    host.run(streaming.clone().option("part", json!({"text": ", and the rest", "done": true})));
    host.run(streaming.id("broken").option("part", json!({})));
    let head = json!({"text": "the start", "stream": true});
    assert_eq!(host.post("m/reply", head.clone()).text(), "the start, and the rest");
    host.post("old/reply", head.clone()).assert_error(500, "mod_error");
    assert_has(&host.cli(&["logs", "old"]).stdout, &["did not list `streams`"]);

    let headers = [("authorization", &*host.bearer()), ("content-type", "application/json")];
    assert!(host.try_send("POST", "/api/mods/broken/reply", &headers, head.to_string().as_bytes()).is_err());
    host.post("broken/reply", json!({"stream": true, "status": 99})).assert_error(500, "mod_error");
    until("both are cancelled", || host.get("broken/notifications").json().as_array().unwrap().len() == 2);
    assert_eq!(host.get("m/notifications").json(), json!([]));
}
