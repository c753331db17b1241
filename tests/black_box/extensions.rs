//! Biorouter's extensions, and Python dependencies.

use std::{fs, io::Write};

use crate::harness::*;

const BUILD_SYSTEM: &str = "[build-system]\nrequires = ['hatchling']\nbuild-backend = 'hatchling.build'\n";

/// `tests/mcp/unruly.py` as an extension, in a folder with its name. `on_import` is Python, and `project` is TOML.
fn extension(host: &Host, name: &str, on_import: &str, project: &str) -> String {
    let variables = json!([{"key": "API_KEY", "secret": true}, {"key": "LEVEL", "default": "INFO"}, {"key": "BLANK", "default": ""}]);
    let manifest = json!({"name": name, "entry_point": "serve", "env_vars": variables}).to_string();
    let project = format!(
        "[project]\nname = 'own'\nversion = '1'\nrequires-python = '>=3.10'\nscripts.serve = 'own:main'\n{project}\n{BUILD_SYSTEM}"
    );
    let module = format!(
        "import sys\nsys.argv[1:] = ['{{}}']\n{on_import}\n{}",
        fs::read_to_string(mcp_file("unruly.py")).unwrap()
    );
    host.folder(
        name,
        &[
            ("manifest.json", &manifest),
            ("README.md", ""),
            ("pyproject.toml", &project),
            ("src/own/__init__.py", &module),
        ],
    )
}

fn verdicts(host: &Host, source: &str) -> Value {
    let report: Value =
        serde_json::from_str(&host.cli_with_input(&["check", source, "--json"], b"").stdout).unwrap();
    let checks = report["checks"].as_array().unwrap().iter();
    checks
        .map(|check| {
            (
                check["name"].as_str().unwrap().to_owned(),
                format!("{}: {}", check["verdict"].as_str().unwrap(), check["detail"]),
            )
        })
        .collect()
}

#[test]
#[ignore = "needs the programs that tests/run installs"]
fn an_extension_on_the_real_sdk_is_packed_installed_and_called() {
    let mut host = Host::with_uv();
    host.start();
    let source = repository().join("tests/packages/extension");
    let packed = Done::of(host.command("modhost").arg("pack").arg(source).current_dir(host.outside("")), b"");
    assert_eq!(packed.stdout, "greeter-agent-1.0.brxt\n", "{}", packed.stderr);

    host.set_env("GREETER_KEY", "from-the-shell");
    host.set_env("GREETER_WORD", "Not asked for");
    let install = format!("install '{}' --enable", host.outside(packed.stdout.trim()).display());
    let mut terminal = Running::spawn(&mut host.on_a_terminal(&install));
    terminal.until_it_says("Signs each greeting", 1);
    writeln!(terminal.stdin(), "y").unwrap();
    terminal.until_it_says("Enabled greeter-agent 1.0", 1);
    assert_has(
        &terminal.stdout(),
        &["+ mcp==2.4.1", "GREETER_KEY from your environment?", "it starts, and lists 1 tool"],
    );
    let agent = Mcp::stateless(&host, &host.agent("ada", &["greeter-agent"]), "/mcp");
    assert_eq!(
        text_of(&agent.call("greeter-agent__greet", json!({"name": "you"}))),
        "Hello, you, from from-the-shell"
    );
    assert_has(&agent.call("list_skills", json!({})).to_string(), &["when someone arrives"]);

    host.cli(&["uninstall", "greeter-agent"]);
    assert_eq!((agent.tools(), host.names_in("envs")), (vec![], vec![]));
}

#[test]
#[ignore = "needs the programs that tests/run installs"]
fn a_crash_on_todays_dependencies_is_repaired_or_told() {
    let mut host = Host::with_uv();
    let picky = extension(
        &host,
        "picky",
        "import idna\nassert idna.__version__ == '3.10', 'too new'",
        "dependencies = ['idna']",
    );
    let said = host.refused(&["install", &picky]);
    assert_has(&said, &["it is installed, but", "AssertionError: too new"]);
    host.cli(&["uninstall", "picky"]);

    host.sh("find picky -exec touch -d 2025-06-01T12:00Z {} +; python3 -m zipfile -c picky.brxt picky");
    let said = host.cli(&["install", host.outside("picky.brxt").to_str().unwrap(), "--enable"]).stderr;
    assert_has(&said, &["display_name: it is missing", "+ idna==3.10", "its dependencies as of 2025-06-01"]);
    let moved = host.outside("moved");
    fs::rename(std::mem::replace(&mut host.root, moved.clone()), moved).unwrap();
    host.start();
    assert_eq!(host.until_state("picky", "running")["dependenciesAsOf"], "2025-06-01");

    let release = host.names_in("releases/picky");
    let broken = extension(&host, "picky", "import absent_module", "");
    for _ in ["enabled", "disabled"] {
        assert_has(&host.refused(&["install", &broken]), &["No module named 'absent_module'"]);
        assert_eq!(
            [host.names_in("releases/picky"), host.names_in("envs/picky")],
            [release.clone(), release.clone()]
        );
        host.cli(&["disable", "picky"]);
    }
    host.cli(&["enable", "picky"]);
}

