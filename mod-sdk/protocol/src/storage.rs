//! A mod's ordered key-value store, on the wire.

use serde::{Deserialize, Deserializer, Serialize};

use crate::{
    RawJson,
    contract::method::{CLEAR_SECRET, DELETE_SETTING, SET_SECRET, SET_SETTING},
    mods::write_in_transaction,
    services::{
        ServiceError,
        wire::{DELETE_JOB, SET_JOB, SUBMIT, TRIGGER_JOB},
    },
    text::excerpt,
};

pub const GET: &str = "storage.get";
pub const LIST: &str = "storage.list";
pub const WRITE: &str = "storage.write";

pub const MAX_KEY_BYTES: usize = 1024;
pub const MAX_VALUE_BYTES: usize = 1 << 20;
/// In one write, and in one transaction.
pub const MAX_CHANGES: usize = 10_000;
const DEFAULT_LIMIT: u32 = 100;
const MAX_LIMIT: u32 = 1000;

/// The JSON-RPC ids of transactional calls start here. So a request that names one which has ended is known, and
/// refused.
pub const FIRST_TRANSACTIONAL_ID: u64 = 1 << 48;

/// The version of a value that the transaction itself has written.
pub const UNCOMMITTED: u64 = 0;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Stored {
    pub value: RawJson,
    pub version: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Item {
    pub key: String,
    pub value: RawJson,
    pub version: u64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct List {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prefix: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reverse: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub limit: Option<u32>,
    /// The last key of the page before.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cursor: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Write {
    pub changes: Vec<Change>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Change {
    pub key: String,
    #[serde(default, deserialize_with = "present", skip_serializing_if = "Option::is_none")]
    pub value: Option<RawJson>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub delete: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ttl_ms: Option<u64>,
    /// `Some(None)` expects no value.
    #[serde(default, deserialize_with = "present", skip_serializing_if = "Option::is_none")]
    pub if_version: Option<Option<u64>>,
}

impl List {
    pub fn size(&self) -> usize {
        self.limit.unwrap_or(DEFAULT_LIMIT).clamp(1, MAX_LIMIT) as usize
    }

    pub fn check(&self) -> Result<(), ServiceError> {
        self.prefix
            .iter()
            .chain(&self.cursor)
            .filter(|key| !key.is_empty())
            .try_for_each(|key| check_key(key))
    }
}

impl Write {
    pub fn check(&self) -> Result<(), ServiceError> {
        if self.changes.len() > MAX_CHANGES {
            return Err(too_many_changes());
        }
        self.changes.iter().try_for_each(Change::check)
    }
}

impl Change {
    /// A change with neither a value nor `delete` only checks the version.
    pub fn is_write(&self) -> bool {
        self.value.is_some() || self.delete == Some(true)
    }

    /// `found` is the key's version.
    pub fn check_version(&self, found: Option<u64>) -> Result<(), ServiceError> {
        if self.if_version.is_none_or(|expected| expected == found) {
            return Ok(());
        }
        let has = found.map_or("has no value".into(), |version| format!("has the version {version}"));
        let why = format!("`{}` {has}, so nothing was written; read it again", excerpt(&self.key));
        Err(ServiceError::new("conflict", why))
    }

    fn check(&self) -> Result<(), ServiceError> {
        check_key(&self.key)?;
        let refusal = |code, why: &str| {
            Err(ServiceError::new(code, format!("the change of `{}` {why}", excerpt(&self.key))))
        };
        match &self.value {
            Some(_) if self.delete == Some(true) => {
                refusal("invalid_arguments", "has both `value` and `delete`; give one")
            }
            Some(value) if value.as_str().len() > MAX_VALUE_BYTES => {
                refusal("too_large", &format!("has a value of more than {MAX_VALUE_BYTES} bytes; split it"))
            }
            None if self.ttl_ms.is_some() => {
                refusal("invalid_arguments", "has `ttlMs`, and needs a `value` for it")
            }
            None if !self.is_write() && self.if_version.is_none() => {
                refusal("invalid_arguments", "needs `value`, `delete` or `ifVersion`")
            }
            _ => Ok(()),
        }
    }
}

pub fn check_key(key: &str) -> Result<(), ServiceError> {
    let why = || format!("a key has 1 to {MAX_KEY_BYTES} bytes, and `{}` has {}", excerpt(key), key.len());
    (1..=MAX_KEY_BYTES)
        .contains(&key.len())
        .then_some(())
        .ok_or_else(|| ServiceError::new("invalid_arguments", why()))
}

pub fn too_many_changes() -> ServiceError {
    ServiceError::new(
        "too_large",
        format!("a write or a transaction may change {MAX_CHANGES} keys; do it in parts"),
    )
}

/// For a method that cannot be undone with a transaction.
pub fn check_allowed_in_transaction(method: &str) -> Result<(), ServiceError> {
    if !is_lasting_write(method) {
        return Ok(());
    }
    let why = format!(
        "`{method}` cannot be part of a transactional call, which may run again; set a job that does it"
    );
    Err(ServiceError::new("in_transaction", why))
}

/// For a method of a call that another mod's transactional call has caused.
pub fn check_read_only(method: &str) -> Result<(), ServiceError> {
    if is_lasting_write(method)
        || [WRITE, SET_JOB].contains(&method)
        || crate::sockets::PUSHES.contains(&method)
    {
        return Err(write_in_transaction(&format!("`{method}`")));
    }
    Ok(())
}

fn is_lasting_write(method: &str) -> bool {
    [SET_SETTING, DELETE_SETTING, SET_SECRET, CLEAR_SECRET, DELETE_JOB, TRIGGER_JOB, SUBMIT].contains(&method)
}

pub fn transaction_ended() -> ServiceError {
    ServiceError::new(
        "transaction_ended",
        "the transactional call has ended; await each request before answering",
    )
}

/// Tells `null` from a field that is left out.
fn present<'de, D: Deserializer<'de>, T: Deserialize<'de>>(deserializer: D) -> Result<Option<T>, D::Error> {
    T::deserialize(deserializer).map(Some)
}
