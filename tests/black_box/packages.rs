//! Folders as packages.

use std::{fs, os::unix::fs::symlink, path::Path};

use crate::harness::*;

#[test]
fn every_fault_of_a_manifest_is_reported_and_nothing_is_installed() {
    let host = Host::new();
    let manifest = "{\n  \"id\": \"Bad_Id\",\n  \"name\": \" \",\n  \"server\": \"bin/absent\",\n  \"ui\": {\"control\": \"../x.js\"},\n  \
        \"settings\": {\"size\": {\"type\": \"integer\", \"default\": \"three\"}},\n  \"restrat\": {}\n}";
    let folder = host.write(Package::bare().file("mod.json", manifest, 0o644));
    insta::assert_snapshot!(host.refused(&["install", &folder]).replace(&folder, "PACKAGE"));
    assert_eq!(host.cli_json(&["list"]), json!({"mods": []}));
    assert!(host.names_in("releases").is_empty() && host.names_in("staging").is_empty());
}

#[test]
fn a_manifest_reads_as_people_save_it() {
    let host = Host::new();
    let typed = "\u{feff}// from Notepad\r\n{\"id\": \"m\", \"name\": \"Café\", \"descripton\": \"\",}\r\n";
    let utf16: Vec<_> = typed.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let folder = host.write(Package::bare().file("mod.json", utf16, 0o644));
    assert_has(&host.cli(&["install", &format!("{folder}/mod.json")]).stderr, &["warning", "`description`"]);
    assert_eq!(host.cli_json(&["show", "m"])["name"], "Café");
}

#[test]
fn the_wrong_folder_gets_a_pointer_to_the_right_one() {
    let host = Host::new();
    let folder = host.write(Package::bare());
    assert_has(
        &host.refused(&["install", folder.trim_end_matches("/m")]),
        &["holds no mod.json", &format!("did you mean {folder}?")],
    );
    assert_has(&host.refused(&["install", &format!("{folder}/absent")]), &["does not exist"]);
    assert_has(
        &host.refused(&["install", &format!("{folder}/unruly.json")]),
        &["not a folder, and not a ZIP file"],
    );
}

#[test]
fn a_release_is_a_copy_that_later_edits_do_not_reach() {
    let host = Host::started();
    let folder = host.write(Package::unruly().release(1).file(".git/config", "", 0o644));
    host.cli(&["install", &folder, "--enable"]);
    fs::write(Path::new(&folder).join("server"), "broken in place").unwrap();
    host.cli(&["restart", "m"]);
    assert_eq!(host.label("m"), "1");
    let release = format!("releases/m/{}", host.status("m")["release"].as_str().unwrap());
    assert_eq!(host.names_in(&release), ["mod.json", "server", "unruly.json"]);
    assert!(fs::metadata(host.root.join(&release).join("server")).unwrap().permissions().readonly());
}

#[test]
fn installing_again_mends_a_damaged_release() {
    let mut host = Host::new();
    host.run(Package::unruly());
    fs::remove_dir_all(host.root.join("releases/m")).unwrap();
    host.start();
    until("it says what is missing", || {
        host.status("m")["error"].as_str().is_some_and(|error| error.contains("install it again"))
    });
    host.run(Package::unruly());
    assert_eq!(host.get("m/whoami").status, 200);
}

#[test]
fn a_link_may_not_leave_the_package() {
    let host = Host::new();
    fs::write(host.outside("private"), "").unwrap();
    for target in [host.outside("private"), "../../private".into(), "../../absent".into(), "loop".into()] {
        let folder = host.write(Package::bare());
        symlink(target, Path::new(&folder).join("loop")).unwrap();
        assert_has(&host.refused(&["install", &folder]), &["loop is a link to"]);
    }
    let folder = host.write(Package::bare());
    nix::unistd::mkfifo(&Path::new(&folder).join("pipe"), nix::sys::stat::Mode::S_IRWXU).unwrap();
    assert_has(&host.refused(&["install", &folder]), &["pipe is a socket, a pipe or a device"]);

    let folder = host.write(Package::bare().with("ui", json!({"control": "latest.js"})).file(
        "v2/panel.js",
        "",
        0o644,
    ));
    symlink("v2/panel.js", Path::new(&folder).join("latest.js")).unwrap();
    host.cli(&["install", &folder]);
}

#[test]
fn each_limit_on_packages_is_named() {
    let host = Host::new();
    host.configure("[limits]\nmanifest_bytes = 1000\npackage_bytes = 2000\npackage_entries = 4");
    let cases = [
        (Package::bare().with("description", "x".repeat(1000)), "limits.manifest_bytes"),
        (Package::bare().file("big", [0; 2000], 0o644), "limits.package_bytes"),
        (Package::bare().file("a/b/c", "", 0o644), "limits.package_entries"),
        (
            Package::bare().with("permissions", json!({"read": [host.root.join("master.key")]})),
            "is in the host's root",
        ),
    ];
    for (package, limit) in cases {
        assert_has(&host.refused_to_run(package), &[limit]);
    }
    assert!(host.names_in("releases").is_empty());
}

#[test]
fn only_install_build_runs_the_manifests_build() {
    let host = Host::new();
    let built = Package::bare()
        .with("ui", json!({"control": "made.js"}))
        .with("build", json!(["sh", "-c", "echo building; : > made.js"]));
    let folder = host.write(built);
    assert_has(&host.refused(&["install", &folder]), &["made.js"]);
    let done = host.cli(&["install", &folder, "--build"]);
    assert!(done.stdout.is_empty() && done.stderr.contains("building"), "{done:?}");
    let broken = host.write(Package::bare().with("build", json!(["sh", "-c", "exit 4"])));
    assert_has(&host.refused(&["install", &broken, "--build"]), &["the build failed", "4"]);
}
