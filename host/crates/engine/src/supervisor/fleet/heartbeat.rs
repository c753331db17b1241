//! Keeps this host listed and its leases renewed, and detects database outages.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use modhost_common::error::{Code, Error, Result};
use modhost_protocol::ModId;
use modhost_store::coordination::{Heartbeat, HeldLease, HostRow};
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout, timeout_at},
};
use tokio_util::sync::CancellationToken;

use super::{Known, Lease, LeaseWish, Membership};
use crate::{dispatch::OtherHost, supervisor::Supervisor};

/// The minimum time between heartbeats, so that a burst of changes causes only a few.
const MIN_HEARTBEAT_INTERVAL: Duration = Duration::from_millis(5);
const RETRY: Duration = Duration::from_millis(200);
/// The database counts as unavailable if a heartbeat takes longer than this.
const TIMEOUT: Duration = Duration::from_secs(5);

/// How long a host that has left the fleet waits for the calls that it forwarded to others.
const FORWARDED_CALLS_TIMEOUT: Duration = Duration::from_secs(5);

impl Supervisor {
    /// The time between two heartbeats.
    fn period(&self) -> Duration {
        self.context.config.get().lease / 10
    }

    async fn connect(&self) -> Result<Box<dyn Heartbeat + '_>> {
        let store = &self.context.store;
        store
            .coordination()
            .heartbeat(store)
            .await?
            .ok_or_else(|| Code::Internal.because("the store has no fleet"))
    }

    /// Runs until `instances_stopped` fires, which is when no instance is left, and then leaves the fleet.
    pub(crate) async fn keep_membership(self: Arc<Self>, instances_stopped: CancellationToken) {
        let Some(membership) = &self.membership else { return };
        let (renewed, renewals) = watch::channel(Instant::now());
        tokio::select! {
            () = self.keep_beating(membership, &renewed) => {}
            () = self.fence_when_late(membership, renewals) => {}
            () = self.context.store.coordination().follow(&self.context.store) => {}
            () = instances_stopped.cancelled() => {}
        }
        let leave = async { self.connect().await?.leave(&membership.own.id).await };
        _ = timeout(TIMEOUT, self.context.store.unless_outage(leave)).await;
        membership.forwarded.close();
        _ = timeout(FORWARDED_CALLS_TIMEOUT, membership.forwarded.wait()).await;
    }

    async fn keep_beating(&self, membership: &Membership, renewed: &watch::Sender<Instant>) {
        let mut connection = None;
        let mut clear_away_at = Instant::now();
        loop {
            let began = Instant::now();
            let was_connected = connection.is_some();
            let beat = async {
                let heartbeat = match &mut connection {
                    Some(heartbeat) => heartbeat,
                    none => {
                        // After an outage every host looks lost, until it has had the time to connect again.
                        clear_away_at = began + self.context.config.get().lease / 2;
                        none.insert(self.connect().await?)
                    }
                };
                self.beat(&mut **heartbeat, membership, renewed).await?;
                if clear_away_at <= began {
                    clear_away_at = began + self.period();
                    heartbeat.remove_lost_hosts().await?;
                }
                Ok::<_, Error>(())
            };
            let error = match timeout(TIMEOUT, beat).await {
                Ok(Ok(())) => {
                    if self.context.store.set_outage(None) {
                        tracing::info!("the database is back");
                    }
                    sleep(MIN_HEARTBEAT_INTERVAL).await;
                    _ = timeout_at(began + self.period(), membership.heartbeat_requested.notified()).await;
                    continue;
                }
                // Only this connection may have broken, so reconnect before declaring an outage.
                Ok(Err(_)) if was_connected => None,
                Ok(Err(error)) if error.is_outage => Some(error),
                Ok(Err(error)) => Some(Error::database_unavailable(&error.message)),
                Err(_) => Some(Error::database_unavailable(&format!("no answer in {} s", TIMEOUT.as_secs()))),
            };
            connection = None;
            membership.send_all_again();
            if let Some(error) = error {
                if self.context.store.set_outage(Some(error.clone())) {
                    tracing::warn!("{}; mods serve on from what this host last knew", error.message);
                }
                sleep(RETRY).await;
            }
        }
    }

    async fn beat(
        &self,
        heartbeat: &mut (dyn Heartbeat + '_),
        membership: &Membership,
        renewed: &watch::Sender<Instant>,
    ) -> Result<()> {
        let began = Instant::now();
        let own_id = &membership.own.id;
        if heartbeat.beat(&membership.own).await? {
            membership.send_all_again();
        }
        let (reports, wanted): (Vec<_>, Vec<_>) = {
            let known = &mut *membership.known.lock();
            let unsent = known.unsent.drain().filter_map(|id| known.reports.get(&id).cloned());
            (unsent.collect(), known.wanted.iter().map(|(id, wish)| (id.to_string(), *wish)).collect())
        };
        if !reports.is_empty() {
            heartbeat.report(own_id, &reports).await?;
        }
        let to_hold =
            Vec::from_iter(wanted.iter().filter(|(_, wish)| wish.may_hold).map(|(id, _)| id.clone()));
        let held = HashSet::<String>::from_iter(heartbeat.hold(own_id, &to_hold).await?);
        let mut held_leases = if wanted.is_empty() { Vec::new() } else { heartbeat.held_leases().await? };
        held_leases.retain(|holding| holding.host_id != *own_id || held.contains(&holding.mod_id));
        if membership.note_hosts(heartbeat.hosts().await?) {
            self.handles.lock().keys().for_each(|id| self.runtime.change_bus.notify_status(id));
        }
        renewed.send_replace(began);
        membership.note_leases(held_leases).iter().for_each(|id| self.wake(id));
        Ok(())
    }

    async fn fence_when_late(&self, membership: &Membership, mut renewals: watch::Receiver<Instant>) {
        loop {
            // The mod is killed a fifth of a lease before another host could take the lease.
            let deadline = *renewals.borrow_and_update() + self.context.config.get().lease * 4 / 5;
            if timeout_at(deadline, renewals.changed()).await.is_err() {
                membership.fence().iter().for_each(|id| self.wake(id));
                _ = renewals.changed().await;
            }
        }
    }
}

