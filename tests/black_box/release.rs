//! The release archive, and the completions in it.

use std::fs;

use crate::harness::*;

#[test]
#[ignore = "needs the programs that tests/run installs"]
fn the_archive_unpacked_elsewhere_installs_and_serves_memory() {
    let mut host = Host::new();
    // It waits for the workspace's build, so that the script finds nothing to compile.
    binary("modhost");
    let profile = if cfg!(debug_assertions) { "dev" } else { "release" };
    let script = repository().join("dist/build");
    let archive = host.sh(&format!("'{}' --profile {profile} --output 'the dist'", script.display()));
    let name = archive.trim().rsplit('/').next().unwrap().strip_suffix(".tar.gz").unwrap();
    let version = host.cli(&["--version"]).stdout;
    assert!(name.starts_with(&version.trim().replace(' ', "-")) && name.contains("linux"), "{name}");
    host.sh(&format!("cd 'the dist'; sha256sum --check {name}.tar.gz.sha256; tar -xf {name}.tar.gz -C .."));
    assert_eq!(host.names_in(host.outside("the dist")).len(), 2);
    let top = host.outside(name);
    for file in [
        "README.md",
        "LICENSE-APACHE",
        "LICENSE-MIT",
        "completions/_modhost",
        "completions/modhost.bash",
        "completions/modhost.fish",
        "config/Dockerfile",
        "config/kubernetes.yaml",
        "config/modhost.service",
        "config/modhost.toml",
        "docs/operating.md",
    ] {
        assert!(fs::metadata(top.join(file)).is_ok_and(|found| found.len() > 0), "{file}");
    }
    let image = format!("image: {}", version.trim().replace(' ', ":"));
    assert_has(&fs::read_to_string(top.join("config/kubernetes.yaml")).unwrap(), &[&image]);

    host.configure(fs::read(top.join("config/modhost.toml")).unwrap());
    let modhost = format!("cd {name}; exec ./modhost --root ../root");
    host.sh(&format!("{modhost} install mods/memory.zip --enable"));
    let serve = ["-c", &format!("{modhost} serve --listen 127.0.0.1:0")];
    host.adopt(Running::spawn(host.command_at("sh").args(serve).current_dir(host.outside(""))));
    let error = "TypeError: cannot read properties of undefined (reading 'invoice')";
    assert_eq!(host.post("memory/capture", json!({"error": error})).status, 200);
    let found =
        host.sh(&format!(r#"{modhost} call memory search '{{"query": "TypeError undefined invoice"}}'"#));
    assert_has(&found, &["cannot read properties of undefined"]);
    assert_eq!(host.status("memory")["ui"].as_array().unwrap().len(), 2);

    host.sh(&format!("{modhost} new ../weather"));
    assert!(host.outside("weather/vendor/modhost/mod-sdk/protocol/src/lib.rs").is_file());
    let checkout = repository().display();
    assert_eq!(host.sh(&format!("grep -rlF '{checkout}/' weather {name}/completions || true")), "");
}

#[test]
#[ignore = "needs the programs that tests/run installs"]
fn completions_complete_commands_and_flags_and_make_no_root() {
    let host = Host::new();
    fs::write(host.outside("completions"), host.cli(&["completions", "bash"]).stdout).unwrap();
    let complete = "COMP_WORDS=(modhost apply --pr); COMP_CWORD=2; _modhost modhost --pr apply";
    assert_eq!(
        host.sh(&format!("bash -c '. ./completions; {complete}; echo ${{COMPREPLY[@]}}'")),
        "--prune\n"
    );
    assert_has(&host.cli(&["completions", "zsh"]).stdout, &["#compdef modhost", "rotate-key"]);
    assert_has(&host.cli(&["completions", "fish"]).stdout, &["complete -c modhost", "rotate-key"]);
    assert!(!host.root.exists());
}
