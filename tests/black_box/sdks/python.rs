//! The Python SDK: its side of the scenarios, its own tests, and the mod that `new` writes.

use std::{
    fs,
    path::{Path, PathBuf},
};

use crate::harness::*;

/// The scenarios' mod, with a copy of the SDK.
pub fn package() -> Package {
    let source = fs::read(repository().join("tests/sdks/python/scenario.py")).unwrap();
    let bare = Package::bare().with("command", json!([python_with_fastapi(), "scenario.py"]));
    sdk_files().into_iter().fold(bare.file("scenario.py", source, 0o644), |package, (path, contents)| {
        package.file(&path, contents, 0o644)
    })
}

fn python_with_fastapi() -> PathBuf {
    let python = repository().join("target/python-sdk/bin/python");
    assert!(python.exists(), "{} is missing; run tests/install", python.display());
    python
}

fn sdk_folder() -> PathBuf {
    repository().join("mod-sdk/python")
}

/// Each file's path from the SDK's folder, and its contents.
fn sdk_files() -> Vec<(String, Vec<u8>)> {
    let (mut folders, mut files) = (vec![sdk_folder().join("modhost_sdk")], Vec::new());
    while let Some(folder) = folders.pop() {
        for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
            if path.is_dir() {
                folders.push(path);
            } else if path.extension().is_some_and(|ending| ending == "py" || ending == "typed") {
                let name = path.strip_prefix(sdk_folder()).unwrap().display().to_string();
                files.push((name, fs::read(path).unwrap()));
            }
        }
    }
    files
}

/// Returns the report. A test that is skipped fails it.
#[track_caller]
fn passed_tests(host: &Host, python: &Path, folder: &Path) -> String {
    let done = Done::of(host.command_at(python).args(["-B", "-m", "unittest"]).current_dir(folder), b"");
    assert!(done.code == Some(0) && done.stderr.ends_with("\nOK\n"), "{}", done.stderr);
    done.stderr
}

scenarios!(package(), #[ignore = "needs FastAPI, which tests/run installs"]);

#[test]
#[ignore = "needs FastAPI, which tests/run installs"]
fn the_sdk_passes_its_own_tests() {
    let report = passed_tests(&Host::new(), &python_with_fastapi(), &sdk_folder());
    assert!(!report.contains("Ran 0 tests"), "{report}");
}

#[test]
#[ignore = "needs python3, which tests/run installs"]
fn a_new_mod_goes_through_its_tests_check_and_pack_to_a_served_request() {
    let host = Host::started();
    let (folder, archive) = (host.outside("greeter"), host.outside("greeter.zip"));
    let (path, archive) = (folder.to_str().unwrap(), archive.to_str().unwrap());
    assert_has(&host.cli(&["new", path, "--lang", "python"]).stderr, &["main.py", "python3 -m unittest"]);
    for (name, contents) in sdk_files() {
        assert!(
            fs::read(folder.join(&name)).ok() == Some(contents),
            "add {name} to PYTHON_SDK in scaffold.rs"
        );
    }
    assert_has(&passed_tests(&host, Path::new("python3"), &folder), &["Ran 3 tests"]);

    let report = host.cli_json(&["check", path]);
    let checks = report["checks"].as_array().unwrap();
    let is_fine = |check: &Value| check["verdict"] == "ok" || check["verdict"] == "skipped";
    assert!(!checks.is_empty() && checks.iter().all(is_fine), "{report:#}");
    host.cli(&["pack", path, "--output", archive]);
    fs::remove_dir_all(&folder).unwrap();

    host.cli(&["install", archive, "--enable"]);
    assert_eq!(host.get("greeter/hello?name=Ada").json(), json!({"message": "Hello, Ada!"}));
    host.until_logged("greeter", "greeted Ada");
    assert_eq!([(); 2].map(|()| host.post("greeter/visits", json!({"name": "Ada"})).json()), [1, 2]);
    assert_eq!(host.cli_json(&["call", "greeter", "greet"])["json"], json!({"message": "Hello, world!"}));
}
