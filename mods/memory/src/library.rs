//! The memories, and the index that follows them. The documents are the truth: the index lives in memory alone.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use mod_sdk::{Error, Result};
use serde::Serialize;

use crate::{
    documents::Documents,
    index::{self, Index},
    markdown,
    mirror::Mirror,
    record::Record,
    scope::Scope,
    store::Store,
    text,
    vault::Folder,
};

pub const MEMORIES: &str = "memories";
pub const ARCHIVE: &str = "archive";
pub const EXTENSION: &str = ".md";
pub const MAX_FILE_BYTES: u64 = 64 * 1024;

pub struct Library {
    documents: Documents,
    /// Of [`MEMORIES`] and of [`ARCHIVE`].
    pub mirrors: [Mirror; 2],
    index: Index,
    pub kept: BTreeMap<String, Kept>,
}

pub struct Kept {
    pub record: Record,
    pub signature: String,
    created: Timestamp,
    modified: Timestamp,
}

#[derive(Serialize)]
pub struct Skipped {
    pub file: String,
    pub reason: String,
}

impl Kept {
    pub fn learnt(&self) -> Timestamp {
        self.record.learnt.unwrap_or(self.created)
    }

    /// Not counting the times when it was shown, which are in the usage.
    pub fn last_used(&self) -> Timestamp {
        self.record.learnt.unwrap_or(self.modified).max(self.record.last_used.unwrap_or_default())
    }
}

impl Library {
    /// It is empty until its first [`Library::pull`].
    pub fn open(data: &Folder) -> Result<Self> {
        Ok(Self {
            documents: Documents::default(),
            mirrors: Mirror::open_all(data)?,
            index: Index::new()?,
            kept: BTreeMap::new(),
        })
    }

    /// Takes up what other instances have committed, and drops what this one has not.
    pub fn pull(&mut self, store: &Store) -> Result<()> {
        self.documents.pull(store)?;
        self.take_up_changes()
    }

    pub fn is_saved(&self) -> bool {
        self.documents.is_saved()
    }

    pub fn commit(&mut self, store: &mut Store) -> Result<()> {
        self.documents.commit(store)
    }

    /// Takes up what people have changed on disk, and writes what has changed elsewhere.
    pub fn sync_files(&mut self, data: &Folder, store: &mut Store) -> Result<()> {
        self.mirrors.iter_mut().try_for_each(|mirror| mirror.sync(data, &mut self.documents, store))?;
        self.take_up_changes()
    }

    pub fn get(&self, id: &str) -> Result<&Record> {
        let missing = || {
            Error::not_found(format!(
                "there is no memory `{}`; a search gives their ids",
                text::one_line(id, 100)
            ))
        };
        self.kept.get(id).map(|kept| &kept.record).ok_or_else(missing)
    }

    pub fn invalid(&self) -> Vec<Skipped> {
        self.mirrors.iter().flat_map(Mirror::invalid).collect()
    }

    /// Best first, each with how well it matches.
    pub fn search(
        &self,
        query: &str,
        limit: usize,
        scope: &Scope,
        wanted: impl Fn(&Record) -> bool,
    ) -> Result<Vec<(String, f64)>> {
        let admits = |id: &str| {
            self.kept.get(id).is_some_and(|Kept { record, .. }| record.scope.admits(scope) && wanted(record))
        };
        // The very same error matches, even one with no word that tells it from others.
        let signature = Some(query).filter(|query| !query.is_empty()).map(Record::signature_of);
        let same = self.kept.iter().filter(|(id, kept)| {
            Some(&kept.signature) == signature.as_ref() && !kept.record.error.is_empty() && admits(id)
        });
        let mut found: Vec<_> = same.take(limit).map(|(id, _)| (id.clone(), 1.0)).collect();
        let like =
            self.index.search(query, limit, |id| admits(id) && !found.iter().any(|(same, _)| same == id))?;
        found.extend(like.into_iter().map(|hit| (hit.id, hit.score)));
        Ok(found)
    }

    /// Returns its id. The time is in that, so the id of a memory that was deleted or archived goes to no other.
    pub fn add(&mut self, store: &mut Store, record: &Record) -> Result<String> {
        let id = format!("{}-{}", record.id_prefix(), &text::digest(&[&Timestamp::now().to_string()])[..8]);
        self.put(store, &id, record).map(|()| id)
    }

    pub fn put(&mut self, store: &mut Store, id: &str, record: &Record) -> Result<()> {
        let file = markdown::render(record);
        if file.len() as u64 > MAX_FILE_BYTES {
            return Err(Error::status(
                413,
                format!("`{id}` would be over {MAX_FILE_BYTES} bytes; shorten its file"),
            ));
        }
        self.documents.write(store, &path_of(MEMORIES, id), file, Timestamp::now());
        self.take_up_changes()
    }

    /// It replaces nothing there: a name that is taken gets a number.
    pub fn archive(&mut self, store: &mut Store, id: &str) -> Result<()> {
        let numbered = (2..).map(|number| format!("{number}-{id}"));
        let mut paths = std::iter::once(id.to_owned()).chain(numbered).map(|name| path_of(ARCHIVE, &name));
        let free = paths.find(|path| !self.documents.all.contains_key(path)).unwrap_or_default();
        if let Some(document) = self.documents.remove(store, &path_of(MEMORIES, id)) {
            self.documents.write(store, &free, document.text, document.modified);
        }
        self.take_up_changes()
    }

    pub fn archived_ids(&self) -> BTreeSet<String> {
        self.documents.all.keys().filter_map(|path| id_in(ARCHIVE, path)).map(Into::into).collect()
    }

    fn take_up_changes(&mut self) -> Result<()> {
        for path in self.documents.take_changed() {
            self.mirrors.iter_mut().for_each(|mirror| mirror.note_changed(&path));
            let Some(id) = id_in(MEMORIES, &path) else { continue };
            let document = self.documents.all.get(&path);
            let Some((document, record)) =
                document.and_then(|document| Some((document, markdown::parse(&document.text).ok()?)))
            else {
                self.kept.remove(id);
                self.index.remove(id)?;
                continue;
            };
            if self.kept.get(id).is_none_or(|kept| kept.record != record) {
                let notes = [&record.title, &record.cause, &record.fix].map(String::as_str).join("\n");
                self.index.put(id, index::Document { error: &record.error, notes: &notes })?;
            }
            let kept = Kept {
                signature: record.signature(),
                record,
                created: document.created,
                modified: document.modified,
            };
            self.kept.insert(id.into(), kept);
        }
        Ok(())
    }
}

fn path_of(folder: &str, id: &str) -> String {
    format!("{folder}/{id}{EXTENSION}")
}

fn id_in<'a>(folder: &str, path: &'a str) -> Option<&'a str> {
    path.strip_prefix(folder)?.strip_prefix('/')?.strip_suffix(EXTENSION)
}
