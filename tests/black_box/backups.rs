//! `backup` and `restore`: what comes back.

mod live;
mod refusals;

use std::{
    collections::BTreeMap,
    fs,
    io::Read,
    os::unix::fs::{PermissionsExt, symlink},
    path::{Path, PathBuf},
};

use crate::harness::*;

const SKILL: &str = "---\ndescription: Reviews.\n---\nRead it.\n";

/// Returns the file's path.
fn back_up(host: &Host) -> String {
    let file = host.outside("backup.tar.gz").display().to_string();
    host.cli(&["backup", &file]);
    file
}

fn put(path: PathBuf, contents: impl AsRef<[u8]>) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, contents).unwrap();
}

fn copy_key(from: &Host, to: &Host) {
    put(to.root.join("master.key"), fs::read(from.root.join("master.key")).unwrap());
}

/// Each path below a folder, with its mode and its contents or its target.
fn tree(top: &Path) -> BTreeMap<PathBuf, (u32, Vec<u8>)> {
    let (mut found, mut folders) = (BTreeMap::new(), vec![top.to_path_buf()]);
    while let Some(folder) = folders.pop() {
        for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
            let metadata = path.symlink_metadata().unwrap();
            let contents = match fs::read_link(&path) {
                Ok(target) => target.into_os_string().into_encoded_bytes(),
                Err(_) if metadata.is_file() => fs::read(&path).unwrap(),
                Err(_) => Vec::new(),
            };
            found.insert(path.strip_prefix(top).unwrap().into(), (metadata.permissions().mode(), contents));
            folders.extend(metadata.is_dir().then_some(path));
        }
    }
    found
}

fn unpacked(file: &str) -> Vec<u8> {
    let mut bytes = Vec::new();
    flate2::read::GzDecoder::new(fs::File::open(file).unwrap()).read_to_end(&mut bytes).unwrap();
    bytes
}

/// A root with no host, and with one mod that has a setting, a secret and a file.
fn small_root() -> Host {
    let host = Host::new();
    host.install(Package::bare());
    host.cli(&["settings", "set", "m", "size", "3"]);
    host.set_secret("m", "token", "hunter2-hunter2");
    put(host.data("m").join("notes"), "milk");
    host
}

#[track_caller]
fn assert_is_small_root(host: &Host) {
    assert_eq!(host.cli_json(&["settings", "get", "m", "size"]), 3);
    assert_eq!(fs::read_to_string(host.data("m").join("notes")).unwrap(), "milk");
}

