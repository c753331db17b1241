//! Installing from URLs, git and another machine, and updating.

mod egress;

use std::process::Command;

use crate::harness::*;

/// Serves the folder `www` over TLS, with a certificate that the host's commands trust. Returns its URL.
fn serve_files(host: &mut Host) -> (Running, String) {
    host.sh("mkdir -p www; openssl req -x509 -newkey ed25519 -nodes -keyout key.pem -out cert.pem -subj /CN=files \
             -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE");
    let [folder, certificate, key] = ["www", "cert.pem", "key.pem"].map(|name| host.outside(name));
    let script = repository().join("tests/packages/files.py");
    let server = Running::spawn(Command::new("python3").args([&script, &folder, &certificate, &key]));
    ["SSL_CERT_FILE", "GIT_SSL_CAINFO"]
        .iter()
        .for_each(|name| host.set_env(name, certificate.to_str().unwrap()));
    let port = until_some("it listens", || server.stdout().lines().next().map(String::from));
    (server, format!("https://127.0.0.1:{port}"))
}

/// Commits the package to the repository `repo`, under a tag.
fn tag(host: &Host, name: &str, package: Package) {
    let folder = host.write(package.with("version", name.trim_start_matches('v')));
    host.sh(&format!(
        "git init -q -b trunk repo; cd repo; git rm -rq --ignore-unmatch .; cp -r '{folder}/.' .; git add .
         git -c user.name=t -c user.email=t@example.com commit -qm next --allow-empty; git tag {name}"
    ));
}

#[test]
#[ignore = "needs the programs that tests/run installs"]
fn a_package_from_another_place_gets_an_ids_secrets_only_with_consent() {
    let host = Host::started();
    let install = |repository: &str| format!("git+file://{}", host.outside(repository).display());
    tag(&host, "v1.0.0", Package::bare());
    host.cli(&["install", &install("repo")]);
    host.set_secret("m", "token", "of-the-first");
    tag(&host, "v1.1.0", Package::bare());
    host.cli(&["update", "m"]);
    tag(&host, "v1.2.0", Package::bare());
    host.sh("cp -r repo fork");
    assert_has(&host.refused(&["install", &install("fork")]), &["asks for the secret `token`"]);
    assert_eq!(host.status("m")["version"], "1.1.0");
    host.cli(&["uninstall", "m"]);
    assert_has(&host.refused(&["install", &install("fork")]), &["asks for the secret `token`"]);
    host.cli(&["install", &install("fork"), "--allow-new-permissions"]);
    assert_eq!(host.status("m")["version"], "1.2.0");
}

#[test]
#[ignore = "needs the programs that tests/run installs"]
fn an_archive_installs_from_its_url_with_its_checksum() {
    let mut host = Host::new();
    let (_server, url) = serve_files(&mut host);
    host.start();
    let file = host.outside("www/m.zip");
    let packed = host.cli_json(&["pack", &host.write(Package::bare()), "-o", file.to_str().unwrap()]);
    let (sha256, moved) =
        (packed["sha256"].as_str().unwrap(), format!("{url}/moved/m.zip?token=in-the-link"));
    for (source, fault) in [
        ("absent.zip", "404"),
        ("cut/m.zip", "cannot download"),
        ("", "is a web page"),
        ("downgraded/m.zip", "not encrypted"),
    ] {
        assert_has(&host.refused(&["install", &format!("{url}/{source}")]), &[fault]);
    }
    assert_has(&host.refused(&["install", &moved, "--sha256", &"0".repeat(64)]), &[sha256]);
    assert_eq!(host.cli_json(&["list"])["mods"], json!([]));

    let done = Done::of(
        &mut host.on_a_terminal(&format!("install '{moved}' --sha256 {}", sha256.to_uppercase())),
        b"",
    );
    assert_has(&done.stdout, &["Downloading", "Installed m 1.0.0"]);
    assert_eq!(host.status("m")["source"]["location"], format!("{url}/moved/m.zip?..."));
    let exported = host.cli(&["export"]);
    assert_has(&exported.stderr, &["had a query"]);
    let refusal = Host::new().cli_with_input(&["apply", "-"], exported.stdout.as_bytes()).stderr;
    assert_has(&refusal, &["mods.m.source", "put it back"]);
    assert_eq!(
        host.v1("POST", "mods", json!({"source": moved, "sha256": sha256})).json()["outcome"],
        "unchanged"
    );
    assert!(!host.cli(&["audit"]).stdout.contains("in-the-link"));
    assert_has(&host.refused(&["update", "m"]), &["install or connect its new release"]);
    host.sh("cp www/m.zip www/flaky.zip");
    assert_has(&host.cli(&["install", &format!("{url}/flaky.zip")]).stderr, &["taken as unsigned", "503"]);
    assert_has(&host.refused(&["update", "m"]), &[&format!("modhost install {url}/flaky.zip")]);
    host.set_env("SSL_CERT_FILE", "/etc/ssl/certs/ca-certificates.crt");
    assert_has(&host.refused(&["install", &moved]), &["certificate"]);
}

