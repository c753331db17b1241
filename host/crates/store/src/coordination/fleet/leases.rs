//! A host's heartbeat: it shows that the host is alive, keeps its leases, and carries its reports.

use std::time::Duration;

use async_trait::async_trait;
use modhost_common::error::Result;
use sqlx::{ConnectOptions, Connection, PgConnection, Row, postgres::PgRow};

use super::{Fleet, hosts};
use crate::{
    Store,
    coordination::{
        Heartbeat,
        rows::{HeldLease, HostRegistration, HostRow, ReportRow},
    },
};

/// How long a lost host stays listed, unless another host of the same name has joined since.
const LOST_HOST_RETENTION: Duration = Duration::from_secs(300);

pub struct LeaseHeartbeat<'a> {
    store: &'a Store,
    fleet: &'a Fleet,
    connection: PgConnection,
}

impl Store {
    pub async fn heartbeat<'a>(&'a self, fleet: &'a Fleet) -> Result<LeaseHeartbeat<'a>> {
        let connection = fleet.options().disable_statement_logging().connect().await?;
        Ok(LeaseHeartbeat { store: self, fleet, connection })
    }
}

#[async_trait]
impl Heartbeat for LeaseHeartbeat<'_> {
    async fn beat(&mut self, host: &HostRegistration) -> Result<bool> {
        self.fleet.announce_host(&mut self.connection, host, &self.store.key_id().await?).await
    }

    async fn report(&mut self, host_id: &str, reports: &[ReportRow]) -> Result<()> {
        let upsert = sqlx::query(
            "WITH written AS ( \
                 INSERT INTO host_mods (host_id, mod_id, settled, is_aside, report) \
                 SELECT $1, * FROM unnest($2::TEXT[], $3::BIGINT[], $4::BOOLEAN[], $5::TEXT[]) \
                 ON CONFLICT (mod_id, host_id) DO UPDATE \
                 SET settled = excluded.settled, is_aside = excluded.is_aside, report = excluded.report \
                 RETURNING mod_id) \
             SELECT pg_notify('modhost', 'report ' || mod_id) FROM written",
        );
        let upsert = upsert.bind(host_id).bind(Vec::from_iter(reports.iter().map(|row| row.mod_id.as_str())));
        let upsert = upsert.bind(Vec::from_iter(reports.iter().map(|row| row.settled)));
        let upsert = upsert.bind(Vec::from_iter(reports.iter().map(|row| row.is_standby)));
        let upsert = upsert.bind(Vec::from_iter(reports.iter().map(|row| row.report.as_str())));
        upsert.execute(&mut self.connection).await?;
        Ok(())
    }

    async fn hold(&mut self, host_id: &str, wanted: &[String]) -> Result<Vec<String>> {
        // Each locks its rows in the order of their ids, so two hosts never wait for each other.
        const GIVE_UP: &str = "DELETE FROM leases WHERE mod_id IN ( \
            SELECT mod_id FROM leases WHERE host_id = $1 AND mod_id <> ALL($2) ORDER BY mod_id FOR UPDATE)";
        const RENEW: &str = "UPDATE leases SET ends_at = clock_timestamp() + $2 WHERE mod_id IN ( \
            SELECT mod_id FROM leases WHERE host_id = $1 ORDER BY mod_id FOR UPDATE) RETURNING mod_id";
        const TAKE: &str = "INSERT INTO leases (mod_id, host_id, ends_at) \
            SELECT id, $1, clock_timestamp() + $3 FROM unnest($2::TEXT[]) AS id \
            WHERE NOT EXISTS (SELECT 1 FROM leases WHERE mod_id = id AND ends_at > clock_timestamp()) ORDER BY id \
            ON CONFLICT (mod_id) DO UPDATE SET host_id = $1, ends_at = excluded.ends_at \
            WHERE leases.ends_at <= clock_timestamp() RETURNING mod_id";
        let connection = &mut self.connection;
        sqlx::query(GIVE_UP).bind(host_id).bind(wanted).execute(&mut *connection).await?;
        if wanted.is_empty() {
            return Ok(Vec::new());
        }
        let mut held = sqlx::query_scalar(RENEW)
            .bind(host_id)
            .bind(self.fleet.lease)
            .fetch_all(&mut *connection)
            .await?;
        let take = sqlx::query_scalar::<_, String>(TAKE).bind(host_id).bind(wanted).bind(self.fleet.lease);
        held.extend(take.fetch_all(connection).await?);
        Ok(held)
    }

    async fn held_leases(&mut self) -> Result<Vec<HeldLease>> {
        let select = sqlx::query(
            "SELECT mod_id, host_id, NOT EXISTS ( \
                 SELECT 1 FROM hosts LEFT JOIN host_mods AS other ON other.host_id = id AND other.mod_id = leases.mod_id \
                 WHERE id <> leases.host_id AND seen_at > clock_timestamp() - $1 \
                     AND (other.is_aside OR other.settled >= (SELECT generation FROM mods WHERE mods.id = leases.mod_id)) \
                     IS NOT TRUE) AS is_clear, report \
             FROM leases LEFT JOIN host_mods USING (mod_id, host_id) WHERE ends_at > clock_timestamp()",
        );
        let rows = select.bind(self.fleet.lease).fetch_all(&mut self.connection).await?;
        Ok(rows.iter().map(held_lease).collect::<sqlx::Result<_>>()?)
    }

    async fn hosts(&mut self) -> Result<Vec<HostRow>> {
        hosts::hosts(&mut self.connection, self.fleet.lease).await
    }

    async fn remove_lost_hosts(&mut self) -> Result<()> {
        let disconnect = sqlx::query(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity JOIN hosts ON application_name = 'modhost ' || id \
             WHERE datname = current_database() AND usename = current_user \
                 AND seen_at <= clock_timestamp() - $1 AND backend_start < seen_at + $1",
        );
        // A refusal is ignored, since it does not mean that the server is unavailable.
        _ = disconnect.bind(self.fleet.lease).execute(&mut self.connection).await;
        let cancel_trials = sqlx::query(
            "UPDATE mods SET candidate_release = NULL WHERE id IN ( \
                 SELECT id FROM mods WHERE candidate_release IS NOT NULL AND NOT EXISTS ( \
                     SELECT 1 FROM hosts WHERE hosts.id = trial_host AND seen_at > clock_timestamp() - $1) \
                 FOR UPDATE SKIP LOCKED)",
        );
        cancel_trials.bind(self.fleet.lease).execute(&mut self.connection).await?;
        let remove_hosts = sqlx::query(
            "DELETE FROM hosts WHERE id IN ( \
                 SELECT id FROM hosts WHERE seen_at <= clock_timestamp() - $2 OR (seen_at <= clock_timestamp() - $1 \
                     AND name IN (SELECT name FROM hosts WHERE seen_at > clock_timestamp() - $1)) \
                 FOR UPDATE SKIP LOCKED)",
        );
        remove_hosts.bind(self.fleet.lease).bind(LOST_HOST_RETENTION).execute(&mut self.connection).await?;
        Ok(())
    }

    async fn leave(mut self: Box<Self>, host_id: &str) -> Result<()> {
        sqlx::query("DELETE FROM hosts WHERE id = $1").bind(host_id).execute(&mut self.connection).await?;
        self.hold(host_id, &[]).await?;
        Ok(self.connection.close().await?)
    }
}

fn held_lease(row: &PgRow) -> sqlx::Result<HeldLease> {
    Ok(HeldLease {
        mod_id: row.try_get("mod_id")?,
        host_id: row.try_get("host_id")?,
        is_clear: row.try_get("is_clear")?,
        report: row.try_get("report")?,
    })
}
