//! What follows when one of a mod's instances activates, crashes or stops.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use modhost_common::error::{Code, Error, Result};
use modhost_sandbox::process::Exit;

use super::{
    InstanceRecord, ModState, Pause, Serving,
    restart_policy::{self, Decision, Ending, History},
    step::{Action, InstanceEvent, LogLevel, StopRequest},
};
use crate::{
    dispatch::{CallerKey, Closure, LostCall, Verdict},
    instance::{Crash, RegistrationSource, Stop},
    supervisor::{
        observed::{CrashRecord, LastExit, LastStop},
        plan::Plan,
    },
};

/// The minimum delay after a failure in which no process exited. Such a failure is instant, so without a
/// delay the task would never yield.
const SHORTEST_PAUSE: Duration = Duration::from_millis(10);
const STUCK: &str = "it answered none of its calls before their deadlines";

impl ModState {
    pub(super) fn take_report(&mut self, number: u64, report: InstanceEvent) {
        let Some(index) = self.instances.iter().position(|instance| instance.number == number) else {
            return;
        };
        match report {
            InstanceEvent::Spawned { pid } => self.instances[index].pid = pid,
            InstanceEvent::Ready(registration_source) => {
                self.instances[index].registration_source = Some(registration_source);
                if self.instances[index].stop_requested_at.is_none() {
                    self.ready(index);
                }
            }
            InstanceEvent::Registered => self.save_registrations(),
            InstanceEvent::Stuck(blame) => self.replace_stuck(index, blame),
            InstanceEvent::Fenced => {
                let instance = self.instances.remove(index);
                let why = "was killed, because this host could not renew the mod's lease";
                self.log(LogLevel::Warn, &format!("{} {why}", name(&instance)));
            }
            InstanceEvent::Crashed(crash, lost_calls) => {
                let instance = self.instances.remove(index);
                self.crashed(&instance, &crash, lost_calls);
            }
            InstanceEvent::Stopped(stop) => {
                let instance = self.instances.remove(index);
                if let Some(stop) = stop {
                    self.stopped(&instance, stop);
                }
            }
        }
        if !self.has_instances() {
            self.actions.push(Action::CloseLog);
        }
    }

    fn ready(&mut self, index: usize) {
        let plan = Arc::clone(&self.instances[index].plan);
        self.log(LogLevel::Info, &format!("{} is ready", name(&self.instances[index])));
        // One instance migrates; the others start once it has.
        let needed = if self.is_on_trial(&plan) && self.desired.migrates_from(&plan).is_none() {
            plan.instances()
        } else {
            1
        };
        if self.ready_count(&plan) >= needed {
            self.accept(&plan);
        }
    }

    /// Lets a plan whose instances have activated take the calls. The activation is recorded in the store first.
    pub(super) fn accept(&mut self, plan: &Arc<Plan>) {
        // A release with no program does not change the data's version.
        let own_version = plan.spec.policy.data_version;
        let data_version = self.desired.data_version.filter(|_| plan.instances() == 0).unwrap_or(own_version);
        let is_recorded = !self.is_candidate(plan)
            && self.desired.data_version == Some(data_version)
            && self.desired.is_activated;
        if is_recorded {
            self.switch_to(plan);
        } else {
            self.ask(Action::RecordActivation { plan: Arc::clone(plan), data_version });
        }
    }

    pub(super) fn activation_recorded(&mut self, plan: &Arc<Plan>, data_version: u32, outcome: Result<bool>) {
        let failure = match outcome {
            Ok(true) => None,
            Ok(false) => Some("another change overtook it".into()),
            Err(error) => Some(error.message),
        };
        if let Some(reason) = failure {
            self.actions.push(Action::ReadLater);
            self.request_stop(|instance| (instance.plan.key == plan.key).then_some(StopRequest::Stop));
            return self.failed(plan, &Crash { reason, ..Crash::default() }, Ending::default());
        }
        if self.is_candidate(plan) {
            self.desired.current = self.desired.candidate.take().map(|(_, planned)| planned);
            self.desired.permissions = plan.spec.policy.permissions.clone();
            self.desired.extends = plan.spec.policy.extends.clone();
        }
        self.desired.data_version = Some(data_version);
        self.desired.restore_pending = false;
        self.desired.is_activated = true;
        self.switch_to(plan);
    }

