//! A disk that is really full: a small tmpfs, in a mount namespace of the test's own.

use std::{fs, io::Write, path::PathBuf, process::Command};

use nix::sys::signal::Signal;

use crate::{harness::*, store_upgrade::earlier_version};

const FULL: [&str; 2] = ["is full", "free some disk space"];

/// A root on a small disk.
struct SmallDisk {
    host: Host,
    /// Keeps the namespace alive.
    holder: Running,
}

impl SmallDisk {
    /// It is too small for a reserve.
    fn new() -> Self {
        Self::of_mib(4)
    }

    fn of_mib(size: u32) -> Self {
        let host = Host::new();
        let script = format!(r#"mount -t tmpfs -o size={size}m small "$0" && echo mounted && exec cat"#);
        fs::create_dir(host.outside("disk")).unwrap();
        let mut holder = Running::spawn(
            Command::new("unshare").args(["-rm", "sh", "-c", &script]).arg(host.outside("disk")),
        );
        holder.until_it_says("mounted", 1);
        Self { host, holder }
    }

    /// As the commands see it.
    fn path(&self, name: &str) -> String {
        self.host.outside("disk").join(name).display().to_string()
    }

    /// As the test sees it.
    fn reach(&self, name: &str) -> PathBuf {
        format!("/proc/{}/root{}", self.holder.pid(), self.path(name)).into()
    }

    fn command(&self, arguments: &[&str]) -> Command {
        let mut command = self.host.command_at("nsenter");
        command.args([
            "--user",
            "--mount",
            "--preserve-credentials",
            "--target",
            &self.holder.pid().to_string(),
        ]);
        command.arg(binary("modhost")).args(["--root", &self.path("root")]).args(arguments);
        command
    }

    #[track_caller]
    fn cli(&self, arguments: &[&str]) -> String {
        let done = Done::of(&mut self.command(arguments), b"a-test-secret");
        assert_eq!(done.code, Some(0), "{arguments:?}: {done:?}");
        done.stdout
    }

    #[track_caller]
    fn assert_too_full_for(&self, arguments: &[&str]) {
        let done = Done::of(&mut self.command(arguments), b"another-test-secret");
        assert_eq!(done.code, Some(1), "{arguments:?}: {done:?}");
        assert_has(&done.stderr, &FULL);
    }

    fn fill_but_for(&self, room: u64) {
        let mut filler = fs::File::create(self.reach("filler")).unwrap();
        assert_eq!(filler.write_all(&vec![1; 5 << 20]).unwrap_err().kind(), std::io::ErrorKind::StorageFull);
        filler.set_len(filler.metadata().unwrap().len() - room).unwrap();
    }

    fn make_room(&self) {
        fs::remove_file(self.reach("filler")).unwrap();
    }
}

#[test]
#[ignore = "needs unshare and nsenter, and a kernel that lets them make a user namespace"]
fn a_serving_host_refuses_changes_loses_nothing_and_goes_on_once_there_is_room() {
    let disk = SmallDisk::new();
    let [first, second] = [1, 2].map(|n| disk.host.write(Package::bare().release(n)));
    let (earlier, rescued) = (disk.path("earlier"), disk.host.outside("rescued").display().to_string());
    let serving = Running::spawn(&mut disk.command(&["serve", "--listen", "127.0.0.1:0"]));
    until("it listens", || disk.reach("root/host.json").exists());
    disk.cli(&["install", &first, "--enable"]);
    disk.cli(&["settings", "set", "m", "size", "1"]);
    disk.cli(&["backup", &earlier]);
    let (before, large) = (fs::read(disk.reach("earlier")).unwrap(), "2".repeat(50_000) + "x");
    let changes: [&[&str]; 4] = [
        &["install", &second],
        &["settings", "set", "m", "size", &large],
        &["secrets", "set", "m", "token"],
        &["backup", &earlier],
    ];

    disk.fill_but_for(0);
    changes.iter().for_each(|change| disk.assert_too_full_for(change));
    assert_eq!(fs::read(disk.reach("earlier")).unwrap(), before);
    assert_has(&disk.cli(&["list"]), &["1.0.0"]);
    disk.cli(&["backup", &rescued]);
    disk.host.cli(&["restore", &rescued]);
    assert_eq!(disk.host.cli_json(&["settings", "get", "m", "size"]), 1);

    disk.make_room();
    changes.iter().for_each(|change| _ = disk.cli(change));
    drop(serving);
    assert_has(&disk.cli(&["list"]), &["2.0.0"]);
    assert_has(&disk.cli(&["settings", "get", "m", "size"]), &[&large]);
}

#[test]
#[ignore = "needs unshare and nsenter, and a kernel that lets them make a user namespace"]
fn a_restore_that_runs_out_of_room_at_any_step_can_be_run_again() {
    let disk = SmallDisk::new();
    let (original, file) = (&disk.host, disk.host.outside("backup").display().to_string());
    original.install(Package::bare().file("large", vec![7; 600_000], 0o644));
    original.cli(&["settings", "set", "m", "text", &"x".repeat(100_000)]);
    original.cli(&["backup", &file]);
    let restored = (0..).map(|steps| steps * 200 * 1024).find(|room| {
        disk.fill_but_for(*room);
        let done = Done::of(&mut disk.command(&["restore", &file]), b"");
        disk.make_room();
        assert_has(&done.stderr, if done.code == Some(0) { &["Restored 1 mod"] } else { &FULL });
        done.code == Some(0)
    });
    assert!(restored > Some(600_000));
    assert_eq!(disk.cli(&["settings", "get", "m", "text"]).matches('x').count(), 100_000);
}

#[test]
#[ignore = "needs unshare and nsenter, and a kernel that lets them make a user namespace"]
fn a_migration_that_runs_out_of_room_at_any_step_leaves_the_earlier_store_as_it_is() {
    let disk = SmallDisk::new();
    let (store, before) =
        (disk.reach("root/modhost.db"), fs::read(earlier_version().join("root/modhost.db")).unwrap());
    fs::create_dir(disk.reach("root")).unwrap();
    fs::write(&store, &before).unwrap();
    let migrated = (1..).map(|steps| steps * 150 * 1024).find(|room| {
        disk.fill_but_for(*room);
        let done = Done::of(&mut disk.command(&["operator", "--name", "Ada"]), b"");
        disk.make_room();
        if done.code != Some(0) {
            assert_has(&done.stderr, &FULL);
        }
        let is_migrated = done.stderr.contains("the store is migrated");
        let copies = fs::read_dir(disk.reach("root/store-copies")).map_or(0, Iterator::count);
        assert_eq!(copies, usize::from(is_migrated), "{}", done.stderr);
        assert!(is_migrated || fs::read(&store).unwrap() == before, "{}", done.stderr);
        is_migrated
    });
    assert!(migrated > Some(before.len() as u64));
}

#[test]
#[ignore = "needs unshare and nsenter, and a kernel that lets them make a user namespace"]
fn a_mod_that_keeps_the_disk_full_leaves_room_to_start_the_host_and_to_purge_it() {
    let disk = SmallDisk::of_mib(64);
    let serve = || {
        let mut serving = Running::spawn(&mut disk.command(&["serve", "--listen", "127.0.0.1:0"]));
        serving.until_it_says("listening", 1);
        serving
    };
    let until_full = || {
        until("the disk is full", || {
            nix::sys::statvfs::statvfs(&disk.reach("root")).unwrap().blocks_available() == 0
        })
    };
    let mut serving = serve();
    disk.cli(&["install", &disk.host.write(Package::unruly().option("fault", "fills-disk")), "--enable"]);
    until_full();
    serving.end_with(Signal::SIGKILL);
    let mut serving = serve();
    serving.until_it_says("is ready", 1);
    until_full();
    disk.cli(&["uninstall", "m", "--purge"]);
    assert!(!disk.reach("root/mods/mod-data/m").exists());
}
