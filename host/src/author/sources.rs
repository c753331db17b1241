//! Notices when a mod's sources have changed.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    fs,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use notify::{RecommendedWatcher, RecursiveMode, Watcher};
use tokio::{sync::Notify, time::timeout};

use crate::error::{Code, Result};

/// An editor saves in several steps, and a checkout changes many files.
const QUIET: Duration = Duration::from_millis(80);
/// For folders that cannot be watched, and mounts that tell of no change.
const POLL: Duration = Duration::from_secs(2);
const NEVER_SOURCES: [&str; 4] = ["target", "node_modules", "__pycache__", "venv"];

/// For each file, what changes when it is written, replaced or made executable.
type Stamps = BTreeMap<PathBuf, (u64, i64, i64)>;

pub struct Sources {
    folder: PathBuf,
    /// The host's own files, if they are in the folder.
    root: PathBuf,
    watcher: RecommendedWatcher,
    stirred: Arc<Notify>,
    seen: Stamps,
    /// Of the files that have changed at least once. `None` for one that is gone.
    contents: HashMap<PathBuf, Option<u64>>,
}

impl Sources {
    pub fn watch(folder: &Path, root: &Path) -> Result<Self> {
        let stirred = Arc::new(Notify::new());
        let signal = Arc::clone(&stirred);
        let on_event = move |event: notify::Result<notify::Event>| {
            if !event.is_ok_and(|event| event.kind.is_access()) {
                signal.notify_one();
            }
        };
        let watcher = notify::recommended_watcher(on_event).map_err(|error| {
            Code::Internal
                .because(format!("cannot watch files: {error}"))
                .fix("raise fs.inotify.max_user_instances")
        })?;
        let folder = folder.canonicalize().unwrap_or(folder.into());
        let (seen, contents) = Default::default();
        let mut sources = Self { folder, root: root.into(), watcher, stirred, seen, contents };
        sources.seen = sources.scan();
        Ok(sources)
    }

    /// Resolves once a file differs from when it was last seen. Safe to cancel.
    pub async fn changed(&mut self) {
        loop {
            if timeout(POLL, self.stirred.notified()).await.is_ok() {
                // A file that is written without pause must not put the build off for ever.
                _ = timeout(POLL, async { while timeout(QUIET, self.stirred.notified()).await.is_ok() {} })
                    .await;
            }
            if !self.take_changes().is_empty() {
                return;
            }
        }
    }

    /// The files that changed while a build ran: saved by their author, or written by the build with new contents.
    pub fn changed_during_build(&mut self) -> BTreeSet<PathBuf> {
        let mut changes = self.take_changes();
        changes.remove(&self.folder.join("Cargo.lock"));
        changes
    }

    fn take_changes(&mut self) -> BTreeSet<PathBuf> {
        let now = self.scan();
        let before = std::mem::replace(&mut self.seen, now);
        let all = before.keys().chain(self.seen.keys());
        let mut touched: BTreeSet<_> =
            all.filter(|path| before.get(*path) != self.seen.get(*path)).cloned().collect();
        touched.retain(|path| {
            let contents = fingerprint(path);
            self.contents.insert(path.clone(), contents) != Some(contents)
        });
        touched
    }

    /// Each folder is watched by itself, so that the thousands in a build folder cost nothing.
    fn scan(&mut self) -> Stamps {
        let (mut stamps, mut folders) = (Stamps::new(), vec![self.folder.clone()]);
        while let Some(folder) = folders.pop() {
            _ = self.watcher.watch(&folder, RecursiveMode::NonRecursive);
            for entry in fs::read_dir(&folder).into_iter().flatten().flatten() {
                let (path, name) = (entry.path(), entry.file_name());
                let name = name.to_string_lossy();
                let is_litter = (name.starts_with(['.', '#']) && name != ".modignore")
                    || name.ends_with('~')
                    || name.ends_with(".zip");
                if is_litter || NEVER_SOURCES.contains(&&*name) || path == self.root {
                    continue;
                }
                if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                    folders.extend((!path.join("CACHEDIR.TAG").exists()).then_some(path));
                } else if let Ok(found) = fs::metadata(&path) {
                    stamps.insert(path, (found.len(), found.ctime(), found.ctime_nsec()));
                }
            }
        }
        stamps
    }
}

fn fingerprint(path: &Path) -> Option<u64> {
    let found = fs::metadata(path).ok().filter(fs::Metadata::is_file)?;
    Some(BuildHasherDefault::<DefaultHasher>::new().hash_one((found.mode(), fs::read(path).ok()?)))
}
