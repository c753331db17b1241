//! Which hosts there are, and what each reports of each mod.

use std::{sync::atomic::Ordering::SeqCst, time::Duration};

use jiff::Timestamp;
use modhost_common::error::Result;
use modhost_protocol::ModId;
use sqlx::{PgConnection, PgExecutor};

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

impl Store {
    /// Makes this process a host of the fleet, unless the others have another master key.
    pub async fn join(&self, fleet: &Fleet, host: &HostRegistration) -> Result<()> {
        let (key_id, _lock) = (self.key_id().await?, fleet.lock(JOINING_LOCK).await?);
        if fleet.others_key_id().await?.is_some_and(|theirs| theirs != key_id) {
            return Err(self.0.key_home.unlike_the_fleets());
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
    /// A listed host with no connection has died or is about to connect again, so this waits until that shows.
    pub async fn running_hosts(&self) -> Result<Vec<String>> {
        loop {
            let select = sqlx::query_as(
                "SELECT name, seen_at > clock_timestamp() - $1, \
                     EXISTS (SELECT 1 FROM pg_stat_activity WHERE application_name = 'modhost ' || hosts.id) \
                 FROM hosts ORDER BY name",
            );
            let rows: Vec<(String, bool, bool)> = select.bind(self.lease).fetch_all(self.pool()?).await?;
            let is_any_recent = rows.iter().any(|(_, is_recent, _)| *is_recent);
            let connected = Vec::from_iter(
                rows.into_iter().filter_map(|(name, _, is_connected)| is_connected.then_some(name)),
            );
            if !connected.is_empty() || !is_any_recent {
                return Ok(connected);
            }
            tokio::time::sleep(WAITING_POLL).await;
        }
    }

    pub async fn read_reports(&self, id: Option<&ModId>) -> Result<Vec<HostReport>> {
        let select = match id {
            Some(id) => sqlx::query_as("SELECT host_id, mod_id, report FROM host_mods WHERE mod_id = $1")
                .bind(id.as_str()),
            None => sqlx::query_as("SELECT host_id, mod_id, report FROM host_mods"),
        };
        let rows = self.unless_outage(async { Ok(select.fetch_all(self.pool()?).await?) }).await?;
        Ok(rows.into_iter().map(|(host_id, mod_id, report)| HostReport { host_id, mod_id, report }).collect())
    }

    /// Waits until every other host has acted on a generation, and returns their names and reports.
    pub async fn settled_elsewhere(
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
                let select = select.bind(&self.id).bind(self.responsive()).bind(id.as_str()).bind(generation);
                let rows: Vec<(String, Option<String>)> = select.fetch_all(self.pool()?).await?;
                match rows.into_iter().map(|(name, report)| Some((name, report?))).collect() {
                    Some(reports) => return Ok(reports),
                    None => tokio::time::sleep(WAITING_POLL).await,
                }
            }
        };
        self.unless_outage(wait).await
    }

    /// Read it before the catalog, and pass it to `serve_by_catalog` after.
    pub async fn catalog_edition(&self) -> Result<i64> {
        Ok(sqlx::query_scalar("SELECT edition FROM catalog_edition").fetch_one(self.pool()?).await?)
    }

    pub async fn serve_by_catalog(&self, edition: i64) -> Result<()> {
        self.catalog.store(edition, SeqCst);
        let update = sqlx::query("UPDATE hosts SET catalog = $2 WHERE id = $1 AND catalog <> $2");
        update.bind(&self.id).bind(edition).execute(self.pool()?).await?;
        Ok(())
    }

    /// Waits until every other host serves by a catalog that is as new as this one's.
    pub async fn catalog_spread(&self) -> Result<()> {
        let edition = self.catalog.load(SeqCst);
        let wait = async {
            loop {
                let behind = sqlx::query(
                    "SELECT 1 FROM hosts WHERE id <> $1 AND seen_at > clock_timestamp() - $2 AND catalog < $3 LIMIT 1",
                );
                let behind = behind.bind(&self.id).bind(self.responsive()).bind(edition);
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
        Ok(select.bind(self.responsive()).fetch_optional(self.pool()?).await?)
    }

    pub(crate) async fn others_key_id(&self) -> Result<Option<String>> {
        let select = sqlx::query_scalar(
            "SELECT key_id FROM hosts WHERE id <> $1 AND seen_at > clock_timestamp() - $2 LIMIT 1",
        );
        Ok(select.bind(&self.id).bind(self.lease).fetch_optional(self.pool()?).await?)
    }

    /// Returns whether the host was not listed, so that its reports are gone too.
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
    let select = sqlx::query_as(
        "SELECT id, name, address, version, extract(epoch FROM started_at)::BIGINT, \
             seen_at <= clock_timestamp() - $1 FROM hosts ORDER BY name, started_at",
    );
    let rows: Vec<(String, String, String, String, i64, bool)> =
        select.bind(lease).fetch_all(executor).await?;
    let host = |(id, name, address, version, started, is_lost)| {
        let started_at = Timestamp::from_second(started).unwrap_or_default();
        HostRow { id, name, address, version, started_at, is_lost }
    };
    Ok(rows.into_iter().map(host).collect())
}
