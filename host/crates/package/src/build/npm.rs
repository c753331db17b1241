//! Builds an npm project in its author's folder.

use std::{fs, io, path::Path};

use modhost_common::error::Result;
use modhost_protocol::manifest::Installer;
use tokio::process::Command;

use super::{failed, run};

/// Installs what the lock file names, with the development tools, unless that has been done since it last changed.
pub(super) async fn install(source: &Path) -> Result<()> {
    let mut required = Installer::Npm.required_files().iter();
    if let Some((name, fix)) = required.find(|(name, _)| !source.join(name).is_file()) {
        return Err(failed(&format!("{} is missing", source.join(name).display())).fix(*fix));
    }
    let modified = |name: &str| fs::metadata(source.join(name)).and_then(|found| found.modified()).ok();
    // npm writes this file at the end of each install.
    if modified("node_modules/.package-lock.json") >= modified("package-lock.json") {
        return Ok(());
    }
    npm(source, &["ci", "--include=dev", "--no-audit", "--no-fund"]).await
}

pub(super) async fn build(source: &Path) -> Result<()> {
    npm(source, &["run", "--if-present", "build"]).await
}

async fn npm(source: &Path, arguments: &[&str]) -> Result<()> {
    run(Command::new("npm").args(arguments).current_dir(source).stdout(io::stderr())).await.map(drop)
}