impl Membership {
    fn send_all_again(&self) {
        let known = &mut *self.known.lock();
        known.unsent.extend(known.reports.keys().cloned());
    }

    /// Stores the list of hosts, and returns whether it has changed.
    fn note_hosts(&self, hosts: Vec<HostRow>) -> bool {
        let known = &mut *self.known.lock();
        if known.hosts == hosts {
            return false;
        }
        let other = |host: &HostRow| {
            let id = host.id.clone();
            let name = host.name.clone();
            let address = serde_json::from_str(&host.address).ok()?;
            let known = known.others.iter().find(|known| known.id == id).cloned();
            Some(known.unwrap_or_else(|| Arc::new(OtherHost::new(id, name, address, self.forwarded.clone()))))
        };
        known.others =
            hosts.iter().filter(|host| !host.is_lost && host.id != self.own.id).filter_map(other).collect();
        known.hosts = hosts;
        true
    }

    /// Stores who holds each wanted lease. Returns the mods whose holder, or whose holder's report, has changed.
    fn note_leases(&self, held_leases: Vec<HeldLease>) -> Vec<ModId> {
        let mut held_leases: HashMap<_, _> =
            held_leases.into_iter().map(|held| (held.mod_id.clone(), held)).collect();
        let known = &mut *self.known.lock();
        let mut changed = Vec::new();
        for (id, wish) in &known.wanted {
            let before = known.leases.remove(id);
            let now = held_leases.remove(id.as_str()).and_then(|holding| match &before {
                Some(Lease::Ours(_)) if holding.host_id == self.own.id => before.clone(),
                _ if holding.host_id == self.own.id => {
                    (holding.is_clear && wish.may_hold).then(|| Lease::Ours(CancellationToken::new()))
                }
                _ => {
                    let holder = known.others.iter().find(|other| other.id == holding.host_id)?;
                    Some(Lease::Theirs(Arc::clone(holder), holding.report))
                }
            });
            match (&before, &now) {
                (None, None) | (Some(Lease::Ours(_)), Some(Lease::Ours(_))) => {}
                (Some(Lease::Theirs(was, said)), Some(Lease::Theirs(is, says)))
                    if was.id == is.id && said == says => {}
                (before, _) => {
                    if let Some(Lease::Ours(fence)) = before {
                        fence.cancel();
                    }
                    changed.push(id.clone());
                }
            }
            known.leases.extend(now.map(|lease| (id.clone(), lease)));
        }
        changed
    }

    /// Gives up every fenced lease, which kills what runs under it. Returns their mods.
    fn fence(&self) -> Vec<ModId> {
        let Known { leases, wanted, .. } = &mut *self.known.lock();
        let ours = leases.extract_if(|id, lease| {
            let (Lease::Ours(fence), Some(LeaseWish { is_fenced: true, .. })) = (lease, wanted.get(id))
            else {
                return false;
            };
            fence.cancel();
            true
        });
        ours.map(|(id, _)| id).collect()
    }
}
