//! The memories as Markdown, as the mod's storage has them for every instance on every host.
//!
//! Each commit is an edition, which lists the paths that it changed. So an instance reads only what is new to it.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    time::Duration,
};

use jiff::Timestamp;
use mod_sdk::Result;
use serde::{Deserialize, Serialize};

use crate::{store::Store, text};

const FILES: &str = "files/";
const EDITION: &str = "edition";
const CHANGES_KEPT: Duration = Duration::from_secs(24 * 60 * 60);
/// An instance that is further behind reads all documents.
const MAX_EDITIONS_BEHIND: u64 = 200;
const EARLIER_DIGESTS: usize = 8;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Document {
    pub text: String,
    pub created: Timestamp,
    pub modified: Timestamp,
    /// Those of its last texts, by which an outdated file is told from an edited one.
    pub earlier: Vec<String>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Edition {
    /// When the first edition was made. It tells this storage from one that was emptied, or from another's.
    pub series: Timestamp,
    pub number: u64,
}

#[derive(Default)]
pub struct Documents {
    /// By path, such as `memories/ID.md`.
    pub all: BTreeMap<String, Document>,
    pub edition: Edition,
    /// Changed here, and not known to be committed.
    unsaved: BTreeSet<String>,
    /// Changed by anyone since [`Documents::take_changed`].
    changed: BTreeSet<String>,
}

impl Documents {
    /// Reads what other instances have committed, and takes back what this one has not.
    pub fn pull(&mut self, store: &Store) -> Result<()> {
        let latest: Edition = store.get(EDITION)?.unwrap_or_default();
        let Some(paths) = self.changes_until(&latest, store)? else {
            let all = BTreeMap::from_iter(store.all(FILES)?);
            let before = mem::replace(&mut self.all, all);
            self.changed.extend(before.into_keys().chain(self.all.keys().cloned()));
            self.unsaved.clear();
            self.edition = latest;
            return Ok(());
        };
        for path in paths {
            let document = store.get(&format!("{FILES}{path}"))?;
            self.replace(path, document);
        }
        self.unsaved.clear();
        self.edition = latest;
        Ok(())
    }

    /// `None` if they are no longer known.
    fn changes_until(&self, latest: &Edition, store: &Store) -> Result<Option<BTreeSet<String>>> {
        let behind =
            latest.number.checked_sub(self.edition.number).filter(|_| latest.series == self.edition.series);
        if behind.is_none_or(|behind| behind > MAX_EDITIONS_BEHIND) {
            return Ok(None);
        }
        let mut paths = self.unsaved.clone();
        for number in self.edition.number + 1..=latest.number {
            let Some(changed) = store.get::<Vec<String>>(&changes_key(latest, number))? else {
                return Ok(None);
            };
            paths.extend(changed);
        }
        Ok(Some(paths))
    }

    pub fn write(&mut self, store: &mut Store, path: &str, text: String, modified: Timestamp) {
        let before = self.all.get(path);
        let created = before.map_or(modified, |before| before.created.min(modified));
        let earlier = before
            .into_iter()
            .flat_map(|before| [digest(&before.text)].into_iter().chain(before.earlier.clone()));
        let document = Document { text, created, modified, earlier: earlier.take(EARLIER_DIGESTS).collect() };
        store.put(&format!("{FILES}{path}"), &document);
        self.unsaved.insert(path.into());
        self.replace(path.into(), Some(document));
    }

    pub fn remove(&mut self, store: &mut Store, path: &str) -> Option<Document> {
        store.delete(&format!("{FILES}{path}"));
        self.unsaved.insert(path.into());
        self.replace(path.into(), None)
    }

    /// Commits all that the store has gathered. It fails with a conflict if another instance has made an edition since the pull.
    pub fn commit(&mut self, store: &mut Store) -> Result<()> {
        if self.unsaved.is_empty() {
            return store.commit();
        }
        let series = if self.edition.number == 0 { Timestamp::now() } else { self.edition.series };
        let next = Edition { series, number: self.edition.number + 1 };
        store.expect(&changes_key(&next, next.number), None);
        if next.number == 1 {
            store.expect(EDITION, None);
        }
        store.put_for(&changes_key(&next, next.number), &self.unsaved, CHANGES_KEPT);
        store.put(EDITION, &next);
        store.commit()?;
        self.unsaved.clear();
        self.edition = next;
        Ok(())
    }

    pub fn is_saved(&self) -> bool {
        self.unsaved.is_empty()
    }

    pub fn take_changed(&mut self) -> BTreeSet<String> {
        mem::take(&mut self.changed)
    }

    fn replace(&mut self, path: String, document: Option<Document>) -> Option<Document> {
        self.changed.insert(path.clone());
        match document {
            Some(document) => self.all.insert(path, document),
            None => self.all.remove(&path),
        }
    }
}

pub fn digest(text: &str) -> String {
    text::digest(&[text])
}

fn changes_key(Edition { series, .. }: &Edition, number: u64) -> String {
    format!("changes/{series}/{number}")
}
