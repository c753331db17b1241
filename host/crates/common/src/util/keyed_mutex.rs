//! A set of async mutexes, one for each name.

use std::{collections::HashMap, sync::Arc};

use tokio::sync::{Mutex, OwnedMutexGuard};

#[derive(Default)]
pub struct KeyedMutex(parking_lot::Mutex<HashMap<String, Arc<Mutex<()>>>>);

impl KeyedMutex {
    pub async fn take(&self, name: &str) -> OwnedMutexGuard<()> {
        let lock = {
            let mut locks = self.0.lock();
            locks.retain(|_, lock| Arc::strong_count(lock) > 1);
            Arc::clone(locks.entry(name.into()).or_default())
        };
        lock.lock_owned().await
    }
}
