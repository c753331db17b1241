//! Finds the master key. A new one is generated only if no stored secret needs an earlier one.

mod rotation;
mod sealing;

#[cfg_attr(not(feature = "keyring"), path = "no_keyring.rs")]
mod keyring;

use std::{fmt, fs, path::PathBuf};

use modhost_common::{
    config::{Config, MasterKeySource},
    error::{Code, Error, IoContext, Result},
    release::destination::split,
    root::Root,
    util::files,
};
use modhost_protocol::{shell, text};
use tokio::sync::{RwLockReadGuard, RwLockWriteGuard};
use zeroize::Zeroizing;

pub use self::sealing::{MODEL_KEYS_OWNER, MasterKey};
use crate::Store;

const KEYRING_SERVICE: &str = "modhost";
const VARIABLE: &str = "MODHOST_MASTER_KEY";

#[derive(Clone)]
pub enum KeyHome {
    File(PathBuf),
    Keyring { account: String },
    Variable(Zeroizing<String>),
}

impl KeyHome {
    pub fn new(root: &Root, config: &Config, store_id: &str) -> Self {
        match (&config.master_key, config.master_key_source) {
            (Some(key), _) => Self::Variable(key.clone()),
            (None, MasterKeySource::Keyring) => Self::keyring_entry(store_id),
            (None, _) => Self::File(root.master_key()),
        }
    }

    fn keyring_entry(store_id: &str) -> Self {
        Self::Keyring { account: format!("master-key-{store_id}") }
    }

    fn kind(&self) -> &'static str {
        match self {
            Self::File(_) => "file",
            Self::Keyring { .. } => "keyring",
            Self::Variable(_) => VARIABLE,
        }
    }

    pub fn fleet_key_mismatch(&self) -> Error {
        Code::InvalidConfig
            .because(format!(
                "the hosts of a fleet share one master key, and {self} does not hold the others' key"
            ))
            .fix(format!(
                "give each host the same {VARIABLE}, or copy master.key from the root of a running one"
            ))
    }

    /// Where a new key is kept while the secrets are resealed with it. `None` for a key from a variable.
    pub fn next(&self) -> Option<Self> {
        match self {
            Self::File(path) => Some(Self::File(path.with_added_extension("next"))),
            Self::Keyring { account } => Some(Self::Keyring { account: format!("{account}.next") }),
            Self::Variable(_) => None,
        }
    }

    pub async fn read(&self) -> Result<Option<MasterKey>> {
        let text = self.blocking(|home| match home {
            Self::File(path) => Ok(files::unless_missing(fs::read(path))
                .cannot("read", path)?
                .map(|bytes| text::decode(&Zeroizing::new(bytes)).unwrap_or_default().into())),
            Self::Keyring { account } => keyring::read(account),
            Self::Variable(key) => Ok(Some(key.clone())),
        });
        let not_a_key = || {
            Code::InvalidConfig
                .because(format!("the master key in {self} is not 32 bytes in base64"))
                .fix("put the right key back; `openssl rand -base64 32` makes a first one")
        };
        text.await?.map(|text| MasterKey::from_base64(&text).ok_or_else(not_a_key)).transpose()
    }

    pub async fn write(&self, key: &MasterKey) -> Result<()> {
        let text = key.to_base64();
        self.blocking(move |home| match home {
            Self::File(path) => {
                // Follow a symbolic link, so that a key that is kept on another disk stays there.
                let path = path.canonicalize().unwrap_or(path.clone());
                files::write_atomically(&path, Zeroizing::new(format!("{}\n", *text)).as_bytes())
                    .cannot("write", &path)
            }
            Self::Keyring { account } => keyring::write(account, &text),
            Self::Variable(_) => Ok(()),
        })
        .await
    }

    pub async fn remove(&self) -> Result<()> {
        self.blocking(|home| match home {
            Self::File(path) => files::unless_missing(fs::remove_file(path)).cannot("remove", path).map(drop),
            Self::Keyring { account } => keyring::remove(account),
            Self::Variable(_) => Ok(()),
        })
        .await
    }

    async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let home = self.clone();
        tokio::task::spawn_blocking(move || work(&home)).await?
    }
}

impl fmt::Display for KeyHome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(path) => write!(f, "{}", path.display()),
            Self::Keyring { account } => {
                write!(f, "the keyring (service {KEYRING_SERVICE}, account {account})")
            }
            Self::Variable(_) => f.write_str(VARIABLE),
        }
    }
}

impl Store {
    /// Fails unless the stored secrets can be opened. Returns where the key is kept.
    pub async fn unlock(&self) -> Result<String> {
        self.master_key().await.map(|_| self.0.key_home.to_string())
    }

