//! Reads a folder as a package. Every access goes through `cap-std`, so nothing outside the folder is ever read.

pub mod exclusions;

use std::{
    io,
    io::{ErrorKind, Read, Write},
    os::unix::ffi::OsStrExt,
    path::{Component, Path, PathBuf},
};

use cap_std::fs::{Dir, MetadataExt, OpenOptions, OpenOptionsExt, Permissions, PermissionsExt};
use jiff::{Timestamp, civil::Date, tz::TimeZone};
use modhost_common::{
    config::Limits,
    error::{Code, Error, IoContext, Result},
};
use modhost_protocol::text::one_line;
use sha2::{Digest, Sha256};

use self::exclusions::{Exclusions, Purpose, is_private};
use crate::{check_size, open_source};

/// The year in which MCP was published. Earlier file dates are taken to be an archiver's placeholders.
const FIRST_REAL_YEAR: i16 = 2024;

pub struct Folder {
    pub dir: Dir,
    shown: PathBuf,
    /// Parents come before their children, and siblings in the order of their names.
    pub entries: Vec<(PathBuf, Kind)>,
    /// The files that were left out for holding credentials.
    credentials: Vec<PathBuf>,
}

pub enum Kind {
    Folder,
    File { length: u64, executable: bool },
    Link(PathBuf),
}

impl Folder {
    /// Lists the package. `foreign` are paths that are no part of it even if they lie in it, such as a host's root.
    pub fn open(source: &Path, purpose: Purpose, foreign: &[&Path], limits: &Limits) -> Result<Self> {
        let mut folder = Self {
            dir: open_source(source)?,
            shown: source.into(),
            entries: Vec::new(),
            credentials: Vec::new(),
        };
        let real = source.canonicalize().cannot("resolve", source)?;
        let within = |path: &&Path| Some(path.canonicalize().ok()?.strip_prefix(&real).ok()?.to_path_buf());
        let foreign: Vec<_> = foreign.iter().filter_map(within).collect();
        if foreign.contains(&PathBuf::new()) {
            return Err(folder.refuse(
                "".as_ref(),
                "is the host's root",
                "keep the mod in a folder of its own",
            ));
        }
        let left_out = Exclusions::of(&folder.dir, source, purpose, foreign, limits)?;
        let mut pending = vec![PathBuf::new()];
        let mut bytes = 0_u64;
        while let Some(parent) = pending.pop() {
            for path in folder.children(&parent)? {
                if left_out.leaves_out(&folder.dir, &path) {
                    folder.credentials.extend(left_out.is_credential(&folder.dir, &path).then_some(path));
                    continue;
                }
                let kind = folder.kind_of(&path, &left_out)?;
                match kind {
                    Kind::Folder => pending.push(path.clone()),
                    Kind::File { length, .. } => bytes = bytes.saturating_add(length),
                    Kind::Link(_) => {}
                }
                folder.entries.push((path, kind));
                check_size(source, bytes, folder.entries.len(), limits)?;
            }
        }
        Ok(folder)
    }

    /// Hashes names, kinds and contents, and meanwhile writes a read-only copy if there is a place for one.
    pub fn digest(&self, copy: Option<&Dir>) -> Result<String> {
        let mut hasher = Sha256::new();
        for (path, kind) in &self.entries {
            let (tag, detail) = match kind {
                Kind::Folder => (b'd', Vec::new()),
                Kind::File { length, executable } => {
                    (if *executable { b'x' } else { b'f' }, length.to_string().into())
                }
                Kind::Link(target) => (b'l', target.as_os_str().as_bytes().into()),
            };
            hasher.update([&[tag], path.as_os_str().as_bytes(), b"\0", &detail, b"\0"].concat());
            let done = match kind {
                Kind::Folder => copy.map_or(Ok(()), |copy| copy.create_dir(path)),
                Kind::Link(target) => copy.map_or(Ok(()), |copy| copy.symlink(target, path)),
                Kind::File { length, executable } => {
                    self.pass_through(path, *length, *executable, &mut hasher, copy)
                }
            };
            done.cannot("copy", &self.shown.join(path))?;
        }
        Ok(hex::encode(hasher.finalize()))
    }

    /// Tells which credentials were left out, since the mod may have read them.
    pub fn warning(&self) -> Option<String> {
        let first = self.credentials.first()?.display();
        let more = if self.credentials.len() > 1 { " and other files of its kind" } else { "" };
        Some(format!(
            "the release is made without {first}{more}, which may hold credentials; give the mod its values as secrets, or write `!{first}` in a .modignore"
        ))
    }

