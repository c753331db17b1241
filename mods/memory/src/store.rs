//! The mod's storage, for a thread that may block. Writes are gathered, and made together by [`Store::commit`].

use std::{mem, time::Duration};

use mod_sdk::{
    Error, Result,
    storage::{Batch, Entry, Listing, Storage},
};
use serde::{Serialize, de::DeserializeOwned};
use tokio::runtime::Handle;

/// Well below the host's limits on one write.
const LARGE_COUNT: usize = 1000;
const LARGE_BYTES: usize = 4 << 20;
const PAGE: u32 = 200;

pub struct Store {
    storage: Storage,
    runtime: Handle,
    batch: Batch,
    count: usize,
    bytes: usize,
}

impl Store {
    pub fn new(storage: Storage) -> Self {
        Self { storage, runtime: Handle::current(), batch: Batch::new(), count: 0, bytes: 0 }
    }

    /// It does not see writes that are not committed.
    pub fn get<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        self.runtime.block_on(self.storage.get(key))
    }

    /// The same, and the commit fails with `conflict` if another instance changes the key first.
    pub fn get_to_change<T: DeserializeOwned>(&mut self, key: &str) -> Result<Option<T>> {
        let entry = self.runtime.block_on(self.storage.entry(key))?;
        self.expect(key, entry.as_ref().map(|entry| entry.version));
        Ok(entry.map(|entry| entry.value))
    }

    /// The last `limit` values with this prefix, last first, each with the rest of its key.
    pub fn last<T: DeserializeOwned>(&self, prefix: &str, limit: usize) -> Result<Vec<(String, T)>> {
        let (mut found, mut cursor) = (Vec::new(), None);
        loop {
            let listing = Listing::prefix(prefix).reverse().limit(PAGE).after(cursor);
            let page = self.runtime.block_on(self.storage.list(listing))?;
            let items = page.items.into_iter().take(limit - found.len());
            found.extend(items.map(|Entry { key, value, .. }| (key[prefix.len()..].to_owned(), value)));
            cursor = page.next_cursor;
            if cursor.is_none() || found.len() == limit {
                return Ok(found);
            }
        }
    }

    pub fn all<T: DeserializeOwned>(&self, prefix: &str) -> Result<Vec<(String, T)>> {
        self.last(prefix, usize::MAX)
    }

    pub fn expect(&mut self, key: &str, version: Option<u64>) {
        self.batch = mem::take(&mut self.batch).expect(key, version);
    }

    pub fn put(&mut self, key: &str, value: &impl Serialize) {
        self.add(json_bytes(value), |batch| batch.put(key, value));
    }

    pub fn put_for(&mut self, key: &str, value: &impl Serialize, lifetime: Duration) {
        self.add(json_bytes(value), |batch| batch.put_for(key, value, lifetime));
    }

    pub fn delete(&mut self, key: &str) {
        self.add(0, |batch| batch.delete(key));
    }

    /// Whether long work should commit what it has done so far.
    pub fn is_full(&self) -> bool {
        self.count >= LARGE_COUNT || self.bytes >= LARGE_BYTES
    }

    pub fn commit(&mut self) -> Result<()> {
        let (batch, count) = (mem::take(&mut self.batch), self.count);
        self.discard();
        if count == 0 { Ok(()) } else { self.runtime.block_on(self.storage.write(batch)) }
    }

    pub fn discard(&mut self) {
        (self.batch, self.count, self.bytes) = (Batch::new(), 0, 0);
    }

    fn add(&mut self, bytes: usize, change: impl FnOnce(Batch) -> Batch) {
        self.batch = change(mem::take(&mut self.batch));
        self.count += 1;
        self.bytes += bytes;
    }
}

/// Another instance has changed what this one had read.
pub fn is_conflict(error: &Error) -> bool {
    error.code() == Some("conflict")
}

pub fn json_bytes(value: &impl Serialize) -> usize {
    serde_json::to_vec(value).map_or(0, |json| json.len())
}