    /// Records where a host takes its key from, so that a command in another shell does not seal a secret with a
    /// different key.
    pub async fn record_key_home(&self) -> Result<()> {
        let upsert = sqlx::query(
            "INSERT INTO meta (name, value) VALUES ('key_home', $1) ON CONFLICT (name) DO UPDATE SET value = excluded.value",
        );
        upsert.bind(self.0.key_home.kind()).execute(self.writers()?).await?;
        Ok(())
    }

    pub async fn master_key(&self) -> Result<RwLockReadGuard<'_, MasterKey>> {
        if let Ok(key) = RwLockReadGuard::try_map(self.0.key.read().await, Option::as_ref) {
            return Ok(key);
        }
        let mut slot = self.0.key.write().await;
        if slot.is_none() {
            *slot = Some(self.load_master_key().await?);
        }
        RwLockReadGuard::try_map(RwLockWriteGuard::downgrade(slot), Option::as_ref)
            .map_err(|_| Code::Internal.because("the master key was just loaded, and is gone"))
    }

    pub(super) async fn load_master_key(&self) -> Result<MasterKey> {
        let home = &self.0.key_home;
        let sample = sqlx::query_scalar("SELECT value FROM mod_values WHERE kind = 'secret' LIMIT 1");
        let sealed: Option<String> = sample.fetch_optional(self.readers()?).await?;
        if sealed.is_none()
            && let Some(theirs) = self.coordination().key_id_of_others().await?
        {
            return home
                .read()
                .await?
                .filter(|key| key.id() == theirs)
                .ok_or_else(|| home.fleet_key_mismatch());
        }
        let recorded = sqlx::query_scalar("SELECT value FROM meta WHERE name = 'key_home'");
        let recorded: Option<String> = recorded.fetch_optional(self.readers()?).await?;
        // Each host of a fleet may keep the one key in a place of its own.
        let has_its_own = self.is_fleet() && home.read().await?.is_some();
        if sealed.is_none()
            && recorded.as_deref() == Some(VARIABLE)
            && !matches!(home, KeyHome::Variable(_))
            && !has_its_own
        {
            let error = Code::InvalidConfig
                .because(format!("the last host on this root took its master key from {VARIABLE}"));
            return Err(error.fix("set that here too, or start a host without it first"));
        }
        let fits = |key: &MasterKey| sealed.as_ref().is_none_or(|sealed| key.has_sealed(sealed));
        let key = home.read().await?;
        // A rotation was interrupted. The key that fits the stored secrets shows whether it committed.
        if let Some(next_home) = home.next()
            && let Some(next) = next_home.read().await?
        {
            if key.as_ref().is_some_and(fits) {
                next_home.remove().await?;
            } else if fits(&next) {
                home.write(&next).await?;
                next_home.remove().await?;
                return Ok(next);
            }
        }
        match key {
            Some(key) if fits(&key) => Ok(key),
            Some(_) => Err(self.locked_out(&format!("in {home} is the wrong one")).await?),
            None if sealed.is_some() => match self.keys_of_originals().await?.into_iter().find(fits) {
                Some(key) => home.write(&key).await.map(|()| key),
                None => Err(self.locked_out(&format!("is missing from {home}")).await?),
            },
            None => {
                let key = MasterKey::generate();
                home.write(&key).await.map(|()| key)
            }
        }
    }

    /// The keyring's keys for the stores that this one was restored from.
    async fn keys_of_originals(&self) -> Result<Vec<MasterKey>> {
        let mut keys = Vec::new();
        if matches!(self.0.key_home, KeyHome::Keyring { .. }) {
            let select =
                sqlx::query_scalar::<_, String>("SELECT value FROM meta WHERE name LIKE 'earlier id %'");
            for id in select.fetch_all(self.readers()?).await? {
                keys.extend(KeyHome::keyring_entry(&id).read().await?);
            }
        }
        Ok(keys)
    }

    async fn locked_out(&self, fault: &str) -> Result<Error> {
        let select = sqlx::query_as(
            "SELECT DISTINCT mod_id, name FROM mod_values WHERE kind = 'secret' ORDER BY 1, 2 LIMIT 10",
        );
        let secrets: Vec<(String, String)> = select.fetch_all(self.readers()?).await?;
        let commands: String = secrets
            .iter()
            .map(|(id, name)| (id, split(name).0))
            .map(|(id, key)| match id.as_str() {
                MODEL_KEYS_OWNER => format!("\nmodhost models remove {key}"),
                _ => format!("\nmodhost secrets clear {id} {}", shell::operand(key)),
            })
            .collect();
        Ok(Code::InvalidConfig.because(format!("secrets are stored, but the master key {fault}")).fix(
            format!(
                "put back the key that they were encrypted with, which may be in master.key, the keyring or \
             MODHOST_MASTER_KEY; if it is lost, clear them and set them again, beginning with:{commands}"
            ),
        ))
    }
}
