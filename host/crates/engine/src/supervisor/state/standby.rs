//! A mod in a fleet: when it needs its lease, and how it behaves on standby, while this host does not have the lease.

use std::{sync::Arc, time::Duration};

use modhost_common::error::Error;
use tokio::time::Instant;

use super::{InstanceRecord, ModState, step::Holder};
use crate::{
    data::claim,
    dispatch::Availability,
    supervisor::{fleet::LeaseWish, observed::State},
};

impl ModState {
    /// On standby, loads the registrations that the lease's holder has stored. Call it after each read of the store.
    pub(super) fn recall_holders_registrations(&mut self) {
        if self.is_standby() {
            let registered =
                self.desired.current_plan().and_then(|plan| plan.stored_registrations(&self.config.limits()));
            self.registered_elsewhere = registered.map(Arc::new);
        }
    }

    /// Whether it must never run on two hosts at once, so that a host which cannot renew the lease kills it.
    ///
    /// A kept folder does not need that. Only one host has a pinned one, and only one can pin an unwritten one.
    pub fn needs_fence(&self) -> bool {
        let desired = &self.desired;
        self.host_id.is_some()
            && (desired.restore_pending
                || self
                    .desired
                    .plans()
                    .any(|plan| plan.is_singleton() || desired.migrates_from(plan).is_some()))
    }

    /// Whether at most one host may run the mod for now.
    pub(super) fn needs_lease(&self) -> bool {
        self.needs_fence() || (!self.is_on_demand && self.desired.keeps_folder())
    }

    fn lacks_folder(&self) -> bool {
        self.desired.is_folder_elsewhere && self.desired.keeps_folder()
    }

    pub fn is_standby(&self) -> bool {
        self.needs_lease() && (!self.facts.has_lease || self.lacks_folder())
    }

    /// How much longer than usual a call is held on standby: long enough for a dead host's lease to expire.
    pub(super) fn standby_hold(&self) -> Duration {
        if self.is_standby() { self.config.get().lease } else { Duration::ZERO }
    }

    /// Notes since when no host has run a mod whose folder is elsewhere, and fails commands once that is too long.
    /// Returns whether it has asked for something.
    pub(super) fn await_folders_host(&mut self) -> bool {
        let is_unheld = self.lacks_folder() && self.holder.is_none();
        self.unheld_since = is_unheld.then(|| self.unheld_since.unwrap_or(self.facts.now));
        let Some(error) = self.lost_folder() else { return false };
        if let Some((digest, _)) = self.desired.candidate.clone() {
            self.drop_candidate(digest, error);
            return true;
        }
        self.fail_waiters(error);
        false
    }

    /// When the folder's host will have been away for longer than a call waits.
    pub(super) fn folder_lost_at(&self) -> Option<Instant> {
        Some(
            self.unheld_since? + self.desired.plans().next()?.spec.policy.timeouts.hold + self.standby_hold(),
        )
    }

    pub(super) fn lost_folder(&self) -> Option<Error> {
        let is_lost = self.folder_lost_at().is_some_and(|lost_at| lost_at <= self.facts.now);
        self.desired.folder.host().filter(|_| is_lost).map(|host| claim::away(&self.id, host))
    }

    /// Whether there is a candidate, and another host is to try it.
    pub(super) fn awaits_trial_elsewhere(&self) -> bool {
        if self.host_id.is_none() || self.desired.candidate.is_none() {
            return false;
        }
        if self.needs_lease() { self.is_standby() } else { self.desired.trial_host != self.host_id }
    }

    /// Where calls go while this host is on standby.
    pub(super) fn standby_availability(&self) -> Availability {
        let forwards = self.desired.keeps_agents_folders
            || self.desired.current_plan().is_some_and(|plan| plan.runs_on_one_host());
        // Any other mod's data is on this host, so its calls wait for the migration to end.
        let holder = self.holder.as_ref().filter(|_| forwards);
        holder.map_or(Availability::Starting, |holder| Availability::Elsewhere(Arc::clone(&holder.host)))
    }

    pub(super) fn standby_state(&self) -> State {
        if self.lost_folder().is_some() {
            return State::Failed;
        }
        self.holder
            .as_ref()
            .filter(|holder| !holder.report.is_standby)
            .map_or(State::Starting, |holder| holder.report.state)
    }

    pub(super) fn standby_error(&self) -> Option<String> {
        if let Some(error) = self.lost_folder() {
            return Some(error.to_string());
        }
        let holder = self.holder.as_ref().filter(|_| self.is_standby())?;
        Some(format!("on the host {}: {}", holder.host.name, holder.report.error.as_ref()?))
    }

    pub(super) fn is_settled_elsewhere(&self) -> bool {
        let has_settled = |holder: &Holder| holder.report.settled >= self.desired.generation;
        !self.awaits_trial_elsewhere()
            && (!self.is_standby()
                || self.holder.as_ref().is_some_and(has_settled)
                || self.lost_folder().is_some())
    }

    /// The lease is no longer wanted, so what is known of its holder would go stale.
    pub fn forget_holder(&mut self) {
        self.holder = None;
    }

    /// Whether another host may start the mod as far as this one is concerned.
    pub fn has_handed_over(&self) -> bool {
        (self.is_standby() || self.is_closing) && !self.has_instances()
    }

    /// `is_taken` says that this host has taken the lease, even if it has lost it since.
    pub fn lease_wish(&self, is_taken: bool) -> Option<LeaseWish> {
        let runs_under_it =
            |instance: &InstanceRecord| instance.plan.runs_on_one_host() || self.desired.restore_pending;
        let is_in_use =
            is_taken && (self.instances.iter().any(runs_under_it) || self.facts.agent_instances > 0);
        (is_in_use || (self.needs_lease() && !self.is_closing)).then(|| LeaseWish {
            may_hold: is_in_use || !self.lacks_folder(),
            is_fenced: self.needs_fence()
                || self.instances.iter().any(|instance| instance.plan.is_singleton()),
        })
    }
}
