//! What a mod can reach. Every target is one that the test has made.
//!
//! A refusal is asserted only where the host says that this kernel enforces it; the rest must be reported.

use std::{
    fs,
    net::{TcpListener, UdpSocket},
    os::{
        linux::net::SocketAddrExt,
        unix::{
            fs::{PermissionsExt, symlink},
            net::{SocketAddr, UnixListener},
        },
    },
    process::Command,
};

use crate::harness::*;

#[track_caller]
fn assert_reach(host: &Host, id: &str, allowed: &[(&str, Value)], refused: &[(&str, Value)]) {
    let succeeds = |(act, on): &&(&str, Value)| {
        host.post(&format!("{id}/try"), json!({"act": act, "on": on})).json() == true
    };
    let failed: Vec<_> = allowed.iter().filter(|attempt| !succeeds(attempt)).collect();
    assert!(failed.is_empty(), "{id} could not {failed:?}");
    let unenforced = host.status(id)["sandbox"]["unenforced"].to_string();
    let is_reported = |(act, _): &&(&str, Value)| {
        unenforced.contains(match *act {
            "unix" => "Unix sockets outside",
            "abstract" | "signal" => "signal the host",
            "connect" => "any TCP port",
            "send" => "send UDP",
            "socket" | "serve" | "mptcp" | "listen" | "limit" | "renice" => "needs seccomp",
            _ => "every file",
        })
    };
    let escapes: Vec<_> = refused.iter().filter(succeeds).filter(|attempt| !is_reported(attempt)).collect();
    assert!(escapes.is_empty(), "{id} could {escapes:?}");
}

fn file(host: &Host, name: &str) -> Value {
    let path = host.outside(name);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(&path, "private").unwrap();
    json!(path)
}

#[test]
fn a_mod_has_its_own_folders_and_nothing_else_of_the_root() {
    let host = Host::running(Package::unruly());
    host.run(Package::unruly().id("other"));
    let in_root = |path: &str| json!(host.root.join(path));
    let temporary = |id: &str| {
        json!(format!("{}/file", host.get(&format!("{id}/env")).json()["TMPDIR"].as_str().unwrap()))
    };
    let (own, outside) = (in_root("mods/mod-data/m/own"), file(&host, "outside"));
    symlink(host.root.join("master.key"), host.data("m").join("link")).unwrap();
    let allowed = [
        ("write", own.clone()),
        ("chmod", own.clone()),
        ("fchmod", own),
        ("write", temporary("m")),
        ("write", json!("/dev/null")),
        ("read", json!("mod.json")),
        ("read", json!("/etc/passwd")),
        ("read", json!("/proc/self/status")),
        ("run", json!("/bin/true")),
    ];
    let private =
        ["modhost.db", "master.key", "operator.token", "mods/mod-data/other/journal", "mods/mod-data/m/link"];
    let mut refused: Vec<_> =
        private.iter().flat_map(|path| [("read", in_root(path)), ("chmod", in_root(path))]).collect();
    refused.extend([
        ("write", json!("mod.json")),
        ("chmod", json!("mod.json")),
        ("fchmod", json!("mod.json")),
    ]);
    refused.extend([
        ("list", in_root("")),
        ("link", in_root("master.key")),
        ("write", temporary("other")),
        ("list", json!(host.outside(""))),
    ]);
    refused.extend(["read", "write", "remove"].map(|act| (act, outside.clone())));
    assert_reach(&host, "m", &allowed, &refused);
    assert_eq!(fs::metadata(host.data("m").join("own")).unwrap().permissions().mode() & 0o777, 0o640);
}

