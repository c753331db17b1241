//! Pins a mod to this host of a fleet once it has written in its kept folder.
//!
//! The store learns of the first write before any caller does. So a host that dies before then has promised nothing, and
//! another may start the mod on an empty folder.

use std::{
    convert::Infallible,
    fs,
    io::ErrorKind,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use modhost_common::error::{Code, Error, Result};
use modhost_protocol::ModId;
use modhost_store::mods::{FolderHome, Pin};
use parking_lot::Mutex;
use tokio::{
    task::spawn_blocking,
    time::{Instant, sleep},
};

use super::marks;
use crate::context::HostContext;

/// How often it looks for what a mod has written apart from any call.
const POLL: Duration = Duration::from_millis(250);
/// How often a folder in use gets a new mark. A copy of its root counts for this long at most.
const RENEW_EVERY: Duration = Duration::from_secs(60);

/// What the store has said of a mod's folder since this host took the mod's lease. The mod's instances share it.
#[derive(Default)]
pub struct Claim {
    confirmed: Mutex<Option<FolderHome>>,
    asking: tokio::sync::Mutex<()>,
}

/// The kept folder of one instance.
pub struct KeptFolder {
    pub context: HostContext,
    pub id: ModId,
    pub path: PathBuf,
    pub host_name: String,
    /// As the instance's start found them.
    pub purges: i64,
    pub claim: Arc<Claim>,
}

impl Claim {
    /// Another host may have run the mod, so the next start asks the store.
    pub fn forget(&self) {
        *self.confirmed.lock() = None;
    }

    fn is_pinned(&self) -> bool {
        matches!(*self.confirmed.lock(), Some(FolderHome::Pinned { .. }))
    }
}

impl KeptFolder {
    /// Fails unless this host may start the mod. Only the first start under a lease needs the store.
    pub async fn check_before_start(&self) -> Result<()> {
        let _asking = self.claim.asking.lock().await;
        let confirmed = self.claim.confirmed.lock().clone();
        match confirmed {
            Some(FolderHome::Unwritten) if !has_entries(&self.path) => Ok(()),
            Some(home) if marks::is_here(&self.context.root, &self.id, &home) => Ok(()),
            _ => self.confirm().await,
        }
    }

    /// Returns once the store knows of anything that the mod has written.
    pub async fn record_writes(&self) -> Result<()> {
        if self.claim.is_pinned() || !has_entries(&self.path) {
            return Ok(());
        }
        let _asking = self.claim.asking.lock().await;
        if self.claim.is_pinned() { Ok(()) } else { self.confirm().await }
    }

    /// Also makes every earlier copy of the folder stop counting.
    pub async fn renew(&self) -> Result<()> {
        if !self.claim.is_pinned() {
            return self.record_writes().await;
        }
        let _asking = self.claim.asking.lock().await;
        self.confirm().await
    }

    pub async fn keep_recording(&self) -> Infallible {
        let mut renewed_at = Instant::now();
        loop {
            sleep(POLL).await;
            if renewed_at.elapsed() < RENEW_EVERY {
                _ = self.record_writes().await;
            } else if self.renew().await.is_ok() {
                renewed_at = Instant::now();
            }
        }
    }

    async fn confirm(&self) -> Result<()> {
        let Self { context: HostContext { store, root, .. }, id, .. } = self;
        let mut home = store.unless_outage(store.folder_home(id)).await?;
        if let Some(host) = home.host().filter(|_| !marks::is_here(root, id, &home)) {
            self.claim.forget();
            return Err(away(id, host));
        }
        if home.mark().is_some() || has_entries(&self.path) {
            let (own_root, own_id, from) = (root.clone(), id.clone(), home.clone());
            let mark = spawn_blocking(move || marks::add(&own_root, &own_id, from.mark())).await??;
            let pin = Pin { from: &home, purges: self.purges, mark: &mark, host: &self.host_name };
            if !store.unless_outage(store.pin_folder(id, pin)).await? {
                return Err(
                    Code::Conflict.because(format!("another host has taken over the data folder of `{id}`"))
                );
            }
            home = FolderHome::Pinned { mark, host: self.host_name.clone() };
        }
        *self.claim.confirmed.lock() = Some(home);
        Ok(())
    }
}

/// A folder that cannot be read may have some.
pub fn has_entries(folder: &Path) -> bool {
    fs::read_dir(folder)
        .map_or_else(|error| error.kind() != ErrorKind::NotFound, |mut entries| entries.next().is_some())
}

/// No host that is up has the mod's folder.
pub fn away(id: &ModId, host: &str) -> Error {
    Code::StartFailed.because(format!("the data folder of `{id}` is on the host {host}, which is away or no longer has it")).fix(format!(
        "start a host on that root; if it is gone for good, run `modhost move {id} HOST --from BACKUP`, or with `--as-is` for no backup"
    ))
}