    /// The date of the newest file. `None` if an archiver has wiped the dates.
    pub fn date(&self) -> Option<Date> {
        let files = self.entries.iter().filter(|(_, kind)| matches!(kind, Kind::File { .. }));
        let newest = files.filter_map(|(path, _)| Some(self.dir.metadata(path).ok()?.mtime())).max()?;
        let date = Timestamp::from_second(newest).ok()?.to_zoned_datetime(TimeZone::UTC).date();
        (date.year() >= FIRST_REAL_YEAR).then_some(date)
    }

    fn pass_through(
        &self,
        path: &Path,
        length: u64,
        executable: bool,
        hasher: &mut Sha256,
        copy: Option<&Dir>,
    ) -> io::Result<()> {
        let source =
            self.dir.open_with(path, OpenOptions::new().read(true).custom_flags(nix::libc::O_NONBLOCK))?;
        let mut source = source.take(length.saturating_add(1));
        let mut target = copy.map(|copy| copy.create(path)).transpose()?;
        let mut buffer = vec![0; length.clamp(1, 256 * 1024) as usize];
        while let count @ 1.. = source.read(&mut buffer)? {
            hasher.update(&buffer[..count]);
            target.iter_mut().try_for_each(|target| target.write_all(&buffer[..count]))?;
        }
        if source.limit() != 1 {
            return Err(io::Error::other("it changed while it was read; try again once it is whole"));
        }
        let mode = Permissions::from_mode(if executable { 0o555 } else { 0o444 });
        target.map_or(Ok(()), |target| target.set_permissions(mode))
    }

    fn children(&self, parent: &Path) -> Result<Vec<PathBuf>> {
        let entries = self.dir.read_dir(Path::new(".").join(parent));
        let paths =
            entries.and_then(|entries| entries.map(|entry| Ok(parent.join(entry?.file_name()))).collect());
        let mut paths: Vec<_> = paths.map_err(|error| self.unreadable(parent, &error))?;
        paths.sort();
        Ok(paths)
    }

    fn kind_of(&self, path: &Path, left_out: &Exclusions) -> Result<Kind> {
        let mut metadata = self.dir.symlink_metadata(path).map_err(|error| self.unreadable(path, &error))?;
        if metadata.is_symlink() {
            let target = self.dir.read_link_contents(path).map_err(|error| self.unreadable(path, &error))?;
            match self.dir.canonicalize(path) {
                Ok(real) if is_private(&real) && left_out.leaves_out(&self.dir, &real) => {
                    let why = format!("is a link to {}, which is kept out of packages", real.display());
                    return Err(self.refuse(path, &why, "remove the link, or name it in a .modignore"));
                }
                // Such as `bin/mod` to `../target/release/mod`: the file takes the link's place.
                Ok(real) if self.dir.is_file(&real) && left_out.leaves_out(&self.dir, &real) => {
                    metadata = self.dir.metadata(&real).map_err(|error| self.unreadable(path, &error))?;
                }
                Ok(_) => return Ok(Kind::Link(target)),
                Err(error) if error.kind() == ErrorKind::NotFound && stays_inside(path, &target) => {
                    return Ok(Kind::Link(target));
                }
                Err(_) => {
                    let why = format!(
                        "is a link to {}, which is not a relative path within the package",
                        target.display()
                    );
                    return Err(self.refuse(
                        path,
                        &why,
                        "put the file itself there, or name the link in a .modignore",
                    ));
                }
            }
        }
        if metadata.is_dir() {
            Ok(Kind::Folder)
        } else if metadata.is_file() {
            Ok(Kind::File { length: metadata.len(), executable: metadata.mode() & 0o111 != 0 })
        } else {
            Err(self.refuse(path, "is a socket, a pipe or a device", "remove it"))
        }
    }

    fn unreadable(&self, path: &Path, error: &io::Error) -> Error {
        self.refuse(path, &format!("cannot be read: {error}"), "let the host's user read it")
    }

    fn refuse(&self, path: &Path, why: &str, fix: &str) -> Error {
        Code::InvalidPackage.because(one_line(&format!("{} {why}", self.shown.join(path).display()))).fix(fix)
    }
}

/// Judges a dangling link by its text, since it cannot be resolved.
fn stays_inside(link: &Path, target: &Path) -> bool {
    let step = |depth: usize, component| match component {
        Component::Normal(_) => Some(depth + 1),
        Component::CurDir => Some(depth),
        Component::ParentDir => depth.checked_sub(1),
        Component::RootDir | Component::Prefix(_) => None,
    };
    target.components().try_fold(link.components().count().saturating_sub(1), step).is_some()
}
