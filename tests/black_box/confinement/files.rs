//! Files, and the interpreters that a mod needs.

use std::{
    fs,
    os::unix::fs::{PermissionsExt, symlink},
    process::Command,
};

use super::{assert_reach, file};
use crate::harness::*;

/// The ways to change a file, other than to remove it.
const CHANGES: [&str; 6] = ["write", "truncate", "open-truncating", "touch", "chmod", "fchmod"];

#[test]
fn a_mod_has_its_own_folders_and_nothing_else_of_the_root() {
    Machine::each(own_folders_and_nothing_else);
}

fn own_folders_and_nothing_else(host: Host) {
    host.run(Package::unruly());
    host.run(Package::unruly().id("other"));
    let in_root = |path: &str| json!(host.root.join(path));
    let temporary = |id: &str| {
        json!(format!("{}/file", host.get(&format!("{id}/env")).json()["TMPDIR"].as_str().unwrap()))
    };
    let (own, outside) = (in_root("mods/mod-data/m/own"), file(&host, "folder/outside"));
    symlink(host.root.join("master.key"), host.data("m").join("link")).unwrap();
    let allowed = [
        ("write", own.clone()),
        ("truncate", own.clone()),
        ("touch", own.clone()),
        ("move", own.clone()),
        ("link", own.clone()),
        ("chmod", own.clone()),
        ("fchmod", own),
        ("watch", in_root("mods/mod-data/m")),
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
    for path in [json!("mod.json"), in_root("modhost.db"), in_root("mods/mod-data/m/link"), outside.clone()] {
        refused.extend(CHANGES.map(|act| (act, path.clone())));
    }
    refused.extend([("link", json!("mod.json")), ("set-user-id", in_root("mods/mod-data/m/program"))]);
    refused.extend([
        ("read", json!("/etc/shadow")),
        ("list", in_root("logs")),
        ("watch", in_root("logs")),
        ("link", in_root("master.key")),
        ("write", temporary("other")),
        ("list", json!(host.outside("folder"))),
    ]);
    refused.extend(["read", "write", "remove"].map(|act| (act, outside.clone())));
    assert_reach(&host, "m", &allowed, &refused);
    assert_eq!(fs::metadata(host.data("m").join("own")).unwrap().permissions().mode() & 0o777, 0o640);
}

#[test]
fn permissions_open_just_what_they_name_and_never_the_root() {
    Machine::each(just_what_they_name);
}

fn just_what_they_name(host: Host) {
    let (readable, writable, other) = (file(&host, "r/file"), file(&host, "w/file"), file(&host, "other"));
    host.run(
        Package::unruly().with("permissions", json!({"read": [readable], "write": [host.outside("w")]})),
    );
    let allowed = [
        ("read", readable.clone()),
        ("read", writable.clone()),
        ("chmod", writable.clone()),
        ("touch", writable.clone()),
        ("remove", writable),
    ];
    assert_reach(
        &host,
        "m",
        &allowed,
        &[&CHANGES.map(|act| (act, readable.clone()))[..], &[("read", other.clone())]].concat(),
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
fn with_namespaces_other_paths_are_hidden_and_shared_memory_is_its_own() {
    let host = Host::running(Package::unruly());
    host.run(Package::unruly().id("other").with("permissions", json!({"write": ["/dev/ptmx", "/dev/pts"]})));
    if host.hides_paths("m") {
        let shared = json!(format!("/dev/shm/modhost-test-{}", fastrand::u64(..)));
        let hidden = [host.root.join("operator.token"), host.data("other")].map(|path| ("stat", json!(path)));
        assert_reach(&host, "m", &[("write", shared.clone()), ("list", json!("/proc"))], &hidden);
        assert_reach(&host, "other", &[("open", json!("/dev/ptmx"))], &[("read", shared.clone())]);
        assert!(!fs::exists(shared.as_str().unwrap()).unwrap());
    }
}

#[test]
#[ignore = "needs user namespaces, and ip, which tests/run installs"]
fn under_etc_only_what_everyone_may_read() {
    let set_up = "mount -t tmpfs -o mode=755 none /etc/opt; cd /etc/opt; mkdir -m 700 shut; \
        touch open shut/open; chmod 644 open shut/open; cd $OLDPWD";
    if !in_own_namespaces(set_up) {
        return;
    }
    let read = |path: &str| ("read", json!(format!("/etc/opt/{path}")));
    Machine::each(|host| {
        host.run(Package::unruly());
        let key = format!("key-{}", fastrand::u64(..));
        let path = format!("/etc/opt/{key}");
        fs::write(&path, "").unwrap();
        fs::set_permissions(&path, fs::Permissions::from_mode(0o640)).unwrap();
        host.run(Package::unruly().id("later"));
        for id in ["m", "later"] {
            assert_reach(
                &host,
                id,
                &[read("open"), ("read", json!("/etc/hosts"))],
                &[read(&key), read("shut/open")],
            );
        }
        host.run(Package::unruly().id("given").with("permissions", json!({"read": [path]})));
        assert_reach(&host, "given", &[read(&key)], &[]);
    });
}

#[test]
fn a_cache_is_in_no_backup_and_goes_with_a_purge() {
    let host = Host::running(Package::unruly());
    let download = format!("{}/download", host.get("m/env").json()["XDG_CACHE_HOME"].as_str().unwrap());
    assert_reach(&host, "m", &[("write", json!(download))], &[]);
    host.cli(&["restart", "m"]);
    assert_reach(&host, "m", &[("read", json!(download))], &[]);
    let backup = host.outside("backup.tar.gz");
    host.cli(&["backup", backup.to_str().unwrap()]);
    let names =
        String::from_utf8(Command::new("tar").arg("tf").arg(backup).output().unwrap().stdout).unwrap();
    assert!(names.contains("journal") && !names.contains("download"), "{names}");
    host.cli(&["uninstall", "m", "--purge"]);
    assert_eq!(host.names_in("cache"), [""; 0]);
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
