//! Sends Burr's Markdown to the mod, which is confined and cannot read it for itself.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::{client::Client, fault, home, report, terminal, text};

const BATCH_FILES: usize = 100;
/// With the largest file on top, a batch stays below the host's limit on a body.
const BATCH_BYTES: usize = 256 * 1024;
const FILE_BYTES: u64 = 256 * 1024;

pub fn run(folder: Option<PathBuf>, as_json: bool) -> Result<()> {
    let folder = folder.map_or_else(|| home().map(|home| home.join(".burr/memory")), Ok)?;
    let mut files = list(&folder)?.into_iter().peekable();
    let client = Client::new()?;
    let (mut imported, mut known, mut skipped) = (0, 0, Vec::new());
    while files.peek().is_some() {
        let (mut batch, mut bytes) = (Vec::new(), 0);
        while batch.len() < BATCH_FILES
            && bytes < BATCH_BYTES
            && let Some(file) = files.next()
        {
            let name = file.to_string_lossy();
            match read(&folder.join(&file)) {
                Ok(text) => {
                    let entry = json!({"name": name, "text": text});
                    bytes += entry.to_string().len();
                    batch.push(entry);
                }
                Err(why) => skipped.push(json!({"file": name, "reason": why.to_string()})),
            }
        }
        let answer = client.post("/import", json!({"files": batch}))?;
        imported += answer["imported"].as_u64().unwrap_or_default();
        known += answer["known"].as_u64().unwrap_or_default();
        skipped.extend(answer["skipped"].as_array().into_iter().flatten().cloned());
    }
    let report: fn(&Value) = if as_json { terminal::json } else { report::import };
    report(&json!({"imported": imported, "known": known, "skipped": skipped}));
    Ok(())
}

fn list(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for kind in ["playbooks", "signals"] {
        let entries = match fs::read_dir(folder.join(kind)) {
            Err(why) if why.kind() == io::ErrorKind::NotFound => continue,
            entries => entries.with_context(|| format!("cannot list {}", folder.join(kind).display()))?,
        };
        for entry in entries {
            files.push(Path::new(kind).join(entry?.file_name()));
        }
    }
    files.retain(|file| file.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("md")));
    files.sort();
    if files.is_empty() {
        let cause = format!("{} has no Markdown in playbooks/ or signals/", folder.display());
        return Err(fault(cause, "name the folder that holds those two"));
    }
    Ok(files)
}

fn read(file: &Path) -> Result<String> {
    let metadata = fs::symlink_metadata(file)?;
    ensure!(metadata.is_file(), "it is a link, or no plain file");
    ensure!(metadata.len() <= FILE_BYTES, "it is larger than {} KiB", FILE_BYTES / 1024);
    Ok(text::decode(&fs::read(file)?)?.replace("\r\n", "\n"))
}
