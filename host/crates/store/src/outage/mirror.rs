//! What this host last knew of the store, to serve from while the database is away. Secrets stay sealed in it.

use std::collections::{BTreeMap, HashMap};

use modhost_common::error::{Code, Result};
use modhost_protocol::{ModId, messages::ValueKind};

use crate::{Reads, Store, mods::ModRecord};

/// Of one mod's values. The smallest are kept first.
const VALUE_BYTES: usize = 16 * 1024 * 1024;

#[derive(Default)]
pub struct Mirror {
    pub(crate) mods: HashMap<ModId, Mirrored>,
    /// By agent, and by the document's name.
    pub profiles: HashMap<String, BTreeMap<String, String>>,
    pub skills: HashMap<String, String>,
    pub(crate) catalog: Option<i64>,
}

#[derive(Default)]
pub(crate) struct Mirrored {
    pub edition: i64,
    pub revision: i64,
    pub record: Option<ModRecord>,
    pub values: HashMap<(ValueKind, String), Kept>,
    bytes: usize,
}

pub struct Kept {
    pub revision: i64,
    /// `None` if there was no room for it.
    pub text: Option<String>,
}

impl Store {
    /// `recall` gives `None` if the mirror cannot tell.
    pub async fn or_recalled<T>(
        &self,
        read: impl Future<Output = Result<T>>,
        recall: impl FnOnce(&Mirror) -> Option<T>,
    ) -> Result<T> {
        match self.unless_outage(read).await {
            Err(error) if error.code == Code::StoreUnavailable && self.1 == Reads::OrLastKnown => {
                self.0.outage.mirror.lock().as_ref().and_then(recall).ok_or(error)
            }
            outcome => outcome,
        }
    }
}

impl Store {
    /// At once, so that an acknowledged write is read back even if the database goes next.
    pub(crate) fn wrote(
        &self,
        id: &ModId,
        (kind, key): (ValueKind, &str),
        text: Option<&str>,
        revision: i64,
    ) {
        if let Some(mirror) = &mut *self.0.outage.mirror.lock() {
            let (mirrored, key) = (mirror.mods.entry(id.clone()).or_default(), (kind, key.into()));
            match text {
                Some(text) => _ = mirrored.keep(key, Kept { revision, text: Some(text.into()) }),
                None => _ = mirrored.forget(&key, revision),
            }
        }
    }
}

impl Mirror {
    pub fn record(&self, id: &ModId) -> Option<ModRecord> {
        self.mods.get(id)?.record.clone()
    }

    pub fn records(&self) -> impl Iterator<Item = &ModRecord> {
        self.mods.values().filter_map(|mirrored| mirrored.record.as_ref())
    }

    pub fn value(&self, id: &ModId, kind: ValueKind, key: &str) -> Option<Option<String>> {
        match self.mods.get(id)?.values.get(&(kind, key.into())) {
            Some(kept) => kept.text.clone().map(Some),
            None => Some(None),
        }
    }

    pub fn keys(&self, id: &ModId, kind: ValueKind) -> Option<Vec<String>> {
        Some(
            self.mods
                .get(id)?
                .values
                .keys()
                .filter(|(of, _)| *of == kind)
                .map(|(_, key)| key.clone())
                .collect(),
        )
    }

    pub fn settings(&self, id: &ModId) -> Option<BTreeMap<String, String>> {
        let settings = self.mods.get(id)?.values.iter().filter(|((kind, _), _)| *kind == ValueKind::Setting);
        settings.map(|((_, key), kept)| Some((key.clone(), kept.text.clone()?))).collect()
    }
}

impl Mirrored {
    pub fn room(&self) -> usize {
        VALUE_BYTES.saturating_sub(self.bytes)
    }

    /// The database has gone back to an earlier state, so whatever it holds replaces them.
    pub fn outdate_values(&mut self) {
        self.values.values_mut().for_each(|kept| kept.revision = -1);
    }

    /// Returns whether it is news.
    pub fn keep(&mut self, key: (ValueKind, String), Kept { revision, text }: Kept) -> bool {
        if self.values.get(&key).is_some_and(|known| known.revision >= revision) {
            return false;
        }
        self.forget(&key, revision);
        let text = text.filter(|text| text.len() <= self.room());
        self.bytes += text.as_ref().map_or(0, String::len);
        self.values.insert(key, Kept { revision, text });
        true
    }

    /// Unless it was written after `revision`. Returns whether it did.
    pub fn forget(&mut self, key: &(ValueKind, String), revision: i64) -> bool {
        let is_older = self.values.get(key).is_some_and(|known| known.revision <= revision);
        if is_older {
            self.bytes -= self.values.remove(key).and_then(|kept| kept.text).map_or(0, |text| text.len());
        }
        is_older
    }
}
