//! The supervision of one mod, as a pure step: a state, an event and the time go in, and actions come out.
//!
//! Nothing here reads a clock, the store or a process. The mod's task carries the actions out.

mod converge;
mod probation;
mod reports;
mod restart_policy;
mod standby;
mod status;
mod step;

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use modhost_common::{config::LiveConfig, error::Error};
use modhost_protocol::ModId;
use modhost_store::mods::Generation;
use tokio::time::Instant;

pub use self::step::{Action, Event, Facts, Holder, InstanceEvent, LogLevel, Reading, StopRequest};
use self::{probation::Conduct, restart_policy::History};
use super::{
    observed::{LastExit, LastStop},
    plan::{Desired, Plan, PlanKey},
};
use crate::instance::{CheckedRegistrations, RegistrationSource};

const RETRY_STORE_AFTER: Duration = Duration::from_secs(1);

pub struct ModState {
    id: ModId,
    config: LiveConfig,
    /// This host's id, in a fleet.
    host_id: Option<String>,
    /// It supervises one agent's instance, which runs only while the agent has a use for it.
    is_on_demand: bool,
    desired: Desired,
    /// The plan whose instances take calls.
    serving: Option<Serving>,
    /// A plan that must activate before it replaces the serving one.
    trial: Option<Arc<Plan>>,
    /// A restart that failed, and why. It is not tried again until something changes.
    rejected: Option<(PlanKey, String)>,
    /// That of the serving release.
    conduct: Option<Conduct>,
    instances: Vec<InstanceRecord>,
    instances_started: u64,
    record: Record,
    /// Why the store cannot be followed, and when to try again.
    stalled: Option<(Error, Instant)>,
    /// The mod has crashed during an outage, which may have been the cause.
    awaits_database: bool,
    is_closing: bool,
    /// The other host that has the mod's lease, and what the mod has registered there.
    holder: Option<Holder>,
    registered_elsewhere: Option<Arc<CheckedRegistrations>>,
    /// Since when no host has had the lease of a mod whose folder is elsewhere.
    unheld_since: Option<Instant>,
    /// The facts and the actions of the current step.
    facts: Facts,
    actions: Vec<Action>,
    /// An action of the current step has yet to be answered, so nothing more is decided.
    awaits_answer: bool,
}

/// One instance of the mod, from its start until it has ended.
struct InstanceRecord {
    number: u64,
    plan: Arc<Plan>,
    pid: Option<u32>,
    /// Set once it has activated.
    registration_source: Option<RegistrationSource>,
    is_stuck: bool,
    stop_request: StopRequest,
    /// When it was first asked to stop.
    stop_requested_at: Option<Instant>,
}

struct Serving {
    plan: Arc<Plan>,
    pause: Option<Pause>,
    history: History,
    /// A command waits for the outcome of the instances that are starting.
    is_awaited: bool,
    /// Crashed instances that have not been replaced yet. Starting a replacement counts as a restart.
    owed_restarts: u64,
    registration_source: Option<RegistrationSource>,
    ready_since: Option<(Instant, Timestamp)>,
    error: Option<String>,
}

/// Why no instance is being started.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Pause {
    Backoff { until: Instant },
    Failed { until: Option<Instant> },
    Exited,
    Idle,
}

/// What has happened since the host started, or the mod was installed.
#[derive(Default)]
struct Record {
    restarts: u64,
    last_exit: Option<LastExit>,
    last_stop: Option<LastStop>,
    stopped_at: Option<Instant>,
    failure: Option<(Generation, Error)>,
}

impl Serving {
    fn new(plan: Arc<Plan>) -> Self {
        Self {
            plan,
            pause: None,
            history: History::default(),
            is_awaited: true,
            owed_restarts: 0,
            registration_source: None,
            ready_since: None,
            error: None,
        }
    }
}

impl Pause {
    fn until(self) -> Option<Instant> {
        match self {
            Self::Backoff { until } => Some(until),
            Self::Failed { until } => until,
            Self::Exited | Self::Idle => None,
        }
    }
}

impl InstanceRecord {
    fn is_ready(&self) -> bool {
        self.registration_source.is_some()
    }

    /// Until when a command waits for it to be gone. A long call does not hold up the upgrade that replaced it.
    fn awaited_until(&self) -> Option<Instant> {
        let stop_requested_at = self.stop_requested_at.filter(|_| self.stop_request == StopRequest::Drain)?;
        Some(stop_requested_at + self.plan.spec.policy.timeouts.stop + Duration::from_millis(500))
    }
}

