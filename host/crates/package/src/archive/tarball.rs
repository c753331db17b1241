//! Reads tar files, with or without gzip.

use std::{
    cell::Cell,
    fs::File,
    io,
    io::{BufRead, BufReader, Read, Seek},
};

use flate2::bufread::GzDecoder;
use modhost_common::error::Result;
use tar::EntryType;

use super::{
    extraction::{Entry, Extraction},
    since_1970,
};

const GZIP: &[u8] = b"\x1F\x8B";
/// A cap on the bytes between two entries, since the tar reader keeps a long name in memory.
const MAX_HEADER_BYTES: u64 = 1024 * 1024;

pub(super) fn begins(head: &[u8]) -> bool {
    head.starts_with(GZIP) || is_header(head)
}

pub(super) fn read(mut file: &File, head: &[u8], out: &mut Extraction<'_>) -> Result<()> {
    file.rewind().map_err(|why| out.refuse(why))?;
    if head.starts_with(GZIP) {
        read_entries(Members(Some(GzDecoder::new(BufReader::new(file)))), out)
    } else {
        read_entries(BufReader::new(file), out)
    }
}

/// Recognises a tar header by its checksum, since the oldest format has no magic number.
fn is_header(head: &[u8]) -> bool {
    let Some(header) = (head.len() == 512).then(|| tar::Header::from_byte_slice(head)) else { return false };
    let mut summed = header.clone();
    summed.set_cksum();
    header.cksum().is_ok_and(|stated| summed.cksum().is_ok_and(|sum| sum == stated))
}

fn read_entries(reader: impl Read, out: &mut Extraction<'_>) -> Result<()> {
    let allowance = Cell::new(MAX_HEADER_BYTES);
    let mut archive = tar::Archive::new(BoundedReader { reader, allowance: &allowance });
    let unreadable = |why: io::Error| format!("it is not a tar file that can be read ({why})");
    for entry in archive.entries().map_err(|why| out.refuse(unreadable(why)))? {
        let mut entry = entry.map_err(|why| out.refuse(unreadable(why)))?;
        let name = String::from_utf8(entry.path_bytes().into_owned()).map_err(|why| {
            out.refuse_entry(&String::from_utf8_lossy(why.as_bytes()), "its name is not UTF-8")
        })?;
        let header = entry.header().clone();
        let size = entry.size();
        let target =
            entry.link_name().map_err(|why| out.refuse_entry(&name, why))?.unwrap_or_default().into_owned();
        let modified = header.mtime().ok().and_then(since_1970);
        let mut extensions = entry.pax_extensions().ok().flatten().into_iter().flatten().flatten();
        if extensions.any(|extension| extension.key_bytes().starts_with(b"GNU.sparse")) {
            return Err(out.refuse_entry(&name, "it is a sparse file in the PAX format"));
        }
        let entry = match header.entry_type() {
            label if label.as_byte() == b'V' => Entry::Nothing,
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

/// Reads a gzip file's members in sequence. Data after the last one is ignored.
struct Members<R>(Option<GzDecoder<R>>);

impl<R: BufRead> Read for Members<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while let Some(member) = &mut self.0 {
            let count = member.read(buffer)?;
            if count > 0 || buffer.is_empty() || member.get_mut().fill_buf()?.first() != GZIP.first() {
                return Ok(count);
            }
            self.0 = self.0.take().map(|ended| GzDecoder::new(ended.into_inner()));
        }
        Ok(0)
    }
}

/// Fails where the tar reader would read without bound, or would mistake a truncated file for a complete one.
struct BoundedReader<'a, R> {
    reader: R,
    allowance: &'a Cell<u64>,
}

impl<R: Read> Read for BoundedReader<'_, R> {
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
