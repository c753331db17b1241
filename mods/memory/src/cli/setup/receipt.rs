//! What an installation found, for an exact undo. It is private and outside the project, as settings may hold secrets.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::{Change, Content, disk};
use crate::cli::{digest, state_folder};

#[derive(Default, Deserialize, Serialize)]
pub struct Receipt {
    #[serde(skip)]
    file: PathBuf,
    files: BTreeMap<PathBuf, Written>,
    made_folders: BTreeSet<PathBuf>,
}

#[derive(Deserialize, Serialize)]
struct Written {
    original: Content,
    digest: Option<String>,
}

impl Receipt {
    /// Without one, an undo still takes our entries out, but cannot promise the same bytes.
    pub fn load(name: &str) -> Result<Self> {
        let file = state_folder()?.join(format!("receipts/{name}.json"));
        let stored = fs::read(&file).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok());
        Ok(Self { file, ..stored.unwrap_or_default() })
    }

    /// What the file held at first, if it is still as we left it.
    pub fn original(&self, file: &Path, now: &Content) -> Option<Content> {
        let written = self.files.get(file).filter(|written| written.digest == now.as_ref().map(digest))?;
        Some(written.original.clone())
    }

    pub fn existed(&self, file: &Path) -> Option<bool> {
        self.files.get(file).map(|written| written.original.is_some())
    }

    pub fn note(&mut self, change: &Change) {
        let missing = change.target.ancestors().skip(1).take_while(|folder| !folder.exists());
        self.made_folders.extend(missing.map(PathBuf::from));
        let written = Written { original: change.original.clone(), digest: change.new.as_ref().map(digest) };
        self.files.insert(change.target.clone(), written);
    }

    pub fn forget(&mut self, file: &Path) {
        self.files.remove(file);
    }

    pub fn remove_empty_folders(&mut self) {
        self.made_folders.iter().rev().for_each(|folder| _ = fs::remove_dir(folder));
        self.made_folders.retain(|folder| folder.exists());
    }

    pub fn save(&self) -> Result<()> {
        let content = if self.files.is_empty() { None } else { Some(serde_json::to_vec(self)?) };
        if content == disk::read(&self.file)? {
            return Ok(());
        }
        disk::write(&self.file, &content, 0o600)
            .with_context(|| format!("cannot write {}", self.file.display()))
    }
}