#[test]
#[ignore = "needs the programs that tests/run installs"]
fn two_extensions_share_no_secret_and_take_none_unasked() {
    let mut host = Host::with_uv();
    host.set_env("API_KEY", "the-first-ones");
    host.start();
    host.cli(&["install", &extension(&host, "first", "", ""), "--enable", "--from-env"]);
    let second = extension(&host, "second", "", "");
    host.sh("python3 -m venv --without-pip second/.venv");
    host.cli(&["install", &second, "--enable"]);
    let variables =
        |id| json!(["API_KEY", "LEVEL", "BLANK"].map(|name| host.described(id)["env"][name].take()));
    assert_eq!(
        [variables("first"), variables("second")],
        [json!(["the-first-ones", "INFO", null]), json!([null, "INFO", null])]
    );
}

#[test]
#[ignore = "needs the programs that tests/run installs"]
fn a_build_is_confined_and_one_that_fails_or_is_killed_leaves_nothing() {
    let mut host = Host::with_uv();
    host.start();
    let with_backend = |code: &str| {
        let folder = extension(&host, "own", "", "");
        let project = fs::read_to_string(format!("{folder}/pyproject.toml")).unwrap();
        let backend = "[build-system]\nrequires = []\nbuild-backend = 'backend'\nbackend-path = ['.']\n";
        fs::write(format!("{folder}/pyproject.toml"), project.replace(BUILD_SYSTEM, backend)).unwrap();
        fs::write(format!("{folder}/backend.py"), code).unwrap();
        folder
    };
    let nosy = with_backend(&format!("open({:?})", host.root.join("operator.token")));
    let error = if has_namespaces() { "FileNotFoundError" } else { "PermissionError" };
    assert_has(&host.refused(&["install", &nosy]), &[error, "the package itself does not build"]);
    let unsolvable = extension(&host, "own", "", "dependencies = ['idna==3.10', 'idna==3.9']");
    assert_has(&host.refused(&["install", &unsolvable]), &["no set of versions"]);
    assert_eq!([host.names_in("envs"), host.names_in("releases")].concat(), [""; 0]);

    let mut install = host.spawn(&["install", &with_backend("import signal\nsignal.pause()")]);
    install.until_it_says("Building own", 1);
    let builders = processes::descendants(host.pid());
    host.kill();
    host.set_env("UV_OFFLINE", "1");
    host.start();
    until("the build has ended", || !builders.iter().any(|pid| processes::is_live(*pid)));
    assert_eq!(["envs", "releases", "staging", "logs"].map(|folder| host.names_in(folder)).concat(), [""; 0]);
    assert_has(&host.refused(&["install", &extension(&host, "own", "", "")]), &["index cannot be reached"]);
}

#[test]
fn a_faulty_extension_is_refused_with_all_its_faults() {
    let mut host = Host::new();
    let folder = extension(&host, "own", "", "");
    host.set_env("PATH", "/absent");
    assert_has(&host.refused(&["install", &folder]), &["`uv` is not on PATH", "pip install uv"]);
    assert_has(&host.refused(&["pack", &folder]), &["display_name", "description", "version", "repository"]);
    fs::remove_file(format!("{folder}/README.md")).unwrap();
    fs::write(
        format!("{folder}/manifest.json"),
        "{\n\"name\": \" \",\n\"entry_point\": \"own\",\n\"env_vars\": [{}]}",
    )
    .unwrap();
    let faults = [
        "no README.md",
        "manifest.json:2:1: name",
        "`own` is not in pyproject.toml's [project.scripts]",
        "name one of serve",
        "env_vars[0].key",
    ];
    assert_has(&host.refused(&["install", &folder]), &faults);
}

#[test]
#[ignore = "needs the programs that tests/run installs"]
fn check_runs_the_whole_checklist() {
    let host = Host::with_uv();
    let folder = extension(&host, "own", "", "dependencies = ['idna==3.10']");
    host.sh("cd own; uv lock --quiet; sed -i 's/^{/{\"display_name\":\"O\",\"description\":\"O\",\"version\":\"1\",\"repository\":\"O\",/' manifest.json");
    let sound = verdicts(&host, &folder);
    assert!(
        ["manifest", "lock file", "wheels", "activation"]
            .iter()
            .all(|name| sound[name].as_str().unwrap().starts_with("ok")),
        "{sound}"
    );

    host.sh("cd own; sed -i 's/idna==3.10/cryptography==49.0.0/' pyproject.toml; sed -i 's/\"repository\":\"O\",//' manifest.json
             mkdir -p skills/a .venv; echo '# A' >skills/a/SKILL.md; touch .venv/x; cd ..; python3 -m zipfile -c own.brxt own");
    let faulty = verdicts(&host, host.outside("own.brxt").to_str().unwrap());
    for (name, parts) in [
        ("manifest", ["repository", ".venv"]),
        ("skills", ["skills/a", "no front matter"]),
        ("lock file", ["uv lock"; 2]),
        ("wheels", ["on Intel Macs", "cryptography"]),
    ] {
        assert_has(faulty[name].as_str().unwrap(), &[&["problem"], &parts[..]].concat());
    }
    assert!(!faulty["wheels"].to_string().contains("on Linux"), "{faulty}");
}
