//! This host among the others of a fleet: what it tells them, and what it knows of them and of the leases.

mod heartbeat;

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use modhost_common::{
    config::Config,
    error::{Error, Result},
    util::random,
};
use modhost_protocol::ModId;
use modhost_store::{
    Store,
    coordination::{HostRegistration, HostRow, ReportRow},
    mods::Generation,
};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use subtle::ConstantTimeEq;
use tokio::sync::Notify;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::observed::{Observed, State};
use crate::dispatch::{Address, CarriedError, OtherHost};

pub struct Membership {
    pub own: HostRegistration,
    token: String,
    /// Triggers a heartbeat ahead of time, when there is something to send or to read.
    heartbeat_requested: Notify,
    known: Mutex<Known>,
    /// The calls that other hosts are working on.
    forwarded: TaskTracker,
}

#[derive(Default)]
struct Known {
    wanted: HashMap<ModId, LeaseWish>,
    leases: HashMap<ModId, Lease>,
    reports: HashMap<ModId, ReportRow>,
    unsent: HashSet<ModId>,
    hosts: Vec<HostRow>,
    others: Vec<Arc<OtherHost>>,
}

/// What this host wants with a mod's lease, besides knowing who has it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LeaseWish {
    pub may_hold: bool,
    /// It gives the lease up before another host could take it. Otherwise it keeps it until it learns that one has.
    pub is_fenced: bool,
}

#[derive(Clone)]
pub enum Lease {
    /// The token fires when the lease is lost.
    Ours(CancellationToken),
    /// The holder, and its [`Report`] on the mod as JSON.
    Theirs(Arc<OtherHost>, Option<String>),
}

/// What a host tells the others of one mod. Hosts of other versions read it.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Report {
    pub state: State,
    /// Another host runs the mod, or is about to.
    pub is_standby: bool,
    pub version: Option<String>,
    pub pids: Vec<u32>,
    pub restarts: u64,
    pub error: Option<String>,
    pub(super) settled: Generation,
    pub(super) failure: Option<(Generation, CarriedError)>,
}

impl Membership {
    /// `served_at` is the URL that this host listens on, if it has one.
    pub fn new(id: &str, config: &Config, served_at: Option<&str>) -> Self {
        let url = config.peer_url.as_deref().or(served_at).map(|url| url.trim_end_matches('/').to_owned());
        let name = config.host_name.clone().unwrap_or_else(|| {
            let machine =
                nix::sys::utsname::uname().map(|names| names.nodename().to_string_lossy().into_owned());
            let port = url.as_deref().and_then(|url| reqwest::Url::parse(url).ok()?.port_or_known_default());
            machine.unwrap_or("host".into()) + &port.map(|port| format!(":{port}")).unwrap_or_default()
        });
        let token = random::hex::<24>();
        let address = serde_json::json!(Address { url, token: token.clone() }).to_string();

        Self {
            own: HostRegistration { id: id.into(), name, address },
            token,
            heartbeat_requested: Notify::new(),
            known: Mutex::default(),
            forwarded: TaskTracker::new(),
        }
    }

    /// Whether `token` proves that a request is from another host of the fleet.
    pub fn accepts(&self, token: &[u8]) -> bool {
        token.ct_eq(self.token.as_bytes()).into()
    }

    /// The fleet's hosts, as they were when the database last answered.
    pub fn hosts(&self) -> Vec<HostRow> {
        self.known.lock().hosts.clone()
    }

    /// The other hosts, except those that are lost.
    pub fn others(&self) -> Vec<Arc<OtherHost>> {
        self.known.lock().others.clone()
    }

    /// This host's [`Report`] on the mod, as JSON.
    pub fn own_report(&self, id: &ModId) -> Option<String> {
        Some(self.known.lock().reports.get(id)?.report.clone())
    }

    pub(super) fn request_heartbeat(&self) {
        self.heartbeat_requested.notify_one();
    }

    /// Called when another host has reported on the mod.
    pub(super) fn on_report(&self, id: &ModId) {
        if self.known.lock().wanted.contains_key(id) {
            self.request_heartbeat();
        }
    }

    pub(super) fn lease(&self, id: &ModId) -> Option<Lease> {
        self.known.lock().leases.get(id).cloned()
    }

    pub fn has_lease(&self, id: &ModId) -> bool {
        matches!(self.lease(id), Some(Lease::Ours(_)))
    }

    /// Sets what the next heartbeat reports of the mod, and whether it asks for the mod's lease.
    pub(super) fn publish_report(&self, id: &ModId, report: ReportRow, wish: Option<LeaseWish>) {
        let known = &mut *self.known.lock();
        let before = match wish {
            Some(wish) => known.wanted.insert(id.clone(), wish),
            None => known.wanted.remove(id),
        };
        let mut has_changed = before != wish;
        if wish.is_none_or(|wish| !wish.may_hold && matches!(known.leases.get(id), Some(Lease::Ours(_)))) {
            known.leases.remove(id);
        }
        if known.reports.get(id) != Some(&report) {
            known.reports.insert(id.clone(), report);
            has_changed |= known.unsent.insert(id.clone());
        }
        if has_changed {
            self.request_heartbeat();
        }
    }
}

impl Report {
    pub(super) fn of(observed: &Observed) -> Self {
        Self {
            state: observed.state,
            is_standby: observed.is_standby,
            version: observed.version.clone(),
            pids: observed.pids.clone(),
            restarts: observed.restarts,
            error: observed.error.clone().filter(|_| !observed.is_standby),
            settled: observed.settled,
            failure: observed.failure.as_ref().map(|(generation, error)| (*generation, error.into())),
        }
    }

    pub fn read(json: &str) -> Self {
        serde_json::from_str(json).unwrap_or_default()
    }
}

/// Waits until a change has taken effect on every other host, and returns the first failure.
pub async fn settle_elsewhere(store: &Store, id: &ModId, generation: Generation) -> Result<()> {
    for (name, report) in store.coordination().settle(id, generation).await? {
        if let Some((_, error)) = Report::read(&report).failure.filter(|(failed, _)| *failed >= generation) {
            let error = Error::from(error).during(format!("on the host {name}"));
            let there = error.hint().map(|hint| format!("; on that one, {hint}")).unwrap_or_default();
            return Err(error.fix(format!("the change stands on the other hosts{there}")));
        }
    }
    Ok(())
}
