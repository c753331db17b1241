//! Measures what an instance keeps on disk.

use std::{
    collections::HashSet,
    fs, io,
    os::unix::fs::MetadataExt,
    path::PathBuf,
    sync::Arc,
    time::{Duration, Instant},
};

use super::MIB;

const INTERVAL: Duration = Duration::from_millis(250);
/// Measuring takes no more than one part in this many of a core.
const REST: u32 = 20;

/// Resolves, with the bytes in use, once the folders hold more than the limit and are growing.
///
/// A mod that is over its limit may therefore start, and delete what it does not need. A folder that cannot be
/// read is an error, since it could hide any amount.
pub async fn outgrown(folders: Arc<[PathBuf]>, limit_mb: u64) -> io::Result<u64> {
    let mut least = u64::MAX;
    loop {
        let began = Instant::now();
        let own = Arc::clone(&folders);
        let bytes = tokio::task::spawn_blocking(move || size_of(&own)).await??;
        // The margin is for what any program writes as it runs, such as a lock file.
        if bytes > limit_mb * MIB && bytes > least.saturating_add(MIB) {
            return Ok(bytes);
        }
        least = least.min(bytes);
        tokio::time::sleep(INTERVAL.max(began.elapsed() * REST)).await;
    }
}

/// Links are not followed, and a file with several names counts once.
fn size_of(folders: &[PathBuf]) -> io::Result<u64> {
    let mut pending = folders.to_vec();
    let mut linked = HashSet::new();
    let mut bytes = 0_u64;
    while let Some(folder) = pending.pop() {
        for entry in unless_gone(fs::read_dir(&folder))?.into_iter().flatten().flatten() {
            let Some(found) = unless_gone(entry.metadata())? else { continue };
            if found.is_dir() {
                pending.push(entry.path());
            } else if found.nlink() > 1 && !linked.insert(found.ino()) {
                continue;
            }
            bytes += found.blocks() * 512;
        }
    }
    Ok(bytes)
}

/// The mod changes its files while they are measured.
fn unless_gone<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if [io::ErrorKind::NotFound, io::ErrorKind::NotADirectory].contains(&error.kind()) => {
            Ok(None)
        }
        outcome => outcome.map(Some),
    }
}
