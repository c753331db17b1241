//! The root that a backup's files are restored into.
//!
//! The files are written in place, while a marker file keeps every host and command out. So the contents of a root with
//! the marker come from an unfinished restore, and the next restore may remove them.

use std::{
    fs, io,
    io::ErrorKind,
    path::{Path, PathBuf},
    time::{Duration, UNIX_EPOCH},
};

use cap_std::{
    ambient_authority,
    fs::{Dir, OpenOptions, OpenOptionsExt, Permissions, PermissionsExt},
};
use modhost_common::{
    error::{Code, IoContext, Result},
    root::{CONFIG_FILE, LOCK_FILE, RESERVE_FILE, Root, STORE_COPIES},
    util::files,
};
use modhost_protocol::ModId;

use super::{FOLDERS, config, read::Kind};

const MARKER: &str = "restore.unfinished";
/// Where the backup's configuration goes in a root that has its own.
const SECOND_CONFIG: &str = "modhost.toml.restored";
/// A root counts as empty if it holds only these, keys, certificates and empty folders. The store is checked
/// separately.
const ALLOWED_IN_EMPTY_ROOT: [&str; 13] = [
    RESERVE_FILE,
    CONFIG_FILE,
    SECOND_CONFIG,
    LOCK_FILE,
    STORE_COPIES,
    "operator.token",
    "modhost.db",
    "modhost.db-wal",
    "modhost.db-shm",
    "logs",
    "run",
    "tls",
    "lost+found",
];

/// Writes a backup's files into a root.
pub struct Unpacking<'a> {
    root: &'a Root,
    top: Dir,
    keeps_drop_ins: bool,
    folder_modes: Vec<(PathBuf, u32)>,
    /// Drop-ins that were passed over.
    drop_ins: Vec<String>,
    config: Option<Vec<u8>>,
}

pub fn is_unfinished(root: &Root) -> bool {
    root.path().join(MARKER).exists()
}

pub fn refuse_unfinished(root: &Root) -> Result<()> {
    if !is_unfinished(root) {
        return Ok(());
    }
    Err(Code::Conflict
        .because(format!("a restore into {} was cut short", root.path().display()))
        .fix("run `modhost restore` again"))
}

/// Fails unless the root is empty. The backup itself may lie in it.
pub fn check_empty(root: &Root, backup: &Path) -> Result<()> {
    let backup = backup.canonicalize().ok();
    let mut folders = vec![root.path().to_path_buf()];
    let is_unfinished = is_unfinished(root);
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(&folder).cannot("read", &folder)? {
            let entry = entry.cannot("read", &folder)?;
            let path = entry.path();
            let name = entry.file_name().to_string_lossy().into_owned();
            let is_allowed = ALLOWED_IN_EMPTY_ROOT.contains(&name.as_str())
                || [".key", ".pem", ".crt"].iter().any(|end| name.ends_with(end))
                || (is_unfinished && (name == MARKER || FOLDERS.contains(&name.as_str())))
                || Some(&path) == backup.as_ref();
            if folder == root.path() && is_allowed {
                continue;
            }
            if !entry.file_type().cannot("read", &path)?.is_dir() {
                return Err(Code::Conflict
                    .because(format!("the root is not empty: it holds {}", path.display()))
                    .fix("name a new folder with --root, or move this one away first"));
            }
            folders.push(path);
        }
    }
    Ok(())
}

/// Removes what an unfinished restore has written.
pub fn abandon(root: &Root) -> Result<()> {
    for folder in FOLDERS.map(|name| root.path().join(name)) {
        match files::remove_tree(&folder) {
            // A mount point, which has been emptied.
            Err(error) if error.kind() == ErrorKind::ResourceBusy => {}
            removed => removed.cannot("remove", &folder)?,
        }
    }
    let [placed, found] =
        [MARKER, CONFIG_FILE].map(|name| fs::read(root.path().join(name)).unwrap_or_default());
    if !placed.is_empty() && placed == found {
        let config = root.path().join(CONFIG_FILE);
        fs::remove_file(&config).cannot("remove", &config)?;
    }
    conclude(root)
}

/// Removes the marker, so that hosts and commands can use the root.
pub fn conclude(root: &Root) -> Result<()> {
    let marker = root.path().join(MARKER);
    let removed = files::unless_missing(fs::remove_file(&marker));
    removed.and_then(|_| files::sync_parent(&marker)).cannot("remove", &marker)
}