#[test]
#[ignore = "needs the programs that tests/run installs"]
fn an_update_takes_the_highest_tag_and_keeps_what_the_operator_set() {
    let host = Host::started();
    let (source, release) =
        (format!("git+file://{}", host.outside("repo").display()), |n| Package::unruly().release(n));
    tag(&host, "nightly", Package::bare());
    assert_has(&host.refused(&["install", &source]), &["no tag that is a version"]);
    tag(&host, "v1.9.0", release(1).file("old", "", 0o644));
    host.cli(&["install", &source, "--enable"]);
    host.cli(&["settings", "set", "m", "kept", "1"]);
    host.agent("ada", &["m"]);
    assert_eq!(host.cli_json(&["outdated"])["mods"], json!([]));

    tag(&host, "1.10.0", release(2));
    tag(&host, "v1.10.0-rc.1", release(3));
    assert_has(&host.cli(&["outdated"]).stdout, &["v1.9.0", "1.10.0"]);
    assert_eq!(host.v1("GET", "mods/m/latest", Value::Null).json()["source"], format!("{source}#1.10.0"));
    under_load(&host, "GET", "m/whoami", || host.cli(&["update"]));
    let status = host.status("m");
    assert_eq!([&host.label("m"), &status["source"]["revision"]], ["2", "1.10.0"]);
    assert!(
        !host.names_in(format!("releases/m/{}", status["release"].as_str().unwrap())).contains(&"old".into())
    );
    assert_eq!(host.cli_json(&["settings", "get", "m", "kept"]), 1);
    assert_eq!(host.cli_json(&["agents", "list"])["agents"][0]["grants"][0]["mod"], "m");

    tag(&host, "v2.0.0", Package::bare().id("other"));
    assert_has(&host.refused(&["update"]), &["holds the mod `other`"]);
    host.sh("git -C repo tag v3.0.0 v1.9.0");
    assert_has(&host.refused(&["update", "m"]), &["version 1.9.0, unlike its tag"]);
    for (revision, fault) in [("absent", "ls-remote"), ("--upload-pack=x", "is no tag")] {
        assert_has(&host.refused(&["install", &format!("{source}#{revision}")]), &[fault]);
    }
    assert_eq!(host.label("m"), "2");
    assert_eq!(host.v1("POST", "mods", json!({"source": format!("{source}#trunk")})).json()["id"], "other");
    assert_eq!(host.names_in("staging"), [""; 0]);
}

#[test]
#[ignore = "needs the programs that tests/run installs"]
fn a_pre_release_is_taken_only_from_one_or_when_asked_for() {
    let host = Host::started();
    let source = format!("git+file://{}", host.outside("repo").display());
    let version_after = |arguments: &[&str]| {
        host.cli(arguments);
        host.status("m")["version"].take()
    };
    tag(&host, "v2.0.0-beta.1", Package::bare());
    assert_has(&host.refused(&["install", &source]), &["only pre-releases", "`#v2.0.0-beta.1`"]);
    tag(&host, "v1.0.0", Package::bare());
    assert_eq!(version_after(&["install", &source]), "1.0.0");
    assert_eq!(version_after(&["update"]), "1.0.0");
    assert_eq!(host.v1("GET", "mods/m/latest", Value::Null).json()["outdated"], false);
    assert_eq!(host.cli_json(&["outdated", "--pre"])["mods"][0]["latest"], "v2.0.0-beta.1");
    assert_eq!(version_after(&["update", "--pre"]), "2.0.0-beta.1");

    assert_eq!(host.v1("POST", "mods", json!({"source": source})).json()["version"], "2.0.0-beta.1");
    tag(&host, "v2.0.0-beta.2", Package::bare());
    assert_eq!(version_after(&["install", &source]), "2.0.0-beta.2");
    let set_up =
        host.folder("set-up", &[("set-up.toml", &format!("version = 1\n[mods.m]\nsource = '{source}'"))]);
    let apply = ["apply", &format!("{set_up}/set-up.toml")];
    assert_eq!(version_after(&apply), "2.0.0-beta.2");
    tag(&host, "v2.0.0", Package::bare());
    tag(&host, "v3.0.0-alpha.1", Package::bare());
    assert_eq!(version_after(&["update"]), "2.0.0");
    assert_eq!(version_after(&apply), "2.0.0");
    assert_eq!(version_after(&["install", &source, "--pre"]), "3.0.0-alpha.1");
}

