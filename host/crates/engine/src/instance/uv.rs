//! What is particular to installing with `uv`.

use std::{
    collections::BTreeMap,
    env,
    ffi::{OsStr, OsString},
    fs, io,
    path::{Path, PathBuf},
};

const SELECTING_FLAGS: [&str; 8] = [
    "--all-extras",
    "--all-groups",
    "--dev",
    "--extra",
    "--group",
    "--no-extra",
    "--no-group",
    "--only-group",
];
const RUN_FLAGS_WITH_A_VALUE: &str = "-C -P -f -i -p -w --allow-insecure-host --cache-dir --color --config-file \
    --config-setting --default-index --directory --env-file --exclude-newer --extra --extra-index-url --find-links \
    --group --index --index-strategy --index-url --link-mode --no-extra --no-group --only-group --package --prerelease \
    --project --python --python-preference --resolution --with --with-editable --with-requirements";
/// The hint that is shown is the first whose phrases all occur in `uv`'s output.
const HINTS: [(&[&str], &str); 12] = [
    (&["Symbol not found", "librustc_driver"], "the Rust toolchain is broken; install it again with rustup"),
    (
        &["Failed to build `cryptography"],
        "cryptography has no wheel for this platform, as on Intel Macs from version 49 on; its author should cap it there with a marker, as in `cryptography<49; sys_platform == 'darwin' and platform_machine == 'x86_64'`",
    ),
    (&["Failed to build", "maturin"], NEEDS_RUST),
    (&["Failed to build", "rustc"], NEEDS_RUST),
    (&["No interpreter found"], NEEDS_PYTHON),
    (&["python-build-standalone"], NEEDS_PYTHON),
    (&["error sending request"], NEEDS_NETWORK),
    (&["Request failed after"], NEEDS_NETWORK),
    (&["network was disabled"], NEEDS_NETWORK),
    (
        &["No solution found"],
        "no set of versions meets its requirements; its author should correct pyproject.toml",
    ),
    (
        &["Failed to build", "@ file://"],
        "the package itself does not build; its author should run `uv sync` in it",
    ),
    (
        &["Failed to build"],
        "a dependency has no wheel for this platform and did not build from source; install the compiler and libraries that it names, or ask for a version that has a wheel",
    ),
];
const NEEDS_RUST: &str = "a dependency is built from source and needs Rust; install cargo and rustc under /usr, or ask for a version that has a wheel";
const NEEDS_PYTHON: &str = "it needs a Python that is not here; install one with `uv python install VERSION`";
const NEEDS_NETWORK: &str =
    "the package index cannot be reached; check the host's network, HTTPS_PROXY and UV_DEFAULT_INDEX";

/// Ends `uv`'s search for a workspace and for settings, which would fail on a file above that it may not read.
pub(super) fn set_up(folder: &Path) -> io::Result<()> {
    fs::write(folder.join("pyproject.toml"), "[project]\nname = \"environment\"\nversion = \"0\"\n")?;
    fs::write(folder.join("uv.toml"), "")
}

pub(super) fn variables(folder: &Path, cache: &Path) -> Vec<(OsString, OsString)> {
    vec![
        ("UV_CACHE_DIR".into(), cache.into()),
        // With hard links, a later build could change the files of a release that is running.
        ("UV_LINK_MODE".into(), "copy".into()),
        ("UV_PYTHON_INSTALL_DIR".into(), folder.join("python").into()),
    ]
}

/// The flags with which a mod's `uv run` chooses extras and groups. It installs nothing itself, so `uv sync` needs them.
pub(super) fn selection(command: &[String]) -> Vec<String> {
    let is_uv = command.first().is_some_and(|program| Path::new(program).ends_with("uv"));
    let mut words = command.iter().skip(1).filter(|_| is_uv).map(String::as_str);
    let mut selection = Vec::new();
    let mut is_run = false;
    while let Some(word) = words.next() {
        let flag = word.split('=').next().unwrap_or(word);
        let has_next = flag == word && RUN_FLAGS_WITH_A_VALUE.split_whitespace().any(|known| known == flag);
        let value = has_next.then(|| words.next()).flatten();
        if is_run && SELECTING_FLAGS.contains(&flag) {
            selection.push(value.map_or(word.into(), |value| format!("{flag}={value}")));
        } else if word == "run" && !is_run {
            is_run = true;
        } else if word == "--" || !word.starts_with('-') {
            // What follows is the program's own.
            break;
        }
    }
    selection
}

pub(super) fn virtual_environment(folder: &Path) -> PathBuf {
    folder.join("project/.venv")
}

/// Makes a mod's tools, and any `uv run` of its own, use what is installed in the folder.
pub(super) fn activate(folder: &Path, variables: &mut BTreeMap<OsString, OsString>) {
    let installed = virtual_environment(folder);
    variables.insert("UV_NO_SYNC".into(), "1".into());
    variables.extend(
        ["VIRTUAL_ENV", "UV_PROJECT_ENVIRONMENT"].map(|name| (name.into(), installed.clone().into())),
    );
}

/// The interpreters that an environment may be based on: the ones on `PATH`, and then the ones that the
/// operator's `uv` has installed.
pub(super) fn pythons(search_path: &OsStr) -> Vec<PathBuf> {
    let data = env::var_os("XDG_DATA_HOME")
        .map(PathBuf::from)
        .or(env::home_dir().map(|home| home.join(".local/share")));
    let managed =
        env::var_os("UV_PYTHON_INSTALL_DIR").map(PathBuf::from).or(data.map(|data| data.join("uv/python")));
    let managed =
        managed.into_iter().flat_map(fs::read_dir).flatten().flatten().map(|entry| entry.path().join("bin"));
    let folders = env::split_paths(search_path).filter(|folder| folder.is_absolute()).chain(managed);
    folders.map(|folder| folder.join("python3")).filter(|python| python.is_file()).collect()
}

pub(super) fn hint_for(output: &str) -> &'static str {
    let found = HINTS.iter().find(|(words, _)| words.iter().all(|word| output.contains(word)));
    found.map_or("`uv sync` in the package's folder should show the same", |(_, hint)| hint)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn extras_and_groups_are_those_named_to_uv_and_not_to_the_program() {
        let of = |line: &str| selection(&Vec::from_iter(line.split(' ').map(String::from))).join(" ");
        assert_eq!(
            of("uv --directory . run --extra a -p 3.12 --group=b --all-extras main.py --extra c"),
            "--extra=a --group=b --all-extras"
        );
        assert_eq!(of("uv run main.py --group admins"), "");
        assert_eq!(of("python3 run --extra a"), "");
    }

    #[test]
    fn the_most_particular_hint_is_given() {
        for (output, hint) in [
            (
                "Failed to build `x==1` maturin dyld: Symbol not found in librustc_driver.dylib",
                "toolchain is broken",
            ),
            ("Failed to build `cryptography==49.0.0` maturin", "Intel Macs"),
            ("Failed to build `x==1` can't find rustc", "needs Rust"),
            ("Failed to build `x==1` gcc", "no wheel for this platform"),
            (
                "Failed to build `own @ file:///p` No solution found error sending request",
                "cannot be reached",
            ),
        ] {
            assert!(hint_for(output).contains(hint), "{output}");
        }
    }
}
