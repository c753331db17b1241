//! Tables of which each host keeps a copy in memory, so that a call never waits for the database.

use std::sync::Weak;

use async_trait::async_trait;
use modhost_common::error::Result;

use crate::Store;

/// A copy in memory of some tables. Those tables are changed only through [`Store::edit_cached`].
#[async_trait]
pub trait Cache: Send + Sync {
    async fn reload(&self) -> Result<()>;
}

#[derive(Default)]
pub struct Caches {
    all: parking_lot::Mutex<Vec<Weak<dyn Cache>>>,
    /// Allows one change at a time, since most read what they then write.
    editing: tokio::sync::Mutex<()>,
    /// Allows one reload at a time, so that an older copy never replaces a newer one.
    reloading: tokio::sync::Mutex<()>,
}

impl Store {
    /// The cache is filled by the next [`Store::reload_caches`].
    pub fn add_cache(&self, cache: Weak<dyn Cache>) {
        self.0.caches.all.lock().push(cache);
    }

    /// Runs a change to cached tables, and returns once every call sees it, on every host.
    pub async fn edit_cached<T>(&self, change: impl Future<Output = Result<T>>) -> Result<T> {
        let own_lock = self.0.caches.editing.lock().await;
        let shared_lock = self.coordination().lock("@catalog").await?;
        if self.is_fleet() {
            // Another host may have just made a change.
            self.reload_caches().await?;
        }
        let outcome = change.await;
        // Reload after a failure too, since the write may have been made all the same.
        let reloaded = self.reload_caches().await;
        drop((own_lock, shared_lock));
        // The change stands if an outage begins now, and each host finds it afterwards.
        _ = self.coordination().await_other_caches().await;
        reloaded.and(outcome)
    }

    pub async fn reload_caches(&self) -> Result<()> {
        let _one_at_a_time = self.0.caches.reloading.lock().await;
        let caches: Vec<_> = self.0.caches.all.lock().iter().filter_map(Weak::upgrade).collect();
        let reload = async {
            let edition = self.coordination().cache_edition().await?;
            for cache in caches {
                cache.reload().await?;
            }
            self.coordination().record_cache_edition(edition).await
        };
        self.unless_outage(reload).await
    }
}
