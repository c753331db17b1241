//! The Node program that runs a BURROW mod.

use std::{fs, io, path::Path};

const FILES: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/runner.rs"));

/// Writes it into a new folder, and returns the command that the mod's module is added to.
pub fn write_in(folder: &Path) -> io::Result<Vec<String>> {
    crate::files::create_private_dir(folder)?;
    let mut modules = FILES.iter().filter(|(name, _)| name.ends_with(".mjs"));
    modules.try_for_each(|(name, text)| fs::write(folder.join(name), text))?;
    Ok(vec!["node".into(), folder.join("main.mjs").to_string_lossy().into()])
}
