//! The test plays the service manager: it holds the sockets, and listens to what the host tells it.

use std::{
    io::Write,
    net::TcpListener,
    os::{
        fd::{AsRawFd, RawFd},
        unix::{net::UnixDatagram, process::CommandExt},
    },
};

use nix::libc;

use super::*;

fn activate(host: &Host, sockets: [RawFd; 2]) -> Running {
    let mut command = host.command_at("sh");
    command
        .args(["-c", r#"LISTEN_PID=$$ exec "$@""#, "sh"])
        .arg(binary("modhost"))
        .arg("--root")
        .arg(&host.root);
    command
        .args(["serve", "--listen", "127.0.0.1:0"])
        .env("LISTEN_FDS", "2")
        .env("LISTEN_FDNAMES", "public:modhost.socket");
    // SAFETY: `fcntl` and `dup2` are async-signal-safe. The copies come first, since a socket may itself be 3 or 4.
    unsafe {
        command.pre_exec(move || {
            let copies = sockets.map(|socket| libc::fcntl(socket, libc::F_DUPFD_CLOEXEC, 5));
            copies.into_iter().zip(3..).for_each(|(copy, place)| _ = libc::dup2(copy, place));
            Ok(())
        })
    };
    Running::spawn(&mut command)
}

#[test]
fn a_restart_on_inherited_sockets_fails_no_request() {
    let mut host = Host::new();
    let sockets = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    let descriptors = sockets.each_ref().map(AsRawFd::as_raw_fd);
    let [public_url, url] =
        sockets.each_ref().map(|socket| format!("http://{}", socket.local_addr().unwrap()));
    host.adopt(activate(&host, descriptors));
    assert_eq!((&host.url, announced(&host, "publicListenerUrl")), (&url, public_url));
    host.run(Package::unruly().public());

    let held = descriptors
        .map(|socket| fs::read_link(format!("/proc/self/fd/{socket}")).unwrap().display().to_string());
    for pid in processes::descendants(host.pid()) {
        assert!(!processes::descriptors(pid).iter().any(|open| held.contains(open)), "{pid} has a socket");
    }
    assert!(!host.get("m/env").text().contains("LISTEN_"));

    let (api, public) = (Api::clone(&host), public_side(&host));
    under_load(&api, "POST", "m/work", || {
        for _ in 0..3 {
            host.stop();
            let mut early = connect(&public.url);
            write!(early, "POST {PUBLIC_ROUTE} HTTP/1.1\r\nconnection: close\r\n\r\n").unwrap();
            host.adopt(activate(&host, descriptors));
            assert_has(&std::io::read_to_string(early).unwrap(), &["200 OK", "anonymous"]);
        }
    });
    public.v1("GET", "mods", Value::Null).assert_error(404, "route_not_found");
}

#[test]
fn the_service_manager_is_told_that_the_host_is_ready_alive_and_stopping() {
    let mut host = Host::new();
    let manager = UnixDatagram::bind(host.outside("notify")).unwrap();
    manager.set_read_timeout(Some(PATIENCE)).unwrap();
    host.set_env("NOTIFY_SOCKET", host.outside("notify").to_str().unwrap());
    host.set_env("WATCHDOG_USEC", "400000");
    // These are meant for another process.
    host.set_env("LISTEN_FDS", "1");
    host.set_env("LISTEN_PID", "1");
    let until_told = |state: &str| {
        let mut message = [0; 64];
        until(state, || {
            manager.recv(&mut message).map(|length| message[..length] == *state.as_bytes()).unwrap()
        });
    };
    let running = host.spawn(&["serve", "--listen", "127.0.0.1:0"]);
    until_told("READY=1");
    assert_eq!(Api::new(&announced(&host, "url"), "").anonymously("GET", "/readyz", &[]).status, 200);
    host.adopt(running);
    until_told("WATCHDOG=1");
    host.stop();
    until_told("STOPPING=1");
}

#[test]
fn an_inherited_socket_of_the_wrong_kind_is_refused() {
    let host = Host::new();
    let socket = UnixDatagram::unbound().unwrap();
    let mut running = activate(&host, [socket.as_raw_fd(); 2]);
    assert_eq!(running.wait().code(), Some(1));
    until("it has said why", || running.stderr().contains("ListenStream"));
}

#[test]
fn service_install_writes_a_unit_whose_command_serves_and_has_systemd_start_it() {
    let mut host = Host::new();
    let tools =
        host.folder("tools", &[("systemctl", "#!/bin/sh\necho \"$*\" >>\"$XDG_CONFIG_HOME/asked\"\n")]);
    host.sh("chmod +x tools/systemctl");
    let config = host.outside("config");
    host.set_env("PATH", &format!("{tools}:{}", std::env::var("PATH").unwrap()));
    host.set_env("XDG_CONFIG_HOME", config.to_str().unwrap());
    host.cli(&["service", "install", "--listen", "127.0.0.1:0"]);
    let asked = "--user daemon-reload\n--user enable modhost.service\n--user restart modhost.service\n";
    assert_eq!(std::fs::read_to_string(config.join("asked")).unwrap(), asked);

    let file = config.join("systemd/user/modhost.service");
    let unit = std::fs::read_to_string(&file).unwrap();
    assert_has(&unit, &["Type=notify", &format!("Environment=\"PATH={tools}:"), "WantedBy=default.target"]);
    let line = unit.lines().find_map(|line| line.strip_prefix("ExecStart=:")).unwrap();
    host.adopt(Running::spawn(host.command_at("sh").args(["-c", &format!("exec {line}")])));

    std::fs::write(&file, "[Service]").unwrap();
    assert_has(&host.refused(&["service", "install"]), &["did not write it"]);
}
