//! What is particular to installing with `npm`.

use std::{collections::BTreeMap, ffi::OsString, fs, io, path::Path};

use serde_json::value::{RawValue, to_raw_value};

pub(super) const ARGUMENTS: [&str; 5] =
    ["ci", "--omit=dev", "--no-audit", "--no-fund", "--no-update-notifier"];
const MAX_CAUSE_LINES: usize = 20;
/// npm runs these in an author's folder and not for a published package, so they expect the `devDependencies`.
const AUTHORS_SCRIPTS: [&str; 4] = ["prepublish", "preprepare", "prepare", "postprepare"];
/// The hint that is shown is the first with a phrase that occurs in npm's output.
const HINTS: [(&[&str], &str); 6] = [
    (
        &["EUSAGE", "EJSONPARSE"],
        "its package-lock.json does not match its package.json; its author should run `npm install`, and pack it again",
    ),
    (&["EINTEGRITY"], "a download is not what package-lock.json expects; check the host's npm registry"),
    (&["gyp ERR!"], "a dependency is compiled from source; install make, a C++ compiler and python3"),
    (
        &["E401", "E403", "E404", "ETARGET"],
        "the registry lacks a package or refuses it; check the registry and the login in the ~/.npmrc of the host's user",
    ),
    (
        &["ECONNREFUSED", "ECONNRESET", "ENOTFOUND", "EAI_AGAIN", "ETIMEDOUT", "ENETUNREACH"],
        "the registry cannot be reached; check the host's network, HTTPS_PROXY and npm_config_registry",
    ),
    (&["EBADPLATFORM"], "a dependency does not run on this platform; its author should make it optional"),
];

/// The values stay as they were written, since the order of `exports` and `imports` has a meaning.
type Fields = BTreeMap<String, Box<RawValue>>;

/// Takes the author's scripts out of the copy's package.json.
pub(super) fn set_up(project: &Path) -> io::Result<()> {
    let path = project.join("package.json");
    // npm reports a malformed file, with the place of the fault.
    match without_authors_scripts(&fs::read(&path)?) {
        Some(text) => fs::write(path, text),
        None => Ok(()),
    }
}

/// `None` if it has none, or is malformed.
fn without_authors_scripts(json: &[u8]) -> Option<String> {
    let json = json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(json);
    let mut package: Fields = serde_json::from_slice(json).ok()?;
    let mut scripts: Fields = serde_json::from_str(package.get("scripts")?.get()).ok()?;
    if !AUTHORS_SCRIPTS.iter().any(|name| scripts.contains_key(*name)) {
        return None;
    }
    scripts.retain(|name, _| !AUTHORS_SCRIPTS.contains(&name.as_str()));
    package.insert("scripts".into(), to_raw_value(&scripts).ok()?);
    serde_json::to_string(&package).ok()
}

pub(super) fn variables(cache: &Path) -> Vec<(OsString, OsString)> {
    vec![("npm_config_cache".into(), cache.join("npm").into())]
}

/// The cause of a usage error. npm follows it with so much help that the last lines do not have it.
pub(super) fn before_usage(output: &[String]) -> Option<String> {
    let start = output.iter().position(|line| line.ends_with("code EUSAGE"))?;
    let cause = output[start..].iter().take_while(|line| !line.ends_with("Clean install a project"));
    Some(Vec::from_iter(cause.take(MAX_CAUSE_LINES).map(String::as_str)).join("\n"))
}

pub(super) fn hint_for(output: &str) -> &'static str {
    let found = HINTS.iter().find(|(words, _)| words.iter().any(|word| output.contains(word)));
    found.map_or("`npm ci --omit=dev` in the package's folder should show the same", |(_, hint)| hint)
}
