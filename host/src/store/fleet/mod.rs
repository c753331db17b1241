//! What hosts on one PostgreSQL database share. The database does all their coordination.

mod feed;
mod hosts;
mod leases;
mod mirror;
mod packages;

use std::{
    collections::BTreeMap,
    sync::{OnceLock, atomic::AtomicI64},
    time::Duration,
};

pub use hosts::{HostRow, Introduction, ReportRow};
pub use leases::{Holding, LEASE, Pulse};
use parking_lot::Mutex;
use sqlx::{
    ConnectOptions, Executor, PgConnection, PgPool,
    postgres::{PgConnectOptions, PgPoolOptions},
};
use tokio::sync::watch;

use self::mirror::Mirror;
use crate::error::{Error, Result};

/// Only PostgreSQL has them, and running hosts can fill them again.
pub const TABLES: [&str; 5] = ["catalog_edition", "host_mods", "hosts", "leases", "packages"];

const ACQUIRE_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Fleet {
    options: PgConnectOptions,
    pool: PgPool,
    /// Set once this process has joined as a host. A command with no host running never does.
    host_id: OnceLock<String>,
    /// Why the database is away. Only a host's pulse finds that out.
    outage: watch::Sender<Option<Error>>,
    mirror: Mutex<Option<Mirror>>,
    /// The edition of the catalog that this process serves by.
    catalog: AtomicI64,
    /// They are folders of this host's, so the others are not told.
    pub(super) refused_drop_ins: Mutex<BTreeMap<String, String>>,
}

/// Keeps every other host from the turn of the same name, until it is dropped or its connection ends.
pub struct Turn {
    _connection: PgConnection,
}

impl Fleet {
    pub(super) fn new(url: &str) -> Result<Self> {
        let options: PgConnectOptions = url.parse()?;
        let pool = PgPoolOptions::new().max_connections(3).acquire_timeout(ACQUIRE_TIMEOUT);
        let (host_id, outage, mirror, catalog, refused_drop_ins) = Default::default();
        let pool = pool.connect_lazy_with(options.clone());
        Ok(Self { options, pool, host_id, outage, mirror, catalog, refused_drop_ins })
    }

    pub fn host_id(&self) -> Option<&str> {
        self.host_id.get().map(String::as_str)
    }

    pub async fn turn(&self, name: &str) -> Result<Turn> {
        // The server probes the connection, so that a host that vanishes does not keep its turn.
        const PROBES: &str =
            "SET tcp_keepalives_idle = 5; SET tcp_keepalives_interval = 2; SET tcp_keepalives_count = 3";
        self.unless_away(async {
            let mut connection = self.options.clone().disable_statement_logging().connect().await?;
            connection.execute(PROBES).await?;
            let lock = sqlx::query(
                "SELECT pg_advisory_lock(hashtext('modhost ' || current_schema()), hashtext($1))",
            );
            lock.bind(super::storable(name)).execute(&mut connection).await?;
            Ok(Turn { _connection: connection })
        })
        .await
    }

    /// Returns whether that is news.
    pub fn set_outage(&self, outage: Option<Error>) -> bool {
        self.outage.send_if_modified(|known| std::mem::replace(known, outage).is_some() != known.is_some())
    }

    pub fn check_present(&self) -> Result<()> {
        self.outage.borrow().clone().map_or(Ok(()), Err)
    }

    pub(super) async fn unless_away<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let mut outages = self.outage.subscribe();
        let away = async { outages.wait_for(Option::is_some).await.ok()?.clone() };
        tokio::select! {
            biased;
            Some(error) = away => Err(error),
            outcome = work => outcome,
        }
    }

    pub(super) async fn back(&self) {
        _ = self.outage.subscribe().wait_for(Option::is_none).await;
    }

    pub(super) async fn close(&self) {
        self.pool.close().await;
    }

    fn pool(&self) -> Result<&PgPool> {
        self.check_present().map(|()| &self.pool)
    }
}

/// Whether PostgreSQL could not be reached, or is stopping or starting.
pub(super) fn is_outage(error: &sqlx::Error) -> bool {
    match error {
        sqlx::Error::Io(_) => true,
        sqlx::Error::Database(error) => error.code().is_some_and(|code| code.starts_with("57P")),
        _ => false,
    }
}
