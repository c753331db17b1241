//! Which hosts there are, and what each reports of each mod.

use std::{sync::atomic::Ordering::SeqCst, time::Duration};

use jiff::Timestamp;
use modhost_common::error::Result;
use modhost_protocol::ModId;
use sqlx::{PgConnection, PgExecutor, Row, postgres::PgRow};

use super::Fleet;
use crate::{
    Store,
    coordination::{
        JOINING_LOCK,
        rows::{HostRegistration, HostReport, HostRow},
    },
    mods::Generation,
};

const WAITING_POLL: Duration = Duration::from_millis(20);

/// The signs that a listed host is still alive.
struct Liveness {
    name: String,
    is_recent: bool,
    is_connected: bool,
}

impl Liveness {
    fn from_row(row: &PgRow) -> sqlx::Result<Self> {
        Ok(Self {
            name: row.try_get("name")?,
            is_recent: row.try_get("is_recent")?,
            is_connected: row.try_get("is_connected")?,
        })
    }
}

impl Store {
    /// Makes this process a host of the fleet, unless the others have another master key.
    pub async fn join(&self, fleet: &Fleet, host: &HostRegistration) -> Result<()> {
        let key_id = self.key_id().await?;
        let _lock = fleet.lock(JOINING_LOCK).await?;
        if fleet.others_key_id().await?.is_some_and(|theirs| theirs != key_id) {
            return Err(self.0.key_home.fleet_key_mismatch());
        }
        fleet.announce_host(&mut *fleet.pool()?.acquire().await?, host, &key_id).await?;
        fleet.has_joined.store(true, SeqCst);
        Ok(())
    }

    pub(super) async fn key_id(&self) -> Result<String> {
        Ok(self.master_key().await?.id().into())
    }
}

impl Fleet {
    /// The names of the hosts that are connected, even if frozen.
    ///
    /// A listed host with no connection has either died or is about to reconnect, so this waits until it is clear
    /// which.
    pub async fn connected_host_names(&self) -> Result<Vec<String>> {
        loop {
            let select = sqlx::query(
                "SELECT name, seen_at > clock_timestamp() - $1 AS is_recent, \
                     EXISTS (SELECT 1 FROM pg_stat_activity WHERE application_name = 'modhost ' || hosts.id) AS is_connected \
                 FROM hosts ORDER BY name",
            );
            let rows = select.bind(self.lease).fetch_all(self.pool()?).await?;
            let hosts = rows.iter().map(Liveness::from_row).collect::<sqlx::Result<Vec<_>>>()?;
            let is_any_recent = hosts.iter().any(|host| host.is_recent);
            let connected: Vec<_> =
                hosts.into_iter().filter(|host| host.is_connected).map(|host| host.name).collect();
            if !connected.is_empty() || !is_any_recent {
                return Ok(connected);
            }
            tokio::time::sleep(WAITING_POLL).await;
        }
    }

    pub async fn read_reports(&self, id: Option<&ModId>) -> Result<Vec<HostReport>> {
        let select = match id {
            Some(id) => sqlx::query("SELECT host_id, mod_id, report FROM host_mods WHERE mod_id = $1")
                .bind(id.as_str()),
            None => sqlx::query("SELECT host_id, mod_id, report FROM host_mods"),
        };
        let rows = self.unless_outage(async { Ok(select.fetch_all(self.pool()?).await?) }).await?;
        Ok(rows.iter().map(host_report).collect::<sqlx::Result<_>>()?)
    }

    /// Waits until every other host has acted on a generation, and returns their names and reports.
    pub async fn await_other_hosts(
        &self,
        id: &ModId,
        generation: Generation,
    ) -> Result<Vec<(String, String)>> {
        let wait = async {
            loop {
                let select = sqlx::query_as(
                    "SELECT name, CASE WHEN settled >= $4 THEN report END \
                     FROM hosts LEFT JOIN host_mods ON host_id = id AND mod_id = $3 \
                     WHERE id <> $1 AND seen_at > clock_timestamp() - $2 ORDER BY name",
                );
                let select =
                    select.bind(&self.id).bind(self.silence_limit()).bind(id.as_str()).bind(generation);
                let rows: Vec<(String, Option<String>)> = select.fetch_all(self.pool()?).await?;
                match rows.into_iter().map(|(name, report)| Some((name, report?))).collect() {
                    Some(reports) => return Ok(reports),
                    None => tokio::time::sleep(WAITING_POLL).await,
                }
            }
        };
        self.unless_outage(wait).await
    }

