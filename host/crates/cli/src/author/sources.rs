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

use modhost_common::error::{Code, Result};
use notify::{RecommendedWatcher, RecursiveMode, Watcher};
use tokio::{sync::Notify, time::timeout};

/// How long events must pause before a build starts: an editor saves in several steps, and a checkout changes many files.
const DEBOUNCE: Duration = Duration::from_millis(80);
/// Polling covers folders that cannot be watched, and mounts that report no changes.
const POLL_INTERVAL: Duration = Duration::from_secs(2);
/// A file that changes during this many builds in a row, and never between builds, is their output.
pub const OUTPUT_STREAK: usize = 3;
const NEVER_SOURCES: [&str; 4] = ["target", "node_modules", "__pycache__", "venv"];

/// For each file, what changes when it is written, replaced or made executable.
type Stamps = BTreeMap<PathBuf, (u64, i64, i64)>;

pub struct Sources {
    folder: PathBuf,
    /// The host's root, which is skipped if it is inside the folder.
    root: PathBuf,
    watcher: RecommendedWatcher,
    activity: Arc<Notify>,
    seen: Stamps,
    /// The fingerprints of the files that have changed at least once. It is `None` for one that is gone.
    contents: HashMap<PathBuf, Option<u64>>,
    /// Files that have changed while no build ran, so that no build can be what writes them.
    authored: BTreeSet<PathBuf>,
    /// During how many builds in a row each other file has changed.
    streaks: HashMap<PathBuf, usize>,
}

/// What changed while a build ran.
pub struct DuringBuild {
    pub has_saves: bool,
    /// Files that from now on are taken for what the build writes.
    pub new_output: Vec<PathBuf>,
}

impl Sources {
    pub fn watch(folder: &Path, root: &Path) -> Result<Self> {
        let activity = Arc::new(Notify::new());
        let signal = Arc::clone(&activity);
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
        let mut sources = Self {
            folder,
            root: root.into(),
            watcher,
            activity,
            seen: Stamps::new(),
            contents: HashMap::new(),
            authored: BTreeSet::new(),
            streaks: HashMap::new(),
        };
        sources.seen = sources.scan();
        Ok(sources)
    }

    /// Resolves once a file differs from when it was last seen. Safe to cancel.
    pub async fn changed(&mut self) {
        loop {
            if timeout(POLL_INTERVAL, self.activity.notified()).await.is_ok() {
                // A file that is written without pause must not put the build off for ever.
                _ = timeout(POLL_INTERVAL, async {
                    while timeout(DEBOUNCE, self.activity.notified()).await.is_ok() {}
                })
                .await;
            }
            let changes = self.take_changes();
            if !changes.is_empty() {
                return self.authored.extend(changes);
            }
        }
    }

    /// `may_write` is false for Cargo, which writes only into `target`.
    pub fn changed_during_build(&mut self, may_write: bool) -> DuringBuild {
        let mut changes = self.take_changes();
        changes.remove(&self.folder.join("Cargo.lock"));
        self.streaks.retain(|path, streak| *streak >= OUTPUT_STREAK || changes.contains(path));
        let mut during = DuringBuild { has_saves: false, new_output: Vec::new() };
        for path in changes {
            let streak = self.streaks.entry(path.clone()).or_default();
            *streak = if may_write && !self.authored.contains(&path) { *streak + 1 } else { 0 };
            during.has_saves |= *streak < OUTPUT_STREAK;
            during.new_output.extend((*streak == OUTPUT_STREAK).then_some(path));
        }
        during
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
        let mut stamps = Stamps::new();
        let mut folders = vec![self.folder.clone()];
        while let Some(folder) = folders.pop() {
            _ = self.watcher.watch(&folder, RecursiveMode::NonRecursive);
            for entry in fs::read_dir(&folder).into_iter().flatten().flatten() {
                let path = entry.path();
                let name = entry.file_name();
                let name = name.to_string_lossy();
                let is_ignored = (name.starts_with(['.', '#']) && name != ".modignore")
                    || name.ends_with('~')
                    || name.ends_with(".zip");
                if is_ignored || NEVER_SOURCES.contains(&&*name) || path == self.root {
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
