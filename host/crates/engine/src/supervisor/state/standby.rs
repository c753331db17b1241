//! A mod in a fleet: when it needs its lease, and how it behaves on standby, while this host does not have the lease.

use std::sync::Arc;

use super::{InstanceRecord, ModState, step::Holder};
use crate::{dispatch::Availability, supervisor::observed::State};

impl ModState {
    /// On standby, loads the registrations that the lease's holder has stored. Call it after each read of the store.
    pub(super) fn recall_holders_registrations(&mut self) {
        if self.is_standby() {
            let registered =
                self.desired.current_plan().and_then(|plan| plan.stored_registrations(&self.config.limits));
            self.registered_elsewhere = registered.map(Arc::new);
        }
    }

    /// Whether at most one host may run the mod for now.
    pub(super) fn needs_lease(&self) -> bool {
        let desired = &self.desired;
        let mut plans = desired.current_plan().into_iter().chain(desired.candidate_plan());
        self.host_id.is_some()
            && (desired.restore_pending
                || plans.any(|plan| plan.is_singleton() || desired.migrates_from(plan).is_some()))
    }

    pub(super) fn is_standby(&self) -> bool {
        self.needs_lease() && !self.facts.has_lease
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
        let is_singleton = self.desired.current_plan().is_some_and(|plan| plan.is_singleton());
        // Any other mod's data is on this host, so its calls wait for the migration to end.
        let holder = self.holder.as_ref().filter(|_| is_singleton);
        holder.map_or(Availability::Starting, |holder| Availability::Elsewhere(Arc::clone(&holder.host)))
    }

    pub(super) fn standby_state(&self) -> State {
        self.holder
            .as_ref()
            .filter(|holder| !holder.report.is_standby)
            .map_or(State::Starting, |holder| holder.report.state)
    }

    pub(super) fn standby_error(&self) -> Option<String> {
        let holder = self.holder.as_ref().filter(|_| self.is_standby())?;
        Some(format!("on the host {}: {}", holder.host.name, holder.report.error.as_ref()?))
    }

    pub(super) fn is_settled_elsewhere(&self) -> bool {
        let has_settled = |holder: &Holder| holder.report.settled >= self.desired.generation;
        !self.awaits_trial_elsewhere()
            && (!self.is_standby() || self.holder.as_ref().is_some_and(has_settled))
    }

    /// The lease is no longer wanted, so what is known of its holder would go stale.
    pub fn forget_holder(&mut self) {
        self.holder = None;
    }

    /// Whether another host may start the mod as far as this one is concerned.
    pub fn has_handed_over(&self) -> bool {
        (self.is_standby() || self.is_closing) && self.instances.is_empty()
    }

    /// `is_taken` says that this host has taken the lease, even if it has lost it since.
    pub fn wants_lease(&self, is_taken: bool) -> bool {
        let runs_under_it =
            |instance: &InstanceRecord| instance.plan.is_singleton() || self.desired.restore_pending;
        (self.needs_lease() && !self.is_closing) || (is_taken && self.instances.iter().any(runs_under_it))
    }
}
