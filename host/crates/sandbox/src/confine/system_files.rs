//! Finds the system's files that this user may read and others may not, such as `/etc/shadow` for root.

use std::{
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::{Arc, LazyLock},
    time::{Duration, Instant},
};

use nix::unistd::{AccessFlags, eaccess};
use parking_lot::Mutex;

pub(super) const ETC: &str = "/etc";
/// A change of a file's mode does not show in its folder's time, so a scan is not trusted for longer than this.
const SCAN_LIFETIME: Duration = Duration::from_secs(10);

pub(super) struct Scan {
    pub private: Vec<PathBuf>,
    /// The largest parts that have nothing private in them.
    pub public: Vec<PathBuf>,
    /// The links in the folders that are not public as a whole.
    pub links: Vec<PathBuf>,
    /// Each folder, with the time of its last change.
    folders: Vec<(PathBuf, (i64, i64))>,
    time: Instant,
}

/// Scans `/etc`, unless none of its folders has changed since the last scan.
pub(super) fn etc() -> Arc<Scan> {
    static LAST: Mutex<Option<Arc<Scan>>> = Mutex::new(None);
    let last = LAST.lock().clone();
    last.filter(|scan| scan.is_current()).unwrap_or_else(|| {
        let scan = Arc::new(Scan::of(ETC.as_ref()));
        *LAST.lock() = Some(Arc::clone(&scan));
        scan
    })
}

pub(super) fn private_in_proc() -> &'static [PathBuf] {
    static PRIVATE: LazyLock<Vec<PathBuf>> = LazyLock::new(|| Scan::of("/proc".as_ref()).private);
    &PRIVATE
}

/// Whether everyone may read the path, as far as its own mode and those of its folders tell.
pub(super) fn is_public(path: &Path) -> bool {
    path.ancestors().filter_map(|path| path.metadata().ok()).all(|found| has_public_mode(&found))
}

impl Scan {
    fn of(top: &Path) -> Self {
        let (private, public, links, folders) = Default::default();
        let mut scan = Self { private, public, links, folders, time: Instant::now() };
        if let Ok(found) = top.metadata() {
            scan.visit(top.into(), &found);
        }
        scan
    }

    fn visit(&mut self, path: PathBuf, found: &fs::Metadata) {
        if !has_public_mode(found) {
            let access = if found.is_dir() { AccessFlags::X_OK } else { AccessFlags::R_OK };
            // What this user cannot open needs no rule.
            return if eaccess(&path, access).is_ok() {
                self.private.push(path)
            } else {
                self.public.push(path)
            };
        }
        let (private, public, links) = (self.private.len(), self.public.len(), self.links.len());
        if found.is_dir() {
            self.folders.push((path.clone(), change_time(found)));
            for entry in
                fs::read_dir(&path).into_iter().flatten().flatten().filter(|entry| !is_process(&path, entry))
            {
                if entry.file_type().is_ok_and(|kind| kind.is_symlink()) {
                    self.links.push(entry.path());
                } else if let Ok(found) = entry.metadata() {
                    self.visit(entry.path(), &found);
                }
            }
        }
        if self.private.len() == private {
            self.public.truncate(public);
            self.links.truncate(links);
            self.public.push(path);
        }
    }

    fn is_current(&self) -> bool {
        let is_unchanged =
            |(path, time): &(PathBuf, _)| path.metadata().is_ok_and(|found| change_time(&found) == *time);
        self.time.elapsed() < SCAN_LIFETIME && self.folders.iter().all(is_unchanged)
    }
}

fn has_public_mode(found: &fs::Metadata) -> bool {
    let needed = if found.is_dir() { 0o005 } else { 0o004 };
    found.mode() & needed == needed
}

fn change_time(found: &fs::Metadata) -> (i64, i64) {
    (found.ctime(), found.ctime_nsec())
}

fn is_process(folder: &Path, entry: &fs::DirEntry) -> bool {
    folder == Path::new("/proc") && entry.file_name().as_encoded_bytes().iter().all(u8::is_ascii_digit)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn a_folder_is_split_around_what_is_private() {
        let folder = tempfile::tempdir().unwrap();
        let top = folder.path();
        let set_mode =
            |path: &str, mode| fs::set_permissions(top.join(path), fs::Permissions::from_mode(mode)).unwrap();
        for (path, mode) in [("", 0o755), ("open", 0o755), ("mixed", 0o755), ("shut", 0o700)] {
            fs::create_dir_all(top.join(path)).unwrap();
            fs::write(top.join(path).join("file"), "").unwrap();
            set_mode(&format!("./{path}/file"), 0o644);
            set_mode(path, mode);
        }
        fs::write(top.join("mixed/key"), "").unwrap();
        set_mode("mixed/key", 0o640);
        let mut scan = Scan::of(top);
        scan.private.sort();
        scan.public.sort();
        assert_eq!(scan.private, ["mixed/key", "shut"].map(|path| top.join(path)));
        assert_eq!(scan.public, ["file", "mixed/file", "open"].map(|path| top.join(path)));
    }
}
