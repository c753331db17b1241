//! Signed packages, with the real `minisign` program on the other side.

use std::fs;

use crate::harness::*;

#[test]
#[ignore = "needs the programs that tests/run installs"]
fn a_changed_byte_is_refused_and_so_on_request_is_all_that_is_unsigned() {
    let mut host = Host::new();
    host.sh("minisign -G -W -p plain.pub -s plain.key; printf 'pw\\npw\\n' | minisign -G -p locked.pub -s locked.key");
    let [plain, locked, file] =
        ["plain.key", "locked.key", "m.zip"].map(|name| host.outside(name).to_str().unwrap().to_owned());
    let folder = host.write(Package::bare());
    let pack = |key: &str, password: &[u8]| {
        host.cli_with_input(&["pack", &folder, "-o", &file, "--sign", key], password)
    };
    assert_has(&pack(&locked, b"wrong\n").stderr, &["check the password"]);
    assert_has(&pack(&plain.replace(".key", ".pub"), b"").stderr, &["no minisign secret key"]);
    assert_eq!(pack(&locked, b"pw\n").code, Some(0));
    host.sh("minisign -V -p locked.pub -m m.zip");

    host.sh(&format!("cp locked.key '{folder}/any-name'"));
    assert_eq!(pack(&format!("{folder}/any-name"), b"pw").code, Some(0));
    assert!(!host.sh("python3 -m zipfile -l m.zip").contains("any-name"));

    let trusted = fs::read_to_string(host.outside("plain.pub")).unwrap();
    host.configure(format!("trusted_keys = [{trusted:?}]"));
    assert_has(&host.cli(&["install", &file]).stderr, &["not in `trusted_keys`"]);
    assert_eq!(pack(&plain, b"").code, Some(0));
    assert_eq!(host.cli_json(&["install", &file])["source"]["signedBy"], trusted.lines().last().unwrap());
    // The comment at its end, which no checksum of the ZIP format covers.
    host.sh("cp m.zip changed.zip; cp m.zip.minisig changed.zip.minisig; printf x >>changed.zip");
    assert_has(
        &host.refused(&["install", &file.replace("m.zip", "changed.zip")]),
        &["does not match its signature"],
    );

    host.configure(format!("trusted_keys = [{trusted:?}]\nrequire_signatures = true"));
    Package::bare().id("dropped").write_in(&host.root.join("mods"));
    host.start();
    host.set_env("MODHOST_TOKEN", &host.token.clone());
    assert_has(host.status("dropped")["error"].as_str().unwrap(), &["is not signed"]);
    host.sh("rm m.zip.minisig");
    for (source, remote) in [(&file, &[][..]), (&folder, &[]), (&file, &["--host", &host.url])] {
        assert_has(
            &host.refused(&[remote, &["install", source]].concat()),
            &["is not signed", "require_signatures"],
        );
    }
    host.sh("minisign -S -s plain.key -m m.zip; sed -i 's/$/\\r/' m.zip.minisig");
    host.cli(&["--host", &host.url, "install", &file]);
    host.sh("echo pw | minisign -S -s locked.key -m m.zip");
    assert_has(&host.refused(&["install", &file]), &["not in `trusted_keys`"]);
}
