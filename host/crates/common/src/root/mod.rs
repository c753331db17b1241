//! The root: the one folder that holds all of a host's state, and where each thing is in it.

mod lock;
mod reserve;

use std::{
    fs,
    path::{Path, PathBuf},
    sync::Arc,
};

use modhost_protocol::{ModId, text};

pub use self::lock::{Announcement, Claim, Role, RootLock};
pub use self::reserve::RESERVE_FILE;
use crate::{
    error::{Code, IoContext, Result},
    util::{files, random},
};

pub const LOCK_FILE: &str = "host.lock";
pub const CONFIG_FILE: &str = "modhost.toml";
pub const STORE_COPIES: &str = "store-copies";
const DATABASE_FILE: &str = "modhost.db";

/// Whether a host or a command has worked in the folder.
pub fn is_used(folder: &Path) -> bool {
    [LOCK_FILE, DATABASE_FILE].iter().any(|name| folder.join(name).exists())
}

#[derive(Clone, Debug)]
pub struct Root(Arc<Path>, Option<Arc<Path>>);

impl Root {
    /// Makes the folder on first use.
    pub fn open(path: &Path) -> Result<Self> {
        let hint = "name a folder that you may write with --root or MODHOST_ROOT";
        files::create_private_dir(path).cannot("make the root", path).map_err(|error| error.fix(hint))?;
        let path = path.canonicalize().cannot("open the root", path)?;
        // The path must be UTF-8, because mods are told their folders in JSON.
        if path.to_str().is_none() {
            return Err(Code::InvalidConfig.because(format!("{} is not UTF-8", path.display())).fix(hint));
        }
        Ok(Self(path.into(), None))
    }

    /// Counts the TLS key among the private paths, wherever it is.
    pub fn with_tls_key(self, key: Option<&Path>) -> Self {
        Self(self.0, key.map(Into::into))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn database(&self) -> PathBuf {
        self.0.join(DATABASE_FILE)
    }

    /// The store as it was before each migration.
    pub fn store_copies(&self) -> PathBuf {
        self.0.join(STORE_COPIES)
    }

    pub fn master_key(&self) -> PathBuf {
        self.0.join("master.key")
    }

    pub fn token_file(&self) -> PathBuf {
        self.0.join("operator.token")
    }

    pub fn drop_ins(&self) -> PathBuf {
        self.0.join("mods")
    }

    pub fn all_data(&self) -> PathBuf {
        self.drop_ins().join(ModId::RESERVED)
    }

    pub fn data(&self, id: &ModId) -> PathBuf {
        self.all_data().join(id.as_str())
    }

    /// Copies of a mod's data, one folder for each `dataVersion` that it has left.
    pub fn snapshots(&self, id: &ModId) -> PathBuf {
        self.0.join("snapshots").join(id.as_str())
    }

    pub fn all_releases(&self) -> PathBuf {
        self.0.join("releases")
    }

    pub fn releases(&self, id: &ModId) -> PathBuf {
        self.all_releases().join(id.as_str())
    }

    /// Installed dependencies, one folder for each release that has any.
    pub fn environments(&self, id: &ModId) -> PathBuf {
        self.0.join("envs").join(id.as_str())
    }

    /// What mods have downloaded and can download again. It is in no backup or snapshot.
    pub fn caches(&self) -> PathBuf {
        self.0.join("cache")
    }

    pub fn logs(&self, id: &ModId) -> PathBuf {
        self.0.join("logs").join(id.as_str())
    }

    /// Skill folders: `global/skills/`, and `<agent>/skills/`.
    pub fn workspace(&self) -> PathBuf {
        self.0.join("workspace")
    }

    /// Packages that are being copied in. Emptied by whoever takes the lock.
    pub fn staging(&self) -> PathBuf {
        self.0.join("staging")
    }

    /// Sockets and temporary folders of running instances.
    pub fn run(&self) -> PathBuf {
        self.0.join("run")
    }

    /// What no mod may reach: the root, the TLS key, and the root's sensitive files where they are links to elsewhere.
    pub fn private_paths(&self) -> Vec<PathBuf> {
        let linked = [
            self.database(),
            self.store_copies(),
            self.master_key(),
            self.token_file(),
            self.0.join(CONFIG_FILE),
        ];
        let elsewhere = linked
            .iter()
            .map(PathBuf::as_path)
            .chain(self.1.as_deref())
            .filter_map(|path| path.canonicalize().ok());
        elsewhere.filter(|path| !path.starts_with(&self.0)).chain([self.0.to_path_buf()]).collect()
    }

    /// Writes the token to its file, where commands look for it.
    pub fn set_operator_token(&self, token: &str) -> Result<()> {
        let path = self.token_file();
        let line = format!("{token}\n");
        if fs::read(&path).is_ok_and(|found| found == line.as_bytes()) {
            return Ok(());
        }
        files::write_atomically(&path, line.as_bytes()).cannot("write", &path)
    }

    /// Reads the operator's token, or makes it. Only the holder of the lock finds it missing.
    pub fn operator_token(&self) -> Result<String> {
        let path = self.token_file();
        let Some(bytes) = files::unless_missing(fs::read(&path)).cannot("read", &path)? else {
            let token = format!("mho_{}", random::hex::<24>());
            return self.set_operator_token(&token).map(|()| token);
        };
        let token = text::decode(&bytes).unwrap_or_default().trim().to_owned();
        if token.is_empty() || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(Code::InvalidConfig
                .because(format!("{} does not hold one token of printable ASCII", path.display()))
                .fix("delete the file to have a new token made"));
        }
        Ok(token)
    }
}
