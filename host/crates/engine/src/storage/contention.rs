//! Makes calls that conflict take turns, so that each commits in the end.
//!
//! After a conflict a call queues at the key, and claims what it reads from then on. No younger call may commit a write
//! to what is claimed. Calls wait only between their attempts, and only for older ones, so they cannot deadlock.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use modhost_common::{error::Result, util::KeyedMutex};
use modhost_store::storage::{Commit, Name, NameRange};
use parking_lot::Mutex;
use tokio::{runtime::Handle, sync::OwnedMutexGuard};
use tokio_util::{
    sync::{CancellationToken, DropGuard},
    task::task_tracker::TaskTrackerToken,
};

use super::ModStorage;

/// A conflict in spite of claims comes from another host, which then waits for two attempts and this long.
const RESERVATION_MARGIN: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(super) struct Contention {
    turns: KeyedMutex,
    /// By the order of their calls' first conflicts.
    claims: Mutex<BTreeMap<u64, Claims>>,
    next_number: AtomicU64,
}

#[derive(Default)]
struct Claims {
    names: BTreeSet<Name>,
    ranges: Vec<NameRange>,
    released: CancellationToken,
}

pub struct Conflict {
    name: Name,
    /// Set if an older call has claimed the name.
    released: Option<CancellationToken>,
}

/// What a call keeps from one attempt to the next.
pub struct Attempts {
    pub(super) storage: Arc<ModStorage>,
    number: Option<u64>,
    /// Other hosts are waiting for its next attempt.
    has_reserved: AtomicBool,
    /// Keeps the attempt's instance from being replaced until its commit has ended, even if the call is cancelled.
    pub keeps_instance: Option<TaskTrackerToken>,
    turn: Option<Turn>,
}

struct Turn {
    name: Name,
    storage: Arc<ModStorage>,
    number: u64,
    _released: DropGuard,
    _lock: OwnedMutexGuard<()>,
}

impl Attempts {
    pub fn new(storage: Arc<ModStorage>) -> Self {
        Self { storage, number: None, has_reserved: AtomicBool::new(false), keeps_instance: None, turn: None }
    }

    /// Waits until the next attempt may begin.
    pub async fn wait(&mut self, Conflict { name, released }: Conflict) {
        let contention = &self.storage.contention;
        let number = *self.number.get_or_insert_with(|| contention.next_number.fetch_add(1, Relaxed));
        if released.is_some() || self.turn.as_ref().is_none_or(|turn| turn.name != name) {
            self.turn = None;
            if let Some(released) = released {
                released.cancelled().await;
            }
            let lock = contention.turns.take(name.as_str()).await;
            let claims = Claims { names: [name.clone()].into(), ..Claims::default() };
            let released = claims.released.clone().drop_guard();
            contention.claims.lock().insert(number, claims);
            self.turn = Some(Turn {
                name,
                storage: Arc::clone(&self.storage),
                number,
                _released: released,
                _lock: lock,
            });
        }
    }

    /// A call that waits for an instance must claim nothing, since that instance may write as it activates.
    pub fn give_up_turn(&mut self) {
        self.turn = None;
        if std::mem::take(self.has_reserved.get_mut())
            && let Ok(runtime) = Handle::try_current()
        {
            let (storage, release) = (
                Arc::clone(&self.storage),
                Commit { reservation: Some(Duration::ZERO), ..Commit::default() },
            );
            runtime.spawn(async move { storage.commit(release, None).await });
        }
    }

    /// The number under which the next attempt claims what it reads, if it has a turn.
    pub(super) fn claimant(&self) -> Option<u64> {
        self.turn.as_ref().map(|turn| turn.number)
    }

    pub(super) async fn commit(&self, mut commit: Commit, took: Duration) -> Result<Option<Conflict>> {
        let ModStorage { contention, store, .. } = &*self.storage;
        if let Some(conflict) = contention.claimed_by_older(&commit, self.number) {
            return Ok(Some(conflict));
        }
        // A host has one reservation, which is that of its oldest call.
        let reserves = store.is_fleet()
            && self.claimant().is_some_and(|own| contention.claims.lock().keys().next() == Some(&own));
        commit.reservation = reserves.then(|| 2 * took + RESERVATION_MARGIN);
        self.has_reserved.fetch_or(reserves, Relaxed);
        let conflict = self.storage.commit(commit, self.keeps_instance.clone()).await?;
        if reserves && conflict.is_none() {
            self.has_reserved.store(false, Relaxed);
        }
        Ok(conflict.map(|name| Conflict { name, released: None }))
    }
}

impl Drop for Attempts {
    fn drop(&mut self) {
        self.give_up_turn();
    }
}

impl Contention {
    pub fn claim_name(&self, claimant: u64, name: &Name) {
        self.claims.lock().entry(claimant).and_modify(|claims| _ = claims.names.insert(name.clone()));
    }

    pub fn claim_range(&self, claimant: u64, range: &NameRange) {
        self.claims.lock().entry(claimant).and_modify(|claims| claims.ranges.push(range.clone()));
    }

    fn claimed_by_older(&self, commit: &Commit, number: Option<u64>) -> Option<Conflict> {
        self.claims.lock().range(..number.unwrap_or(u64::MAX)).find_map(|(_, claims)| {
            let in_ranges = claims.ranges.iter().filter(|range| !range.is_empty());
            let mut in_ranges = in_ranges
                .flat_map(|range| commit.writes.range(&range.start..&range.end))
                .map(|(name, _)| name);
            let name =
                commit.writes.keys().find(|name| claims.names.contains(name)).or_else(|| in_ranges.next())?;
            Some(Conflict { name: name.clone(), released: Some(claims.released.clone()) })
        })
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        self.storage.contention.claims.lock().remove(&self.number);
    }
}
