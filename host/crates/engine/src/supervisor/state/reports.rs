//! What follows when one of a mod's instances activates, crashes or stops.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use modhost_common::error::{Code, Error, Result};
use modhost_sandbox::process::Exit;

use super::{
    Member, ModState, Pause, Serving, restart_policy,
    restart_policy::{Decision, Ending, History},
    step::{Action, InstanceEvent, Order},
};
use crate::{
    dispatch::LostCall,
    instance::{Crash, RegistrationSource, Stop},
    supervisor::{
        observed::{CrashRecord, LastExit, LastStop},
        plan::Plan,
    },
};

/// For a failure that takes no time, which with no delay set would otherwise never yield.
const SHORTEST_PAUSE: Duration = Duration::from_millis(10);

impl ModState {
    pub(super) fn take_report(&mut self, number: u64, report: InstanceEvent) {
        let Some(index) = self.members.iter().position(|member| member.number == number) else { return };
        match report {
            InstanceEvent::Spawned { pid } => self.members[index].pid = pid,
            InstanceEvent::Ready(registration_source) => {
                self.members[index].registration_source = Some(registration_source);
                if self.members[index].dismissed.is_none() {
                    self.ready(index);
                }
            }
            InstanceEvent::Registered => self.save_registrations(),
            InstanceEvent::Fenced => {
                let member = self.members.remove(index);
                let why = "was killed, because this host could not renew the mod's lease";
                self.say("warn", &format!("{} {why}", name(&member)));
            }
            InstanceEvent::Crashed(crash, lost_calls) => {
                let member = self.members.remove(index);
                self.crashed(&member, &crash, lost_calls);
            }
            InstanceEvent::Stopped(stop) => {
                let member = self.members.remove(index);
                stop.into_iter().for_each(|stop| self.stopped(&member, stop));
            }
        }
        if self.members.is_empty() {
            self.actions.push(Action::CloseLog);
        }
    }

    fn ready(&mut self, index: usize) {
        let plan = Arc::clone(&self.members[index].plan);
        self.say("info", &format!("{} is ready", name(&self.members[index])));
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

    /// Lets a plan whose instances have activated take the calls. The store learns of it first.
    pub(super) fn accept(&mut self, plan: &Arc<Plan>) {
        // A release with no program has no say in the data.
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
            self.dismiss(|member| (member.plan.key == plan.key).then_some(Order::Stop));
            return self.failed(plan, &Crash { reason, ..Crash::default() }, Ending::default());
        }
        if self.is_candidate(plan) {
            self.desired.current = self.desired.candidate.take().map(|(_, planned)| planned);
            self.desired.permissions = plan.spec.policy.permissions.clone();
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
        let registration_source = self.members_of(plan).find_map(|member| member.registration_source.clone());
        let is_complete = self.ready_count(plan) >= plan.instances();
        let Some(serving) = &mut self.serving else { return };
        serving.registration_source =
            Some(registration_source.unwrap_or_else(|| RegistrationSource::Recalled(Arc::default())));
        serving.ready_since = Some((self.facts.now, self.facts.time));
        if is_complete {
            (serving.is_awaited, serving.error) = (false, None);
        }
        self.actions.push(Action::RouteCalls);
        self.save_registrations();
    }

    /// So that an idle mod's tools are known after a restart of the host.
    pub(super) fn save_registrations(&mut self) {
        let Some(Serving { registration_source: Some(registration_source), plan, .. }) = &self.serving else {
            return;
        };
        let registered = registration_source.get();
        // The store is not read again before the mod stops serving, as at a shutdown, and its hooks must outlast that.
        self.desired.recalled = Some(Arc::clone(&registered));
        self.actions.push(Action::SaveRegistrations(Arc::clone(plan), registered));
    }

    fn crashed(&mut self, member: &Member, crash: &Crash, lost_calls: Vec<LostCall>) {
        let verb = if member.is_ready() { "crashed" } else { "failed to start" };
        self.say("error", &format!("{} {verb}: {}", name(member), crash.reason));
        let during_redelivery = lost_calls.iter().any(|call| call.delivery > 1);
        let ending =
            Ending { is_success: crash.is_success, calls_in_flight: lost_calls.len(), during_redelivery };
        let exit = crash.exit.unwrap_or_default();
        self.record.last_exit = Some(last_exit(exit, Some(crash.reason.clone()), self.facts.time));
        self.actions.push(Action::RecordCrash(Box::new(CrashRecord {
            time: self.facts.time,
            reason: crash.reason.clone(),
            code: exit.code,
            signal: exit.signal,
            pid: member.pid,
            host: None,
            version: member.plan.spec.release.manifest.version.clone(),
            release: member.plan.key.digest.clone(),
            calls_in_flight: lost_calls,
            last_lines: crash.last_lines.clone(),
        })));
        match member.dismissed {
            Some(_) => {
                self.record.last_stop = Some(LastStop { clean: false, problems: vec![crash.reason.clone()] })
            }
            None => self.failed(&member.plan, crash, ending),
        }
    }

    /// Ends a trial, or applies the restart policy.
    pub(super) fn failed(&mut self, plan: &Plan, crash: &Crash, ending: Ending) {
        let (id, label) = (self.id.clone(), plan.spec.release.label());
        let error = Code::StartFailed.because(format!("`{id}` {label} failed to start: {}", crash.account()));
        if self.is_on_trial(plan) {
            return self.reject(plan, error);
        }
        let Some(serving) = self.serving.as_mut().filter(|serving| serving.plan.key == plan.key) else {
            return;
        };
        self.awaits_database |= self.facts.is_outage;
        let (now, history) = (self.facts.now, std::mem::take(&mut serving.history));
        let decision;
        (decision, serving.history) =
            restart_policy::decide(&plan.spec.policy.restart, history, ending, now.into_std());
        serving.error = (decision != Decision::Exited).then(|| crash.account());
        serving.owed_restarts += 1;
        serving.pause = match decision {
            Decision::Restart { after } if crash.exit.is_none() => {
                Some(Pause::Backoff { until: now + after.max(SHORTEST_PAUSE) })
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
            self.say(
                "error",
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

    fn stopped(&mut self, member: &Member, Stop { exit, problems }: Stop) {
        match problems.as_slice() {
            [] => self.say("info", &format!("{} has stopped", name(member))),
            problems => {
                self.say("warn", &format!("{} has stopped, but {}", name(member), problems.join("; ")))
            }
        }
        self.record.last_exit = Some(last_exit(exit, None, self.facts.time));
        // Of replicas that stop together, one that was clean must not hide one that was not.
        let is_same_stop =
            self.record.stopped_at.is_some_and(|at| member.dismissed.is_some_and(|told| told <= at));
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

fn name(member: &Member) -> String {
    let label = member.plan.spec.release.label();
    member.pid.map_or_else(|| label.into(), |pid| format!("{label} (pid {pid})"))
}

fn last_exit(Exit { code, signal }: Exit, reason: Option<String>, time: Timestamp) -> LastExit {
    LastExit { code, signal, reason, time }
}
