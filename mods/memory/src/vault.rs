//! The data folder. A write is staged, flushed and renamed, so a file is always whole, and no link is followed.

use std::{
    fs::File,
    io::{self, ErrorKind, Read, Write},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use cap_std::{
    ambient_authority,
    fs::{Dir, Metadata, OpenOptions, OpenOptionsExt},
};
use jiff::Timestamp;
use nix::fcntl::OFlag;
use serde::{Serialize, de::DeserializeOwned};

const LOCK: &str = "lock";
/// Only whoever holds the lock writes, so one name is enough, and what a killed writer left is simply replaced.
const STAGED: &str = ".staged";
const MAX_JSON_BYTES: u64 = 16 << 20;

pub struct Folder {
    dir: Dir,
    pub path: PathBuf,
}

/// Excludes the mod's other instances on this host, such as the next one in an upgrade, until it is dropped.
pub struct Turn(#[expect(dead_code, reason = "closing it unlocks it")] File);

impl Folder {
    pub fn open(path: &Path) -> io::Result<Self> {
        Ok(Self { dir: Dir::open_ambient_dir(path, ambient_authority())?, path: path.into() })
    }

    /// Makes it if it is missing.
    pub fn folder(&self, name: &str) -> io::Result<Self> {
        match self.dir.create_dir(name) {
            Err(error) if error.kind() != ErrorKind::AlreadyExists => return Err(error),
            Err(_) => {}
            Ok(()) => self.flush()?,
        }
        let file =
            self.open_file(name, OpenOptions::new().read(true)).map_err(|error| self.about(name, error))?;
        Ok(Self { dir: Dir::from_std_file(file), path: self.path.join(name) })
    }

    /// False once it has been removed, or another folder has its path.
    pub fn is_in_place(&self) -> bool {
        let own = self.dir.dir_metadata().map(|own| cap_std::fs::MetadataExt::ino(&own));
        own.is_ok_and(|own| self.path.metadata().is_ok_and(|found| found.ino() == own))
    }

    pub fn take_turn(&self) -> io::Result<Turn> {
        let file = self
            .open_file(LOCK, OpenOptions::new().write(true).create(true))
            .map_err(|error| self.about(LOCK, error))?;
        file.lock().map(|()| Turn(file))
    }

    /// Without hidden files, which are editors' and ours.
    pub fn names(&self, extension: &str) -> io::Result<Vec<String>> {
        let names = self.dir.entries()?.filter_map(|entry| entry.ok()?.file_name().into_string().ok());
        Ok(names.filter(|name| has_extension(name, extension)).collect())
    }

    pub fn metadata(&self, name: &str) -> io::Result<Metadata> {
        self.dir.symlink_metadata(name)
    }

    pub fn modified(&self, name: &str) -> Option<Timestamp> {
        self.metadata(name).ok()?.modified().ok()?.into_std().try_into().ok()
    }

    /// `None` if there is no such file.
    pub fn read(&self, name: &str, max_bytes: u64) -> io::Result<Option<Vec<u8>>> {
        let file = match self.open_file(name, OpenOptions::new().read(true)) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            opened => opened?,
        };
        if !file.metadata()?.is_file() {
            return Err(io::Error::other("it is not a plain file"));
        }
        let mut bytes = Vec::new();
        if file.take(max_bytes + 1).read_to_end(&mut bytes)? as u64 > max_bytes {
            return Err(io::Error::other(format!("it is over {max_bytes} bytes; shorten it")));
        }
        Ok(Some(bytes))
    }

    /// A file of ours that is damaged is reported, and counts as missing.
    pub fn read_json<T: DeserializeOwned>(&self, name: &str) -> Option<T> {
        let parse = |bytes: Vec<u8>| serde_json::from_slice(&bytes).map_err(io::Error::other);
        let read = self.read(name, MAX_JSON_BYTES).and_then(|bytes| bytes.map(parse).transpose());
        read.map_err(|error| tracing::warn!("skipped {}", self.about(name, error))).ok()?
    }

    pub fn write(&self, name: &str, bytes: &[u8]) -> io::Result<()> {
        let steps = || {
            if self.metadata(name).is_ok_and(|found| found.is_symlink()) {
                return Err(a_link());
            }
            _ = self.dir.remove_file(STAGED);
            let mut staged = self.open_file(STAGED, OpenOptions::new().write(true).create_new(true))?;
            staged.write_all(bytes)?;
            staged.sync_all()?;
            self.dir.rename(STAGED, &self.dir, name)?;
            self.flush()
        };
        steps().map_err(|error| self.about(name, error))
    }

    pub fn write_json(&self, name: &str, value: &impl Serialize) -> io::Result<()> {
        self.write(name, &serde_json::to_vec(value)?)
    }

    pub fn remove(&self, name: &str) -> io::Result<()> {
        self.dir.remove_file(name).and_then(|()| self.flush())
    }

    pub fn remove_folder(&self, name: &str) -> io::Result<()> {
        self.dir.remove_dir_all(name).and_then(|()| self.flush())
    }

    fn flush(&self) -> io::Result<()> {
        self.dir.open(".")?.sync_all()
    }

    /// Without blocking, in case it is a pipe.
    fn open_file(&self, name: &str, options: &mut OpenOptions) -> io::Result<File> {
        if self.metadata(name).is_ok_and(|found| found.is_symlink()) {
            return Err(a_link());
        }
        let flags = OFlag::O_NOFOLLOW | OFlag::O_NONBLOCK;
        Ok(self.dir.open_with(name, options.custom_flags(flags.bits()).mode(0o600))?.into_std())
    }

    fn about(&self, name: &str, error: io::Error) -> io::Error {
        io::Error::new(error.kind(), format!("{}: {error}", self.path.join(name).display()))
    }
}

pub fn has_extension(name: &str, extension: &str) -> bool {
    !name.starts_with('.') && name.ends_with(extension)
}

fn a_link() -> io::Error {
    io::Error::other("it is a link, and links are refused; put the real thing in its place")
}
