//! The database: its tables and migrations, mods and their values, the sealing of secrets, the change feed, and
//! the coordination of the hosts that share it.
//!
//! Each query is written once and runs on SQLite and PostgreSQL. A method returns only when its write is durable.
//! A feature keeps its own queries in its own folder, and runs them on [`Store::readers`] and [`Store::writers`].
//!
//! This crate is a part of [`modhost`](https://docs.rs/modhost), and has no stable API of its own.

pub mod caches;
pub mod coordination;
pub mod database;
pub mod keys;
pub mod mods;
mod open;
mod outage;
pub mod records;
pub mod schema;
pub mod storage;
#[cfg(test)]
pub mod tests;
pub mod values;

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use modhost_common::error::Result;
use modhost_protocol::{ModId, messages::ConfigChanged};
use parking_lot::Mutex;
use sqlx::AnyPool;

use self::{
    caches::Caches,
    coordination::Coordination,
    keys::{KeyHome, MasterKey},
    outage::Outage,
    schema::Preview,
};

#[derive(Clone)]
pub struct Store(Arc<Shared>, Reads);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Reads {
    Exact,
    OrLastKnown,
}

/// A committed write.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change {
    /// The mod's generation rose; or, in a fleet, anything else in its record changed.
    Mod(ModId),
    Value(ModId, ConfigChanged),
    /// A table of which hosts keep a [`Cache`](caches::Cache) has changed. This and the following variants occur only
    /// in a fleet.
    Cached,
    /// A run waits for the embedding application.
    Prompts,
    /// Another host has reported on the mod.
    Report(ModId),
    /// A host or a lease has come or gone.
    Hosts,
    /// Another host has passed on this text of the mod's.
    Broadcast(ModId, String),
    /// This host has begun to listen again, and may have missed some.
    BroadcastsMissed,
}

type Listener = Box<dyn Fn(&Change) + Send + Sync>;

struct Shared {
    readers: AnyPool,
    /// One connection on SQLite, so that writers queue in order instead of polling a busy database.
    writers: AnyPool,
    /// How often anyone has asked for `writers`.
    writer_requests: AtomicU64,
    key_home: KeyHome,
    /// Loaded on first use. Each user holds the read lock throughout, so that a rotation cannot miss a secret that is
    /// being written.
    key: tokio::sync::RwLock<Option<MasterKey>>,
    listeners: Mutex<Vec<Listener>>,
    url_salt: String,
    coordination: Box<dyn Coordination>,
    outage: Arc<Outage>,
    caches: Caches,
    /// In a fleet, drop-ins are folders of one host, so their problems are not stored.
    refused_drop_ins: Mutex<BTreeMap<String, String>>,
    /// Set if the pools are those of a temporary copy.
    preview: Option<Preview>,
}

impl Store {
    /// The listener runs before the write is acknowledged, so it may not block.
    pub fn on_change(&self, listener: impl Fn(&Change) + Send + Sync + 'static) {
        self.0.listeners.lock().push(Box::new(listener));
    }

    /// A salt for URLs that cannot be guessed, and that are the same on every host of this store.
    pub fn url_salt(&self) -> &str {
        &self.0.url_salt
    }

    pub fn coordination(&self) -> &dyn Coordination {
        &*self.0.coordination
    }

    /// A store in PostgreSQL always counts as a fleet, even with one host.
    pub fn is_fleet(&self) -> bool {
        self.coordination().host_id().is_some()
    }

    /// Returns a handle to the same store which, during an outage, reads the last known mods, values, profiles and
    /// skills.
    pub fn or_last_known(&self) -> Self {
        Self(Arc::clone(&self.0), Reads::OrLastKnown)
    }

    pub async fn close(&self) {
        let closing = async {
            self.0.readers.close().await;
            self.0.writers.close().await;
            if let Some(preview) = &self.0.preview {
                preview.close().await;
            }
            self.coordination().close().await;
            Ok(())
        };
        _ = self.unless_outage(closing).await;
    }

    /// The pool for reads. Fails at once during an outage.
    pub fn readers(&self) -> Result<&AnyPool> {
        self.check_available().map(|()| &self.0.readers)
    }

    pub fn writers(&self) -> Result<&AnyPool> {
        self.0.writer_requests.fetch_add(1, Relaxed);
        self.check_available().map(|()| &self.0.writers)
    }

    /// It only rises, so a writer can tell whether others have come while it wrote.
    pub fn writer_requests(&self) -> u64 {
        self.0.writer_requests.load(Relaxed)
    }

    fn announce(&self, change: &Change) {
        if *change == Change::Cached {
            let store = self.clone();
            // The change is announced again until a reload has succeeded.
            tokio::spawn(async move { store.reload_caches().await });
        }
        for listener in self.0.listeners.lock().iter() {
            listener(change);
        }
    }
}
