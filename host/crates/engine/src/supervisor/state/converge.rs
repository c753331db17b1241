//! Moves the mod's actual state towards the desired one. Running it twice does no more than running it once.

use std::sync::Arc;

use modhost_common::error::Result;

use super::{
    InstanceRecord, ModState, Pause, Serving,
    restart_policy::Ending,
    step::{Action, Facts, LogLevel, StopRequest},
};
use crate::{
    data::Stored,
    instance::{Crash, RegistrationSource},
    supervisor::plan::Plan,
};

impl ModState {
    pub(super) fn converge(&mut self) {
        // A plan that fails or succeeds at once changes what should run, and so needs another pass.
        while !self.awaits_answer && self.pass() {}
    }

    /// True if another pass is needed.
    fn pass(&mut self) -> bool {
        if self.is_due_to_read() {
            self.ask(Action::Read);
            return false;
        }
        if self.await_folders_host() {
            return false;
        }
        if let Some((digest, Err(error))) = self.desired.candidate.clone()
            && !self.awaits_trial_elsewhere()
        {
            self.drop_candidate(digest, error);
            return false;
        }
        if self.desired.restore_pending
            && !self.has_instances()
            && self.stalled.is_none()
            && !self.is_standby()
        {
            self.ask(Action::UndoMigration);
            return false;
        }
        self.choose();
        if self.judge_probation() {
            return false;
        }
        self.update_pause();
        self.stop_unwanted();
        self.start_missing()
    }

    /// Decides which plan serves, and which is on trial.
    pub(super) fn choose(&mut self) {
        let may_run = !self.is_closing && !self.facts.is_halted && !self.is_standby();
        let current = self.desired.current_plan().filter(|_| may_run).cloned();
        let candidate =
            self.desired.candidate_plan().filter(|_| may_run && !self.awaits_trial_elsewhere()).cloned();
        match (&mut self.serving, &current) {
            (_, None) => self.serving = None,
            // The key is the same, but the new plan has the latest values for the next instance.
            (Some(serving), Some(current)) if serving.plan.key == current.key => {
                serving.plan = Arc::clone(current)
            }
            _ => {}
        }
        self.rejected =
            self.rejected.take().filter(|(key, _)| current.as_ref().is_some_and(|plan| plan.key == *key));
        let Some(target) = candidate.clone().or(current) else { return self.trial = None };
        let is_settled = self.serving.as_ref().is_some_and(|serving| serving.plan.key == target.key)
            || self.rejected.as_ref().is_some_and(|(key, _)| *key == target.key);
        // No trial, since an agent must not keep a credential because its successor fails to start.
        if self.is_on_demand && !is_settled {
            let pause = (!self.facts.is_watched).then_some(Pause::Idle);
            return self.serving = Some(Serving { pause, is_awaited: false, ..Serving::new(target) });
        }
        let is_under_way = self.trial.take().is_some_and(|trial| trial.key == target.key);
        // Once another host has migrated the values, there is no way back to the release before.
        let needs_trial = self.serving.as_ref().is_some_and(|serving| {
            self.ready_count(&serving.plan) > 0 && !self.follows_migration(&target, &serving.plan)
        });
        // An instance must not keep a permission because its successor fails to start without it.
        let is_restriction = self.serving.as_ref().is_some_and(|serving| {
            serving.plan.key.digest == target.key.digest && serving.plan.spec.allows_more_than(&target.spec)
        });
        // Calls wait for the release before, and no longer go to the one that fails them.
        let is_return = self.serving_key().is_some_and(|key| {
            key.digest != target.key.digest && self.desired.taken_back.as_ref() == Some(&key.digest)
        });
        if candidate.is_some()
            || (!is_settled && !is_restriction && !is_return && (is_under_way || needs_trial))
        {
            self.trial = Some(target);
        } else if !is_settled {
            // Its tools stay listed while the calls wait.
            let registration_source = if is_return {
                let registered = target.stored_registrations(&self.config.limits());
                registered.map(|registered| RegistrationSource::Recalled(Arc::new(registered)))
            } else {
                self.serving.take().filter(|_| is_restriction).and_then(|serving| serving.registration_source)
            };
            self.serving = Some(Serving { registration_source, ..Serving::new(target) });
        }
    }

    /// Whether the plan on trial can start only once every other instance is gone.
    pub(super) fn trial_runs_alone(&self) -> bool {
        let is_exclusive = self.serving.as_ref().is_some_and(|serving| serving.plan.is_exclusive());
        self.trial.as_ref().is_some_and(|trial| is_exclusive || self.must_run_alone(trial))
    }

    fn must_run_alone(&self, plan: &Plan) -> bool {
        plan.is_exclusive()
            || self.desired.migrates_from(plan).is_some()
            || self.instances.iter().any(|instance| plan.differs_in_data(&instance.plan))
    }

    fn follows_migration(&self, plan: &Plan, before: &Plan) -> bool {
        plan.differs_in_data(before) && self.desired.migrates_from(plan).is_none()
    }

    fn update_pause(&mut self) {
        let Facts { now, has_waiting_call, is_watched, .. } = self.facts;
        let after_delay = (self.is_on_demand && !has_waiting_call && !is_watched).then_some(Pause::Idle);
        let idle_at = self.idle_at();
        let Some(serving) = &mut self.serving else { return };
        match serving.pause {
            Some(Pause::Idle) if has_waiting_call => serving.pause = None,
            Some(pause) if pause.until().is_some_and(|until| until <= now) => serving.pause = after_delay,
            None if idle_at.is_some_and(|idle_at| idle_at <= now) => {
                serving.pause = Some(Pause::Idle);
                self.save_registrations();
            }
            _ => {}
        }
    }