#[test]
fn permissions_open_just_what_they_name_and_never_the_root() {
    let host = Host::started();
    let (readable, writable, other) = (file(&host, "r/file"), file(&host, "w/file"), file(&host, "other"));
    host.run(
        Package::unruly().with("permissions", json!({"read": [readable], "write": [host.outside("w")]})),
    );
    let allowed = [
        ("read", readable.clone()),
        ("read", writable.clone()),
        ("chmod", writable.clone()),
        ("remove", writable),
    ];
    assert_reach(
        &host,
        "m",
        &allowed,
        &[("write", readable.clone()), ("fchmod", readable), ("read", other.clone())],
    );

    host.run(Package::unruly().id("wide").with("permissions", json!({"write": [host.outside("")]})));
    let key = json!(host.root.join("master.key"));
    assert_reach(
        &host,
        "wide",
        &[("write", other)],
        &[("read", key.clone()), ("chmod", key), ("chmod", json!(host.root))],
    );
}

#[test]
fn the_network_is_closed_open_or_open_by_port() {
    let host = Host::started();
    let tcp = [0; 2].map(|_| TcpListener::bind("127.0.0.1:0").unwrap());
    let udp = UdpSocket::bind("127.0.0.1:0").unwrap();
    let [named, other] =
        tcp.each_ref().map(|listener| ("connect", json!(listener.local_addr().unwrap().port())));
    let send = ("send", json!(udp.local_addr().unwrap().port()));
    let [socket, serve, mptcp, listen] = ["socket", "serve", "mptcp", "listen"].map(|act| (act, Value::Null));
    for (id, network) in [("none", json!(false)), ("ports", json!([named.1])), ("any", json!(true))] {
        host.run(Package::unruly().id(id).with("permissions", json!({"network": network})));
    }
    assert_reach(&host, "none", &[], &[socket, named.clone(), send.clone(), serve.clone()]);
    assert_reach(&host, "ports", &[named], &[other.clone(), send.clone(), serve.clone(), mptcp, listen]);
    assert_reach(&host, "any", &[other, send, serve], &[]);
}

#[test]
fn a_mod_cannot_touch_other_processes_unless_its_sandbox_is_off() {
    let host = Host::configured("[mods.free]\nsandbox = \"off\"");
    let name = format!("modhost-test-{}", fastrand::u64(..));
    let _listeners = [
        UnixListener::bind(host.outside("socket")).unwrap(),
        UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name).unwrap()).unwrap(),
    ];
    host.run(Package::unruly());
    assert_has(&host.run(Package::unruly().id("free")).stderr, &["its sandbox is off"]);
    let on_host = |act| (act, json!(host.pid()));
    let environment = ("read", json!(format!("/proc/{}/environ", host.pid())));
    let acts = [
        on_host("signal"),
        on_host("limit"),
        on_host("renice"),
        environment,
        ("unix", json!(host.outside("socket"))),
        ("abstract", json!(name)),
    ];
    assert_reach(&host, "free", &acts, &[]);
    let own = json!(host.pids("m")[0]);
    assert_reach(
        &host,
        "m",
        &[("signal", own.clone()), ("limit", own)],
        &[&acts[..], &[on_host("trace")]].concat(),
    );
    assert_eq!(processes::status(host.pids("m")[0], "CapEff").unwrap(), "0".repeat(16));
}

#[test]
fn a_kernel_without_landlock_is_reported_and_refused_where_the_sandbox_is_required() {
    use std::os::unix::process::CommandExt;

    use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};

    let mut host = Host::new();
    host.configure("[mods.strict]\nsandbox = \"required\"");
    let hidden = [(nix::libc::SYS_landlock_create_ruleset, Vec::new())].into();
    let absent = SeccompAction::Errno(nix::libc::ENOSYS as u32);
    let filter =
        SeccompFilter::new(hidden, SeccompAction::Allow, absent, std::env::consts::ARCH.try_into().unwrap());
    let filter = BpfProgram::try_from(filter.unwrap()).unwrap();
    let mut serve = host.command("modhost");
    serve.arg("--root").arg(&host.root).args(["serve", "--listen", "127.0.0.1:0"]);
    // SAFETY: applying a filter that is already built makes two system calls, and allocates nothing.
    unsafe {
        serve.pre_exec(move || {
            seccompiler::apply_filter(&filter).map_err(|_| std::io::ErrorKind::Other.into())
        })
    };
    host.adopt(Running::spawn(&mut serve));

    let gap = "read and write every file";
    assert_has(&host.run(Package::unruly()).stderr, &[gap]);
    assert_has(&host.cli(&["show", "m"]).stdout, &["Not prevented", gap]);
    assert_has(&host.cli(&["doctor"]).stdout, &[gap]);
    assert_reach(&host, "m", &[("read", file(&host, "outside"))], &[("socket", Value::Null)]);
    assert_has(&host.refused_to_run(Package::unruly().id("strict")), &["\"required\"", gap]);
    assert_eq!(host.journal("strict"), [""; 0]);
}

