//! Writes an archive's entries into a folder, within the limits and never outside it.

use std::{
    fmt::Display,
    io,
    io::{BufRead, BufReader, ErrorKind, Read},
    path::{Path, PathBuf},
    time::SystemTime,
};

use cap_std::fs::{Dir, OpenOptions, Permissions, PermissionsExt};
use modhost_common::{
    config::Limits,
    error::{Code, Error, Result},
};
use modhost_protocol::{PackagePath, text::excerpt};

/// Files that file managers create by themselves. They are skipped.
const LITTER: [&str; 5] = ["__MACOSX", "Icon\r", ".DS_Store", "Thumbs.db", "desktop.ini"];
const MAX_DEPTH: usize = 100;
/// A cap on the total size of the links, which are kept in memory until the end.
const MAX_LINK_BYTES: usize = 16 * 1024 * 1024;

pub(super) enum Entry<'a> {
    Folder,
    File {
        contents: &'a mut dyn Read,
        mode: u32,
        modified: Option<SystemTime>,
    },
    Link(PathBuf),
    /// A hard link to an earlier entry.
    SameAs(PathBuf),
    Device,
    Nothing,
}

pub(super) struct Extraction<'a> {
    archive: &'a str,
    into: &'a Dir,
    limits: &'a Limits,
    bytes: u64,
    entries: usize,
    links: Vec<(PackagePath, PathBuf)>,
    link_bytes: usize,
    only_counts: bool,
}

impl<'a> Extraction<'a> {
    pub fn new(archive: &'a str, into: &'a Dir, limits: &'a Limits) -> Self {
        Self {
            archive,
            into,
            limits,
            bytes: 0,
            entries: 0,
            links: Vec::new(),
            link_bytes: 0,
            only_counts: false,
        }
    }

    pub fn dry_run(archive: &'a str, into: &'a Dir, limits: &'a Limits) -> Self {
        Self { only_counts: true, ..Self::new(archive, into, limits) }
    }

    pub fn add(&mut self, name: &str, entry: Entry<'_>) -> Result<()> {
        self.entries += 1;
        // Archivers on Windows write backslashes, and tar a leading dot.
        let slashed = name.replace('\\', "/");
        let trimmed = slashed.trim_start_matches("./").trim_end_matches('/');
        let is_litter =
            trimmed.split('/').any(|segment| LITTER.contains(&segment) || segment.starts_with("._"));
        let written = match entry {
            Entry::File { contents, .. } if is_litter || self.only_counts => self.copy(contents, io::sink()),
            Entry::Nothing => Ok(()),
            Entry::Folder if matches!(trimmed, "" | ".") => Ok(()),
            _ if is_litter || self.only_counts => Ok(()),
            entry => trimmed.parse().map_err(io::Error::other).and_then(|path| self.write(path, entry)),
        };
        written.map_err(|why| self.refuse_entry(name, explained(&why)))?;
        self.check_size(self.bytes, self.entries)
    }

    /// Creates the links last, so that no entry is written through one. Their targets are checked later, with the
    /// package.
    pub fn finish(self) -> Result<()> {
        self.links.iter().try_for_each(|(path, target)| {
            self.into
                .symlink_contents(target, path)
                .map_err(|why| self.refuse_entry(path.as_str(), explained(&why)))
        })
    }

    pub fn check_size(&self, bytes: u64, entries: usize) -> Result<()> {
        crate::check_size(self.archive.as_ref(), bytes, entries, self.limits)
    }

    pub fn refuse(&self, why: impl Display) -> Error {
        let error = Code::InvalidPackage.because(format!("{}: {why}", self.archive));
        error.fix("get the file again, or make it with `modhost pack`")
    }

    pub fn refuse_entry(&self, name: &str, why: impl Display) -> Error {
        self.refuse(format!(r#"the entry "{}": {why}"#, excerpt(name)))
    }

    fn write(&mut self, path: PackagePath, entry: Entry<'_>) -> io::Result<()> {
        if path.as_str().split('/').count() > MAX_DEPTH {
            return Err(io::Error::other(format!("it lies deeper than {MAX_DEPTH} folders")));
        }
        self.entries += self.make_folder(path.as_ref().parent().unwrap_or("".as_ref()))?;
        match entry {
            Entry::Folder => self.make_folder(path.as_ref()).map(drop),
            Entry::File { contents, mode, modified } => self.write_file(&path, contents, mode, modified),
            Entry::SameAs(earlier) => {
                let mut earlier = self.into.open(earlier)?.into_std();
                let found = earlier.metadata()?;
                let mode = std::os::unix::fs::MetadataExt::mode(&found);
                self.write_file(&path, &mut earlier, mode, found.modified().ok())
            }
            Entry::Link(target) => {
                self.link_bytes += path.as_str().len() + target.as_os_str().len();
                self.links.push((path, target));
                let too_many = || io::Error::other("it is one link too many");
                (self.link_bytes <= MAX_LINK_BYTES).then_some(()).ok_or_else(too_many)
            }
            Entry::Device | Entry::Nothing => Err(io::Error::other("it is a socket, a pipe or a device")),
        }
    }

    /// Returns the number of folders that it created.
    fn make_folder(&self, path: &Path) -> io::Result<usize> {
        let is_missing = |above: &&Path| !above.as_os_str().is_empty() && !self.into.is_dir(above);
        let missing: Vec<_> = path.ancestors().take_while(is_missing).collect();
        missing.iter().rev().try_for_each(|folder| self.into.create_dir(folder)).map(|()| missing.len())
    }

    fn write_file(
        &mut self,
        path: &PackagePath,
        contents: &mut dyn Read,
        mode: u32,
        modified: Option<SystemTime>,
    ) -> io::Result<()> {
        let mut contents = BufReader::with_capacity(64 * 1024, contents);
        // Many archivers keep no modes.
        let head = contents.fill_buf()?;
        let is_executable = mode & 0o111 != 0 || head.starts_with(b"#!") || head.starts_with(b"\x7FELF");
        let file = self.into.open_with(path, OpenOptions::new().write(true).create_new(true))?;
        file.set_permissions(Permissions::from_mode(if is_executable { 0o700 } else { 0o600 }))?;
        self.copy(&mut contents, &file)?;
        file.into_std().set_modified(modified.unwrap_or(SystemTime::UNIX_EPOCH))
    }

    /// Counts the bytes that are actually read, since an entry's stated size may be false.
    fn copy(&mut self, contents: &mut dyn Read, mut to: impl io::Write) -> io::Result<()> {
        let remaining = self.limits.package_bytes.saturating_sub(self.bytes).saturating_add(1);
        self.bytes += io::copy(&mut contents.take(remaining), &mut to)?;
        Ok(())
    }
}

fn explained(error: &io::Error) -> String {
    match error.kind() {
        ErrorKind::AlreadyExists => "another entry has its name".into(),
        _ => error.to_string(),
    }
}
