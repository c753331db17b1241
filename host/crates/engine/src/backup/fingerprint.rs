//! Tells whether two data folders that are in use differ. It follows no link, as a backup follows none.

use std::{
    collections::BTreeSet,
    io,
    io::Read,
    path::{Path, PathBuf},
};

use cap_std::{ambient_authority, fs::Dir};
use sha2::{Digest, Sha256};

use super::live_file;

/// These bound the work, so a difference beyond them goes unseen.
const MAX_FILES: usize = 10_000;
const FIRST_BYTES: u64 = 64 * 1024;

/// It covers files' names, lengths and beginnings. `None` if there is no file.
pub fn of(folder: &Path) -> Option<String> {
    let mut hash = Sha256::new();
    if let Ok(top) = Dir::open_ambient_dir(folder, ambient_authority()) {
        let mut paths = BTreeSet::from([PathBuf::from(".")]);
        for _ in 0..MAX_FILES {
            let Some(path) = paths.pop_first() else { break };
            // The mod may remove it meanwhile.
            _ = add(&top, &path, &mut hash, &mut paths);
        }
    }
    Some(hash.finalize()).filter(|digest| *digest != Sha256::digest([])).map(hex::encode)
}

fn add(top: &Dir, path: &Path, hash: &mut Sha256, paths: &mut BTreeSet<PathBuf>) -> io::Result<()> {
    if top.symlink_metadata(path)?.is_dir() {
        paths.extend(top.read_dir(path)?.flatten().take(MAX_FILES).map(|entry| path.join(entry.file_name())));
        return Ok(());
    }
    let (file, metadata) = live_file::open(top, path)?;
    let mut beginning = Vec::new();
    file.take(FIRST_BYTES).read_to_end(&mut beginning)?;
    hash.update(format!("{path:?} {}\n", metadata.len()));
    hash.update(beginning);
    Ok(())
}
