//! Puts entries into a backup, as a stream.

use std::{
    io,
    io::{Read, Write},
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use flate2::{Compression, write::GzEncoder};
use jiff::Timestamp;
use modhost_common::{
    error::{Code, Error, Result},
    util::random,
};
use modhost_store::schema::Row;
use serde_json::json;
use tar::EntryType;

use super::{END_ENTRY, End, FILES_FOLDER, FORMAT, Failure, HEADER_ENTRY, Header, TABLES_FOLDER, read::Kind};

/// An entry begins with its length, so a table is cut into parts that fit in memory.
const PART_BYTES: usize = 1 << 20;
const MAX_WARNINGS: usize = 100;

pub struct Writer {
    archive: tar::Builder<GzEncoder<Box<dyn Write>>>,
    began: Timestamp,
    warnings: Vec<String>,
    /// Where the copy of a large database is spooled until it is written to the stream.
    pub(super) staging: PathBuf,
}

#[derive(Clone, Copy)]
pub(super) struct Stamp {
    pub mode: u32,
    pub modified: i64,
}

/// Pads a file with zeros if it has shrunk since its length was written, so that the archive stays valid.
struct Padded<R> {
    source: R,
    is_short: bool,
    fault: Option<io::Error>,
}

impl Writer {
    pub fn begin(
        sink: Box<dyn Write>,
        staging: PathBuf,
        master_key_source: &str,
        migrations: usize,
    ) -> Result<Self> {
        let archive = tar::Builder::new(GzEncoder::new(sink, Compression::fast()));
        let began = Timestamp::now();
        let header = Header {
            format: FORMAT,
            migrations,
            modhost: env!("CARGO_PKG_VERSION").into(),
            id: random::hex::<12>(),
            created_at: began,
            master_key_source: master_key_source.into(),
        };
        let mut writer = Self { archive, began, warnings: Vec::new(), staging };
        writer.own_entry(HEADER_ENTRY.as_ref(), format!("{:#}\n", json!(header)).as_bytes())?;
        Ok(writer)
    }

    pub fn table(&mut self, name: &str, rows: impl Iterator<Item = Result<Row>>) -> Result<()> {
        let mut rows = rows.peekable();
        let mut parts = 0;
        let mut text = String::new();
        while let Some(row) = rows.next() {
            text += &format!("{}\n", serde_json::Value::Object(row?));
            if text.len() >= PART_BYTES || rows.peek().is_none() {
                parts += 1;
                self.own_entry(format!("{TABLES_FOLDER}/{name}/{parts}.jsonl").as_ref(), text.as_bytes())?;
                text.clear();
            }
        }
        Ok(())
    }

    /// Adds a file of the root with the given contents, instead of those on the disk.
    pub fn text(&mut self, name: &str, contents: &[u8]) -> Result<()> {
        self.own_entry(&Path::new(FILES_FOLDER).join(name), contents)
    }

    /// Adds a folder of the root without its contents.
    pub fn bare_folder(&mut self, name: &Path) -> Result<()> {
        self.folder(name, Stamp { mode: 0o700, modified: self.began.as_second() })
    }

    /// Adds a file, a folder or a link of another backup.
    pub fn node(&mut self, path: &Path, mode: u32, modified: u64, kind: Kind) -> Result<()> {
        let stamp = Stamp { mode, modified: modified.try_into().unwrap_or_default() };
        match kind {
            Kind::Folder => self.folder(path, stamp),
            Kind::File(contents, length) => self.file(path, stamp, length, contents),
            Kind::Link(target) => self.link(path, stamp, target),
        }
    }

    pub fn first_warning(&self) -> Option<&str> {
        self.warnings.first().map(String::as_str)
    }

    pub fn warn(&mut self, warning: String) {
        match self.warnings.len() {
            ..MAX_WARNINGS => self.warnings.push(warning),
            MAX_WARNINGS => self.warnings.push("there were more warnings, which are not listed".into()),
            _ => {}
        }
    }

    /// Ends the backup with the installed mods, or with why it failed, which it then returns.
    pub fn end(mut self, outcome: Result<Vec<String>>) -> Result<()> {
        let failure = |error: &Error| Failure { message: error.message.clone(), hint: error.hint.clone() };
        let end = End {
            mods: outcome.clone().unwrap_or_default(),
            warnings: std::mem::take(&mut self.warnings),
            error: outcome.as_ref().err().map(failure),
        };
        let ended = self.own_entry(END_ENTRY.as_ref(), format!("{:#}\n", json!(end)).as_bytes());
        let closed =
            self.archive.into_inner().and_then(|packer| packer.finish()?.flush()).map_err(undelivered);
        outcome.and(ended).and(closed)
    }

    pub(super) fn folder(&mut self, name: &Path, stamp: Stamp) -> Result<()> {
        let mut head = head(EntryType::Directory, stamp, 0);
        self.archive
            .append_data(&mut head, Path::new(FILES_FOLDER).join(name), io::empty())
            .map_err(undelivered)
    }

    pub(super) fn link(&mut self, name: &Path, stamp: Stamp, target: &Path) -> Result<()> {
        let mut head = head(EntryType::Symlink, stamp, 0);
        let name = Path::new(FILES_FOLDER).join(name);
        // A release's digest covers the exact bytes of a link's target, and `append_link` normalizes them unless they
        // are long.
        match head.set_link_name_literal(target.as_os_str().as_bytes()) {
            Ok(()) => self.archive.append_data(&mut head, name, io::empty()),
            Err(_) => self.archive.append_link(&mut head, name, target),
        }
        .map_err(undelivered)
    }

    pub(super) fn file(&mut self, name: &Path, stamp: Stamp, length: u64, source: impl Read) -> Result<()> {
        let mut padded = Padded { source, is_short: false, fault: None };
        let mut head = head(EntryType::Regular, stamp, length);
        let entry = Path::new(FILES_FOLDER).join(name);
        self.archive.append_data(&mut head, entry, (&mut padded).take(length)).map_err(undelivered)?;
        if let Some(fault) = padded.fault {
            return Err(Code::Internal
                .because(format!("cannot read {}: {fault}", name.display()))
                .fix("check the disk"));
        }
        if padded.is_short {
            self.warn(format!("{} shrank while it was read, so its copy ends in zeros", name.display()));
        }
        Ok(())
    }

    fn own_entry(&mut self, name: &Path, contents: &[u8]) -> Result<()> {
        let stamp = Stamp { mode: 0o600, modified: self.began.as_second() };
        let mut head = head(EntryType::Regular, stamp, contents.len() as u64);
        self.archive.append_data(&mut head, name, contents).map_err(undelivered)
    }
}

impl Stamp {
    pub fn of(metadata: &impl cap_std::fs::MetadataExt) -> Self {
        Self { mode: metadata.mode(), modified: metadata.mtime() }
    }
}

impl<R: Read> Read for Padded<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while !self.is_short && !buffer.is_empty() {
            match self.source.read(buffer) {
                Ok(0) => self.is_short = true,
                Ok(count) => return Ok(count),
                Err(fault) if fault.kind() == io::ErrorKind::Interrupted => {}
                Err(fault) => {
                    self.is_short = true;
                    self.fault = Some(fault);
                }
            }
        }
        buffer.fill(0);
        Ok(buffer.len())
    }
}

fn head(kind: EntryType, stamp: Stamp, length: u64) -> tar::Header {
    let mut head = tar::Header::new_gnu();
    head.set_entry_type(kind);
    head.set_mode(stamp.mode & 0o777);
    head.set_mtime(stamp.modified.try_into().unwrap_or_default());
    head.set_uid(0);
    head.set_gid(0);
    head.set_size(length);
    head
}

fn undelivered(cause: io::Error) -> Error {
    Code::Cancelled.because(format!("the backup was not delivered: {cause}"))
}
