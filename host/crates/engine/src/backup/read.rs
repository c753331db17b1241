//! Reads a backup from its first byte to its last, and refuses whatever a backup would not hold.

use std::{
    collections::HashSet,
    ffi::OsStr,
    fmt::Display,
    io,
    io::{BufRead, BufReader, Read},
    os::unix::ffi::OsStrExt,
    path::{Component, Path, PathBuf},
};

use flate2::read::GzDecoder;
use modhost_common::{
    error::{Code, Error, Result},
    root::CONFIG_FILE,
};
use modhost_protocol::text::excerpt;
use modhost_store::schema::{LEVEL, Row};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tar::EntryType;

use super::{END_ENTRY, End, FILES_FOLDER, FOLDERS, FORMAT, HEADER_ENTRY, Header, Summary, TABLES_FOLDER};

/// The size limit of the header and of the end entry.
const MAX_JSON_BYTES: u64 = 16 << 20;

pub enum Item<'a> {
    Rows {
        table: &'a str,
        rows: Vec<Row>,
    },
    /// Its path is within the root, in a folder that came before it.
    Node {
        path: &'a Path,
        mode: u32,
        modified: u64,
        kind: Kind<'a>,
    },
}

pub enum Kind<'a> {
    Folder,
    /// With its length.
    File(&'a mut dyn Read, u64),
    Link(&'a Path),
}

/// Checks a whole backup. Errors refer to it as `name`.
pub fn check(source: impl Read, name: &Path) -> Result<Summary> {
    each(source, name, |_| Ok(()))
}

/// Passes each item to `take`. The checksum comes last, so the items can be trusted only if this succeeds.
pub fn each(source: impl Read, name: &Path, mut take: impl FnMut(Item) -> Result<()>) -> Result<Summary> {
    let broken = |why: io::Error| damaged(name, why);
    let mut archive = tar::Archive::new(GzDecoder::new(source));
    let mut entries = archive.entries().map_err(broken)?;
    let first = entries.next().and_then(Result::ok);
    let header = header(first.filter(|entry| *entry.path_bytes() == *HEADER_ENTRY.as_bytes()), name)?;
    let mut folders = HashSet::from([PathBuf::new()]);
    let end: End = loop {
        let mut entry = entries.next().ok_or_else(|| damaged(name, "it has no end"))?.map_err(broken)?;
        let whole = entry.path().map_err(broken)?.into_owned();
        let kind = entry.header().entry_type();
        let stray = || damaged(name, format!("it has the entry `{}`", excerpt(&whole.to_string_lossy())));
        if whole == Path::new(END_ENTRY) {
            break json(entry).map_err(broken)?;
        }
        if let Ok(part) = whole.strip_prefix(TABLES_FOLDER) {
            let table = part.parent().and_then(Path::to_str).ok_or_else(stray)?;
            let rows = BufReader::new(entry).lines().map(|line| Ok(serde_json::from_str(&line?)?));
            take(Item::Rows { table, rows: rows.collect::<io::Result<_>>().map_err(broken)? })?;
            continue;
        }
        let path = whole.strip_prefix(FILES_FOLDER).ok().filter(|path| belongs(path, kind, &folders));
        let path = path.ok_or_else(stray)?;
        let target = entry.link_name_bytes().map(Vec::from);
        let mode = entry.header().mode().map_err(broken)? & 0o777;
        let modified = entry.header().mtime().map_err(broken)?;
        let length = entry.size();
        let kind = match (kind, &target) {
            (EntryType::Directory, _) if folders.insert(path.into()) => Kind::Folder,
            (EntryType::Regular, _) => Kind::File(&mut entry, length),
            (EntryType::Symlink, Some(target)) => Kind::Link(OsStr::from_bytes(target).as_ref()),
            _ => return Err(stray()),
        };
        take(Item::Node { path, mode, modified, kind })?;
    };
    if let Some(failure) = end.error {
        let error = Code::Internal.because(format!("the backup failed: {}", failure.message));
        return Err(Error { hint: failure.hint, ..error });
    }
    io::copy(&mut archive.into_inner(), &mut io::sink()).map_err(broken)?;
    Ok(Summary { header, end })
}

fn header(entry: Option<impl Read>, name: &Path) -> Result<Header> {
    let header = entry.and_then(|entry| json::<Value>(entry).ok()).filter(|header| header["format"].is_u64());
    let header = header.ok_or_else(|| {
        Code::InvalidArguments
            .because(format!("{} is not a modhost backup, or its start is damaged", name.display()))
            .fix("name a file that `modhost backup` wrote")
    })?;
    // These three are all that a later format is sure to have.
    if header["format"].as_u64() > Some(FORMAT.into()) || header["migrations"].as_u64() > Some(LEVEL as u64) {
        let version = excerpt(header["modhost"].as_str().unwrap_or_default());
        return Err(Code::Conflict
            .because(format!("{} was written by a newer modhost ({version})", name.display()))
            .fix("use that version or a later one"));
    }
    serde_json::from_value(header).map_err(|why| damaged(name, why))
}

/// Whether a backup may hold this path. Its parent must have come earlier as a folder, so that no entry is ever written
/// through a link.
fn belongs(path: &Path, kind: EntryType, folders: &HashSet<PathBuf>) -> bool {
    let is_plain = path.components().all(|part| matches!(part, Component::Normal(_)));
    match path.parent() {
        Some(parent) if parent.as_os_str().is_empty() => match kind {
            EntryType::Directory => FOLDERS.iter().any(|folder| path == Path::new(folder)),
            _ => kind == EntryType::Regular && path == Path::new(CONFIG_FILE),
        },
        parent => is_plain && parent.is_some_and(|parent| folders.contains(parent)),
    }
}

fn json<T: DeserializeOwned>(entry: impl Read) -> io::Result<T> {
    Ok(serde_json::from_reader(BufReader::new(entry.take(MAX_JSON_BYTES)))?)
}

fn damaged(name: &Path, why: impl Display) -> Error {
    Code::InvalidArguments
        .because(format!("{} is damaged or cut short: {why}", name.display()))
        .fix("copy it again, or make another backup")
}