impl ModState {
    pub fn new(id: ModId, config: LiveConfig, host_id: Option<String>, facts: Facts) -> Self {
        Self {
            id,
            config,
            host_id,
            is_on_demand: false,
            desired: Desired::default(),
            serving: None,
            trial: None,
            rejected: None,
            conduct: None,
            instances: Vec::new(),
            instances_started: 0,
            record: Record::default(),
            stalled: None,
            awaits_database: false,
            is_closing: false,
            holder: None,
            registered_elsewhere: None,
            unheld_since: None,
            facts,
            actions: Vec::new(),
            awaits_answer: false,
        }
    }

    /// The state of one agent's instance. Leases are the concern of the mod's own state, so it knows of no fleet.
    pub fn on_demand(id: ModId, config: LiveConfig, facts: Facts) -> Self {
        Self { is_on_demand: true, ..Self::new(id, config, None, facts) }
    }

    /// Sets the initial state when the host starts. It restores the stored registrations, and leaves the mod
    /// idle if that is allowed.
    pub fn begin_with(&mut self, desired: Desired) {
        let current = desired.current_plan().filter(|plan| desired.migrates_from(plan).is_none());
        self.serving = current.and_then(|plan| {
            let registered = plan.stored_registrations(&self.config.limits())?;
            let may_idle = plan.spec.policy.timeouts.idle.is_some() && !plan.has_stale_registrations();
            Some(Serving {
                pause: may_idle.then_some(Pause::Idle),
                is_awaited: !may_idle,
                registration_source: Some(RegistrationSource::Recalled(Arc::new(registered))),
                ..Serving::new(Arc::clone(plan))
            })
        });
        self.desired = desired;
        self.recall_holders_registrations();
        self.choose();
    }

    pub fn step(&mut self, event: Event, facts: Facts) -> Vec<Action> {
        self.facts = facts;
        self.awaits_answer = false;
        match event {
            Event::Tick => {}
            Event::Closing => self.is_closing = true,
            Event::OutageEnded => self.forget_crashes(),
            Event::Instance(number, event) => self.take_report(number, event),
            Event::AgentCrashed(digest, crash, lost_calls) => {
                let plan = self.serving.as_ref().map(|serving| Arc::clone(&serving.plan));
                if let Some(plan) = plan.filter(|plan| plan.key.digest == digest) {
                    self.note_crash_of_release(&plan, &crash, &lost_calls);
                }
            }
            Event::Read(reading) => self.take_reading(*reading),
            Event::MigrationBegun { plan, from, outcome, afterwards } => {
                self.take_reading(*afterwards);
                self.migration_begun(&plan, from, outcome);
            }
            Event::MigrationUndone(Ok(())) => {
                self.log(
                    LogLevel::Warn,
                    "its data and values were put back as they were before the migration",
                );
                self.ask(Action::Read);
            }
            Event::ActivationRecorded { plan, data_version, outcome } => {
                self.activation_recorded(&plan, data_version, outcome)
            }
            Event::ProbationEnded { outcome, afterwards } => {
                self.take_reading(*afterwards);
                outcome.unwrap_or_else(|error| self.stall(error));
            }
            Event::CandidateDropped(Ok(())) => {}
            Event::MigrationUndone(Err(error)) | Event::CandidateDropped(Err(error)) => self.stall(error),
        }
        self.converge();
        if !self.awaits_answer {
            self.actions.push(Action::Publish);
        }
        std::mem::take(&mut self.actions)
    }

    pub fn serving_key(&self) -> Option<&PlanKey> {
        Some(&self.serving.as_ref()?.plan.key)
    }

    pub fn desired(&self) -> &Desired {
        &self.desired
    }

    /// Whether agents' instances must not run for now, though the mod is enabled.
    pub fn pauses_agents(&self) -> bool {
        self.facts.is_halted
            || self.is_standby()
            || self.desired.restore_pending
            || self.desired.plans().any(|plan| self.desired.migrates_from(plan).is_some())
    }

    /// Whether any instance of the mod is left, its agents' included.
    fn has_instances(&self) -> bool {
        !self.instances.is_empty() || self.facts.agent_instances > 0
    }

