//! What should be: mods, releases, values, agents, skills, and what the services keep, in SQLite or PostgreSQL.
//!
//! Each query is written once and runs on both. A method returns only when its write is durable.

mod agents;
mod audit;
mod columns;
mod connections;
mod conversations;
mod crashes;
mod events;
mod history;
mod jobs;
mod master_key;
mod mods;
mod open;
mod preferences;
mod releases;
mod rotation;
mod runs;
mod sealing;
mod sign_ins;
mod skills;
mod snapshots;
mod submissions;
#[cfg(test)]
mod tests;
mod usage;
mod values;

use std::sync::Arc;

pub use agents::{AgentRecord, Grant};
pub use audit::{AuditFilter, AuditRow};
pub use columns::{after as after_cursor, cursor};
pub use connections::ConnectionRecord;
pub use conversations::PAGE_BYTES;
pub use events::PendingEvent;
pub use jobs::OwnedJob;
pub use master_key::KeySource;
use modhost_protocol::{ModId, messages::ConfigChanged};
pub use mods::{Generation, ModRecord};
use parking_lot::Mutex;
pub use preferences::Preference;
pub use releases::{Arrival, ReleaseRecord, Source};
pub use runs::{Advance, OpenRun};
use sqlx::AnyPool;
pub use usage::{Account, Budget, Spending};
pub use values::{Effect, ValueWrite, Written};

use self::{master_key::KeyHome, sealing::MasterKey};
use crate::error::{Code, Error, with_causes};

#[derive(Clone)]
pub struct Store(Arc<Shared>);

/// A committed write.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change {
    /// The mod's generation rose.
    Mod(ModId),
    Value(ModId, ConfigChanged),
}

type Listener = Box<dyn Fn(&Change) + Send + Sync>;

struct Shared {
    readers: AnyPool,
    /// One connection on SQLite, so that writers queue in order instead of polling a busy database.
    writers: AnyPool,
    key_home: KeyHome,
    /// Loaded on first need. Held for reading across each use, so that a rotation sees no secret in transit.
    key: tokio::sync::RwLock<Option<MasterKey>>,
    listeners: Mutex<Vec<Listener>>,
    url_salt: String,
}

impl Store {
    /// The listener runs before the write is acknowledged, so it may not block.
    pub fn on_change(&self, listener: impl Fn(&Change) + Send + Sync + 'static) {
        self.0.listeners.lock().push(Box::new(listener));
    }

    /// Makes URLs that cannot be guessed, and that are the same on every host of this store.
    pub fn url_salt(&self) -> &str {
        &self.0.url_salt
    }

    pub async fn close(&self) {
        self.0.readers.close().await;
        self.0.writers.close().await;
    }

    fn announce(&self, change: &Change) {
        self.0.listeners.lock().iter().for_each(|listener| listener(change));
    }
}

impl From<sqlx::Error> for Error {
    fn from(error: sqlx::Error) -> Self {
        Code::StoreUnavailable
            .because(format!("the store failed: {}", with_causes(&error)))
            .fix("check the disk, or the database server, and try again")
    }
}

/// PostgreSQL's text cannot hold a NUL.
fn storable(text: &str) -> String {
    text.replace('\0', " ")
}
