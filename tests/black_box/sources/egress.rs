//! The host's proxy, certificates and package mirrors, as mods and their installs get them.

use std::{fs, process::Command};

use crate::harness::*;

const PASSWORD: &str = "open-sesame";
/// The start of `me:open-sesame` in base64.
const ENCODED_LOGIN: &str = "bWU6b3Blbi1zZXNhbWU";

/// `tests/packages/company.py`, whose mirror serves the folder `www`.
struct Company {
    server: Running,
    proxy: String,
    socks: String,
    mirror: String,
}

impl Company {
    /// The host gets a home folder of its own, and none of this machine's settings for the network.
    fn around(host: &mut Host) -> Self {
        let script = repository().join("tests/packages/company.py");
        let server = Running::spawn(Command::new("python3").arg(script).arg(host.outside("www")));
        let ports = until_some("it listens", || Some(server.stdout().split_once('\n')?.0.to_owned()));
        let addresses: Vec<_> = ports.split(' ').map(|port| format!("127.0.0.1:{port}")).collect();
        let [proxy, socks, mirror] = addresses.try_into().unwrap();
        for (name, _) in std::env::vars() {
            let lowercase = name.to_lowercase();
            if lowercase.ends_with("_proxy")
                || ["pip_", "uv_", "npm_"].iter().any(|start| lowercase.starts_with(start))
            {
                host.set_env(&name, "");
            }
        }
        let home = host.folder("home", &[(".npmrc", "")]);
        host.set_env("XDG_CONFIG_HOME", &home);
        host.set_env("npm_config_userconfig", &format!("{home}/.npmrc"));
        host.set_env("PIP_CONFIG_FILE", "/dev/null");
        Self { server, proxy, socks, mirror }
    }

    fn until_asked_for(&self, targets: &[&str]) {
        until("the proxy has reported them", || {
            self.server.stdout().lines().skip(1).eq(targets.iter().copied())
        });
    }
}

/// Runs lines of the shell in a mod, and returns what they print.
fn run_in_mod(host: &Host, id: &str, network: Value, lines: &str) -> String {
    let script = format!("{{ {lines}\n}} >\"$HOME/output\" 2>&1 </dev/null; exec python3 unruly.py {{}}");
    let manifest = json!({"id": id, "name": id, "mcp": {"command": ["sh", "-c", script]}, "permissions": {"network": network}});
    let server = fs::read_to_string(mcp_file("unruly.py")).unwrap();
    host.cli(&[
        "install",
        &host.folder(id, &[("mod.json", &manifest.to_string()), ("unruly.py", &server)]),
        "--enable",
    ]);
    fs::read_to_string(host.data(id).join("output")).unwrap()
}

#[track_caller]
fn assert_no_password(text: &str) {
    assert!(!text.contains(PASSWORD) && !text.contains(ENCODED_LOGIN), "{text}");
}

#[test]
#[ignore = "needs the programs that tests/run installs"]
fn a_mod_goes_through_the_proxy_without_its_password_and_within_its_ports() {
    let mut host = Host::new();
    let company = Company::around(&mut host);
    host.set_env("HTTP_PROXY", &format!("me:{PASSWORD}@{}", company.proxy));
    host.set_env("all_proxy", &format!("socks5h://me:{PASSWORD}@{}", company.socks));
    host.set_env(
        "CURL_CA_BUNDLE",
        &format!("{}/ca.pem", host.folder("certificates", &[("ca.pem", "authority")])),
    );
    let home = host.folder("home", &[(".npmrc", "cafile=~/npm.pem"), ("npm.pem", " of npm")]);
    host.set_env("HOME", &home);
    host.start();

    let lines = r#"curl -s http://down.invalid/; curl -s http://a.invalid/hello; curl -sp http://b.invalid:81/hello
                   curl -sx "$HTTPS_PROXY" http://c.invalid/hello; curl -spx "$ALL_PROXY" http://d.invalid/hello
                   cat "$CURL_CA_BUNDLE" "$npm_config_cafile"; env"#;
    let output = run_in_mod(&host, "open", json!(true), lines);
    assert_has(
        &output,
        &["did not pass the request on", "hellohellohellohelloauthority of npm", "NODE_USE_ENV_PROXY=1"],
    );
    assert_no_password(&output);

    let lines = "curl -s http://e.invalid:81/hello; curl -sp http://f.invalid:81/hello; curl -s http://g.invalid/hello";
    assert_eq!(
        run_in_mod(&host, "limited", json!([80]), lines),
        "`permissions.network` does not allow e.invalid:81hello"
    );
    company.until_asked_for(&[
        "GET http://a.invalid/hello",
        "CONNECT b.invalid:81",
        "SOCKS c.invalid:80",
        "SOCKS d.invalid:80",
        "GET http://g.invalid/hello",
    ]);

    let relay = output.lines().find_map(|line| line.strip_prefix("http_proxy=")).unwrap();
    let status =
        || host.sh(&format!("curl -so /dev/null -w '%{{http_code}}' -x {relay} http://h.invalid/hello"));
    assert_eq!(status(), "200");
    host.cli(&["disable", "open"]);
    until("its token has ended with it", || status() == "407");
}

