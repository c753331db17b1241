//! What `backup` and `restore` refuse, and that a refusal or a kill costs nothing.

use flate2::{Compression, write::GzEncoder};
use nix::sys::signal::Signal;
use tar::{EntryType, Header};

use super::*;

type Entries = Vec<(Header, PathBuf, Vec<u8>)>;

/// A copy of a backup with other entries, and a checksum that fits them.
fn altered(file: &str, alter: impl FnOnce(&mut Entries)) -> Vec<u8> {
    let (bytes, mut entries) = (unpacked(file), Entries::new());
    for entry in tar::Archive::new(bytes.as_slice()).entries().unwrap() {
        let (mut entry, mut contents) = (entry.unwrap(), Vec::new());
        entry.read_to_end(&mut contents).unwrap();
        entries.push((entry.header().clone(), entry.path().unwrap().into(), contents));
    }
    alter(&mut entries);
    let mut archive = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::fast()));
    for (mut header, path, contents) in entries {
        header.set_size(contents.len() as u64);
        if path.as_os_str().is_empty() {
            header.set_cksum();
            archive.append(&header, contents.as_slice()).unwrap();
        } else {
            archive.append_data(&mut header, path, contents.as_slice()).unwrap();
        }
    }
    archive.into_inner().unwrap().finish().unwrap()
}

/// Adds entries before the end, under names that `tar` would refuse to write. A link leads to the root.
fn with_entries(file: &str, added: &[(&str, EntryType)]) -> Vec<u8> {
    altered(file, |entries| {
        for (name, kind) in added {
            let mut header = entries[0].0.clone();
            header.as_old_mut().name.fill(0);
            header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
            header.set_entry_type(*kind);
            header.set_link_name("..").unwrap();
            entries.insert(entries.len() - 1, (header, PathBuf::new(), Vec::new()));
        }
    })
}

fn with_header(file: &str, field: &str) -> Vec<u8> {
    altered(file, |entries| {
        let mut header: Value = serde_json::from_slice(&entries[0].2).unwrap();
        header[field] = json!(header[field].as_u64().unwrap() + 1);
        entries[0].2 = header.to_string().into();
    })
}

#[test]
fn a_damaged_foreign_or_newer_file_is_refused_before_a_root_is_made() {
    let (original, target) = (small_root(), Host::new());
    let (file, bad) = (back_up(&original), target.outside("bad"));
    let whole = fs::read(&file).unwrap();
    let flipped = |at: usize| [&whole[..at], &[!whole[at]], &whole[at + 1..]].concat();
    let through_a_link =
        [("root/mods/up", EntryType::Symlink), ("root/mods/up/master.key", EntryType::Regular)];
    for (contents, cause) in [
        (Vec::new(), "is not a modhost backup"),
        (fs::read(original.root.join("modhost.db")).unwrap(), "is not a modhost backup"),
        (whole[..whole.len() * 3 / 4].to_vec(), "damaged or cut short"),
        (whole[..whole.len() - 1].to_vec(), "damaged or cut short"),
        (flipped(whole.len() * 3 / 4), "damaged or cut short"),
        (flipped(whole.len() - 6), "damaged or cut short"),
        (altered(&file, |entries| drop(entries.pop())), "it has no end"),
        (with_entries(&file, &[("root/mods/../../escaped", EntryType::Regular)]), "it has the entry"),
        (with_entries(&file, &[("root/master.key", EntryType::Regular)]), "it has the entry"),
        (with_entries(&file, &[("root/mods/hard", EntryType::Link)]), "it has the entry"),
        (with_entries(&file, &through_a_link), "it has the entry"),
        (with_header(&file, "format"), "newer modhost"),
        (with_header(&file, "migrations"), "newer modhost"),
    ] {
        fs::write(&bad, contents).unwrap();
        assert_has(&target.refused(&["restore", bad.to_str().unwrap()]), &[cause, "hint:"]);
        assert!(!target.root.exists(), "{cause}");
    }
}

#[test]
fn a_root_in_use_is_not_restored_into_and_a_backup_replaces_none_of_its_files() {
    let (mut original, other) = (small_root(), Host::new());
    let file = back_up(&original);
    assert_has(&original.refused(&["restore", &file]), &["root is not empty", "--root"]);
    for own in ["modhost.db", "master.key", "mods/mod-data/m/backup"] {
        let path = original.root.join(own).display().to_string();
        assert_has(&original.refused(&["backup", &path]), &["the host's own files"]);
    }
    assert_has(&original.refused(&["backup", original.root.to_str().unwrap()]), &["is a folder"]);
    assert_has(&other.refused(&["backup", &file]), &["there is no root"]);
    other.cli(&["agents", "add", "ada"]);
    assert_has(&other.refused(&["restore", &file]), &["store is not empty"]);
    original.start();
    assert_has(&original.refused(&["restore", &file]), &["a host is running"]);
    assert_is_small_root(&original);
}

