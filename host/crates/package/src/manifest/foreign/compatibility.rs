//! A bundle's `compatibility`: the platforms and the interpreters that it runs on.

use std::process::{Command, Stdio};

use modhost_common::error::{Code, Result};
use modhost_protocol::text::excerpt;
use modhost_sandbox::program;
use semver::{Version, VersionReq};

use super::Conversion;

const RUNNER_NODE: &str = ">=20";
pub(super) const PLATFORM: &str = "linux";

/// What a package asks of the machine that it is installed on.
pub enum Requirement {
    /// The package supports only these platforms, and this machine's is not among them.
    OtherPlatform(String),
    Interpreter {
        program: &'static str,
        written: String,
        any_of: Vec<VersionReq>,
    },
}

/// `uv` finds a Python that fits by itself.
pub(super) fn check(c: &mut Conversion<'_>, uses_uv: bool) {
    let platforms: Vec<_> = c
        .at("/compatibility/platforms")
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(|name| name.as_str())
        .collect();
    if !platforms.is_empty() && !platforms.contains(&PLATFORM) {
        c.requirements.push(Requirement::OtherPlatform(excerpt(&platforms.join(", "))));
    }
    for (runtime, program) in [("node", "node"), ("python", "python3")] {
        let at = format!("/compatibility/runtimes/{runtime}");
        let Some(written) = c.text(&at).filter(|_| !uses_uv) else { continue };
        match written.split("||").map(range).collect() {
            Some(any_of) => {
                c.requirements.push(Requirement::Interpreter { program, written: excerpt(written), any_of })
            }
            None => {
                c.warn(&at, "it is no range of versions, so it is not checked", r#"write it like ">=18.0.0""#)
            }
        }
    }
}

/// Parses a version range as npm or pip writes it.
fn range(written: &str) -> Option<VersionReq> {
    let written = match written.split_once(" - ") {
        Some((from, to)) => format!(">={from} <={to}"),
        None => written.replace("==", "=").replace("~=", "^"),
    };
    let mut bounds = Vec::new();
    let mut operator = "";
    for word in written.split([' ', ',']).filter(|word| !word.is_empty() && !word.starts_with("!=")) {
        if word.contains(|c: char| c.is_ascii_digit() || c == '*') {
            bounds.push(format!("{}{}", std::mem::take(&mut operator), word.replace('v', "")));
        } else {
            operator = word;
        }
    }
    bounds.join(",").parse().ok()
}

impl Requirement {
    pub fn of_runner() -> Self {
        Self::Interpreter {
            program: "node",
            written: RUNNER_NODE.into(),
            any_of: Vec::from_iter(range(RUNNER_NODE)),
        }
    }

    /// Returns a warning, for an interpreter that may yet be installed. It blocks.
    pub fn check(&self, package: &str) -> Result<Option<String>> {
        let unmet =
            |why: String, fix: &str| Err(Code::InvalidPackage.because(format!("{package} {why}")).fix(fix));
        let (program, written, any_of) = match self {
            Self::OtherPlatform(names) => {
                return unmet(
                    format!("runs on {names}, and this is {PLATFORM}"),
                    "ask its author for a build for Linux",
                );
            }
            Self::Interpreter { program, written, any_of } => (program, written, any_of),
        };
        let said =
            Command::new(program).arg("--version").stdin(Stdio::null()).output().map(|output| output.stdout);
        let said = String::from_utf8(said.unwrap_or_default()).unwrap_or_default();
        let numbers: Vec<u64> =
            said.split(|c: char| !c.is_ascii_digit()).filter_map(|part| part.parse().ok()).collect();
        let [major, minor, patch, ..] = numbers[..] else {
            return Ok(Some(format!(
                "it needs {program} {written}, which is not on PATH; {}",
                program::how_to_get(program)
            )));
        };
        match Version::new(major, minor, patch) {
            found if any_of.iter().any(|range| range.matches(&found)) => Ok(None),
            found => unmet(
                format!("needs {program} {written}, and the one on PATH is {found}"),
                "start the host with one that fits first on its PATH",
            ),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_read_as_npm_and_pip_write_them() {
        let fits = |written: &str| range(written).unwrap().matches(&Version::new(3, 11, 2));
        assert!(
            [">=3.8,<4.0", ">= 3.8.0 <4", "~=3.10", "==3.11.*", "3.x", "3.9 - 3.12", ">=v3,!=3.9.7", "*"]
                .into_iter()
                .all(fits)
        );
        assert!(![">=3.12", ">=3.8 <3.11", "^4"].into_iter().any(fits));
        assert!(range("latest").is_none());
    }
}
