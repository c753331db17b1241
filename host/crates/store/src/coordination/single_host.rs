//! The only host of a SQLite store. The root's lock excludes all others, so there is nothing to coordinate.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use async_trait::async_trait;
use modhost_common::{error::Result, root::Root};
use modhost_protocol::ModId;

use super::{
    Connected, Coordination, Heartbeat, PackageCopy, SharedLock,
    rows::{HostRegistration, HostReport, HostRow},
};
use crate::{Store, database::sqlite, mods::Generation};

#[derive(Default)]
struct SingleHost {
    /// Stays false in a command that runs without a host.
    has_joined: AtomicBool,
}

pub(super) async fn connect(root: &Root) -> Result<Connected> {
    let (readers, writers) = sqlite(&root.database()).await?;
    Ok(Connected { readers, writers, coordination: Box::new(SingleHost::default()) })
}

#[async_trait]
impl Coordination for SingleHost {
    fn host_id(&self) -> Option<&str> {
        None
    }

    async fn lock(&self, _: &str) -> Result<SharedLock> {
        Ok(Box::new(()))
    }

    async fn begin_following(&self, _: &Store) -> Result<()> {
        Ok(())
    }

    async fn follow(&self, _: &Store) {
        std::future::pending().await
    }

    async fn join(&self, _: &Store, _: &HostRegistration) -> Result<()> {
        self.has_joined.store(true, SeqCst);
        Ok(())
    }

    async fn heartbeat<'a>(&'a self, _: &'a Store) -> Result<Option<Box<dyn Heartbeat + 'a>>> {
        Ok(None)
    }

    async fn pass_lease(&self, _: &ModId, _: &str) -> Result<()> {
        Ok(())
    }

    async fn running_host(&self) -> Result<Option<String>> {
        Ok(self.has_joined.load(SeqCst).then(String::new))
    }

    async fn hosts(&self) -> Result<Vec<HostRow>> {
        Ok(Vec::new())
    }

    async fn connected_hosts(&self) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    async fn key_id_of_others(&self) -> Result<Option<String>> {
        Ok(None)
    }

    async fn reports(&self, _: Option<&ModId>) -> Result<Vec<HostReport>> {
        Ok(Vec::new())
    }

    async fn settle(&self, _: &ModId, _: Generation) -> Result<Vec<(String, String)>> {
        Ok(Vec::new())
    }

    async fn cache_edition(&self) -> Result<i64> {
        Ok(0)
    }

    async fn record_cache_edition(&self, _: i64) -> Result<()> {
        Ok(())
    }

    async fn await_other_caches(&self) -> Result<()> {
        Ok(())
    }

    async fn package_copy(&self, _: &ModId, _: &str) -> Result<PackageCopy> {
        Ok(PackageCopy::NotNeeded)
    }

    async fn add_package(&self, _: &ModId, _: &str, _: tokio::fs::File) -> Result<()> {
        Ok(())
    }

    async fn package_part(&self, _: &ModId, _: &str, _: i64) -> Result<Option<Vec<u8>>> {
        Ok(None)
    }

    async fn prune_packages(&self, _: &ModId) -> Result<()> {
        Ok(())
    }

    async fn close(&self) {}
}
