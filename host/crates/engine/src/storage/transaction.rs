//! One attempt's reads, and the writes that it has yet to commit.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use modhost_common::error::{Code, Error, Result};
use modhost_protocol::{
    RawJson,
    services::Page,
    storage::{Item, List, MAX_CHANGES, Stored, UNCOMMITTED, Write, check_key, too_many_changes},
};
use modhost_store::storage::{Commit, Effect, Entry, Name, NameRange, Put, RangeRead, Scan, Space};
use tokio::{sync::Mutex, time::Instant};
use tokio_util::{
    sync::{CancellationToken, DropGuard},
    task::{TaskTracker, task_tracker::TaskTrackerToken},
};

use super::{Attempts, Conflict, ModStorage};
use crate::users::CallingUser;

const MAX_BYTES: usize = 16 << 20;
/// What keeping one key or range takes, beside its text.
const OVERHEAD_BYTES: usize = 96;
const PAGE_BYTES: usize = 4 << 20;

/// Is told how many more bytes a transaction holds, and may refuse them.
pub type Meter = Box<dyn FnMut(usize) -> Result<()> + Send + Sync>;

pub struct Transaction {
    storage: Arc<ModStorage>,
    claimant: Option<u64>,
    began: Instant,
    /// Requests that have arrived before the answer belong to the transaction, even if the mod has not awaited them.
    requests: TaskTracker,
    /// Fires when the latest write that has arrived is done.
    last_write: parking_lot::Mutex<Option<CancellationToken>>,
    state: Mutex<State>,
}

/// One request's place in a transaction, which does not end while this is held.
pub struct Admission {
    earlier_write: Option<CancellationToken>,
    _written: Option<DropGuard>,
    _open: TaskTrackerToken,
}

struct State {
    commit: Commit,
    /// How often it has read from the store.
    reads: usize,
    bytes: usize,
    meter: Meter,
}

impl Transaction {
    pub fn begin(attempts: &Attempts, meter: Meter) -> Self {
        Self {
            storage: Arc::clone(&attempts.storage),
            claimant: attempts.claimant(),
            began: Instant::now(),
            requests: TaskTracker::new(),
            last_write: Default::default(),
            state: Mutex::new(State { commit: Commit::default(), reads: 0, bytes: 0, meter }),
        }
    }

    /// Must be called in the order in which the mod sent its requests.
    pub fn admit(&self, is_write: bool) -> Admission {
        let mut last_write = self.last_write.lock();
        let earlier_write = last_write.clone();
        let _written = is_write.then(|| last_write.insert(CancellationToken::new()).clone().drop_guard());
        Admission { earlier_write, _written, _open: self.requests.token() }
    }

    pub async fn get(&self, space: &Space, key: &str) -> Result<Option<Stored>> {
        check_key(key)?;
        let entry = self.read(&space.name(key)).await?;
        entry
            .map(item)
            .transpose()
            .map(|item| item.map(|Item { value, version, .. }| Stored { value, version }))
    }

    pub async fn list(&self, space: &Space, list: &List) -> Result<Page<Item>> {
        list.check()?;
        let is_reverse = list.reverse == Some(true);
        let mut rest = space.range(list.prefix.as_deref().unwrap_or_default());
        if let Some(cursor) = list.cursor.as_deref().filter(|cursor| !cursor.is_empty()) {
            rest = rest.split_after(&space.name(cursor), is_reverse).1;
        }
        let mut state = self.state.lock().await;
        let (mut items, mut bytes) = (Vec::new(), 0);
        while !rest.is_empty() && items.len() < list.size() && bytes < PAGE_BYTES {
            let (covered, stored) =
                self.scan(&mut state, &mut rest, is_reverse, list.size() - items.len()).await?;
            let mut merged =
                BTreeMap::from_iter(stored.into_iter().map(|entry| (entry.name.clone(), Some(entry))));
            let own = state.commit.writes.range(&covered.start..&covered.end);
            merged.extend(own.map(|(name, put)| (name.clone(), uncommitted(name, put.as_ref()))));
            let mut entries = Vec::from_iter(merged.into_values().flatten());
            if is_reverse {
                entries.reverse();
            }
            bytes += entries.iter().map(|entry| entry.value.len()).sum::<usize>();
            items.extend(entries);
        }
        let found = items.len();
        items.truncate(list.size());
        let mut room = PAGE_BYTES;
        items.retain(|entry: &Entry| {
            let fits = room > 0;
            room = room.saturating_sub(entry.value.len());
            fits
        });
        let has_more = !rest.is_empty() || found > items.len();
        let items = items.into_iter().map(item).collect::<Result<Vec<_>>>()?;
        Ok(Page::new(items.last().filter(|_| has_more).map(|last| last.key.clone()), items))
    }

    /// All of the changes are made, or none. Each `ifVersion` is about the state before any of them.
    pub async fn write(&self, space: &Space, write: &Write) -> Result<()> {
        write.check()?;
        let mut state = self.state.lock().await;
        for change in write.changes.iter().filter(|change| change.if_version.is_some()) {
            let found = self.read_in(&mut state, &space.name(&change.key)).await?;
            change.check_version(found.map(|entry| entry.version.unsigned_abs()))?;
        }
        let writes = write.changes.iter().filter(|change| change.is_write()).map(|change| {
            let ttl = change.ttl_ms.map(Duration::from_millis);
            (
                space.name(&change.key),
                change.value.as_ref().map(|value| Put { value: value.as_str().into(), ttl }),
            )
        });
        state.write(writes.collect())
    }