/// As pyenv, nvm and their like lay one out: a shim on `PATH`, and the real thing beside it.
#[test]
fn an_interpreter_in_the_home_folder_works_and_opens_only_its_installation() {
    let mut host = Host::new();
    let (home, neighbour) = (host.outside("home"), file(&host, "home/diary"));
    let (shims, versions) = (home.join(".langenv/shims"), home.join(".langenv/versions/1/bin"));
    [&shims, &versions].iter().for_each(|folder| fs::create_dir_all(folder).unwrap());
    fs::copy(binary("unruly"), versions.join("lang")).unwrap();
    fs::write(shims.join("lang"), format!("#!/usr/bin/env sh\nexec {}/lang\n", versions.display())).unwrap();
    fs::set_permissions(shims.join("lang"), fs::Permissions::from_mode(0o755)).unwrap();
    host.set_env("HOME", home.to_str().unwrap());
    host.set_env("PATH", &format!("{}:/usr/bin:/bin", shims.display()));
    host.start();
    host.run(Package::bare().with("command", json!(["lang"])));
    host.run(Package::unruly().id("script").file("server", "#!/usr/bin/env lang\n", 0o755));
    for id in ["m", "script"] {
        assert_reach(
            &host,
            id,
            &[("list", json!(versions))],
            &[("read", neighbour.clone()), ("write", json!(shims.join("new")))],
        );
    }
}

#[test]
#[ignore = "needs python3, which tests/run installs"]
fn a_python_virtual_environment_works() {
    let host = Host::started();
    let venv = host.outside("venv");
    assert!(
        Command::new("python3").args(["-m", "venv", "--without-pip"]).arg(&venv).status().unwrap().success()
    );
    let packages =
        fs::read_dir(venv.join("lib")).unwrap().next().unwrap().unwrap().path().join("site-packages");
    fs::write(packages.join("only_here.py"), "").unwrap();
    let script = "import os, shutil, only_here; shutil.copy2('mod.json', os.environ['TMPDIR']); os.execv('./server', ['server'])";
    host.run(
        Package::unruly()
            .with("server", Value::Null)
            .with("command", json!([venv.join("bin/python"), "-c", script])),
    );
    assert_eq!(host.get("m/whoami").status, 200);
}

#[test]
fn nothing_that_a_mod_controls_widens_its_grants() {
    let host = Host::started();
    let private = file(&host, "project/.env");
    ["project/lib", "shared"].iter().for_each(|folder| fs::create_dir(host.outside(folder)).unwrap());
    symlink(host.outside("project"), host.outside("shared/link")).unwrap();
    let link = [host.outside("shared/link")];
    let package = Package::unruly()
        .with("permissions", json!({"write": [host.outside("shared"), link[0]], "read": link}))
        .with("server", "bin/run")
        .file("bin/run", fs::read(binary("unruly")).unwrap(), 0o755)
        .file("lib/empty", "", 0o644)
        .file("pyvenv.cfg", format!("home = {}/bin", host.outside("project").display()), 0o644);
    host.run(package);
    assert_reach(
        &host,
        "m",
        &[("list", json!(host.outside("shared")))],
        &[("read", private.clone()), ("write", private.clone())],
    );

    let path = private.as_str().unwrap();
    fs::set_permissions(path, fs::Permissions::from_mode(0o4700)).unwrap();
    assert_reach(&host, "m", &[("chown", private.clone())], &[]);
    assert_eq!(fs::metadata(path).unwrap().permissions().mode() & 0o7777, 0o4700);
}
