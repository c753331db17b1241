//! Copies a folder into a backup while it is in use.
//!
//! A mod may change its files meanwhile, and may be malicious. So every access goes through `cap-std`, which never
//! leaves the folder, no link is followed, and nothing is opened in a way that can block.

use std::{
    collections::BTreeSet,
    ffi::OsString,
    io,
    io::{ErrorKind, Read, Seek},
    path::{Path, PathBuf},
};

use cap_std::{
    ambient_authority,
    fs::{Dir, File, Metadata},
};
use modhost_common::error::{Code, IoContext, Result};
use nix::libc;

use super::{
    live_database,
    live_file::{ATTEMPTS, open, version},
    write::{Stamp, Writer},
};

/// Below `PATH_MAX`, so that a restore can make whatever is backed up.
const MAX_NAME_BYTES: usize = 3800;
/// A file up to this size is read whole, and again if it changed meanwhile.
const SMALL_BYTES: u64 = 1 << 20;

/// Who writes in a folder.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Owner {
    /// Releases and snapshots, which do not change.
    Host,
    /// The operator, who may have linked things in from elsewhere.
    Operator,
    /// A mod, which may have databases open.
    Mod,
}

struct Walk<'a> {
    writer: &'a mut Writer,
    top: Dir,
    /// The path of `top` within the root.
    name: &'a Path,
    root: &'a Path,
    owner: Owner,
}

impl Writer {
    /// Adds the root's folder `name`, less those of its own entries that are in `except`. False if there is none.
    ///
    /// Only that folder itself may be a link. Only the operator can make it one, for example to another disk.
    pub fn tree(&mut self, root: &Path, name: &Path, owner: Owner, except: &[&str]) -> Result<bool> {
        check_link(&root.join(name))?;
        let opened = Dir::open_ambient_dir(root.join(name), ambient_authority());
        let Some(top) = self.skip_if_inaccessible(opened, &root.join(name))? else { return Ok(false) };
        let mut walk = Walk { writer: self, top, name, root, owner };
        let mut folders = vec![PathBuf::new()];
        while let Some(folder) = folders.pop() {
            let except = if folder.as_os_str().is_empty() { except } else { &[] };
            folders.extend(walk.folder(&folder, except)?);
        }
        Ok(true)
    }

    /// Skips a file that has vanished. A file that the host may not read is skipped with a warning, so that one mod
    /// cannot stop all backups.
    fn skip_if_inaccessible<T>(&mut self, result: io::Result<T>, path: &Path) -> Result<Option<T>> {
        let Err(error) = &result else { return Ok(result.ok()) };
        let has_changed_kind = matches!(error.raw_os_error(), Some(libc::ELOOP | libc::ENXIO | libc::EINVAL));
        match error.kind() {
            ErrorKind::NotFound | ErrorKind::NotADirectory => {}
            ErrorKind::PermissionDenied | ErrorKind::InvalidFilename | ErrorKind::WouldBlock => {
                self.warn(format!("{} is left out: {error}", path.display()));
            }
            _ if has_changed_kind => {}
            _ => return result.map(Some).cannot("copy", path),
        }
        Ok(None)
    }
}

/// Fails on a dangling link, so that a backup that lacks an unmounted disk does not replace a complete one.
pub fn check_link(folder: &Path) -> Result<()> {
    if folder.is_symlink() && !folder.exists() {
        let error = Code::Conflict.because(format!("{} is a link that leads nowhere", folder.display()));
        return Err(error.fix("mount the disk that it leads to, or remove the link"));
    }
    Ok(())
}

impl Walk<'_> {
    /// Returns the folders in it.
    fn folder(&mut self, folder: &Path, except: &[&str]) -> Result<Vec<PathBuf>> {
        let list = || {
            let opened = self.top.open_dir(Path::new(".").join(folder))?;
            let names = opened.entries()?.map(|entry| Ok(entry?.file_name())).collect::<io::Result<_>>()?;
            Ok((opened.dir_metadata()?, names))
        };
        let listed: Option<(Metadata, BTreeSet<OsString>)> = self.or_skip(list(), folder)?;
        let Some((metadata, mut names)) = listed else { return Ok(Vec::new()) };
        self.writer.folder(&self.name.join(folder), Stamp::of(&metadata))?;
        names.retain(|name| !except.iter().any(|left_out| name == left_out));
        let mut folders = Vec::new();
        // In order, so that a database comes before the files that are named after it.
        while let Some(name) = names.pop_first() {
            let path = folder.join(&name);
            let found = match self.name.join(&path).as_os_str().len() {
                ..=MAX_NAME_BYTES => self.top.symlink_metadata(&path),
                _ => Err(ErrorKind::InvalidFilename.into()),
            };
            let Some(metadata) = self.or_skip(found, &path)? else { continue };
            if metadata.is_dir() {
                folders.push(path);
            } else if metadata.is_symlink() {
                self.link(&path, &metadata)?;
            } else if metadata.is_file() && self.file(&path)? {
                for suffix in live_database::SUFFIXES {
                    names.remove(live_database::beside(name.as_ref(), suffix).as_os_str());
                }
            }
        }
        Ok(folders)
    }

    fn link(&mut self, path: &Path, metadata: &Metadata) -> Result<()> {
        let Some(target) = self.or_skip(self.top.read_link_contents(path), path)? else { return Ok(()) };
        let name = self.name.join(path);
        let leads_out =
            || self.root.join(&name).canonicalize().is_ok_and(|real| !real.starts_with(self.root));
        if self.owner == Owner::Operator && leads_out() {
            self.writer.warn(format!(
                "{} is kept as a link; back up {} as well",
                name.display(),
                target.display()
            ));
        }
        self.writer.link(&name, Stamp::of(metadata), &target)
    }

    /// True if it was a database, which is added with its journal.
    fn file(&mut self, path: &Path) -> Result<bool> {
        let Some((file, metadata)) = self.or_skip(open(&self.top, path), path)? else { return Ok(false) };
        let name = self.name.join(path);
        let stamp = Stamp::of(&metadata);
        if self.owner == Owner::Mod && live_database::is_database(&file) {
            let copied = live_database::copy(&self.top, path, &file, &self.writer.staging);
            let Some(copy) = self.or_skip(copied, path)? else { return Ok(true) };
            if !copy.is_consistent {
                let name = name.display();
                self.writer
                    .warn(format!("{name} stayed locked and kept changing, so its copy may be damaged"));
            }
            for (suffix, length, contents) in copy.parts {
                self.writer.file(&live_database::beside(&name, suffix), stamp, length, contents)?;
            }
            return Ok(true);
        }
        if metadata.len() > SMALL_BYTES {
            self.writer.file(&name, stamp, metadata.len(), &file)?;
        } else if let Some(contents) = self.or_skip(read_settled(&file), path)? {
            self.writer.file(&name, stamp, contents.len() as u64, contents.as_slice())?;
        }
        Ok(false)
    }

    fn or_skip<T>(&mut self, result: io::Result<T>, path: &Path) -> Result<Option<T>> {
        self.writer.skip_if_inaccessible(result, &self.root.join(self.name).join(path))
    }
}

fn read_settled(mut file: &File) -> io::Result<Vec<u8>> {
    let mut contents = Vec::new();
    for _ in 0..ATTEMPTS {
        let before = version(file)?;
        contents.clear();
        file.rewind()?;
        file.take(2 * SMALL_BYTES).read_to_end(&mut contents)?;
        if version(file)? == before {
            break;
        }
    }
    Ok(contents)
}
