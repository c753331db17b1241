//! Package archives: ZIP, and tar with or without gzip. The format is detected from the contents.

mod extraction;
mod tarball;
pub(super) mod write;

use std::{
    fs::File,
    io,
    io::{BufReader, Read, Seek},
    path::PathBuf,
    time::{Duration, SystemTime},
};

use cap_std::fs::Dir;
use jiff::{civil::Date, tz::TimeZone};
use modhost_common::{config::Limits, error::Result};
use nix::libc::{S_IFDIR, S_IFMT, S_IFREG};
use zip::{ZipReadOptions, unstable::read::ZipIterable};

use self::extraction::{Entry, Extraction};
use crate::manifest::names_in;

const MAX_LINK_BYTES: u64 = 4096;
/// The first bytes of other kinds of file.
const OTHER_KINDS: [(&[u8], &str); 7] = [
    (b"\xFD7zXZ", "is compressed with xz"),
    (b"BZh", "is compressed with bzip2"),
    (b"\x28\xB5\x2F\xFD", "is compressed with zstd"),
    (b"7z\xBC\xAF", "is a 7z archive"),
    (b"Rar!", "is a RAR archive"),
    (b"<", "is a web page"),
    (b"version https://git-lfs", "is a Git LFS pointer"),
];

/// Unpacks into an empty folder, and returns the folder in it that holds the package.
pub(super) fn unpack(mut file: &File, name: &str, into: &Dir, limits: &Limits) -> Result<PathBuf> {
    let mut out = Extraction::new(name, into, limits);
    let mut head = Vec::new();
    let read = file.rewind().and_then(|()| file.take(512).read_to_end(&mut head)).and_then(|_| file.rewind());
    read.map_err(|why| out.refuse(why))?;
    if tarball::begins(&head) {
        // A tar file has no index, so it is read once for its size before anything is written.
        tarball::read(file, &head, &mut Extraction::dry_run(name, into, limits))?;
        tarball::read(file, &head, &mut out)?;
    } else if let Some((_, kind)) =
        OTHER_KINDS.iter().find(|(start, _)| head.trim_ascii_start().starts_with(start))
    {
        return Err(out.refuse(format!("it {kind}, and not a ZIP or tar.gz file")));
    } else if head.starts_with(b"PK") {
        read_zip(file, &mut out)?;
    } else {
        let error = out.refuse("it is not a folder, and not a ZIP file or a tar.gz file");
        return Err(error.fix("name a package's folder, or its archive"));
    }
    out.finish()?;
    Ok(package_in(into).unwrap_or_default())
}

/// Reads one entry at a time, so that no index of them is kept in memory.
fn read_zip(file: &File, out: &mut Extraction<'_>) -> Result<()> {
    let mut archive =
        ZipIterable::try_new(BufReader::new(file), zip::read::Config::default()).map_err(|why| {
            out.refuse(format!("it is not a ZIP file that can be read, or is cut short ({why})"))
        })?;
    out.check_size(0, archive.len())?;
    let mut claimed = 0_u64;
    for entry in archive.files().map_err(|why| out.refuse(why))? {
        claimed = claimed.saturating_add(entry.map_err(|why| out.refuse(why))?.size());
        out.check_size(claimed, 0)?;
    }
    let entries = archive.files().map_err(|why| out.refuse(why))?;
    while let Some(entry) = entries.next() {
        let entry = entry.map_err(|why| out.refuse(why))?;
        let name = entry.name().map_err(|why| out.refuse(why))?.into_owned();
        let mode = entry.unix_mode().unwrap_or_default();
        let is_link = entry.is_symlink();
        let modified = entry.last_modified().and_then(|time| {
            let day = Date::new(
                time.year().try_into().ok()?,
                time.month().try_into().ok()?,
                time.day().try_into().ok()?,
            );
            since_1970(
                day.ok()?.to_zoned_datetime(TimeZone::UTC).ok()?.timestamp().as_second().try_into().ok()?,
            )
        });
        let contents = entry.with_reader(entries.reader_mut(), ZipReadOptions::new());
        let mut contents = contents.map_err(|why| out.refuse_entry(&name, why))?;
        let entry = match mode & S_IFMT {
            _ if name.ends_with(['/', '\\']) => Entry::Folder,
            _ if is_link => {
                let target = io::read_to_string(contents.take(MAX_LINK_BYTES));
                Entry::Link(target.map_err(|why| out.refuse_entry(&name, why))?.into())
            }
            S_IFDIR => Entry::Folder,
            0 | S_IFREG => Entry::File { contents: &mut contents, mode, modified },
            _ => Entry::Device,
        };
        out.add(&name, entry)?;
    }
    Ok(())
}

/// Finds the package's folder. Authors archive the mod's folder as often as its contents.
fn package_in(unpacked: &Dir) -> Option<PathBuf> {
    let entries: Vec<_> = unpacked.entries().ok()?.flatten().take(2).collect();
    let [only] = entries.as_slice() else { return None };
    (only.file_type().ok()?.is_dir() && !names_in(&only.open_dir().ok()?).is_empty())
        .then(|| only.file_name().into())
}

fn since_1970(seconds: u64) -> Option<SystemTime> {
    SystemTime::UNIX_EPOCH.checked_add(Duration::from_secs(seconds))
}
