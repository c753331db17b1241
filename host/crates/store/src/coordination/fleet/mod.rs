//! Coordination of the hosts that share one PostgreSQL database, all of which goes through that database.

mod endpoint;
mod feed;
mod hosts;
mod leases;
mod packages;

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicI64},
    },
    time::Duration,
};

use async_trait::async_trait;
use modhost_common::{error::Result, root::Root, util::random};
use modhost_protocol::ModId;
use parking_lot::Mutex;
use sqlx::{
    AnyPool, AssertSqlSafe, ConnectOptions, Executor, PgConnection, PgPool,
    any::AnyPoolOptions,
    postgres::{PgConnectOptions, PgPoolOptions},
};

use self::endpoint::{Endpoint, Servers};
use super::{
    Connected, Coordination, Heartbeat, PackageCopy, SharedLock,
    rows::{HostRegistration, HostReport, HostRow},
};
use crate::{Store, database::columns::storable, mods::Generation, outage::Outage};

pub(crate) const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Fleet {
    /// Identifies this process. It is the host's id, and is part of the name of each of its connections.
    pub id: String,
    servers: Servers,
    endpoint: Mutex<Endpoint>,
    pool: PgPool,
    /// The store's readers and writers, which follow the endpoint.
    store_pools: [AnyPool; 2],
    /// This process has joined as a host. A command with no host running never does.
    has_joined: AtomicBool,
    outage: Arc<Outage>,
    /// The time from a lease's last renewal until another host may take it.
    lease: Duration,
    /// The edition of the catalog that this process has in its caches.
    catalog: AtomicI64,
}

/// Keeps every other host from taking the lock of the same name, until it is dropped or its connection ends.
pub struct AdvisoryLock {
    _connection: PgConnection,
}

pub(super) async fn connect(
    url: &str,
    root: &Root,
    lease: Duration,
    outage: &Arc<Outage>,
) -> Result<Connected> {
    let id = random::hex::<8>();
    let servers = Servers::new(url, root);
    let endpoint = servers.choose().await?;
    let setup = session_setup(&id);
    let (readers, writers) = pools(&endpoint.url, setup.clone())?;
    let pool = PgPoolOptions::new().max_connections(3).acquire_timeout(CONNECT_TIMEOUT);
    let pool = pool.after_connect(move |connection, _| {
        let setup = AssertSqlSafe(setup.clone());
        Box::pin(async { connection.execute(setup).await.map(drop) })
    });
    let fleet = Fleet {
        id,
        servers,
        pool: pool.connect_lazy_with(endpoint.options.clone()),
        endpoint: endpoint.into(),
        store_pools: [readers.clone(), writers.clone()],
        has_joined: AtomicBool::new(false),
        outage: Arc::clone(outage),
        lease,
        catalog: AtomicI64::new(0),
    };
    Ok(Connected { readers, writers, coordination: Box::new(fleet) })
}

fn pools(url: &str, setup: String) -> Result<(AnyPool, AnyPool)> {
    let pool = AnyPoolOptions::new().max_connections(4).acquire_timeout(CONNECT_TIMEOUT);
    let pool = pool.after_connect(move |connection, _| {
        let setup = AssertSqlSafe(setup.clone());
        Box::pin(async { connection.execute(setup).await.map(drop) })
    });
    Ok((pool.clone().connect_lazy(url)?, pool.connect_lazy(url)?))
}

#[async_trait]
impl Coordination for Fleet {
    fn host_id(&self) -> Option<&str> {
        Some(&self.id)
    }

    async fn lock(&self, name: &str) -> Result<SharedLock> {
        Ok(Box::new(self.lock(name).await?))
    }

    async fn begin_following(&self, store: &Store) -> Result<()> {
        store.fill_mirror(self).await
    }

    async fn follow(&self, store: &Store) {
        store.follow(self).await;
    }

    async fn join(&self, store: &Store, host: &HostRegistration) -> Result<()> {
        store.join(self, host).await
    }

    async fn heartbeat<'a>(&'a self, store: &'a Store) -> Result<Option<Box<dyn Heartbeat + 'a>>> {
        self.follow_failover().await?;
        Ok(Some(Box::new(store.heartbeat(self).await?)))
    }

