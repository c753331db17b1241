//! Packages as files: ZIP, and tar with or without gzip. Which one it is shows in its contents.

mod extraction;
pub(super) mod write;

use std::{
    cell::Cell,
    fs::File,
    io::{self, BufReader, Read, Seek},
    path::PathBuf,
    time::{Duration, SystemTime},
};

use cap_std::fs::Dir;
use flate2::read::MultiGzDecoder;
use jiff::{civil::Date, tz::TimeZone};
use nix::libc::{S_IFDIR, S_IFMT, S_IFREG};
use tar::EntryType;
use zip::{ZipReadOptions, unstable::read::ZipIterable};

use self::extraction::{Entry, Extraction};
use super::manifest::names_in;
use crate::{config::Limits, error::Result};

const MAX_LINK_BYTES: u64 = 4096;
/// Between two entries of a tar file. Its reader keeps a long name whole in memory.
const MAX_HEADER_BYTES: u64 = 1024 * 1024;
/// How other files begin.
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
    let (mut out, mut head) = (Extraction::new(name, into, limits), Vec::new());
    let read = file.rewind().and_then(|()| file.take(512).read_to_end(&mut head)).and_then(|_| file.rewind());
    read.map_err(|why| out.refuse(why))?;
    if head.starts_with(b"\x1F\x8B") {
        read_tar(MultiGzDecoder::new(file), &mut out)?;
    } else if head.get(257..262) == Some(b"ustar") {
        read_tar(BufReader::new(file), &mut out)?;
    } else if let Some((_, kind)) =
        OTHER_KINDS.iter().find(|(start, _)| head.trim_ascii_start().starts_with(start))
    {
        return Err(out.refuse(format!("it {kind}, and not a ZIP or tar.gz file")));
    } else {
        read_zip(file, &mut out)?;
    }
    out.finish()?;
    Ok(package_in(into).unwrap_or_default())
}

/// Entry by entry, so that no index of them is held.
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
        let (mode, is_link) = (entry.unix_mode().unwrap_or_default(), entry.is_symlink());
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

fn read_tar(reader: impl Read, out: &mut Extraction<'_>) -> Result<()> {
    let allowance = Cell::new(MAX_HEADER_BYTES);
    let mut archive = tar::Archive::new(Rationed { reader, allowance: &allowance });
    let unreadable = |why: io::Error| format!("it is not a tar file that can be read ({why})");
    for entry in archive.entries().map_err(|why| out.refuse(unreadable(why)))? {
        let mut entry = entry.map_err(|why| out.refuse(unreadable(why)))?;
        let name = String::from_utf8(entry.path_bytes().into_owned()).map_err(|why| {
            out.refuse_entry(&String::from_utf8_lossy(why.as_bytes()), "its name is not UTF-8")
        })?;
        let (header, size) = (entry.header().clone(), entry.size());
        let target =
            entry.link_name().map_err(|why| out.refuse_entry(&name, why))?.unwrap_or_default().into_owned();
        let modified = header.mtime().ok().and_then(since_1970);
        let entry = match header.entry_type() {
            EntryType::XGlobalHeader => Entry::Nothing,
            EntryType::Directory => Entry::Folder,
            EntryType::Symlink => Entry::Link(target),
            EntryType::Link => Entry::SameAs(target),
            EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
                out.check_size(size, 0)?;
                allowance.set(u64::MAX);
                Entry::File { contents: &mut entry, mode: header.mode().unwrap_or_default(), modified }
            }
            _ => Entry::Device,
        };
        out.add(&name, entry)?;
        allowance.set(MAX_HEADER_BYTES);
    }
    // Gzip's checksum comes last.
    let rest = io::copy(&mut archive.into_inner().reader.take(MAX_HEADER_BYTES), &mut io::sink());
    rest.map(drop).map_err(|why| out.refuse(unreadable(why)))
}

fn since_1970(seconds: u64) -> Option<SystemTime> {
    SystemTime::UNIX_EPOCH.checked_add(Duration::from_secs(seconds))
}

/// Fails where a tar file's reader would go on without bound, or take a cut for the end.
struct Rationed<'a, R> {
    reader: R,
    allowance: &'a Cell<u64>,
}

impl<R: Read> Read for Rationed<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.reader.read(buffer)?;
        if count == 0 && !buffer.is_empty() {
            return Err(io::Error::other("it is cut short"));
        }
        let left = self.allowance.get().checked_sub(count as u64);
        self.allowance.set(left.ok_or_else(|| io::Error::other("an entry's header is too long"))?);
        Ok(count)
    }
}

/// People pack the mod's folder as often as its contents.
fn package_in(unpacked: &Dir) -> Option<PathBuf> {
    let entries: Vec<_> = unpacked.entries().ok()?.flatten().take(2).collect();
    let [only] = entries.as_slice() else { return None };
    (only.file_type().ok()?.is_dir() && !names_in(&only.open_dir().ok()?).is_empty())
        .then(|| only.file_name().into())
}