/// Serving, with two releases at two data versions, and something in most tables.
fn furnish(host: &Host) {
    let release = |n: u32| Package::unruly().release(n).with("dataVersion", n).services(&["scheduler"]);
    host.run(release(1));
    put(host.data("m").join("format"), "1");
    host.install(release(2));
    host.cli(&["settings", "set", "m", "big", r#"{"n": 12345678901234567890, "text": "漢\u0000"}"#]);
    host.set_secret("m", "token", "hunter2-hunter2");
    host.agent("ada", &["m"]);
    host.served(
        "m",
        "scheduler.set",
        json!({"id": "later", "agentId": "ada", "prompt": "Hi", "at": "2999-01-01T00:00:00Z"}),
    );
    let messages =
        Vec::from_iter((0..120).map(|n| json!({"role": "user", "content": format!("{n:>20000}")})));
    host.v1("POST", "conversations/ada/one", json!({"messages": messages})).json();
    host.cli(&["operator", "--name", "Grace"]);
    put(host.root.join("workspace/global/skills/review/SKILL.md"), SKILL);
}

#[track_caller]
fn assert_serves_as(restored: &Host, original: &Host) {
    assert_eq!(restored.label("m"), "2");
    for path in
        ["mods/m/settings", "mods/m/secrets", "agents", "jobs", "operator", "conversations/ada/one?limit=100"]
    {
        let [restored, original] = [restored, original].map(|host| host.v1("GET", path, Value::Null).json());
        assert_eq!(restored, original, "{path}");
    }
    assert_eq!(restored.served("m", "secrets.get", json!({"key": "token"})), "hunter2-hunter2");
    assert_has(&restored.cli(&["skills", "list"]).stdout, &["review"]);
    restored.cli(&["rollback", "m", "--restore-data"]);
    assert_eq!(restored.label("m"), "1");
    assert_eq!(fs::read_to_string(restored.data("m").join("format")).unwrap(), "1");
}

fn add_drop_in(host: &Host) {
    Package::bare().id("dropped").write_in(&host.root.join("mods"));
    host.cli(&["reload"]);
}

#[test]
fn a_serving_host_is_backed_up_from_afar_and_comes_back_whole() {
    let config = "# Ours.\n[mods.m]\nmemoryMb = 900\n";
    let original = Host::configured(config);
    furnish(&original);
    add_drop_in(&original);
    let (mut restored, file) = (Host::new(), original.outside("backup.tar.gz").display().to_string());
    restored.set_env("MODHOST_TOKEN", &original.token);
    let done = restored.cli(&["backup", &file, "--host", &original.url, "--json"]);
    assert_has(&done.stderr, &["The master key is not in the backup", "master.key"]);
    assert_eq!(serde_json::from_str::<Value>(&done.stdout).unwrap()["mods"], json!(["dropped", "m"]));
    assert_eq!(fs::metadata(&file).unwrap().permissions().mode() & 0o777, 0o600);
    assert_has(&original.cli(&["audit", "--action", "backup"]).stdout, &["backup", "ok"]);

    copy_key(&original, &restored);
    assert_eq!(restored.cli_json(&["restore", &file])["warnings"], json!([]));
    for folder in ["releases", "snapshots", "mods/dropped", "mods/mod-data/m"] {
        assert!(tree(&restored.root.join(folder)) == tree(&original.root.join(folder)), "{folder}");
    }
    assert_eq!(fs::read_to_string(restored.root.join("modhost.toml")).unwrap(), config);
    restored.start();
    let dropped = restored.status("dropped");
    assert_eq!(dropped["state"], "disabled");
    assert_eq!(dropped["source"]["location"], json!(restored.root.join("mods/dropped")));
    assert_serves_as(&restored, &original);
}

#[test]
#[ignore = "needs PostgreSQL, which tests/run starts"]
fn a_root_moves_from_sqlite_to_a_fleet_and_back() {
    let original = Host::started();
    furnish(&original);
    add_drop_in(&original);
    let (file, mut first, mut second) = (back_up(&original), Host::new(), Host::new());
    first.use_postgres();
    second.env.clone_from(&first.env);
    second.start();
    assert_has(&first.refused(&["restore", &file]), &["a host is running on this database"]);
    second.stop();
    assert_has(&first.cli(&["restore", &file]).stderr, &["no drop-ins", "dropped"]);
    assert_eq!(first.names_in("mods"), ["mod-data"]);
    assert_has(&second.refused(&["restore", &file]), &["store is not empty", "new database"]);

    // This root has none of the releases, so they come from the database, and the data comes from the other host.
    copy_key(&original, &first);
    first.start();
    copy_key(&original, &second);
    let mut back = Host::new();
    back.cli(&["restore", &back_up(&second)]);
    assert!(tree(&back.root.join("releases/m")) == tree(&original.root.join("releases/m")));
    copy_key(&original, &back);
    back.start();
    assert_eq!(back.served("m", "secrets.get", json!({"key": "token"})), "hunter2-hunter2");

    assert!(!tree(&original.data("m")).is_empty());
    assert!(
        tree(&original.data("m")).keys().all(|path| back.data("m").join(path).symlink_metadata().is_ok())
    );
    assert_eq!(first.status("dropped")["state"], "disabled");
    assert_serves_as(&first, &original);
}

#[test]
#[ignore = "needs PostgreSQL, which tests/run starts"]
fn a_backup_does_not_lead_back_to_its_database_or_replace_a_roots_own_configuration() {
    let mut original = Host::new();
    original.use_postgres();
    let url =
        original.env.remove("MODHOST_DATABASE_URL").unwrap().replace("postgres@", "postgres:swordfish@");
    original.configure(format!(
        "database_url = {url:?}\nmaster_key_source = 'file'\n# database_url = {url:?}\nlog_level = 'warn'\n"
    ));
    original.install(Package::bare());
    let file = back_up(&original);
    assert!(!String::from_utf8_lossy(&unpacked(&file)).contains("swordfish"));
    let (plain, configured) = (Host::new(), Host::new());
    let read = |host: &Host, name| fs::read_to_string(host.root.join(name)).unwrap();
    plain.cli(&["restore", &file]);
    assert_eq!(read(&plain, "modhost.toml"), "log_level = 'warn'\n");
    plain.cli(&["uninstall", "m"]);
    original.cli(&["show", "m"]);
    configured.configure("sandbox = 'off'\n");
    assert_has(&configured.cli(&["restore", &file]).stderr, &["keeps its own", "modhost.toml.restored"]);
    assert_eq!(read(&configured, "modhost.toml"), "sandbox = 'off'\n");
    assert_eq!(read(&configured, "modhost.toml.restored"), "log_level = 'warn'\n");
}

#[test]
fn the_key_stays_out_and_can_be_put_in_place_afterwards() {
    let original = small_root();
    let file = back_up(&original);
    let contents = String::from_utf8_lossy(&unpacked(&file)).into_owned();
    for name in ["master.key", "operator.token"] {
        assert!(!contents.contains(fs::read_to_string(original.root.join(name)).unwrap().trim()), "{name}");
    }
    assert!(!contents.contains("hunter2"));
    let (fresh, mut used) = (Host::new(), Host::new());
    assert_has(
        &fresh.cli(&["restore", &file]).stderr,
        &["is missing", "copy the original root's master.key"],
    );
    assert!(!fresh.root.join("master.key").exists());
    // A root that was only started has a key and a store of its own, and still counts as empty.
    used.start();
    used.stop();
    let done = used.cli(&["restore", &file, "--json"]);
    assert_has(&(done.stdout + &done.stderr), &["is the wrong one", r#""needsMasterKey":true"#]);
    assert_has(&used.refused_to_serve(), &["is the wrong one"]);
    copy_key(&original, &used);
    used.start();
    assert_is_small_root(&used);
}

#[test]
fn odd_files_come_back_as_they_were_and_no_link_is_followed() {
    use std::{ffi::OsStr, os::unix::ffi::OsStrExt};

    let (original, restored) = (small_root(), Host::new());
    let (data, elsewhere) = (original.data("m"), original.outside("elsewhere"));
    put(elsewhere.join("SKILL.md"), "not the mod's to read");
    put(data.join("long/".repeat(60)).join(OsStr::from_bytes(b"\xff\n")), vec![7; 3 << 20]);
    put(data.join("closed/run.sh"), "#!/bin/sh");
    put(data.join("broken.db"), b"SQLite format 3\0 and then nonsense");
    fs::create_dir(data.join("empty")).unwrap();
    for (path, mode) in [("closed/run.sh", 0o751), ("closed", 0o550)] {
        fs::set_permissions(data.join(path), fs::Permissions::from_mode(mode)).unwrap();
    }
    let long = "x/".repeat(80);
    for (name, target) in [("out", elsewhere.to_str().unwrap()), ("untidy", "./a//b/."), ("far", &long)] {
        symlink(target, data.join(name)).unwrap();
    }
    let expected = tree(&data);
    symlink(elsewhere.join("SKILL.md"), data.join("broken.db-wal")).unwrap();
    for pipe in ["pipe", "broken.db-shm"] {
        nix::unistd::mkfifo(&data.join(pipe), nix::sys::stat::Mode::S_IRWXU).unwrap();
    }
    fs::create_dir_all(original.root.join("workspace/global/skills")).unwrap();
    symlink(&elsewhere, original.root.join("workspace/global/skills/linked")).unwrap();

    let file = back_up(&original);
    assert!(!String::from_utf8_lossy(&unpacked(&file)).contains("not the mod's to read"));
    assert_has(&restored.cli(&["restore", &file]).stderr, &["skills/linked is kept as a link"]);
    assert!(tree(&restored.data("m")) == expected);
}
