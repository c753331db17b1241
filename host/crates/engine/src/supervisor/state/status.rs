//! What the dispatcher and operators are shown of a mod's state.

use std::sync::Arc;

use modhost_common::error::{Code, Error};
use modhost_protocol::{
    manifest::{Policy, Timeouts},
    services::wire::HOOKS,
};
use tokio::time::Instant;

use super::{InstanceRecord, ModState, Pause, Serving};
use crate::{
    dispatch::{Availability, View},
    instance::RegistrationSource,
    supervisor::observed::{Observed, State},
};

impl ModState {
    /// The numbers of the instances that take calls.
    pub fn serving_instances(&self) -> impl Iterator<Item = u64> {
        let instances = self.serving.iter().flat_map(|serving| self.active_instances_of(&serving.plan));
        instances.filter(|instance| instance.is_ready()).map(|instance| instance.number)
    }

    pub fn is_enabled(&self) -> bool {
        self.desired.current.is_some()
    }

    /// What the dispatcher needs to route calls. The task adds the gates of the
    /// [serving instances](Self::serving_instances).
    pub fn view(&self) -> View {
        let plan = self.serving.as_ref().map(|serving| &serving.plan).or(self.trial.as_ref());
        let is_waiting = self.is_standby() || self.facts.is_halted;
        let plan = plan.or(self.desired.current_plan().filter(|_| is_waiting));
        let default = Policy::default();
        let policy = plan.map_or(&default, |plan| &plan.spec.policy);
        let hold = policy.timeouts.hold + self.standby_hold();
        let standing = self
            .last_registration_source()
            .or(self.desired.recalled.clone().map(RegistrationSource::Recalled))
            .filter(|_| self.desired.current.is_some());
        let permits_hooks = |policy: &Policy| policy.permissions.services.iter().any(|name| name == HOOKS);
        // The serving plan and its hooks stay in place if the mod does not start without the permission.
        let has_lost_hooks = self.trial.is_none()
            && self.desired.current_plan().is_some_and(|current| !permits_hooks(&current.spec.policy));
        let has_hooks = standing
            .as_ref()
            .is_some_and(|registration_source| !registration_source.get().registrations.hooks.is_empty());
        let may_hook = (permits_hooks(policy) || has_hooks) && !has_lost_hooks;
        // With no plan, a caller of a public route is still to be told that the mod is unavailable.
        let permissions = plan.map_or(&self.desired.permissions, |_| &policy.permissions);
        let is_down = matches!(self.state(), State::Failed | State::Exited);
        View {
            gates: Vec::new(),
            availability: self.availability(),
            timeouts: Timeouts { hold, ..policy.timeouts },
            has_public_routes: permissions.public_routes,
            has_site: permissions.site,
            // This is not read from the serving plan, which stays in place if the restart that revokes the
            // permission fails.
            has_ungranted_tools: self.desired.permissions.ungranted_tools,
            release: plan.map(|plan| Arc::clone(&plan.spec.release)),
            registration_source: self.last_registration_source().filter(|_| !is_down),
            standing,
            services: policy.permissions.services.clone(),
            is_leaving: self.is_closing,
            may_hook,
            extends: plan
                .filter(|_| self.is_enabled())
                .map_or(&self.desired.extends, |_| &policy.extends)
                .clone(),
            is_per_agent: self.desired.is_per_agent,
            has_own_secrets: plan
                .and_then(|plan| plan.spec.agent.as_ref())
                .is_some_and(|agent| agent.has_own_secrets),
        }
    }

    /// What its latest instance registered, here or on another host, even if that instance is gone.
    fn last_registration_source(&self) -> Option<RegistrationSource> {
        if self.is_standby() {
            return self.registered_elsewhere.clone().map(RegistrationSource::Recalled);
        }
        self.serving.as_ref()?.registration_source.clone()
    }

