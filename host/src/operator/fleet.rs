//! A fleet, from the operator's side: its hosts, what each sees of a mod, and this host's own files.

use std::{
    collections::{HashMap, HashSet},
    fs,
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;
use modhost_protocol::ModId;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;
use utoipa::ToSchema;

use super::{Operator, Status};
use crate::{
    dispatch::Address,
    error::{Code, Result},
    store::{Change, fleet::HostRow},
    supervisor::{
        State,
        fleet::{Presence, Report, folder},
    },
    web,
};

/// Old releases are forgotten just after the change that replaces them has settled.
const HOUSEKEEPING_PAUSE: Duration = Duration::from_millis(500);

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

impl Operator {
    /// Empty unless this is a fleet.
    pub async fn hosts(&self) -> Result<Vec<HostStatus>> {
        let status = |HostRow { name, address, version, started_at, is_lost, .. }| {
            let url = serde_json::from_str::<Address>(&address).ok().and_then(|address| address.url);
            HostStatus { name, url, version, started_at, lost: is_lost }
        };
        Ok(self.host_rows().await?.into_iter().map(status).collect())
    }

    /// Fails unless a request is from another host of this fleet.
    pub fn admit_host(&self, headers: &http::HeaderMap) -> Result<()> {
        let shown = self.presence().zip(headers.get(web::FLEET_TOKEN));
        if shown.is_some_and(|(presence, token)| presence.accepts(token.as_bytes())) {
            return Ok(());
        }
        Err(Code::Forbidden.because("this is for the other hosts of a fleet alone"))
    }

    /// Whether a host acts on changes: this one, or another of its fleet.
    pub(super) async fn has_host(&self) -> Result<bool> {
        match self.base.store.fleet() {
            Some(fleet) => fleet.is_running().await,
            None => Ok(self.supervisor.is_some()),
        }
    }

    /// Adds what each host reports. While the database is away, only this one's is known.
    pub(super) async fn add_hosts(&self, statuses: &mut [Status]) -> Result<()> {
        let Some(fleet) = self.base.store.fleet() else { return Ok(()) };
        let only = if let [only] = statuses { only.id.parse().ok() } else { None };
        let rows = fleet
            .reports(only.as_ref())
            .await
            .or_else(|error| self.presence().map(|_| Vec::new()).ok_or(error))?;
        let mut reports: HashMap<_, _> =
            rows.into_iter().map(|(host, id, report)| ((host, id), report)).collect();
        let hosts = self.host_rows().await?;
        for status in statuses {
            let own = self.presence().zip(status.id.parse().ok());
            reports.extend(
                own.and_then(|(own, id)| {
                    Some(((own.own.id.clone(), status.id.clone()), own.own_report(&id)?))
                }),
            );
            for host in hosts.iter().filter(|host| !host.is_lost) {
                let Some(report) = reports.remove(&(host.id.clone(), status.id.clone())) else { continue };
                let Report { state, is_standby, version, pids, restarts, error, .. } = Report::read(&report);
                if status.state == State::Stopped && self.supervisor.is_none() {
                    status.state = state;
                }
                let state = if is_standby { "standby".into() } else { state.name() };
                status.hosts.push(OnHost { host: host.name.clone(), state, version, pids, restarts, error });
            }
        }
        Ok(())
    }

    /// Until the host stops, removes its copies of what commands through other hosts have removed.
    pub fn keep_house(&self) {
        let Some(closing) = self.presence().and(self.supervisor.as_ref()).map(|own| own.closing().clone())
        else {
            return;
        };
        let folders = [self.base.root.all_releases(), self.base.root.all_data()];
        let names = folders.iter().flat_map(fs::read_dir).flatten().flatten().map(|entry| entry.file_name());
        let ids: HashSet<ModId> = names.filter_map(|name| name.to_str()?.parse().ok()).collect();
        let changed = Arc::new((Mutex::new(ids), Notify::new()));
        let (listener, operator) = (Arc::clone(&changed), self.clone());
        self.base.store.on_change(move |change| {
            if let Change::Mod(id) | Change::Report(id) = change {
                listener.0.lock().insert(id.clone());
                listener.1.notify_one();
            }
        });
        tokio::spawn(closing.run_until_cancelled_owned(async move {
            loop {
                let ids = std::mem::take(&mut *changed.0.lock());
                for id in ids {
                    if let Err(error) = operator.clear_leftovers(&id).await
                        && error.code != Code::StoreUnavailable
                    {
                        tracing::warn!("{id}: its old files were not removed: {error}");
                    }
                }
                changed.1.notified().await;
                tokio::time::sleep(HOUSEKEEPING_PAUSE).await;
            }
        }));
    }

    async fn clear_leftovers(&self, id: &ModId) -> Result<()> {
        let (store, supervisor) = (&self.base.store, self.supervisor()?);
        // A store that knows nothing of the mod may be the wrong one, and must not cost the right one its files.
        let Some((purges, presence)) = store.purges(id).await?.zip(self.presence()) else { return Ok(()) };
        let in_use = supervisor.observe(id).unwrap_or_default().releases_in_use;
        if in_use.is_empty() {
            folder::follow_purge(&self.base, presence, id, purges).await?;
        }
        let kept: Vec<_> =
            store.releases(id).await?.into_iter().map(|release| release.digest).chain(in_use).collect();
        let mut present = fs::read_dir(self.base.root.releases(id)).into_iter().flatten().flatten();
        if present.any(|entry| !kept.iter().any(|digest| entry.file_name() == digest.as_str())) {
            let _turn = self.turn(id.as_str()).await?;
            self.tidy(id).await?;
        }
        Ok(())
    }

    async fn host_rows(&self) -> Result<Vec<HostRow>> {
        let Some(fleet) = self.base.store.fleet() else { return Ok(Vec::new()) };
        fleet.hosts().await.or_else(|error| self.presence().map(Presence::hosts).ok_or(error))
    }

    pub fn presence(&self) -> Option<&Presence> {
        self.supervisor.as_ref()?.presence.as_ref()
    }
}
