//! Coordination between hosts: locks, leases, waiting for other hosts, and the releases that they fetch.
//!
//! SQLite has one host, which needs none of it. Hosts on one PostgreSQL database do all of it through the database.

mod broadcasts;
#[cfg(feature = "postgres")]
mod fleet;
mod rows;
mod single_host;

use std::sync::Arc;

use async_trait::async_trait;
use modhost_common::{config::Config, error::Result, root::Root};
use modhost_protocol::ModId;
use sqlx::AnyPool;

use self::rows::HostReport;
pub use self::rows::{HeldLease, HostRegistration, HostRow, ReportRow};
use crate::{Store, mods::Generation, outage::Outage};

/// The lock of this name keeps hosts of every version from joining a fleet.
pub const JOINING_LOCK: &str = "@joining";

pub type SharedLock = Box<dyn Send + Sync>;

#[async_trait]
pub trait Coordination: Send + Sync {
    /// This process's id among the hosts that share the store. `None` if no other host can have the store.
    fn host_id(&self) -> Option<&str>;

    /// Keeps every other host from taking the lock of this name, until the result is dropped.
    async fn lock(&self, name: &str) -> Result<SharedLock>;

    /// A host calls it before it reads its mods. What changes from here on is announced by [`Coordination::follow`].
    async fn begin_following(&self, store: &Store) -> Result<()>;

    /// Announces other hosts' changes to the store's listeners. It runs until it is dropped.
    async fn follow(&self, store: &Store);

    /// Makes this process a host, unless the other hosts have another master key.
    async fn join(&self, store: &Store, host: &HostRegistration) -> Result<()>;

    /// Opens the connection on which a host renews its leases. `None` if a host needs no lease.
    async fn heartbeat<'a>(&'a self, store: &'a Store) -> Result<Option<Box<dyn Heartbeat + 'a>>>;

    /// Gives a lease of this host's to the host with that id.
    async fn pass_lease(&self, id: &ModId, to: &str) -> Result<()>;

    /// The id of the host that is to try a new release: this one, or for a command the one that was heard from last.
    /// `None` if no host runs.
    async fn running_host(&self) -> Result<Option<String>>;

    /// The hosts of a fleet, in the order of their names.
    async fn hosts(&self) -> Result<Vec<HostRow>>;

    /// The names of the hosts that have a connection to the database, even if they are frozen.
    async fn connected_hosts(&self) -> Result<Vec<String>>;

    /// The id of the master key that the other hosts use.
    async fn key_id_of_others(&self) -> Result<Option<String>>;

    /// The hosts' reports on one mod, or on every mod if there is no id.
    async fn reports(&self, id: Option<&ModId>) -> Result<Vec<HostReport>>;

    /// Waits until every other host has acted on a generation. Returns each one's name and report.
    async fn settle(&self, id: &ModId, generation: Generation) -> Result<Vec<(String, String)>>;

    /// Counts the changes to cached tables. It is read before the caches are reloaded, and recorded afterwards.
    async fn cache_edition(&self) -> Result<i64>;

    async fn record_cache_edition(&self, edition: i64) -> Result<()>;

    /// Waits until every other host's caches are as new as this one's.
    async fn await_other_caches(&self) -> Result<()>;

    /// Whether other hosts can fetch the files of a release.
    async fn package_copy(&self, id: &ModId, digest: &str) -> Result<PackageCopy>;

    /// Stores a release's archive for the other hosts, whole or not at all.
    async fn add_package(&self, id: &ModId, digest: &str, archive: tokio::fs::File) -> Result<()>;

    /// Reads one part of a stored archive, counting from 0. Returns `None` past the last.
    async fn package_part(&self, id: &ModId, digest: &str, part: i64) -> Result<Option<Vec<u8>>>;

    /// Deletes the archives of forgotten releases. The caller must hold the mod's lock, since an archive is stored first.
    async fn prune_packages(&self, id: &ModId) -> Result<()>;

    async fn close(&self);
}

/// Renews a host's leases on a dedicated connection, so that a renewal never waits behind other work.
///
/// A mod's lease lets one host run it alone: a `singleton` or a mod with a kept folder at all times, and any other
/// mod while it migrates.
#[async_trait]
pub trait Heartbeat: Send {
    /// Shows that the host is alive. Returns whether it had been removed from the list, and its reports with it.
    async fn beat(&mut self, host: &HostRegistration) -> Result<bool>;

    async fn report(&mut self, host_id: &str, reports: &[ReportRow]) -> Result<()>;

    /// Gives up the host's other leases, renews these, and takes those of them that are free. Returns the ids that it has.
    async fn hold(&mut self, host_id: &str, wanted: &[String]) -> Result<Vec<String>>;

    async fn held_leases(&mut self) -> Result<Vec<HeldLease>>;

    async fn hosts(&mut self) -> Result<Vec<HostRow>>;

    /// Ends the connections and the trials of lost hosts, and in time removes those hosts from the list.
    async fn remove_lost_hosts(&mut self) -> Result<()>;

    /// Removes the host from the list and releases its leases. The host must have no instance left.
    async fn leave(self: Box<Self>, host_id: &str) -> Result<()>;
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PackageCopy {
    Stored,
    Missing,
    /// There is no other host.
    NotNeeded,
}

/// How a store is reached, and how its hosts work together.
pub struct Connected {
    pub readers: AnyPool,
    pub writers: AnyPool,
    pub coordination: Box<dyn Coordination>,
}

pub async fn connect(root: &Root, config: &Config, outage: &Arc<Outage>) -> Result<Connected> {
    match &config.database_url {
        None => single_host::connect(root).await,
        #[cfg(feature = "postgres")]
        Some(url) => fleet::connect(url, root, config.lease, outage).await,
        #[cfg(not(feature = "postgres"))]
        Some(_) => {
            _ = outage;
            Err(modhost_common::error::Error::left_out("`database_url`", "postgres"))
        }
    }
}