#[test]
fn a_restore_that_fails_or_is_killed_can_be_run_again() {
    let (original, target) = (small_root(), Host::new());
    (0..400).for_each(|n| put(original.data("m").join(format!("z/{n}")), "x"));
    let (file, unfit) = (back_up(&original), target.outside("unfit"));
    let late_rows = |entries: &mut Entries| {
        let rows = (entries[0].0.clone(), "tables/agents/1.jsonl".into(), b"{\"no\": 1}\n".to_vec());
        entries.insert(entries.len() - 1, rows);
    };
    fs::write(&unfit, altered(&file, late_rows)).unwrap();
    assert_has(&target.refused(&["restore", unfit.to_str().unwrap()]), &["do not fit", "run again"]);
    assert!(!target.root.join("mods").exists());

    let marker = "restore.unfinished";
    let target = until_some("a restore is killed halfway", || {
        let target = Host::new();
        let mut restoring = target.spawn(&["restore", &file]);
        until("it has begun", || target.data("m").exists() || restoring.has_ended());
        drop(restoring);
        target.root.join(marker).exists().then_some(target)
    });
    assert_has(&target.refused_to_serve(), &["cut short", "modhost restore"]);
    target.cli(&["restore", &file]);
    // As a kill between the store's commit and the marker's removal leaves it.
    fs::write(target.root.join(marker), "").unwrap();
    target.cli(&["restore", &file]);
    assert_is_small_root(&target);
    assert!(tree(&target.data("m")) == tree(&original.data("m")));
}

#[test]
fn a_backup_that_fails_or_is_interrupted_leaves_the_one_before() {
    let mut host = small_root();
    let file = back_up(&host);
    let (before, names) = (fs::read(&file).unwrap(), host.names_in(".."));
    host.start();
    // The host finds this only once its answer has begun.
    fs::create_dir(host.root.join("modhost.toml")).unwrap();
    assert_has(&host.refused(&["backup", &file]), &["the backup failed", "modhost.toml"]);
    assert!(host.try_send("GET", "/api/v1/backup", &[("authorization", &host.bearer())], b"").is_err());

    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let mut waiting =
        host.spawn(&["backup", &file, "--host", &format!("http://{}", silent.local_addr().unwrap())]);
    let _connection = silent.accept().unwrap();
    assert_eq!(waiting.end_with(Signal::SIGTERM).code(), Some(1));
    assert_eq!((fs::read(&file).unwrap(), host.names_in("..")), (before, names));
}

#[test]
#[ignore = "needs python3, which tests/run installs"]
fn a_store_from_a_newer_version_keeps_every_byte() {
    let (host, database) = (Host::new(), "modhost.db");
    host.cli(&["agents", "add", "ada"]);
    let file = back_up(&host);
    let migrate = "import sqlite3; db = sqlite3.connect('modhost.db'); db.execute(\"INSERT INTO modhost_migrations \
        (version, description, success, checksum, execution_time) VALUES (999, 'later', 1, x'00', 0)\"); db.commit(); db.close()";
    assert!(
        host.command_at("python3").args(["-c", migrate]).current_dir(&host.root).status().unwrap().success()
    );
    let before = [host.root.join(database), file.clone().into()].map(|path| fs::read(path).unwrap());
    for said in [host.refused_to_serve(), host.refused(&["backup", &file]), host.refused(&["restore", &file])]
    {
        assert_has(&said, &["newer modhost", "untouched"]);
    }
    assert!(before == [host.root.join(database), file.into()].map(|path| fs::read(path).unwrap()));
    assert_eq!(fs::metadata(host.root.join("modhost.db-wal")).map_or(0, |log| log.len()), 0);
}

#[test]
fn a_slip_in_a_folders_name_or_a_missing_disk_costs_no_file() {
    let (original, project) = (small_root(), Host::new());
    let file = back_up(&original);
    let good = fs::read(&file).unwrap();
    put(project.root.join("staging/draft.txt"), "mine");
    assert_has(&project.refused(&["restore", &file]), &["not empty", "draft.txt"]);
    assert_has(&project.refused(&["backup", &file]), &["there is no root"]);
    assert_eq!([project.names_in(""), project.names_in("staging")], [["staging"], ["draft.txt"]]);

    symlink(original.outside("unmounted"), original.root.join("workspace")).unwrap();
    assert_has(&original.refused(&["backup", &file]), &["workspace is a link that leads nowhere"]);
    assert!(fs::read(&file).unwrap() == good);
}