    /// Keeps it from committing if the user is erased meanwhile.
    pub async fn write_for(&self, user: &CallingUser) {
        let user = user.clone();
        self.state.lock().await.commit.condition = Some(Box::new(move || user.check_not_erased()));
    }

    pub async fn add_effect(&self, effect: Box<dyn Effect>, bytes: usize) -> Result<()> {
        let mut state = self.state.lock().await;
        state.grow(bytes)?;
        state.commit.effects.push(effect);
        Ok(())
    }

    /// Commits it, or with `keeps_writes` false only checks that it has seen a state that really existed.
    pub async fn end(&self, attempts: &Attempts, keeps_writes: bool) -> Result<Option<Conflict>> {
        self.requests.close();
        self.requests.wait().await;
        let mut state = self.state.lock().await;
        let mut commit = std::mem::take(&mut state.commit);
        if !keeps_writes {
            commit.writes.clear();
            commit.effects.clear();
            commit.condition = None;
        }
        // One read is consistent by itself.
        if commit.writes.is_empty() && commit.effects.is_empty() && state.reads <= 1 {
            return Ok(None);
        }
        attempts.commit(commit, self.began.elapsed()).await
    }

    pub(super) async fn read(&self, name: &Name) -> Result<Option<Entry>> {
        self.read_in(&mut *self.state.lock().await, name).await
    }

    /// For a record of the host's, to which the mod's limits do not apply.
    pub(super) async fn put(&self, name: Name, put: Put) {
        self.state.lock().await.commit.writes.insert(name, Some(put));
    }

    async fn read_in(&self, state: &mut State, name: &Name) -> Result<Option<Entry>> {
        if let Some(put) = state.commit.writes.get(name) {
            return Ok(uncommitted(name, put.as_ref()));
        }
        let ModStorage { id, store, contention, .. } = &*self.storage;
        if !state.commit.reads.contains_key(name) {
            state.grow(name.as_str().len())?;
            self.claimant.inspect(|claimant| contention.claim_name(*claimant, name));
        }
        let entry = store.unless_outage(store.stored(id, name)).await?;
        state.reads += 1;
        let version = entry.as_ref().map(|entry| entry.version);
        if *state.commit.reads.entry(name.clone()).or_insert(version) != version {
            // The key may be as it first was by the commit, so this records a version that no stored value has.
            state.commit.reads.insert(name.clone(), Some(UNCOMMITTED.cast_signed()));
        }
        Ok(entry)
    }

    /// Reads the next stored entries, and moves the part of the range that they cover out of `rest`.
    async fn scan(
        &self,
        state: &mut State,
        rest: &mut NameRange,
        is_reverse: bool,
        limit: usize,
    ) -> Result<(NameRange, Vec<Entry>)> {
        let ModStorage { id, store, contention, .. } = &*self.storage;
        state.grow(rest.start.as_str().len() + rest.end.as_str().len())?;
        let Scan { entries, has_more } = store.unless_outage(store.scan(id, rest, is_reverse, limit)).await?;
        let (covered, after) = match entries.last().filter(|_| has_more) {
            Some(last) => rest.clone().split_after(&last.name, is_reverse),
            None => (rest.clone(), NameRange { start: rest.end.clone(), end: rest.end.clone() }),
        };
        *rest = after;
        self.claimant.inspect(|claimant| contention.claim_range(*claimant, &covered));
        let newest = entries.iter().map(|entry| entry.version).max().unwrap_or(0);
        state.reads += 1;
        state.commit.ranges.push(RangeRead { range: covered.clone(), entries: entries.len(), newest });
        Ok((covered, entries))
    }
}

impl Admission {
    pub async fn after_earlier_writes(&self) {
        if let Some(earlier_write) = &self.earlier_write {
            earlier_write.cancelled().await;
        }
    }
}

impl State {
    fn write(&mut self, writes: BTreeMap<Name, Option<Put>>) -> Result<()> {
        let added = writes.keys().filter(|name| !self.commit.writes.contains_key(name)).count();
        if self.commit.writes.len() + added > MAX_CHANGES {
            return Err(too_many_changes().into());
        }
        let length = |put: &Option<Put>| put.as_ref().map_or(0, |put| put.value.len());
        let growth = |(name, put): (&Name, _)| match self.commit.writes.get(name) {
            Some(earlier) => length(put).saturating_sub(length(earlier)),
            None => OVERHEAD_BYTES + name.as_str().len() + length(put),
        };
        self.grow(writes.iter().map(growth).sum())?;
        self.commit.writes.extend(writes);
        Ok(())
    }

    fn grow(&mut self, bytes: usize) -> Result<()> {
        let bytes = bytes + OVERHEAD_BYTES;
        if self.bytes + bytes > MAX_BYTES {
            let why = format!(
                "a transaction may hold {MAX_BYTES} bytes of what it writes and of the keys that it reads"
            );
            return Err(Code::TooLarge.because(why).fix("do it in parts"));
        }
        (self.meter)(bytes)?;
        self.bytes += bytes;
        Ok(())
    }
}

fn uncommitted(name: &Name, put: Option<&Put>) -> Option<Entry> {
    put.map(|put| Entry { name: name.clone(), value: put.value.clone(), version: UNCOMMITTED.cast_signed() })
}

fn item(Entry { name, value, version }: Entry) -> Result<Item> {
    let value =
        RawJson::from_slice(value.as_bytes()).map_err(|why| Error::invalid_json("a stored value", &why))?;
    Ok(Item { key: name.key(), value, version: version.unsigned_abs() })
}
