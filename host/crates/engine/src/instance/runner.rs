//! The Node program that runs a JavaScript mod.

use std::{fs, io, path::Path};

use modhost_common::util::files;

macro_rules! modules {
    ($($name:literal),* $(,)?) => {
        &[$((concat!($name, ".mjs"), include_str!(concat!("../../runner/", $name, ".mjs")))),*]
    };
}

const MODULES: &[(&str, &str)] = modules![
    "answer",
    "connection",
    "conversations",
    "diagnostics",
    "errors",
    "file",
    "json",
    "listeners",
    "logger",
    "main",
    "mod",
    "models",
    "mounts",
    "pattern",
    "points",
    "protected",
    "reader",
    "request",
    "response",
    "routes",
    "scheduler",
    "services",
    "sockets",
    "storage",
    "tools",
    "tracing",
    "upload",
    "values"
];
/// What a JavaScript mod may use, for its author's editor.
pub const TYPES: &str = include_str!("../../runner/modhost.d.ts");

/// Writes the runner into a new folder, and returns the command that the mod's module is added to.
pub fn write_in(folder: &Path) -> io::Result<Vec<String>> {
    files::create_private_dir(folder)?;
    MODULES.iter().try_for_each(|(name, text)| fs::write(folder.join(name), text))?;
    Ok(vec!["node".into(), folder.join("main.mjs").to_string_lossy().into()])
}
