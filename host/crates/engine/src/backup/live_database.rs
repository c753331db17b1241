//! Copies a mod's SQLite database while the mod writes to it.
//!
//! SQLite itself is not used, since it would follow paths that the mod controls, and parse the mod's bytes with the
//! host's rights. The files are copied under a reader's locks instead, which are part of SQLite's file format. The
//! copy is what a power cut would leave, and SQLite recovers from that when the mod next opens it.

use std::{
    io,
    io::{Read, Seek},
    path::{Path, PathBuf},
    thread::sleep,
    time::{Duration, Instant},
};

use cap_std::fs::{Dir, File, FileExt};
use modhost_common::util::{files, files::unless_missing};
use nix::{
    errno::Errno,
    fcntl::{FcntlArg, fcntl},
    libc,
};
use tempfile::SpooledTempFile;

use super::live_file::{ATTEMPTS, open, version};

const LOG: &str = "-wal";
const JOURNAL: &str = "-journal";
/// It is rebuilt from the log, so it is not copied.
const INDEX: &str = "-shm";
pub const SUFFIXES: [&str; 3] = [LOG, JOURNAL, INDEX];

const MAGIC: &[u8; 16] = b"SQLite format 3\0";
/// A byte range of the database. Locking it keeps out a writer with a journal, and keeps the log and its index from
/// being deleted.
const SHARED_LOCK: (i64, i64) = (0x4000_0002, 510);
/// Two bytes of the index. Locking the first prevents a checkpoint, and locking the second prevents a reset of the log.
const READ_LOCKS: (i64, i64) = (123, 2);
/// A mod with `locking_mode = EXCLUSIVE` never releases its lock.
const LOCK_TIMEOUT: Duration = Duration::from_secs(3);
const IN_MEMORY_BYTES: usize = 4 << 20;

pub struct Copy {
    /// Each file's suffix, length and contents.
    pub parts: Vec<(&'static str, u64, SpooledTempFile)>,
    pub is_consistent: bool,
}

pub fn is_database(file: &File) -> bool {
    start_of(file) == Some(*MAGIC)
}

pub fn beside(database: &Path, suffix: &str) -> PathBuf {
    let mut name = database.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

/// The copy is spooled, so that a slow reader of the backup does not keep the mod waiting.
pub fn copy(top: &Dir, path: &Path, database: &File, staging: &Path) -> io::Result<Copy> {
    let sibling = |suffix| unless_missing(open(top, &beside(path, suffix)).map(|(file, _)| file));
    files::create_private_dir(staging)?;
    // Closing this file releases the lock.
    let (holder, _) = open(top, path)?;
    let is_locked = lock(&holder, SHARED_LOCK)?;
    let mut copy = Copy { parts: Vec::new(), is_consistent: false };
    for _ in 0..ATTEMPTS {
        let index = sibling(INDEX)?;
        let is_held = index.as_ref().map_or(Ok(true), |index| lock(index, READ_LOCKS))? && is_locked;
        let log = sibling(LOG)?;
        let before = version(database)?;
        let log_header = || log.as_ref().and_then(start_of::<32>);
        let header_before = log_header();
        copy.parts = vec![spool("", database, staging)?];
        for (suffix, file) in [(LOG, &log), (JOURNAL, &sibling(JOURNAL)?)] {
            copy.parts.extend(file.as_ref().map(|file| spool(suffix, file, staging)).transpose()?);
        }
        // The locks do not cover a log that was being reset as they were taken, or a mod that has connected since.
        let is_guarded = is_held && (index.is_some() || sibling(INDEX)?.is_none());
        copy.is_consistent = log_header() == header_before && (is_guarded || version(database)? == before);
        if copy.is_consistent {
            break;
        }
    }
    Ok(copy)
}

fn start_of<const N: usize>(file: &File) -> Option<[u8; N]> {
    let mut start = [0; N];
    file.read_exact_at(&mut start, 0).ok().map(|()| start)
}

fn spool(
    suffix: &'static str,
    mut file: &File,
    staging: &Path,
) -> io::Result<(&'static str, u64, SpooledTempFile)> {
    let mut spooled = tempfile::spooled_tempfile_in(IN_MEMORY_BYTES, staging);
    file.rewind()?;
    let length = io::copy(&mut file.take(file.metadata()?.len()), &mut spooled)?;
    spooled.rewind().map(|()| (suffix, length, spooled))
}

/// The lock belongs to this opening of the file, so two backups at once do not release each other's.
fn lock(file: &File, (l_start, l_len): (i64, i64)) -> io::Result<bool> {
    let range =
        libc::flock { l_type: libc::F_RDLCK as _, l_whence: libc::SEEK_SET as _, l_start, l_len, l_pid: 0 };
    let deadline = Instant::now() + LOCK_TIMEOUT;
    while Instant::now() < deadline {
        match fcntl(file, FcntlArg::F_OFD_SETLK(&range)) {
            Ok(_) => return Ok(true),
            Err(Errno::EAGAIN | Errno::EACCES | Errno::EINTR) => sleep(Duration::from_micros(200)),
            // A file system that has no locks.
            Err(Errno::ENOLCK | Errno::EINVAL) => break,
            Err(other) => return Err(other.into()),
        }
    }
    Ok(false)
}