#[test]
#[ignore = "needs the programs that tests/run installs"]
fn a_release_has_its_submodules_files_and_no_lfs_pointer() {
    let mut host = Host::new();
    host.set_env("GIT_CONFIG_NOSYSTEM", "1");
    host.set_env("GIT_CONFIG_GLOBAL", host.outside("gitconfig").to_str().unwrap());
    host.sh("git config --global user.name t; git config --global user.email t@example.com
             git config --global protocol.file.allow always");
    tag(&host, "v1.0.0", Package::bare());
    host.sh("for name in inner lib; do git init -q $name; echo $name >$name/$name.txt; git -C $name add .; git -C $name commit -qm a; done
             cd lib; git submodule -q add ../inner; git commit -qm b
             cd ../repo; git submodule -q add ../lib 'vendor/a lib'; git submodule -q add ../inner tests
             git submodule -q add ../inner private; git config -f .gitmodules submodule.private.update none
             echo 'tests export-ignore' >.gitattributes; git add .; git commit -qm b
             cd ../lib; git rm -q lib.txt; git commit -qm later");
    let source = format!("git+file://{}#trunk", host.outside("repo").display());
    let release = host.cli_json(&["install", &source])["release"].take();
    let folder = format!("releases/m/{}", release.as_str().unwrap());
    assert_eq!(host.names_in(format!("{folder}/vendor/a lib")), [".gitmodules", "inner", "lib.txt"]);
    assert_eq!(host.names_in(format!("{folder}/vendor/a lib/inner")), ["inner.txt"]);
    assert!(!host.names_in(&folder).contains(&"tests".into()));
    assert_eq!(host.names_in(format!("{folder}/private")), [""; 0]);

    host.sh("rm -rf inner");
    assert_has(&host.refused(&["install", &source]), &["submodule vendor/a lib/inner is missing"]);
    host.sh("cd repo; printf 'version https://git-lfs.github.com/spec/v1\\noid sha256:0\\nsize 9\\n' >model.bin; git add .; git commit -qm c");
    assert_has(&host.refused(&["install", &source]), &["model.bin is kept in Git LFS"]);
}

#[test]
#[ignore = "needs the programs that tests/run installs"]
fn a_private_repository_is_fetched_with_the_operators_credentials() {
    let (remote, mut local) = (Host::started(), Host::new());
    let (_server, url) = serve_files(&mut local);
    tag(&local, "2026.01.31", Package::bare());
    local.sh("git clone -q --bare repo www/private.git; git -C www/private.git update-server-info");
    local.set_env("MODHOST_TOKEN", &remote.token);
    local.set_env("GIT_CONFIG_GLOBAL", local.outside("gitconfig").to_str().unwrap());
    let install = ["--host", &remote.url, "install", &format!("git+{url}/private.git")];
    assert_has(&local.refused(&install), &["credential helper"]);
    local.sh(
        "git config --global credential.helper '!f() { echo username=me; echo password=open-sesame; }; f'",
    );
    local.cli(&install);
    assert_eq!(remote.status("m")["version"], "2026.01.31");

    local.sh("rm gitconfig");
    local.cli(&[&install[..3], &[&install[3].replace("//", "//me:open-sesame@")]].concat());
    assert_eq!(remote.status("m")["source"]["location"], install[3]);
    local.set_env("PATH", "/absent");
    assert_has(&local.refused(&install), &["`git` is not on PATH", "apt install git"]);
}

#[test]
fn with_host_the_package_is_uploaded() {
    let (remote, mut local) = (Host::configured("limits.body_bytes = 1000"), Host::new());
    local.set_env("MODHOST_TOKEN", &remote.token);
    let folder = local.write(Package::unruly().file(&format!("{}/long", "deep/".repeat(40)), "", 0o644));
    std::os::unix::fs::symlink("server", format!("{folder}/link")).unwrap();
    local.cli(&["--host", &remote.url, "install", &folder, "--enable"]);
    assert_eq!(remote.get("m/whoami").status, 200);
    assert_eq!(remote.cli_json(&["install", &folder])["outcome"], "unchanged");
    assert!(!local.root.exists());
    let upload = remote.send("POST", "/api/v1/packages", &[], b"not an archive");
    assert_has(&upload.assert_error(400, "invalid_package"), &["the upload"]);
}

#[test]
fn an_install_that_is_killed_at_any_step_leaves_the_old_state_and_no_litter() {
    let mut host = Host::running(Package::unruly().release(1));
    let many =
        |package| (0..1500).fold(package, |package: Package, n| package.file(&format!("f/{n}"), "x", 0o644));
    let upgrade = host.write(many(Package::unruly().release(2).option("activateOn", "never")));
    let archive = host.outside("upgrade.zip").into_os_string().into_string().unwrap();
    host.cli(&["pack", &upgrade, "-o", &archive]);
    let releases = host.names_in("releases/m");
    // Unpacking, copying, and on trial. Should a step be missed, the trial never ends.
    for staged in [1, 2, usize::MAX] {
        let _install = host.spawn(&["install", &archive]);
        until("the step is reached", || {
            host.names_in("staging").len() >= staged || host.names_in("releases/m").len() > 1
        });
        host.kill();
        host.start();
        assert_eq!(
            (host.label("m"), host.names_in("releases/m"), host.names_in("staging")),
            (json!("1"), releases.clone(), vec![])
        );
    }
}
