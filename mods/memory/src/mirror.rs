//! This host's copy of the documents, as files that people may edit. Changes go both ways.
//!
//! Each file is compared with its document, and with the text that both last had. If both have changed, both are kept.

use std::{
    collections::{BTreeMap, BTreeSet},
    io, thread,
    time::Duration,
};

use indexmap::IndexSet;
use jiff::Timestamp;
use mod_sdk::Result;
use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify};
use serde::{Deserialize, Serialize};

use crate::{
    documents::{Document, Documents, Edition, digest},
    library::{ARCHIVE, EXTENSION, MAX_FILE_BYTES, MEMORIES, Skipped},
    markdown,
    store::Store,
    text,
    vault::{self, Folder},
};

/// It is inside the folder, so that a folder which is lost or replaced does not count as deleted files.
const SYNCED: &str = ".synced.json";
/// Each file is flushed, so a new host gets its files over many turns.
const WRITES_IN_A_TURN: usize = 32;
/// Each turn also writes all of [`SYNCED`], so the number of turns is bounded.
const MAX_TURNS: usize = 100;
/// Deletions count once none has followed for this long, since they may be part of the whole folder's removal.
const QUIET: Duration = Duration::from_millis(50);

/// The copy of the documents whose paths start with one folder's name.
pub struct Mirror {
    name: &'static str,
    pub folder: Folder,
    watch: Option<Inotify>,
    /// When each file was modified. It stands in for the watch, of which a user has only so many.
    seen: BTreeMap<String, Option<Timestamp>>,
    /// The names of files that may have been edited.
    edited: BTreeSet<String>,
    /// The names of files that may be outdated, the latest last.
    outdated: IndexSet<String>,
    has_failed_to_write: bool,
    invalid: BTreeMap<String, String>,
}

#[derive(Default, Serialize, Deserialize)]
struct Synced {
    edition: Edition,
    /// By name: the digest of the text that the file and its document last had in common.
    digests: BTreeMap<String, String>,
}

#[derive(Debug, PartialEq)]
enum Difference {
    None,
    Outdated,
    Edited,
    Both,
}

impl Mirror {
    pub fn open_all(data: &Folder) -> Result<[Self; 2]> {
        Ok([Self::open(data, MEMORIES)?, Self::open(data, ARCHIVE)?])
    }

    fn open(data: &Folder, name: &'static str) -> Result<Self> {
        let folder = data.folder(name)?;
        let changes = AddWatchFlags::IN_CLOSE_WRITE
            | AddWatchFlags::IN_MOVE
            | AddWatchFlags::IN_CREATE
            | AddWatchFlags::IN_DELETE
            | AddWatchFlags::IN_ATTRIB;
        let watching = Inotify::init(InitFlags::IN_NONBLOCK | InitFlags::IN_CLOEXEC)
            .and_then(|watch| watch.add_watch(&folder.path, changes).map(|_| watch));
        let watch = watching
            .map_err(|why| tracing::warn!("cannot watch {name}/, so searches will be slower: {why}"))
            .ok();
        let synced: Synced = folder.read_json(SYNCED).unwrap_or_default();
        let edited = folder.names(EXTENSION)?.into_iter().chain(synced.digests.into_keys()).collect();
        Ok(Self {
            name,
            folder,
            watch,
            seen: BTreeMap::new(),
            edited,
            outdated: IndexSet::new(),
            has_failed_to_write: false,
            invalid: BTreeMap::new(),
        })
    }

    pub fn note_changed(&mut self, path: &str) {
        self.outdated
            .extend(path.strip_prefix(self.name).and_then(|rest| rest.strip_prefix('/')).map(Into::into));
    }

    /// Whether the next turn would bring more files up to date.
    pub fn is_behind(&self) -> bool {
        !self.outdated.is_empty() && self.edited.is_empty() && !self.has_failed_to_write
    }

    pub fn invalid(&self) -> impl Iterator<Item = Skipped> {
        self.invalid.iter().map(|(file, reason)| Skipped { file: self.path_of(file), reason: reason.clone() })
    }

