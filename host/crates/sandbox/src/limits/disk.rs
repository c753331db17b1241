//! Measures what an instance keeps on disk.

use std::{
    collections::HashSet,
    fs,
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
/// A mod that is over its limit may therefore start, and delete what it does not need.
pub async fn outgrown(folders: Arc<[PathBuf]>, limit_mb: u64) -> u64 {
    let mut least = u64::MAX;
    loop {
        let began = Instant::now();
        let own = Arc::clone(&folders);
        let bytes = tokio::task::spawn_blocking(move || size_of(&own)).await.unwrap_or_default();
        // The margin is for what any program writes as it runs, such as a lock file.
        if bytes > limit_mb * MIB && bytes > least.saturating_add(MIB) {
            return bytes;
        }
        least = least.min(bytes);
        tokio::time::sleep(INTERVAL.max(began.elapsed() * REST)).await;
    }
}

/// Links are not followed, and a file with several names counts once.
fn size_of(folders: &[PathBuf]) -> u64 {
    let mut pending = folders.to_vec();
    let mut linked = HashSet::new();
    let mut bytes = 0_u64;
    while let Some(folder) = pending.pop() {
        let entries = fs::read_dir(&folder).into_iter().flatten();
        for (entry, found) in
            entries.flatten().filter_map(|entry| Some((entry.path(), entry.metadata().ok()?)))
        {
            if found.is_dir() {
                pending.push(entry);
            } else if found.nlink() > 1 && !linked.insert(found.ino()) {
                continue;
            }
            bytes += found.blocks() * 512;
        }
    }
    bytes
}