    fn switch_to(&mut self, plan: &Plan) {
        if self.is_on_trial(plan) {
            self.serving = self.trial.take().map(Serving::new);
        }
        let registration_source =
            self.active_instances_of(plan).find_map(|instance| instance.registration_source.clone());
        let is_complete = self.ready_count(plan) >= plan.instances();
        let Some(serving) = &mut self.serving else { return };
        serving.registration_source =
            Some(registration_source.unwrap_or_else(|| RegistrationSource::Recalled(Arc::default())));
        serving.ready_since = Some((self.facts.now, self.facts.time));
        if is_complete {
            serving.is_awaited = false;
            serving.error = None;
        }
        self.actions.push(Action::RouteCalls);
        self.save_registrations();
    }

    /// Stores the serving plan's registrations, so that an idle mod's tools are known after a restart of the host.
    pub(super) fn save_registrations(&mut self) {
        let Some(Serving { registration_source: Some(registration_source), plan, .. }) = &self.serving else {
            return;
        };
        let registered = registration_source.get();
        // The mod may stop serving before the store is read again, as at a shutdown, and its hooks must stay
        // in force then.
        self.desired.recalled = Some(Arc::clone(&registered));
        self.actions.push(Action::SaveRegistrations(Arc::clone(plan), registered));
    }

    fn crashed(&mut self, instance: &InstanceRecord, crash: &Crash, lost_calls: Vec<LostCall>) {
        let verb = if instance.is_ready() { "crashed" } else { "failed to start" };
        self.log(LogLevel::Error, &format!("{} {verb}: {}", name(instance), crash.reason));
        let during_redelivery = lost_calls.iter().any(|call| call.delivery > 1);
        let is_callers_fault =
            crash.blame.culprit.as_ref().is_some_and(|culprit| *culprit != CallerKey::Operator);
        let ending = Ending {
            is_success: crash.is_success,
            calls_in_flight: lost_calls.len(),
            during_redelivery,
            is_callers_fault,
        };
        self.record.last_exit =
            Some(last_exit(crash.exit.unwrap_or_default(), Some(crash.reason.clone()), self.facts.time));
        self.record_crash(&instance.plan, instance.pid, crash, lost_calls);
        if instance.stop_requested_at.is_some() {
            self.record.last_stop = Some(LastStop { clean: false, problems: vec![crash.reason.clone()] });
        } else {
            self.failed(&instance.plan, crash, ending);
        }
    }

    /// It is drained and not killed, since a long call may yet be answered. It does not count towards `maxRestarts`,
    /// or a caller of a slow route could make the mod fail.
    fn replace_stuck(&mut self, index: usize, blame: Verdict) {
        let InstanceRecord { number, pid, stop_requested_at: None, .. } = self.instances[index] else {
            return;
        };
        let plan = Arc::clone(&self.instances[index].plan);
        let crash = Crash { reason: STUCK.into(), blame, ..Crash::default() };
        self.instances[index].is_stuck = true;
        self.log(LogLevel::Error, &format!("{} is replaced: {}", name(&self.instances[index]), crash.reason));
        self.record_crash(&plan, pid, &crash, Vec::new());
        self.request_stop(|instance| (instance.number == number).then_some(StopRequest::Drain));
        self.serving.iter_mut().for_each(|serving| serving.owed_restarts += 1);
    }

    fn record_crash(&mut self, plan: &Plan, pid: Option<u32>, crash: &Crash, lost_calls: Vec<LostCall>) {
        self.note_crash_of_release(plan, crash, &lost_calls);
        let Exit { code, signal } = crash.exit.unwrap_or_default();
        self.actions.push(Action::RecordCrash(Box::new(CrashRecord {
            time: self.facts.time,
            reason: crash.reason.clone(),
            code,
            signal,
            pid,
            host: None,
            agent: plan.spec.agent_key().map(ToString::to_string),
            version: plan.spec.release.manifest.version.clone(),
            release: plan.key.digest.clone(),
            on_trial: self.is_on_trial(plan),
            calls_in_flight: lost_calls,
            last_lines: crash.last_lines.clone(),
        })));
        if let Some(Closure { call, scope, until }) = &crash.blame.closure {
            let seconds = (*until - self.facts.now).as_secs_f64().round();
            let id = self.id.clone();
            let closed =
                format!("{call} keeps crashing it, and is closed to {} for {seconds} s", scope.describe());
            self.log(LogLevel::Warn, &format!("{closed}; `modhost restart {id}` opens it"));
        }
    }