#[test]
#[ignore = "needs the programs that tests/run installs"]
fn npx_installs_from_a_private_registry_and_its_script_sees_no_password() {
    let mut host = Host::new();
    let company = Company::around(&mut host);
    let scripts = json!({"postinstall": "{ env; cat $npm_config_userconfig; } >$HOME/seen"});
    let package =
        json!({"name": "@corp/tool", "version": "1.0.0", "bin": {"tool": "tool"}, "scripts": scripts});
    let mut version = package.clone();
    version["dist"] = json!({"tarball": "ORIGIN/files/tool.tgz"});
    let list =
        json!({"name": "@corp/tool", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": version}});
    host.folder("package", &[("package.json", &package.to_string()), ("tool", "#!/bin/sh\necho it ran")]);
    host.folder("www", &[("npm/@corp/tool/index.html", &list.to_string()), ("files/.keep", "")]);
    host.sh("tar czf www/files/tool.tgz package");
    let mirror = &company.mirror;
    let npmrc = format!(
        "registry=http://{mirror}/other/\n@corp:registry=http://{mirror}/npm/\n//{mirror}/:_authToken=${{NPM_TOKEN}}"
    );
    host.folder("home", &[(".npmrc", &npmrc)]);
    host.set_env("NPM_TOKEN", PASSWORD);
    host.start();

    assert_has(&run_in_mod(&host, "m", json!(true), "npx -y @corp/tool"), &["it ran"]);
    let seen = fs::read_to_string(host.data("m").join("seen")).unwrap();
    assert_has(&seen, &["npm_lifecycle_event=postinstall", "_authToken="]);
    assert_no_password(&seen);
}

#[test]
#[ignore = "needs the programs that tests/run installs"]
fn uv_installs_from_a_private_mirror_behind_the_proxy_and_a_build_sees_no_password() {
    let mut host = Host::with_uv();
    let company = Company::around(&mut host);
    // It builds a wheel of a module that holds the variables which the build had.
    let backend = r#"
import os, zipfile
def build_wheel(folder, *_, **__):
    with zipfile.ZipFile(f"{folder}/nosy-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("nosy.py", f"SEEN = {dict(os.environ)!r}")
        wheel.writestr("nosy-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: nosy\nVersion: 1\n")
        wheel.writestr("nosy-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr("nosy-1.dist-info/RECORD", "")
    return "nosy-1-py3-none-any.whl"
"#;
    let build = "[build-system]\nrequires = []\nbuild-backend = 'backend'\nbackend-path = ['.']\n";
    host.folder("nosy-1", &[("pyproject.toml", build), ("backend.py", backend)]);
    let list = r#"<a href="ORIGIN/files/nosy-1.tar.gz">nosy-1.tar.gz</a>"#;
    host.folder("www", &[("simple/nosy/index.html", list), ("files/.keep", "")]);
    host.sh("tar czf www/files/nosy-1.tar.gz nosy-1");
    let settings = format!("index-url = 'http://me:{PASSWORD}@mirror.invalid/simple'");
    host.folder("home", &[("uv/uv.toml", &settings)]);
    host.set_env("ALL_PROXY", &format!("http://me:{PASSWORD}@{}", company.proxy));
    host.start();

    let server = fs::read_to_string(mcp_file("unruly.py")).unwrap();
    let server = format!("import sys, nosy\nsys.argv[1:] = ['{{}}', str(nosy.SEEN)]\n{server}");
    let manifest =
        json!({"id": "m", "name": "M", "dependencies": "uv", "mcp": {"command": ["python", "main.py"]}});
    let project =
        "[project]\nname = 'm'\nversion = '1'\nrequires-python = '>=3.9'\ndependencies = ['nosy']\n";
    let files = [("mod.json", &*manifest.to_string()), ("pyproject.toml", project), ("main.py", &server)];
    host.cli(&["install", &host.folder("m", &files), "--enable"]);
    let described = host.described("m").to_string();
    assert_has(&described, &["'UV_DEFAULT_INDEX'", "'https_proxy'"]);
    assert_no_password(&described);
    until("the proxy has reported it", || {
        company.server.stdout().contains("GET http://mirror.invalid/files/nosy-1.tar.gz")
    });
}

#[test]
#[ignore = "needs the programs that tests/run installs"]
fn a_token_in_a_mirrors_path_reaches_no_mod() {
    let mut host = Host::new();
    let company = Company::around(&mut host);
    let token = format!("{PASSWORD}-a1b2c3d4");
    let list = format!("ORIGIN/{token}/files/a.whl");
    host.folder(&format!("www/{token}"), &[("simple/a/index.html", &list), ("files/a.whl", "the wheel")]);
    host.set_env("PIP_INDEX_URL", &format!("http://{}/{token}/simple", company.mirror));
    host.start();

    let lines = r#"link=$(curl -s "$PIP_INDEX_URL/a/"); echo "$link"; curl -s "${PIP_INDEX_URL%%@*}@${link#*//}"; env"#;
    let output = run_in_mod(&host, "m", json!(true), lines);
    assert_has(&output, &["the wheel"]);
    assert_no_password(&output);
}

#[test]
#[ignore = "needs the programs that tests/run installs"]
fn a_build_goes_through_the_proxy_without_its_password_or_the_hosts_secrets() {
    let mut host = Host::new();
    let company = Company::around(&mut host);
    host.set_env("http_proxy", &format!("http://me:{PASSWORD}@{}", company.proxy));
    host.set_env("CARGO_HTTP_PROXY", &format!("me:{PASSWORD}@{}", company.proxy));
    host.set_env("MODHOST_CLIENT_SECRET", PASSWORD);
    let build = json!(["sh", "-c", "curl -s http://a.invalid/hello; env"]);
    let said = host.cli(&["install", &host.write(Package::bare().with("build", build)), "--build"]).stderr;
    assert_has(&said, &["hello", "http_proxy="]);
    assert_no_password(&said);
}
