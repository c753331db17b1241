//! The hosts of a fleet, and what each sees of a mod.

use std::collections::HashMap;

use jiff::Timestamp;
use modhost_common::error::Result;
use modhost_store::coordination::HostRow;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::Status;
use crate::{
    dispatch::Address,
    engine::Engine,
    supervisor::{
        State,
        fleet::{Membership, Report},
    },
};

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct HostStatus {
    pub name: String,
    /// Where the other hosts reach it.
    pub url: Option<String>,
    /// Of modhost.
    pub version: String,
    #[schema(value_type = String, format = DateTime)]
    pub started_at: Timestamp,
    /// It has been silent for ten seconds.
    pub lost: bool,
}

/// A mod on one host of a fleet.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct OnHost {
    /// The host's name.
    pub host: String,
    /// The mod's state there, or `standby` while another host has its lease.
    pub state: String,
    /// The one that serves there.
    pub version: Option<String>,
    pub pids: Vec<u32>,
    pub restarts: u64,
    pub error: Option<String>,
}

/// Empty unless this is a fleet.
pub async fn list(engine: &Engine) -> Result<Vec<HostStatus>> {
    let status = |HostRow { name, address, version, started_at, is_lost, .. }| {
        let url = serde_json::from_str::<Address>(&address).ok().and_then(|address| address.url);
        HostStatus { name, url, version, started_at, lost: is_lost }
    };
    Ok(host_rows(engine).await?.into_iter().map(status).collect())
}

/// Adds what each host reports. While the database is unavailable, only this host's report is known.
pub async fn add_hosts(engine: &Engine, statuses: &mut [Status]) -> Result<()> {
    let only = if let [only] = statuses { only.id.parse().ok() } else { None };
    let rows = engine
        .store()
        .coordination()
        .reports(only.as_ref())
        .await
        .or_else(|error| engine.membership().map(|_| Vec::new()).ok_or(error))?;
    let mut reports: HashMap<_, _> =
        rows.into_iter().map(|row| ((row.host_id, row.mod_id), row.report)).collect();
    let hosts = host_rows(engine).await?;
    for status in statuses {
        let own = engine.membership().zip(status.id.parse().ok());
        reports.extend(
            own.and_then(|(own, id)| Some(((own.own.id.clone(), status.id.clone()), own.own_report(&id)?))),
        );
        for host in hosts.iter().filter(|host| !host.is_lost) {
            let Some(report) = reports.remove(&(host.id.clone(), status.id.clone())) else { continue };
            let Report { state, is_standby, version, pids, restarts, error, .. } = Report::read(&report);
            if status.state == State::Stopped && engine.running().is_none() {
                status.state = state;
            }
            let state = if is_standby { "standby".into() } else { state.name() };
            status.hosts.push(OnHost { host: host.name.clone(), state, version, pids, restarts, error });
        }
    }
    Ok(())
}

async fn host_rows(engine: &Engine) -> Result<Vec<HostRow>> {
    engine
        .store()
        .coordination()
        .hosts()
        .await
        .or_else(|error| engine.membership().map(Membership::hosts).ok_or(error))
}