    /// Commits people's edits, and then brings some outdated files up to date. The documents must have no uncommitted change.
    pub fn sync(&mut self, data: &Folder, documents: &mut Documents, store: &mut Store) -> Result<()> {
        self.find_edits(data, documents)?;
        if self.edited.is_empty() && self.outdated.is_empty() {
            return Ok(());
        }
        let Synced { edition, digests: stored } = self.folder.read_json(SYNCED).unwrap_or_default();
        let is_known =
            edition.series == documents.edition.series && edition.number <= documents.edition.number;
        let mut digests = stored.clone();
        if !is_known {
            // A storage that has never had these texts has not deleted them.
            digests.clear();
        }
        if !is_known && edition.series == documents.edition.series {
            // It has gone back in time, as at a restore, so the files that were in step with it are the newer.
            for name in stored.keys().filter(|name| self.folder.metadata(name).is_ok()) {
                let document = documents
                    .all
                    .get(&self.path_of(name))
                    .filter(|known| !known.earlier.contains(&stored[name]));
                note(&mut digests, name, document.map(|document| digest(&document.text)));
                self.edited.insert(name.clone());
            }
        }
        for name in self.edited.clone() {
            self.take_edit(&name, &mut digests, documents, store);
            if store.is_full() {
                documents.commit(store)?;
            }
        }
        documents.commit(store)?;
        self.edited.clear();
        let written = self.write_outdated(&mut digests, documents);
        self.has_failed_to_write = written.is_err();
        if digests != stored || (!is_known && !digests.is_empty()) {
            self.folder.write_json(SYNCED, &Synced { edition: documents.edition.clone(), digests })?;
        }
        Ok(written?)
    }

    fn find_edits(&mut self, data: &Folder, documents: &Documents) -> Result<()> {
        let has_lost_events = self.read_events();
        if has_lost_events || !self.folder.is_in_place() {
            *self = Self::open(data, self.name)?;
            documents.all.keys().for_each(|path| self.note_changed(path));
        }
        if self.watch.is_none() {
            let names = self.folder.names(EXTENSION)?.into_iter();
            let now = BTreeMap::from_iter(names.map(|name| (name.clone(), self.folder.modified(&name))));
            let changed =
                now.keys().chain(self.seen.keys()).filter(|name| now.get(*name) != self.seen.get(*name));
            self.edited.extend(changed.cloned());
            self.seen = now;
        }
        Ok(())
    }

    /// Returns whether some were lost.
    fn read_events(&mut self) -> bool {
        let Some(watch) = &self.watch else { return false };
        let mut has_lost_some = false;
        loop {
            let events: Vec<_> = std::iter::from_fn(|| watch.read_events().ok()).flatten().collect();
            has_lost_some |= events.iter().any(|event| event.mask.contains(AddWatchFlags::IN_Q_OVERFLOW));
            let has_deletions = events.iter().any(|event| event.mask.contains(AddWatchFlags::IN_DELETE));
            let names = events.into_iter().filter_map(|event| event.name?.into_string().ok());
            self.edited.extend(names.filter(|name| vault::has_extension(name, EXTENSION)));
            if !has_deletions {
                return has_lost_some;
            }
            thread::sleep(QUIET);
        }
    }

    fn take_edit(
        &mut self,
        name: &str,
        digests: &mut BTreeMap<String, String>,
        documents: &mut Documents,
        store: &mut Store,
    ) {
        let Some(file) = self.read(name) else { return };
        let path = self.path_of(name);
        let own = file.as_deref().map(digest);
        let modified = self.folder.modified(name).unwrap_or_else(Timestamp::now);
        match (compare(own.as_ref(), digests.get(name), documents.all.get(&path)), file) {
            (Difference::None, _) => {}
            (Difference::Outdated, _) | (Difference::Both, None) => _ = self.outdated.insert(name.into()),
            (Difference::Edited, None) => _ = documents.remove(store, &path),
            (Difference::Edited, Some(text)) => documents.write(store, &path, text, modified),
            (Difference::Both, Some(text)) => {
                let is_new_here = !digests.contains_key(name);
                match documents
                    .all
                    .get(&path)
                    .filter(|_| is_new_here)
                    .and_then(|known| merged(&known.text, &text))
                {
                    Some(merged) => {
                        // The file's text is noted first, so that it counts as outdated from now on.
                        documents.write(store, &path, text, modified);
                        documents.write(store, &path, merged, modified);
                    }
                    None => {
                        let id = path.trim_end_matches(EXTENSION);
                        let copy = format!(
                            "{}-{}{EXTENSION}",
                            &id[..id.floor_char_boundary(200)],
                            &digest(&text)[..8]
                        );
                        tracing::warn!(
                            "{path} was also changed elsewhere, so this host's text is now {copy}"
                        );
                        documents.write(store, &copy, text, modified);
                    }
                }
                self.outdated.insert(name.into());
            }
        }
        note(digests, name, own);
    }