    fn availability(&self) -> Availability {
        let id = &self.id;
        // Unauthenticated callers may see this error, so the details are only in the mod's status.
        let unavailable = |why: &str, until: Option<Instant>| {
            let error = Code::ModUnavailable.because(format!("`{id}` is unavailable: {why}"));
            let retry_at = until.map(Instant::into_std);
            Availability::Unavailable(Error { retry_at, ..error.fix(format!("see `modhost show {id}`")) })
        };
        match (&self.desired.current, &self.serving) {
            (None, _) => Availability::Closed,
            _ if self.is_closing => unavailable("the host is shutting down", None),
            _ if self.lost_folder().is_some() => unavailable("no host that is up has its data", None),
            _ if self.is_standby() => self.standby_availability(),
            (_, Some(Serving { plan, pause, registration_source: Some(registration_source), .. }))
                if (plan.instances() == 0 || *pause == Some(Pause::Idle)) && !self.trial_runs_alone() =>
            {
                // An agent's tools may have changed while its instance was stopped.
                Availability::OnDemand((!self.is_on_demand).then(|| registration_source.get()))
            }
            (_, Some(Serving { pause: Some(Pause::Idle), .. })) if self.is_on_demand => {
                Availability::OnDemand(None)
            }
            _ if self.trial.is_some() => Availability::Starting,
            // Only the agent itself can be the caller.
            (Some(Err(error)), _) if self.is_on_demand && error.code == Code::NeedsConfig => {
                Availability::Unavailable(Error { code: Code::ModUnavailable, ..error.clone() })
            }
            (Some(Err(_)), _) => unavailable("it cannot start as it is configured", None),
            // A replica that is still starting will take the call.
            (_, Some(serving))
                if self.active_instances_of(&serving.plan).any(|instance| !instance.is_ready()) =>
            {
                Availability::Starting
            }
            (_, Some(Serving { pause: Some(Pause::Failed { until }), .. })) => {
                unavailable("it has failed", *until)
            }
            (_, Some(Serving { pause: Some(Pause::Backoff { until }), .. })) => {
                Availability::Restarting(*until)
            }
            (_, Some(Serving { pause: Some(Pause::Exited), .. })) => unavailable("it has exited", None),
            _ => Availability::Starting,
        }
    }

    pub fn state(&self) -> State {
        let once_stopped = |state| {
            // Agents' instances serve on while the mod's own is idle or lacks a value.
            let is_off = matches!(state, State::Disabled | State::Stopped);
            let is_stopping = if is_off { self.has_instances() } else { !self.instances.is_empty() };
            if is_stopping { State::Stopping } else { state }
        };
        match (&self.desired.current, &self.serving) {
            (Some(_), _) if self.is_standby() && !self.is_closing => self.standby_state(),
            (_, Some(Serving { plan, .. })) if plan.instances() == 0 || self.ready_count(plan) > 0 => {
                State::Running
            }
            _ if self.trial.is_some() => State::Starting,
            (_, Some(serving)) => match serving.pause {
                None => State::Starting,
                Some(Pause::Idle) => once_stopped(State::Idle),
                Some(_) if self.active_instances_of(&serving.plan).next().is_some() => State::Starting,
                Some(Pause::Backoff { .. }) => State::Backoff,
                Some(Pause::Failed { .. }) => State::Failed,
                Some(Pause::Exited) => State::Exited,
            },
            (None, _) => once_stopped(State::Disabled),
            (Some(Ok(_)), _) => once_stopped(State::Stopped),
            (Some(Err(error)), _) if error.code == Code::NeedsConfig => once_stopped(State::NeedsConfig),
            (Some(Err(_)), _) => once_stopped(State::Invalid),
        }
    }

    /// Whether every change that has been read has taken effect, or has failed to.
    pub fn is_settled(&self) -> bool {
        let is_awaited = |instance: &InstanceRecord| {
            instance.stop_requested_at.is_some()
                && instance.awaited_until().is_none_or(|until| until > self.facts.now)
        };
        self.trial.is_none()
            && self.is_settled_elsewhere()
            && !self.desired.restore_pending
            && !self.serving.as_ref().is_some_and(|serving| serving.is_awaited)
            && !self.instances.iter().any(is_awaited)
    }

    /// The mod's status. The task adds the wardens and the instances.
    pub fn observed(&self) -> Observed {
        let state = self.state();
        let serving = self.serving.as_ref();

        let blocked = self.desired.current.as_ref().and_then(|current| current.as_ref().err());
        let error = blocked.or(self.stalled.as_ref().map(|(error, _)| error)).map(ToString::to_string);
        let error = error.or_else(|| serving?.error.clone()).or_else(|| Some(self.rejected.clone()?.1));
        let error = error.or_else(|| self.standby_error());
        Observed {
            state,
            version: serving.and_then(|serving| serving.plan.spec.release.manifest.version.clone()),
            pids: self.instances.iter().filter_map(|instance| instance.pid).collect(),
            wardens: Vec::new(),
            restarts: self.record.restarts,
            is_held_back: serving.and_then(|serving| serving.pause).is_some_and(|pause| pause != Pause::Idle),
            // No other host reports on a mod whose folder is lost.
            is_standby: self.is_standby() && self.lost_folder().is_none(),
            error,
            started_at: serving
                .filter(|_| state == State::Running)
                .and_then(|serving| Some(serving.ready_since?.1)),
            last_exit: self.record.last_exit.clone(),
            last_stop: self.record.last_stop.clone(),
            releases_in_use: self.instances.iter().map(|instance| instance.plan.key.digest.clone()).collect(),
            is_installed: self.desired.is_installed,
            registration_source: self.last_registration_source(),
            instances: Vec::new(),
            agents: Vec::new(),
            settled: self.desired.generation,
            failure: self.record.failure.clone(),
            stalled: self.stalled.as_ref().map(|(error, _)| error.clone()),
        }
    }
}
