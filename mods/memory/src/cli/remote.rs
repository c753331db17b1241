//! The token for a remote host. Hooks run without the user's variables, so `init` and `global` keep it for them.

use std::{fs, path::PathBuf};

use anyhow::{Context, Result};
use serde_json::json;

use super::{client::Client, digest, fault, setup::disk, state_folder, variable};

/// The URL that `modhost --host` has named.
pub fn host() -> Option<String> {
    variable("MODHOST_HOST")
}

/// From `MODHOST_TOKEN`, or else the one that was kept for this host.
pub fn token(host: &str) -> Result<String> {
    variable("MOD_BEARER").or_else(|| fs::read_to_string(token_file(host).ok()?).ok()).ok_or_else(|| {
        fault(format!("there is no token for {host}"), "set MODHOST_TOKEN to your agent's token")
    })
}

/// It stays out of the project and out of the agents' settings, which people commit and share.
pub fn keep_token(host: &str) -> Result<PathBuf> {
    // A hook lets every call pass if its token is refused, so a wrong one would switch the guard off unnoticed.
    Client::new()?.post("/check", json!({"tool": "init", "arguments": {}, "dryRun": true}))?;
    let file = token_file(host)?;
    disk::write(&file, &Some(token(host)?.into()), 0o600)
        .with_context(|| format!("cannot write {}", file.display()))?;
    Ok(file)
}

pub fn token_file(host: &str) -> Result<PathBuf> {
    Ok(state_folder()?.join("tokens").join(digest(host)))
}
