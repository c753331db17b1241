//! An in-memory copy of the store, which this host serves from during an outage. Secrets stay sealed in it.

use std::collections::{BTreeMap, HashMap};

use modhost_common::error::{Code, Result};
use modhost_protocol::{ModId, messages::ValueKind};

use crate::{Reads, Store, mods::ModRecord};

/// Cap on the mirrored values of one mod. The smallest are kept first.
const VALUE_BYTES: usize = 16 * 1024 * 1024;

#[derive(Default)]
pub struct Mirror {
    pub(crate) mods: HashMap<ModId, MirroredMod>,
    /// By agent, and by the document's name.
    pub profiles: HashMap<String, BTreeMap<String, String>>,
    pub skills: HashMap<String, String>,
    pub(crate) catalog: Option<i64>,
}

#[derive(Default)]
pub(crate) struct MirroredMod {
    pub edition: i64,
    pub revision: i64,
    pub record: Option<ModRecord>,
    pub values: HashMap<(ValueKind, String), MirroredValue>,
    bytes: usize,
}

pub struct MirroredValue {
    pub revision: i64,
    /// `None` if the value did not fit under the cap.
    pub text: Option<String>,
}

impl Store {
    /// Runs `read`. During an outage, a handle from [`Store::or_last_known`] falls back on `recall`, which returns
    /// `None` if the mirror does not have the answer.
    pub async fn read_or_mirrored<T>(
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

    /// Updates the mirror at once, so that an acknowledged write can be read back even if an outage follows.
    pub(crate) fn mirror_write(
        &self,
        id: &ModId,
        kind: ValueKind,
        key: &str,
        text: Option<&str>,
        revision: i64,
    ) {
        if let Some(mirror) = &mut *self.0.outage.mirror.lock() {
            let mirrored = mirror.mods.entry(id.clone()).or_default();
            let key = (kind, key.into());
            match text {
                Some(text) => _ = mirrored.keep(key, MirroredValue { revision, text: Some(text.into()) }),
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

impl MirroredMod {
    pub fn free_bytes(&self) -> usize {
        VALUE_BYTES.saturating_sub(self.bytes)
    }

    /// Marks every value as stale, for when the database has been restored to an earlier state.
    pub fn outdate_values(&mut self) {
        for kept in self.values.values_mut() {
            kept.revision = -1;
        }
    }

    /// Stores a value unless the mirror has that revision or a later one. Returns whether it did.
    pub fn keep(
        &mut self,
        key: (ValueKind, String),
        MirroredValue { revision, text }: MirroredValue,
    ) -> bool {
        if self.values.get(&key).is_some_and(|known| known.revision >= revision) {
            return false;
        }
        self.forget(&key, revision);
        let text = text.filter(|text| text.len() <= self.free_bytes());
        self.bytes += text.as_ref().map_or(0, String::len);
        self.values.insert(key, MirroredValue { revision, text });
        true
    }

    /// Removes a value unless it was written after `revision`. Returns whether it did.
    pub fn forget(&mut self, key: &(ValueKind, String), revision: i64) -> bool {
        let is_older = self.values.get(key).is_some_and(|known| known.revision <= revision);
        if is_older {
            self.bytes -= self.values.remove(key).and_then(|kept| kept.text).map_or(0, |text| text.len());
        }
        is_older
    }
}