    /// Read this before the catalog, and pass it to `record_catalog_edition` afterwards.
    pub async fn catalog_edition(&self) -> Result<i64> {
        Ok(sqlx::query_scalar("SELECT edition FROM catalog_edition").fetch_one(self.pool()?).await?)
    }

    pub async fn record_catalog_edition(&self, edition: i64) -> Result<()> {
        self.catalog.store(edition, SeqCst);
        let update = sqlx::query("UPDATE hosts SET catalog = $2 WHERE id = $1 AND catalog <> $2");
        update.bind(&self.id).bind(edition).execute(self.pool()?).await?;
        Ok(())
    }

    /// Waits until every other host has loaded a catalog that is as new as this host's.
    pub async fn await_other_catalogs(&self) -> Result<()> {
        let edition = self.catalog.load(SeqCst);
        let wait = async {
            loop {
                let behind = sqlx::query(
                    "SELECT 1 FROM hosts WHERE id <> $1 AND seen_at > clock_timestamp() - $2 AND catalog < $3 LIMIT 1",
                );
                let behind = behind.bind(&self.id).bind(self.silence_limit()).bind(edition);
                if behind.fetch_optional(self.pool()?).await?.is_none() {
                    return Ok(());
                }
                tokio::time::sleep(WAITING_POLL).await;
            }
        };
        self.unless_outage(wait).await
    }

    pub(crate) async fn trial_host(&self) -> Result<Option<String>> {
        if self.has_joined.load(SeqCst) {
            return Ok(Some(self.id.clone()));
        }
        let select = sqlx::query_scalar(
            "SELECT id FROM hosts WHERE seen_at > clock_timestamp() - $1 ORDER BY seen_at DESC LIMIT 1",
        );
        Ok(select.bind(self.silence_limit()).fetch_optional(self.pool()?).await?)
    }

    pub(crate) async fn others_key_id(&self) -> Result<Option<String>> {
        let select = sqlx::query_scalar(
            "SELECT key_id FROM hosts WHERE id <> $1 AND seen_at > clock_timestamp() - $2 LIMIT 1",
        );
        Ok(select.bind(&self.id).bind(self.lease).fetch_optional(self.pool()?).await?)
    }

    /// Lists the host, or renews its entry. Returns true if it was not listed, in which case its reports are gone too.
    pub(super) async fn announce_host(
        &self,
        connection: &mut PgConnection,
        HostRegistration { id, name, address }: &HostRegistration,
        key_id: &str,
    ) -> Result<bool> {
        let upsert = sqlx::query_scalar(
            "INSERT INTO hosts (id, name, address, version, key_id, catalog) VALUES ($1, $2, $3, $4, $5, $6) \
             ON CONFLICT (id) DO UPDATE SET seen_at = clock_timestamp(), address = $3, key_id = $5, \
                 catalog = GREATEST(hosts.catalog, $6) \
             RETURNING xmax = 0",
        );
        let upsert = upsert.bind(id).bind(name).bind(address).bind(env!("CARGO_PKG_VERSION")).bind(key_id);
        Ok(upsert.bind(self.catalog.load(SeqCst)).fetch_one(connection).await?)
    }
}

pub(super) async fn hosts(executor: impl PgExecutor<'_>, lease: Duration) -> Result<Vec<HostRow>> {
    let select = sqlx::query(
        "SELECT id, name, address, version, extract(epoch FROM started_at)::BIGINT AS started_seconds, \
             seen_at <= clock_timestamp() - $1 AS is_lost FROM hosts ORDER BY name, started_at",
    );
    let rows = select.bind(lease).fetch_all(executor).await?;
    Ok(rows.iter().map(host_row).collect::<sqlx::Result<_>>()?)
}

fn host_row(row: &PgRow) -> sqlx::Result<HostRow> {
    Ok(HostRow {
        id: row.try_get("id")?,
        name: row.try_get("name")?,
        address: row.try_get("address")?,
        version: row.try_get("version")?,
        started_at: Timestamp::from_second(row.try_get("started_seconds")?).unwrap_or_default(),
        is_lost: row.try_get("is_lost")?,
    })
}

fn host_report(row: &PgRow) -> sqlx::Result<HostReport> {
    Ok(HostReport {
        host_id: row.try_get("host_id")?,
        mod_id: row.try_get("mod_id")?,
        report: row.try_get("report")?,
    })
}
