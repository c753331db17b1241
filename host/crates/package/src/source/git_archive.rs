//! Scans the output of `git archive` for what it lacks: submodules, and files kept in Git LFS.

use std::{
    collections::HashSet,
    fs::File,
    io,
    io::{BufReader, Read, Seek, SeekFrom},
    path::PathBuf,
};

const BLOCK_BYTES: u64 = 512;
/// What a file that is kept in Git LFS holds until it has been fetched.
const LFS_POINTER: &[u8] = b"version https://git-lfs.github.com/spec/v1\n";
const MAX_LFS_POINTER_BYTES: u64 = 1024;

#[derive(Default)]
pub struct Listing {
    /// A submodule is an empty folder, unless it is marked `export-ignore`.
    pub folders: HashSet<PathBuf>,
    pub lfs_pointer: Option<PathBuf>,
    /// Where the mark for the archive's end begins.
    pub end: u64,
}

/// Lists the entries from the offset `start` on. It blocks.
pub fn list(mut file: &File, start: u64) -> io::Result<Listing> {
    file.seek(SeekFrom::Start(start))?;
    let mut listing = Listing { end: start, ..Listing::default() };
    for entry in tar::Archive::new(BufReader::new(file)).entries()? {
        let mut entry = entry?;
        let path = entry.path()?.into_owned();
        listing.end = start + entry.raw_file_position() + entry.size().next_multiple_of(BLOCK_BYTES);
        if entry.header().entry_type().is_dir() {
            listing.folders.insert(path);
        } else if entry.size() < MAX_LFS_POINTER_BYTES {
            let mut contents = Vec::new();
            entry.read_to_end(&mut contents)?;
            if contents.starts_with(LFS_POINTER) {
                listing.lfs_pointer = Some(path);
            }
        }
    }
    Ok(listing)
}