    /// Ends a trial, or applies the restart policy.
    pub(super) fn failed(&mut self, plan: &Plan, crash: &Crash, ending: Ending) {
        let id = self.id.clone();
        let label = plan.spec.release.label();
        let error =
            Code::StartFailed.because(format!("`{id}` {label} failed to start: {}", crash.describe()));
        if self.is_on_trial(plan) {
            return self.reject(plan, error);
        }
        let Some(serving) = self.serving.as_mut().filter(|serving| serving.plan.key == plan.key) else {
            return;
        };
        self.awaits_database |= self.facts.is_outage;
        let now = self.facts.now;
        let history = std::mem::take(&mut serving.history);
        let (decision, history) =
            restart_policy::decide(&plan.spec.policy.restart, history, ending, now.into_std());
        serving.history = history;
        serving.error = (decision != Decision::Exited).then(|| crash.describe());
        serving.owed_restarts += 1;
        serving.pause = match decision {
            Decision::Restart { after } if crash.exit.is_none() => {
                Some(Pause::Backoff { until: now + after.max(SHORTEST_PAUSE) })
            }
            Decision::Restart { after } if after.is_zero() && self.is_on_demand && !self.facts.is_watched => {
                Some(Pause::Idle)
            }
            Decision::Restart { after } if after.is_zero() => serving.pause,
            Decision::Restart { after } => Some(Pause::Backoff { until: now + after }),
            Decision::Failed { retry_after } => {
                Some(Pause::Failed { until: retry_after.map(|after| now + after) })
            }
            Decision::Exited => Some(Pause::Exited),
        };
        if std::mem::take(&mut serving.is_awaited) {
            self.fail_waiters(
                error.fix(format!("it stays enabled, under its restart policy; see `modhost logs {id}`")),
            );
        }
        if let Decision::Failed { retry_after } = decision {
            let retry =
                retry_after.map_or(String::new(), |after| format!(" for {} minutes", after.as_secs() / 60));
            self.log(
                LogLevel::Error,
                &format!("the restart policy has given up{retry}; `modhost restart {id}` tries again"),
            );
        }
    }

    pub(super) fn forget_crashes(&mut self) {
        self.awaits_database = false;
        if let Some(serving) = &mut self.serving {
            serving.history = History::default();
            serving.pause.take_if(|pause| pause.until().is_some());
        }
    }

    fn reject(&mut self, plan: &Plan, error: Error) {
        let had_to_stop = self.trial_runs_alone();
        self.trial = None;
        let mut hint = "nothing was changed".to_owned();
        if let Some(serving) = &mut self.serving {
            serving.is_awaited = had_to_stop && serving.pause.is_none();
            hint = format!("{} stays in place", serving.plan.spec.release.label());
        }
        if self.is_candidate(plan) {
            return self.drop_candidate(plan.key.digest.clone(), error.fix(hint));
        }
        self.rejected = Some((plan.key.clone(), error.message.clone()));
        self.fail_waiters(error.fix("the mod serves on as it was started before"));
    }

    pub(super) fn drop_candidate(&mut self, digest: String, error: Error) {
        self.desired.candidate = None;
        self.fail_waiters(error);
        self.ask(Action::DropCandidate { digest });
    }

    fn stopped(&mut self, instance: &InstanceRecord, Stop { exit, problems }: Stop) {
        match problems.as_slice() {
            [] => self.log(LogLevel::Info, &format!("{} has stopped", name(instance))),
            problems => self
                .log(LogLevel::Warn, &format!("{} has stopped, but {}", name(instance), problems.join("; "))),
        }
        self.record.last_exit =
            Some(last_exit(exit, instance.is_stuck.then(|| STUCK.into()), self.facts.time));
        // When replicas stop together, a clean stop must not hide another replica's problems.
        let is_same_stop = self
            .record
            .stopped_at
            .is_some_and(|at| instance.stop_requested_at.is_some_and(|asked| asked <= at));
        let earlier = self.record.last_stop.take().filter(|_| is_same_stop).map(|stop| stop.problems);
        let problems = [earlier.unwrap_or_default(), problems].concat();
        self.record.last_stop = Some(LastStop { clean: problems.is_empty(), problems });
        self.record.stopped_at = Some(self.facts.now);
    }

    fn is_candidate(&self, plan: &Plan) -> bool {
        self.desired.candidate_plan().is_some_and(|candidate| candidate.key == plan.key)
    }

    fn is_on_trial(&self, plan: &Plan) -> bool {
        self.trial.as_ref().is_some_and(|trial| trial.key == plan.key)
    }
}

fn name(instance: &InstanceRecord) -> String {
    let label = instance.plan.spec.release.label();
    let name = instance.pid.map_or_else(|| label.into(), |pid| format!("{label} (pid {pid})"));
    instance.plan.spec.agent_key().map(|agent| format!("{name}, for the agent {agent},")).unwrap_or(name)
}

fn last_exit(Exit { code, signal }: Exit, reason: Option<String>, time: Timestamp) -> LastExit {
    LastExit { code, signal, reason, time }
}