impl<'a> Unpacking<'a> {
    pub fn begin(root: &'a Root, keeps_drop_ins: bool) -> Result<Self> {
        let marker = root.path().join(MARKER);
        files::write_atomically(&marker, b"").cannot("write", &marker)?;
        let top = Dir::open_ambient_dir(root.path(), ambient_authority()).cannot("open", root.path())?;
        Ok(Self { root, top, keeps_drop_ins, folder_modes: Vec::new(), drop_ins: Vec::new(), config: None })
    }

    pub fn add(&mut self, path: &Path, mode: u32, modified: u64, kind: Kind) -> Result<()> {
        let in_mods = path.strip_prefix("mods").ok().and_then(|inner| inner.iter().next());
        if let Some(drop_in) = in_mods.filter(|name| !self.keeps_drop_ins && *name != ModId::RESERVED) {
            if path.iter().count() == 2 && !matches!(kind, Kind::File(..)) {
                self.drop_ins.push(drop_in.to_string_lossy().into());
            }
            return Ok(());
        }
        self.write(path, mode, modified, kind).cannot("write", &self.root.path().join(path))
    }

    /// Makes the files durable, and returns what the operator should know.
    pub fn finish(mut self) -> Result<Vec<String>> {
        let root = self.root.path();
        // Modes are set last, innermost folder first, because a mode may forbid what the unpacking needs.
        for (path, mode) in self.folder_modes.iter().rev() {
            self.top
                .set_permissions(path, Permissions::from_mode(*mode))
                .cannot("write", &root.join(path))?;
        }
        for folder in FOLDERS.map(|name| root.join(name)).iter().filter(|folder| folder.exists()) {
            files::sync_tree(folder).and_then(|()| files::sync_parent(folder)).cannot("write", folder)?;
        }
        let mut warnings = Vec::from_iter(self.place_config()?);
        if !self.drop_ins.is_empty() {
            warnings.push(format!(
                "a fleet has no drop-ins, so these folders are not put in mods/, and the mods that were \
                 installed from them are now ordinary ones: {}",
                self.drop_ins.join(", ")
            ));
        }
        Ok(warnings)
    }

    fn write(&mut self, path: &Path, mode: u32, modified: u64, kind: Kind) -> io::Result<()> {
        match kind {
            Kind::Folder => {
                if !self.top.symlink_metadata(path).is_ok_and(|found| found.is_dir()) {
                    self.top.create_dir(path)?;
                }
                self.folder_modes.push((path.into(), mode));
                Ok(())
            }
            Kind::Link(target) => self.top.symlink_contents(target, path),
            Kind::File(contents, _) if path == Path::new(CONFIG_FILE) => {
                contents.read_to_end(self.config.insert(Vec::new())).map(drop)
            }
            Kind::File(contents, _) => {
                let mut file =
                    self.top.open_with(path, OpenOptions::new().write(true).create_new(true).mode(0o600))?;
                io::copy(contents, &mut file)?;
                file.set_permissions(Permissions::from_mode(mode))?;
                let modified = UNIX_EPOCH.checked_add(Duration::from_secs(modified));
                modified.map_or(Ok(()), |time| file.into_std().set_modified(time))
            }
        }
    }

    fn place_config(&mut self) -> Result<Option<String>> {
        let contents = self.config.take().and_then(config::portable);
        let Some(contents) = contents.filter(|contents| !contents.trim_ascii().is_empty()) else {
            return Ok(None);
        };
        let own = self.root.path().join(CONFIG_FILE);
        let second = self.root.path().join(SECOND_CONFIG);
        if own.symlink_metadata().is_err() {
            // The copy in the marker lets `abandon` tell this file from one that the operator has written.
            let write = |path: &Path| files::write_atomically(path, &contents).cannot("write", path);
            return write(&self.root.path().join(MARKER)).and_then(|()| write(&own)).map(|()| None);
        }
        if fs::read(&own).ok().and_then(config::portable).as_ref() == Some(&contents) {
            return Ok(None);
        }
        files::write_atomically(&second, &contents).cannot("write", &second)?;
        Ok(Some(format!(
            "this root keeps its own {CONFIG_FILE}; copy what you need from the backup's, which is {}",
            second.display()
        )))
    }
}
