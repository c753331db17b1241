//! Each mod's ordered key-value store.
//!
//! A transaction keeps its writes in memory, and takes no lock while it runs. It commits if what it has read is
//! unchanged, and otherwise runs again.

mod answers;
mod committer;
mod contention;
mod methods;
mod transaction;

use std::{collections::HashMap, sync::Arc, time::Duration};

use modhost_common::{config::LiveConfig, error::Result};
use modhost_protocol::ModId;
use modhost_store::{Store, storage::Commit};
use parking_lot::Mutex;

pub use self::{
    answers::{AnswerKey, KeptAnswer},
    contention::{Attempts, Conflict},
    transaction::{Admission, Meter, Transaction},
};
use self::{committer::Committer, contention::Contention};
use crate::users::Users;

const SWEEP_EVERY: Duration = Duration::from_secs(60);

pub struct Storage {
    store: Store,
    config: LiveConfig,
    pub users: Arc<Users>,
    by_mod: Mutex<HashMap<ModId, Arc<ModStorage>>>,
}

pub struct ModStorage {
    id: ModId,
    store: Store,
    config: LiveConfig,
    pub users: Arc<Users>,
    committer: Committer,
    contention: Contention,
}

impl Storage {
    pub fn new(store: Store, config: LiveConfig) -> Self {
        Self { users: Users::new(&store), store, config, by_mod: Mutex::default() }
    }

    pub fn of(&self, id: &ModId) -> Arc<ModStorage> {
        let new = || ModStorage {
            id: id.clone(),
            users: Arc::clone(&self.users),
            store: self.store.clone(),
            config: self.config.clone(),
            committer: Committer::default(),
            contention: Contention::default(),
        };
        Arc::clone(self.by_mod.lock().entry(id.clone()).or_insert_with(|| Arc::new(new())))
    }

    /// Reads already leave out expired keys, so this only frees their space. It never returns.
    pub async fn keep_sweeping(self: Arc<Self>) {
        loop {
            tokio::time::sleep(SWEEP_EVERY).await;
            // The next round tries again.
            _ = self.sweep().await;
        }
    }

    async fn sweep(&self) -> Result<()> {
        loop {
            let ids = self.store.mods_with_expired_keys().await?;
            if ids.is_empty() {
                return Ok(());
            }
            for id in ids {
                self.of(&id).commit(Commit::default(), None).await?;
            }
        }
    }
}