    pub fn is_closing(&self) -> bool {
        self.is_closing
    }

    /// The host is shutting down, and no instance is left.
    pub fn has_ended(&self) -> bool {
        self.is_closing && !self.has_instances()
    }

    /// Whether the store has failed, and it is time to read it again.
    pub fn is_due_to_read(&self) -> bool {
        self.stalled.as_ref().is_some_and(|(_, retry)| *retry <= self.facts.now)
    }

    /// Whether an [`Event::OutageEnded`] would change anything.
    pub fn awaits_database(&self) -> bool {
        self.awaits_database
    }

    fn take_reading(&mut self, Reading { desired, holder }: Reading) {
        self.holder = holder;
        match desired {
            Ok(desired) => {
                if desired.folder != self.desired.folder {
                    self.unheld_since = None;
                }
                self.desired = desired;
                self.stalled = None;
            }
            Err(error) => self.stall(error),
        }
        self.recall_holders_registrations();
        if !self.desired.is_installed {
            self.record = Record::default();
        }
    }

    /// Adds an action whose outcome comes back as an event.
    fn ask(&mut self, action: Action) {
        self.actions.push(action);
        self.awaits_answer = true;
    }

    fn log(&mut self, level: LogLevel, message: &str) {
        self.actions.push(Action::Log(level, message.into()));
    }

    /// Sends each instance the request that `request_for` returns for it, unless it already has one as strong.
    fn request_stop(&mut self, request_for: impl Fn(&InstanceRecord) -> Option<StopRequest>) {
        for instance in &mut self.instances {
            if let Some(request) = request_for(instance).filter(|request| *request > instance.stop_request) {
                instance.stop_request = request;
                instance.stop_requested_at.get_or_insert(self.facts.now);
                self.actions.push(Action::RequestStop { number: instance.number, request });
            }
        }
    }

    /// Notes that the store failed, and schedules a retry. Running instances are left alone meanwhile.
    fn stall(&mut self, error: Error) {
        if self.stalled.is_none() {
            self.log(LogLevel::Error, &error.message);
        }
        self.stalled = Some((error, self.facts.now + RETRY_STORE_AFTER));
    }

    /// Fails the commands that wait for the changes made so far.
    fn fail_waiters(&mut self, error: Error) {
        // The first failure is kept, so that a command reports the failed upgrade and not a later failure of
        // the old release.
        if self.record.failure.as_ref().is_none_or(|(failed, _)| *failed < self.desired.generation) {
            self.record.failure = Some((self.desired.generation, error));
        }
    }

    /// The plan's instances that have not been asked to stop.
    fn active_instances_of(&self, plan: &Plan) -> impl Iterator<Item = &InstanceRecord> {
        self.instances
            .iter()
            .filter(move |instance| instance.plan.key == plan.key && instance.stop_requested_at.is_none())
    }

    fn ready_count(&self, plan: &Plan) -> usize {
        self.active_instances_of(plan).filter(|instance| instance.is_ready()).count()
    }

    /// When the serving instances are stopped, unless a call comes first.
    fn idle_at(&self) -> Option<Instant> {
        let serving =
            self.serving.as_ref().filter(|serving| serving.pause.is_none() && !serving.is_awaited)?;
        let usual = serving.plan.spec.policy.timeouts.idle.filter(|_| !self.facts.is_watched);
        let idle = if self.facts.must_yield { Duration::ZERO } else { usual? };
        let (ready_since, _) =
            serving.ready_since.filter(|_| self.trial.is_none() && self.ready_count(&serving.plan) > 0)?;
        Some(ready_since.max(self.facts.last_call) + idle)
    }

    /// When the next [`Event::Tick`] is due.
    pub fn next_deadline(&self) -> Option<Instant> {
        let pause_ends = self.serving.as_ref().and_then(|serving| serving.pause?.until());
        let drains = self
            .instances
            .iter()
            .filter_map(InstanceRecord::awaited_until)
            .filter(|until| *until > self.facts.now);
        let retry = self.stalled.as_ref().map(|(_, retry)| *retry);
        let folder_lost_at = self.folder_lost_at().filter(|at| *at > self.facts.now);
        [pause_ends, retry, folder_lost_at, self.idle_at(), self.next_look_at_probation()]
            .into_iter()
            .flatten()
            .chain(drains)
            .min()
    }
}

#[cfg(test)]
mod tests;