    fn write_outdated(
        &mut self,
        digests: &mut BTreeMap<String, String>,
        documents: &Documents,
    ) -> io::Result<()> {
        let mut writes = 0;
        while writes < WRITES_IN_A_TURN.max(documents.all.len() / MAX_TURNS)
            && let Some(name) = self.outdated.pop()
        {
            let Some(file) = self.read(&name) else { continue };
            let document = documents.all.get(&self.path_of(&name));
            match compare(file.as_deref().map(digest).as_ref(), digests.get(&name), document) {
                Difference::None => {}
                Difference::Outdated => {
                    writes += 1;
                    let written = match document {
                        Some(document) => self.folder.write(&name, document.text.as_bytes()),
                        None => self.folder.remove(&name),
                    };
                    written.inspect_err(|_| _ = self.outdated.shift_insert(0, name.clone()))?;
                }
                Difference::Edited | Difference::Both => {
                    self.edited.insert(name);
                    continue;
                }
            }
            note(digests, &name, document.map(|document| digest(&document.text)));
        }
        Ok(())
    }

    /// The file's text, if there is a file. `None` for an invalid one, which is left alone.
    fn read(&mut self, name: &str) -> Option<Option<String>> {
        let check = |bytes: Vec<u8>| {
            let text = text::decode(&bytes).ok_or("it is not text; save it as UTF-8")?;
            if self.name == MEMORIES { markdown::parse(&text).map(|_| text) } else { Ok(text) }
        };
        let read = self.folder.read(name, MAX_FILE_BYTES).map_err(|error| error.to_string());
        let read = read.and_then(|bytes| bytes.map(check).transpose());
        let complaint = self.invalid.remove(name);
        let report = |reason: String| {
            if complaint.as_ref() != Some(&reason) {
                tracing::warn!("skipped {}/{name}: {reason}", self.name);
            }
            self.invalid.insert(name.into(), reason);
        };
        read.map_err(report).ok()
    }

    fn path_of(&self, name: &str) -> String {
        format!("{}/{name}", self.name)
    }
}

/// `file` and `synced` are digests.
fn compare(file: Option<&String>, synced: Option<&String>, document: Option<&Document>) -> Difference {
    let stored = document.map(|document| digest(&document.text));
    if file == stored.as_ref() {
        Difference::None
    } else if file == synced {
        Difference::Outdated
    } else if synced == stored.as_ref() || document.is_none() {
        Difference::Edited
    } else if file.zip(document).is_some_and(|(file, document)| document.earlier.contains(file)) {
        // An instance was killed after it wrote the file, and before it noted that.
        Difference::Outdated
    } else {
        Difference::Both
    }
}

/// `None` unless two hosts have each learnt the same.
fn merged(first: &str, second: &str) -> Option<String> {
    markdown::parse(first).ok()?.merged(markdown::parse(second).ok()?).as_ref().map(markdown::render)
}

fn note(digests: &mut BTreeMap<String, String>, name: &str, digest: Option<String>) {
    match digest {
        Some(digest) => digests.insert(name.into(), digest),
        None => digests.remove(name),
    };
}

#[cfg(test)]
mod tests {
    use super::{
        Difference::{Both, Edited, Outdated},
        *,
    };

    #[test]
    fn no_edit_is_overwritten_and_no_old_text_comes_back() {
        let of = |text: &str| Some(text).filter(|text| *text != "-").map(digest);
        for (file, synced, stored, expected) in [
            ("a", "-", "a", Difference::None),
            ("-", "-", "a", Outdated),
            ("a", "a", "b", Outdated),
            ("a", "a", "-", Outdated),
            ("earlier", "a", "b", Outdated),
            ("a", "-", "-", Edited),
            ("b", "a", "a", Edited),
            ("earlier", "a", "a", Edited),
            ("-", "a", "a", Edited),
            ("b", "a", "-", Edited),
            ("b", "a", "c", Both),
            ("a", "-", "b", Both),
        ] {
            let (created, modified) = Default::default();
            let document =
                Document { text: stored.into(), created, modified, earlier: vec![digest("earlier")] };
            let found = compare(of(file).as_ref(), of(synced).as_ref(), (stored != "-").then_some(&document));
            assert_eq!(found, expected, "{file} {synced} {stored}");
        }
    }
}