    async fn pass_lease(&self, id: &ModId, to: &str) -> Result<()> {
        let update = sqlx::query("UPDATE leases SET host_id = $3 WHERE mod_id = $1 AND host_id = $2");
        update.bind(id.as_str()).bind(&self.id).bind(to).execute(self.pool()?).await?;
        Ok(())
    }

    async fn running_host(&self) -> Result<Option<String>> {
        self.trial_host().await
    }

    async fn hosts(&self) -> Result<Vec<HostRow>> {
        self.unless_outage(hosts::hosts(self.pool()?, self.lease)).await
    }

    async fn connected_hosts(&self) -> Result<Vec<String>> {
        self.connected_host_names().await
    }

    async fn key_id_of_others(&self) -> Result<Option<String>> {
        self.others_key_id().await
    }

    async fn reports(&self, id: Option<&ModId>) -> Result<Vec<HostReport>> {
        self.read_reports(id).await
    }

    async fn settle(&self, id: &ModId, generation: Generation) -> Result<Vec<(String, String)>> {
        self.await_other_hosts(id, generation).await
    }

    async fn cache_edition(&self) -> Result<i64> {
        self.catalog_edition().await
    }

    async fn record_cache_edition(&self, edition: i64) -> Result<()> {
        self.record_catalog_edition(edition).await
    }

    async fn await_other_caches(&self) -> Result<()> {
        self.await_other_catalogs().await
    }

    async fn package_copy(&self, id: &ModId, digest: &str) -> Result<PackageCopy> {
        Ok(if self.has_package(id, digest).await? { PackageCopy::Stored } else { PackageCopy::Missing })
    }

    async fn add_package(&self, id: &ModId, digest: &str, archive: tokio::fs::File) -> Result<()> {
        self.insert_package(id, digest, archive).await
    }

    async fn package_part(&self, id: &ModId, digest: &str, part: i64) -> Result<Option<Vec<u8>>> {
        self.unless_outage(self.read_package_part(id, digest, part)).await
    }

    async fn prune_packages(&self, id: &ModId) -> Result<()> {
        self.delete_unused_packages(id).await
    }

    async fn close(&self) {
        self.pool.close().await;
    }
}

impl Fleet {
    fn options(&self) -> PgConnectOptions {
        self.endpoint.lock().options.clone()
    }

    /// Of several servers, has new connections go to the one that takes writes now.
    async fn follow_failover(&self) -> Result<()> {
        if self.servers.are_several() {
            let endpoint = self.servers.choose().await?;
            self.pool.set_connect_options(endpoint.options.clone());
            for pool in &self.store_pools {
                pool.set_connect_options(endpoint.url.parse()?);
            }
            *self.endpoint.lock() = endpoint;
        }
        Ok(())
    }

    async fn lock(&self, name: &str) -> Result<AdvisoryLock> {
        self.unless_outage(async {
            let mut connection = self.options().disable_statement_logging().connect().await?;
            connection.execute(AssertSqlSafe(session_setup(&self.id))).await?;
            let lock = sqlx::query(
                "SELECT pg_advisory_lock(hashtext('modhost ' || current_schema()), hashtext($1))",
            );
            lock.bind(storable(name)).execute(&mut connection).await?;
            Ok(AdvisoryLock { _connection: connection })
        })
        .await
    }

    fn pool(&self) -> Result<&PgPool> {
        self.outage.check_available().map(|()| &self.pool)
    }

    async fn unless_outage<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        self.outage.unless_outage(work).await
    }

    /// No command waits for a host that has been silent for longer. That host catches up by itself.
    fn silence_limit(&self) -> Duration {
        self.lease * 3 / 5
    }
}

/// A process that vanishes must not keep its locks. The server probes its connections, and the other hosts end
/// those of a lost host by their name.
pub(super) fn session_setup(id: &str) -> String {
    format!(
        "SET application_name = 'modhost {id}'; \
         SET tcp_keepalives_idle = 5; SET tcp_keepalives_interval = 2; SET tcp_keepalives_count = 3"
    )
}
