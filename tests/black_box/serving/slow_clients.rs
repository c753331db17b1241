use std::{
    io::{BufRead, Read, Write},
    thread,
    time::Duration,
};

use nix::libc;

use super::*;

fn send(host: &Api, text: &str) -> TcpStream {
    let mut stream = connect(&host.url);
    stream.write_all(text.as_bytes()).unwrap();
    stream
}

fn head(host: &Api, request: &str, more: &str) -> String {
    format!("{request} HTTP/1.1\r\nhost: localhost\r\nauthorization: {}\r\n{more}\r\n", host.bearer())
}

/// All that the host sends before it closes the connection, while the client sends a byte every 20 ms.
fn while_trickling(mut stream: TcpStream) -> String {
    let mut writer = stream.try_clone().unwrap();
    thread::spawn(move || {
        while writer.write_all(b"x").is_ok() {
            thread::sleep(Duration::from_millis(20));
        }
    });
    let mut answer = Vec::new();
    let ending = stream.read_to_end(&mut answer).map_err(|error| error.kind());
    assert!(matches!(ending, Ok(_) | Err(std::io::ErrorKind::ConnectionReset)), "{ending:?}");
    String::from_utf8(answer).unwrap()
}

#[test]
fn slow_clients_are_cut_off_and_long_calls_and_streams_are_not() {
    let mut host = Host::started();
    host.run(Package::unruly());
    host.run(Package::of("sampler").id("s").file("panel.js", "", 0o644));
    host.set_env("MODHOST_LIMITS_CLIENT_MS", "500");
    host.restart();
    let mut long_call = send(&host, &head(&host, "GET /api/mods/m/work?until=go", "connection: close\r\n"));
    let mut events = std::io::BufReader::new(send(&host, &head(&host, "GET /api/v1/events", "")));
    let mut unread = send(&host, &head(&host, "GET /api/mods/s/download/64", ""));

    let [silent, stalled, idle] = [
        "",
        &head(&host, "POST /api/mods/m/echo", "content-length: 9\r\n"),
        &head(&host, "GET /healthz", ""),
    ]
    .map(|text| send(&host, text));
    let endless_head = send(&host, "GET /healthz HTTP/1.1\r\nx-long: ");
    assert_eq!(while_trickling(endless_head), "");
    let trickled = send(&host, &head(&host, "POST /api/mods/m/echo", "content-length: 100000\r\n"));
    let trickled = thread::spawn(|| while_trickling(trickled));
    let [silent, stalled, idle] =
        [silent, stalled, idle].map(|stream| std::io::read_to_string(stream).unwrap());
    assert_eq!(silent, "");
    assert_has(&idle, &["200 OK"]);
    [stalled, trickled.join().unwrap()]
        .iter()
        .for_each(|answer| assert_has(answer, &["408", "limits.client_ms"]));

    until("the client that reads nothing is cut off", || unread.write_all(b"\r\n").is_err());
    assert!(fs::read(host.data("s").join("sent")).is_ok_and(|mib| mib.len() < 64));

    // The idle connection has outlasted four deadlines, and so have these.
    host.release("m", "go");
    assert_has(&std::io::read_to_string(&mut long_call).unwrap(), &["200 OK", "\"pid\""]);
    host.cli(&["disable", "s"]);
    assert!(events.by_ref().lines().any(|line| line.unwrap().contains(r#""state":"disabled""#)));
}

#[test]
fn a_host_that_is_out_of_descriptors_says_so_once_and_recovers() {
    let host = Host::started();
    let most = processes::descriptors(host.pid()).len() as u64 + 8;
    let limit = libc::rlimit { rlim_cur: most, rlim_max: most };
    // SAFETY: it reads `limit`, which outlives the call, and acts on this test's own host.
    let outcome =
        unsafe { libc::prlimit(host.pid() as i32, libc::RLIMIT_NOFILE, &limit, std::ptr::null_mut()) };
    assert_eq!(outcome, 0);
    let crowd: Vec<_> = (0..40).map(|_| connect(&host.url)).collect();
    until_said(&host, "none can be accepted");
    let waiting = send(&host, &head(&host, "GET /healthz", "connection: close\r\n"));
    drop(crowd);
    assert_has(&std::io::read_to_string(waiting).unwrap(), &["200 OK"]);
    assert_eq!(host.process().stderr().matches("none can be accepted").count(), 1);
}