    fn stop_unwanted(&mut self) {
        let runs_alone = self.trial_runs_alone();
        let serving =
            self.serving.as_ref().filter(|serving| !runs_alone && serving.pause != Some(Pause::Idle));
        let wanted: Vec<_> = self.trial.iter().chain(serving.map(|serving| &serving.plan)).cloned().collect();
        let is_in_the_way = wanted.iter().any(|plan| self.must_run_alone(plan));
        let is_off = self.serving.is_none() && self.trial.is_none();
        // A host on standby hands over to another host's instance, as it would to one of its own.
        // So does one that is halted in a fleet, which is for a move.
        let is_moving = self.facts.is_halted && self.host_id.is_some();
        let is_standby =
            (self.is_standby() || is_moving) && self.desired.current.is_some() && !self.is_closing;
        let is_off = is_off && !is_standby;
        let is_in_the_way = is_in_the_way || is_standby;
        let (is_closing, is_fleet) = (self.is_closing, self.host_id.is_some());
        let is_pinned = self.desired.folder.mark().is_some();
        let may_move = |plan: &Plan| plan.runs_on_one_host() && !(plan.keeps_folder && is_pinned);
        self.request_stop(|instance| {
            let is_wanted = instance.stop_requested_at.is_none()
                && wanted.iter().any(|plan| plan.key == instance.plan.key);
            if is_wanted {
                None
            } else if is_closing && is_fleet && may_move(&instance.plan) {
                // The other hosts' calls wait for its lease.
                Some(StopRequest::HandOver)
            } else if is_closing {
                Some(StopRequest::Finish)
            } else if is_off {
                Some(StopRequest::Stop)
            } else if is_in_the_way || instance.plan.is_exclusive() {
                Some(StopRequest::HandOver)
            } else {
                Some(StopRequest::Drain)
            }
        });
    }

    /// True if another pass is needed.
    fn start_missing(&mut self) -> bool {
        if let Some(trial) = self.trial.clone()
            && self.fill(&trial)
        {
            return true;
        }
        let serving =
            self.serving.as_ref().filter(|serving| serving.pause.is_none() && !self.trial_runs_alone());
        match serving.map(|serving| Arc::clone(&serving.plan)) {
            Some(plan) => self.fill(&plan),
            None => false,
        }
    }

    /// Starts as many instances of the plan as may start now. True if another pass is needed.
    fn fill(&mut self, plan: &Arc<Plan>) -> bool {
        let is_blocked = |state: &Self| {
            let conflicts =
                |instance: &InstanceRecord| state.must_run_alone(plan) || instance.plan.is_exclusive();
            state.desired.restore_pending || state.is_standby() || state.instances.iter().any(conflicts)
        };
        if plan.instances() == 0 {
            let is_new =
                self.trial.is_some() || self.serving.as_ref().is_some_and(|serving| serving.is_awaited);
            let is_due =
                is_new && !is_blocked(self) && self.trial.as_ref().is_none_or(|trial| trial.key == plan.key);
            if is_due {
                self.accept(plan);
            }
            return is_due;
        }
        // The plan's instances may already run: this host alone failed an upgrade and kept the release that
        // is now rolled back to.
        if self.trial.as_ref().is_some_and(|trial| trial.key == plan.key)
            && self.ready_count(plan) >= plan.instances()
        {
            self.accept(plan);
            return true;
        }
        while self.active_instances_of(plan).count() < plan.instances() && !is_blocked(self) {
            match self.desired.migrates_from(plan) {
                Some(_) if self.stalled.is_some() || self.facts.agent_instances > 0 => break,
                Some(from) => {
                    self.migrate(plan, from);
                    return true;
                }
                None => self.start(plan, None),
            }
        }
        false
    }

    fn migrate(&mut self, plan: &Arc<Plan>, from: u32) {
        let to = plan.spec.policy.data_version;
        self.log(LogLevel::Info, &format!("copying its data, to go from dataVersion {from} to {to}"));
        self.actions.push(Action::Publish);
        self.ask(Action::BeginMigration { plan: Arc::clone(plan), from });
    }

    /// The store has been read again, since going down a version brings back values that the instance must start with.
    pub(super) fn migration_begun(&mut self, plan: &Arc<Plan>, from: u32, begun: Result<()>) {
        let to = plan.spec.policy.data_version;
        self.desired.restore_pending |= begun.is_ok();
        if self.is_standby() {
            return;
        }
        let fresh = [self.desired.candidate_plan(), self.desired.current_plan()].into_iter().flatten();
        let plan = Arc::clone(fresh.into_iter().find(|fresh| fresh.key == plan.key).unwrap_or(plan));
        match begun {
            Ok(()) => self.start(&plan, (from < to).then_some(from)),
            Err(error) => self.failed(
                &plan,
                &Crash { reason: error.to_string(), ..Crash::default() },
                Ending::default(),
            ),
        }
    }

    fn start(&mut self, plan: &Arc<Plan>, previous_data_version: Option<u32>) {
        if let Some(serving) =
            self.serving.as_mut().filter(|serving| serving.plan.key == plan.key && serving.owed_restarts > 0)
        {
            serving.owed_restarts -= 1;
            self.record.restarts += 1;
        }
        self.instances_started += 1;
        let number = self.instances_started;
        let plan = Arc::clone(plan);
        let stored = Stored { data_version: self.desired.data_version, resets: self.desired.resets };
        self.actions.push(Action::Start { number, plan: Arc::clone(&plan), previous_data_version, stored });
        self.instances.push(InstanceRecord {
            number,
            plan,
            pid: None,
            registration_source: None,
            is_stuck: false,
            stop_request: StopRequest::None,
            stop_requested_at: None,
        });
    }
}
