//! A mod author's whole path, as `docs/tutorial.md` gives it.

use std::{fs, path::Path, process::Command};

use nix::sys::signal::Signal;

use crate::harness::*;

#[track_caller]
fn run(command: &mut Command) -> Done {
    let done = Done::of(command, b"");
    assert_eq!(done.code, Some(0), "{command:?}\n{}{}", done.stdout, done.stderr);
    done
}

/// The page's code blocks in one language.
fn blocks(page: &str, language: &str) -> Vec<String> {
    let text = fs::read_to_string(repository().join(page)).unwrap();
    text.split(&format!("```{language}\n"))
        .skip(1)
        .map(|rest| rest.split("```").next().unwrap().into())
        .collect()
}

/// From a git repository of the working tree, of which nothing is left afterwards.
fn install_from_git(host: &Host) {
    let name = format!("modhost-test-{}", fastrand::u64(..));
    let clone = host.outside(&name);
    run(Command::new("git").args(["init", "--quiet"]).arg(&clone));
    for arguments in [
        &["add", "--all"][..],
        &["-c", "user.name=test", "-c", "user.email=test", "commit", "--no-gpg-sign", "-qm", "all"],
    ] {
        run(Command::new("git")
            .arg("--git-dir")
            .arg(clone.join(".git"))
            .arg("--work-tree")
            .arg(repository())
            .args(arguments));
    }
    let url = format!("file://{}", clone.display());
    // Cargo takes what it has built from any git checkout for fresh. Every crate of ours depends on this one, so a setting
    // that differs each time has them all built again.
    let afresh =
        format!("profile.dev.package.modhost-protocol.codegen-units={}", fastrand::u32(256..1 << 20));
    run(host
        .command_at(env!("CARGO"))
        .args(["install", "--config", &afresh, "--git", &url, "modhost", "--locked", "--debug", "--root"])
        .arg(host.outside(""))
        .env("CARGO_PROFILE_DEV_DEBUG", "false"));
    let cargo_home = std::env::var_os("CARGO_HOME")
        .map_or_else(|| std::env::home_dir().unwrap().join(".cargo"), Into::into);
    let copies = ["git/db", "git/checkouts"]
        .into_iter()
        .flat_map(|folder| fs::read_dir(cargo_home.join(folder)).unwrap());
    let copies: Vec<_> = copies
        .map(|entry| entry.unwrap().path())
        .filter(|path| path.to_string_lossy().contains(&name))
        .collect();
    assert_eq!(copies.len(), 2);
    copies.into_iter().chain([clone]).for_each(|copy| fs::remove_dir_all(copy).unwrap());
}

#[test]
#[ignore = "needs git, and builds for minutes; tests/run runs it"]
fn from_an_installed_binary_to_a_tested_packed_and_serving_mod() {
    let mut host = Host::new();
    // As the workspace's own, so that its built dependencies serve.
    host.set_env("CARGO_PROFILE_DEV_DEBUG", "false");
    // `pack` builds for release, and how fast the result runs is not what is tested.
    host.set_env("CARGO_PROFILE_RELEASE_OPT_LEVEL", "0");
    host.set_env("CARGO_PROFILE_RELEASE_LTO", "off");
    binary("modhost");
    install_from_git(&host);
    let (installed, project) = (host.outside("bin/modhost"), host.outside("tally"));
    let in_project = |program: &Path| {
        let mut command = host.command_at(program);
        command.current_dir(&project).env("MODHOST_ROOT", &host.root);
        command
    };
    let cargo_test = || run(in_project(env!("CARGO").as_ref()).arg("test"));

    run(host.command_at(&installed).args(["new", "tally"]).current_dir(host.outside("")));
    let tested = cargo_test();
    assert!(tested.stdout.contains("3 passed") && !tested.stderr.contains("warning"), "{tested:?}");
    assert!(!run(in_project(&installed).args(["check", "."])).stdout.contains("warning"));

    let mut dev = Running::spawn(in_project(&installed).args(["dev", "."]));
    dev.until_it_says("GET /hello", 1);
    fs::write(project.join("src/main.rs"), include_str!("../sdks/no_handlers.rs")).unwrap();
    dev.until_it_says("The last good build serves on", 1);
    let broken_rules = [
        "is not a future",
        "resolves to `u16`",
        "a handler cannot take a parameter of type `Plain`",
        "`State<T>` must name the type that `Mod::with_state` makes, which here is `()`",
        "a route cannot return `Plain`",
        "a handler must be a function",
    ];
    assert_has(&dev.stderr(), &broken_rules);
    fs::write(project.join("mod.json"), &blocks("docs/tutorial.md", "json")[0]).unwrap();
    fs::write(project.join("src/main.rs"), blocks("docs/tutorial.md", "rust").concat()).unwrap();
    dev.until_it_says("POST /counts/{name}", 1);
    assert!(dev.end_with(Signal::SIGINT).success());

    assert_has(&cargo_test().stdout, &["1 passed"]);
    run(in_project(&installed).args(["check", "."]));
    assert_eq!(run(in_project(&installed).args(["pack", "."])).stdout, "tally-0.1.0.zip\n");
    run(in_project(&installed).args(["install", "tally-0.1.0.zip", "--enable"]));
    let serve = Running::spawn(in_project(&installed).args(["serve", "--listen", "127.0.0.1:0"]));
    host.adopt(serve);
    assert_eq!(host.post("tally/counts/coffee", Value::Null).json(), json!({"name": "coffee", "count": 1}));
    assert_eq!(host.cli_json(&["call", "tally", "count", r#"{"name": "coffee"}"#])["json"]["count"], 1);
}

#[test]
fn new_makes_an_id_of_any_name_and_overwrites_nothing() {
    let host = Host::new();
    let folder = host.outside("My \"MOD_ID\" 2").into_os_string().into_string().unwrap();
    assert_eq!(host.cli_json(&["new", &folder])["id"], "my-mod-id-2");
    let manifest: Value = serde_json::from_slice(&fs::read(format!("{folder}/mod.json")).unwrap()).unwrap();
    assert_eq!(manifest["name"], "My \"MOD_ID\" 2");
    assert!(Path::new(&folder).join(manifest["$schema"].as_str().unwrap()).exists());

    fs::write(format!("{folder}/src/main.rs"), "my work").unwrap();
    assert_has(&host.refused(&["new", &folder]), &["already exists"]);
    assert_eq!(fs::read_to_string(format!("{folder}/src/main.rs")).unwrap(), "my work");
    assert_has(&host.refused(&["new", host.outside("漢字").to_str().unwrap()]), &["Latin letters"]);
}

#[test]
fn the_readme_shows_the_smallest_mod_whole() {
    let source = |name| fs::read_to_string(repository().join("examples/hello").join(name)).unwrap();
    assert_eq!(
        [blocks("README.md", "rust").remove(0), blocks("README.md", "json").remove(0)],
        [source("src/main.rs"), source("mod.json")]
    );
}
