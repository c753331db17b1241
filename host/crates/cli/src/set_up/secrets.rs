//! Reads the secrets that a set-up refers to.

use std::{collections::BTreeMap, env, env::VarError, fs::File, io::Read, path::PathBuf};

use modhost_set_up::SetUp;

use crate::mods::decode_secret;

/// Far above any limit on a secret. It only stops the read of an endless file, such as `/dev/zero`.
const MAX_BYTES: u64 = 8 << 20;
const SET_IT: &str = "set the variable where this command runs";

pub enum Reference {
    Variable(String),
    File(PathBuf),
}

/// The place in the file that refers to a value.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Referrer {
    pub id: String,
    pub table: Table,
    pub key: String,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Table {
    Secrets,
    SecretSettings,
}

/// A reference that could not be read. That is an error only if the host has no stored value either.
pub struct Unresolved {
    pub at: Referrer,
    pub why: String,
    pub fix: String,
}

pub fn resolve(references: &BTreeMap<Referrer, Reference>, set_up: &mut SetUp) -> Vec<Unresolved> {
    let mut unresolved = Vec::new();
    for (at, reference) in references {
        let (place, fix) = match reference {
            // A name that is not in upper case may be the secret itself, put there by mistake, so it is not shown.
            Reference::Variable(name) if *name != name.to_uppercase() => ("its variable".into(), SET_IT),
            Reference::Variable(name) => (format!("the variable {name}"), SET_IT),
            Reference::File(path) => (path.display().to_string(), "put the secret in that file, as text"),
        };
        let secret = reference
            .read()
            .and_then(|secret| if secret.is_empty() { Err("is empty".into()) } else { Ok(secret) });
        if let Err(why) = &secret {
            unresolved.push(Unresolved { at: at.clone(), why: format!("{place} {why}"), fix: fix.into() });
        }
        let entry = set_up.mods.entry(at.id.clone()).or_default();
        let table = match at.table {
            Table::Secrets => &mut entry.secrets,
            Table::SecretSettings => &mut entry.secret_settings,
        };
        table.insert(at.key.clone(), secret.ok());
    }
    unresolved
}

impl Reference {
    fn read(&self) -> Result<String, String> {
        match self {
            Self::Variable(name) => env::var(name).map_err(|error| match error {
                VarError::NotPresent => "is not set".into(),
                VarError::NotUnicode(_) => "is not text".into(),
            }),
            Self::File(path) => {
                let mut bytes = Vec::new();
                let read = File::open(path).and_then(|file| file.take(MAX_BYTES).read_to_end(&mut bytes));
                match read.map_err(|why| format!("cannot be read: {why}"))? as u64 {
                    MAX_BYTES => Err("is too long".into()),
                    _ => decode_secret(&bytes).ok_or("is not text".into()),
                }
            }
        }
    }
}

impl Referrer {
    pub fn field(&self) -> [&str; 4] {
        ["mods", &self.id, self.table.name(), &self.key]
    }
}

impl Table {
    pub fn name(self) -> &'static str {
        match self {
            Self::Secrets => "secrets",
            Self::SecretSettings => "secret_settings",
        }
    }
}
