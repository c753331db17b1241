//! One mod's task: it turns what happens into events for the mod's state, and carries out the actions that come back.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::{Arc, atomic::Ordering::SeqCst},
};

use jiff::Timestamp;
use modhost_common::error::Result;
use modhost_sandbox::logs::{ECHO, ModLog};
use modhost_store::{Store, coordination::ReportRow, mods::FolderHome};
use tokio::{
    sync::{mpsc, watch},
    time::Instant,
};
use tokio_util::sync::CancellationToken;

use super::{
    Handle, Supervisor,
    fleet::{Lease, Report},
    instance_task::{InstanceTask, Process, Report as InstanceReport},
    notices,
    observed::Observed,
    plan::{Desired, Plan, PlanKey},
    state::{Action, Event, Facts, Holder, InstanceEvent, LogLevel, ModState, Reading, StopRequest},
};
use crate::{
    context::HostContext,
    data,
    data::claim::has_entries,
    dispatch::{InstanceGate, ModDispatcher, View},
    instance::{CheckedRegistrations, RegistrationSource},
};

pub(super) struct ModTask {
    state: ModState,
    supervisor: Arc<Supervisor>,
    handle: Arc<Handle>,
    mod_dispatcher: Arc<ModDispatcher>,
    log: Arc<ModLog>,
    /// Keyed by instance number.
    instances: BTreeMap<u64, InstanceHandle>,
    reports: mpsc::UnboundedSender<(u64, InstanceReport)>,
    inbox: mpsc::UnboundedReceiver<(u64, InstanceReport)>,
    /// Set while this host has the mod's lease. It fires if the lease is lost.
    fence: Option<CancellationToken>,
    /// The plan whose registrations this task last stored, with their JSON, or with `None` if the write failed.
    saved: Option<(PlanKey, Option<String>)>,
    /// The plan that calls last went to.
    routed_to: Option<PlanKey>,
}

struct InstanceHandle {
    stop_request: watch::Sender<StopRequest>,
    process: Option<Process>,
    gate: Option<Arc<InstanceGate>>,
}

impl ModTask {
    pub fn new(supervisor: Arc<Supervisor>, handle: Arc<Handle>, mod_dispatcher: Arc<ModDispatcher>) -> Self {
        let HostContext { config, store, logs, .. } = &supervisor.context;
        let host_id = store.coordination().host_id().map(Into::into);
        let (reports, inbox) = mpsc::unbounded_channel();
        Self {
            state: ModState::new(
                mod_dispatcher.id.clone(),
                config.clone(),
                host_id,
                facts(&mod_dispatcher, &handle, store, None),
            ),
            log: logs.of(&mod_dispatcher.id),
            supervisor,
            handle,
            mod_dispatcher,
            instances: BTreeMap::new(),
            reports,
            inbox,
            fence: None,
            saved: None,
            routed_to: None,
        }
    }

    /// Sets the initial state when the host starts, so that even the first call is held until the mod is ready.
    pub fn begin_with(&mut self, desired: Desired) {
        self.state.begin_with(desired);
        self.publish();
    }

    pub async fn run(mut self) {
        let mut event = Event::Tick;
        loop {
            // Boxed, so that the task holds no memory for this future while it waits.
            Box::pin(self.handle_event(event)).await;
            if self.state.has_ended() {
                return;
            }
            let HostContext { store, background, .. } = &self.supervisor.context;
            event = tokio::select! {
                biased;
                () = background.closing.cancelled(), if !self.state.is_closing() => Event::Closing,
                Some((number, report)) = self.inbox.recv() => self.take_report(number, report),
                () = self.handle.store_changed.notified() => Event::Read(Box::pin(self.read()).await),
                () = store.wait_until_available(), if self.state.awaits_database() => Event::OutageEnded,
                () = self.mod_dispatcher.wanted() => Event::Tick,
                () = sleep_until(self.state.next_deadline()) => Event::Tick,
            };
        }
    }

    async fn handle_event(&mut self, event: Event) {
        let mut events = VecDeque::from([event]);
        while let Some(event) = events.pop_front() {
            let facts = facts(
                &self.mod_dispatcher,
                &self.handle,
                &self.supervisor.context.store,
                self.fence.as_ref(),
            );
            for action in self.state.step(event, facts) {
                events.extend(self.carry_out(action).await);
            }
        }
        if self.state.serving_instances().next().is_none() {
            // Another host may run the mod meanwhile, and store registrations of its own.
            self.saved = None;
        }
    }

    async fn carry_out(&mut self, action: Action) -> Option<Event> {
        let context = &self.supervisor.context;
        let id = &self.mod_dispatcher.id;
        match action {
            Action::Start { number, plan, previous_data_version, stored } => {
                let task = InstanceTask {
                    supervisor: Arc::clone(&self.supervisor),
                    mod_dispatcher: Arc::clone(&self.mod_dispatcher),
                    plan,
                    previous_data_version,
                    stored,
                    fence: self.fence.clone().filter(|_| self.state.needs_fence()).unwrap_or_default(),
                    claim: Arc::clone(&self.handle.claim),
                    number,
                    reports: self.reports.clone(),
                };
                self.instances
                    .insert(number, InstanceHandle { stop_request: task.spawn(), process: None, gate: None });
            }
            Action::RequestStop { number, request } => {
                let instance = self.instances.get(&number)?;
                if let Some(gate) = &instance.gate {
                    gate.retire();
                }
                instance.stop_request.send_replace(request);
            }
            Action::RouteCalls => self.route_calls(),
            Action::Publish => self.publish(),
            Action::Log(level, message) => self.write_log(level, &message),
            Action::CloseLog => self.log.rest(),
            Action::RecordCrash(record) => self.supervisor.record_crash(id, &self.handle, *record),
            Action::SaveRegistrations(plan, registered) => self.save_registrations(&plan, &registered).await,
            Action::ReadLater => self.handle.store_changed.notify_one(),
            Action::Read => return Some(Event::Read(self.read().await)),
            Action::BeginMigration { plan, from } => {
                let to = plan.spec.policy.data_version;
                let outcome = context.store.unless_outage(data::begin(context, id, from, to)).await;
                return Some(Event::MigrationBegun { plan, from, outcome, afterwards: self.read().await });
            }
            Action::UndoMigration => {
                return Some(Event::MigrationUndone(
                    context.store.unless_outage(data::undo(context, id)).await,
                ));
            }
            Action::RecordActivation { plan, data_version } => {
                let outcome = context
                    .store
                    .unless_outage(context.store.record_activation(id, &plan.key.digest, data_version))
                    .await;
                return Some(Event::ActivationRecorded { plan, data_version, outcome });
            }
            Action::EndProbation { digest, failure } => {
                let outcome =
                    context.store.unless_outage(self.supervisor.end_probation(id, &digest, failure)).await;
                return Some(Event::ProbationEnded { outcome, afterwards: self.read().await });
            }
            Action::DropCandidate { digest } => {
                let outcome = context.store.unless_outage(context.store.drop_candidate(id, &digest)).await;
                return Some(Event::CandidateDropped(outcome));
            }
        }
        None
    }

    /// Keeps the handles that a report brings, and returns the rest as an event.
    fn take_report(&mut self, number: u64, report: InstanceReport) -> Event {
        let Some(instance) = self.instances.get_mut(&number) else { return Event::Tick };
        let event = match report {
            InstanceReport::Spawned(process) => {
                InstanceEvent::Spawned { pid: instance.process.insert(process).pid }
            }
            InstanceReport::Ready(gate) => {
                InstanceEvent::Ready(RegistrationSource::Of(Arc::clone(&instance.gate.insert(gate).instance)))
            }
            InstanceReport::Stuck(blame) => InstanceEvent::Stuck(blame),
            InstanceReport::Registered => InstanceEvent::Registered,
            InstanceReport::Ended(event) => {
                if let Some(gate) = &instance.gate {
                    gate.retire();
                }
                self.instances.remove(&number);
                event
            }
        };
        Event::Instance(number, event)
    }

    async fn read(&mut self) -> Box<Reading> {
        // The lease is read first, so that the store is at least as new as what its holder has reported.
        let lease = self
            .supervisor
            .membership
            .as_ref()
            .and_then(|membership| membership.lease(&self.mod_dispatcher.id));
        let mut holder = None;
        let had_lease = self.fence.take();
        if had_lease.is_some_and(|fence| fence.is_cancelled()) {
            self.handle.claim.forget();
        }
        match lease {
            Some(Lease::Ours(fence)) => self.fence = Some(fence),
            Some(Lease::Theirs(host, report)) => {
                holder = Some(Holder { host, report: Report::read(&report.unwrap_or_default()) })
            }
            None => {}
        }
        let desired = self.supervisor.context.store.unless_outage(self.read_desired()).await;
        Box::new(Reading { desired, holder })
    }

    /// Files that the store knows nothing of are pinned first, so that no host starts the mod without them. They are
    /// there if the folder was `per-host` until now, or if the database has returned in an earlier state.
    async fn read_desired(&self) -> Result<Desired> {
        let (context, id) = (&self.supervisor.context, &self.mod_dispatcher.id);
        let desired = Desired::read(context, id).await?;
        let plan = desired.plans().find(|plan| plan.keeps_folder && desired.folder == FolderHome::Unwritten);
        let purges = desired.resets.purges;
        let folder =
            plan.and_then(|plan| self.supervisor.kept_folder(plan, purges, &self.handle.claim).ok()?);
        let Some(folder) = folder.filter(|folder| has_entries(&folder.path)) else { return Ok(desired) };
        // An instance has seen to that as it started.
        if self.instances.is_empty() {
            data::folder::follow_purge(context, id, purges).await?;
        }
        self.handle.claim.forget();
        // Another host may be first, which the store then says.
        _ = folder.record_writes().await;
        Desired::read(context, id).await
    }

    async fn save_registrations(&mut self, plan: &Plan, registered: &CheckedRegistrations) {
        let Ok(json) = registered.to_json(plan.key.epoch) else { return };
        let stored = match &self.saved {
            Some((key, saved)) if *key == plan.key => saved,
            _ => &plan.spec.last_registrations,
        };
        if stored.as_ref() != Some(&json) {
            let store = &self.supervisor.context.store;
            let outcome = store
                .unless_outage(store.record_registrations(&self.mod_dispatcher.id, &plan.key.digest, &json))
                .await;
            self.saved = Some((plan.key.clone(), outcome.is_ok().then_some(json)));
        }
    }

    fn route_calls(&mut self) {
        if self.routed_to.as_ref() != self.state.serving_key() {
            self.routed_to = self.state.serving_key().cloned();
            self.mod_dispatcher.lift_quarantine();
        }
        let gates =
            self.state.serving_instances().filter_map(|number| self.instances.get(&number)?.gate.clone());
        let view = View { gates: gates.collect(), ..self.state.view() };
        let may_hook = view.may_hook;
        // A run fails for a mod that is among a point's and takes no call. So a mod leaves them before its view changes,
        // and joins them after. At a shutdown it stays, since it is still enabled.
        let before = self.mod_dispatcher.view();
        let extends = (view.extends != before.extends && !view.is_leaving).then(|| view.extends.clone());
        let extenders = &self.supervisor.dispatcher.extenders;
        if let Some(mut kept) = extends.clone() {
            kept.retain(|name, _| before.extends.contains_key(name));
            extenders.set(&self.mod_dispatcher, &kept);
        }
        self.mod_dispatcher.publish(view);
        extends.iter().for_each(|extends| extenders.set(&self.mod_dispatcher, extends));
        if !self.state.is_enabled() {
            self.supervisor.services.mod_disabled(&self.mod_dispatcher.id);
        }
        self.supervisor.dispatcher.set_hooking(&self.mod_dispatcher, may_hook);
        self.supervisor.runtime.change_bus.notify_change(&self.mod_dispatcher.id);
    }

    fn publish(&mut self) {
        // Calls are routed first, since a command that sees its change settled may make one at once.
        self.route_calls();
        let before = self.handle.observed.borrow().clone();
        let mut observed = self.state.observed();
        for process in self.instances.values().filter_map(|instance| instance.process.as_ref()) {
            observed.wardens.extend(process.warden);
            observed.instances.push(Arc::clone(&process.instance));
        }
        if !self.state.is_settled() {
            observed.settled = before.settled;
        }
        self.report_to_fleet(&observed);
        let Observed { state, version, restarts, error, is_standby, .. } = observed.clone();
        self.handle.observed.send_replace(observed);
        let id = &self.mod_dispatcher.id;
        self.supervisor.runtime.change_bus.notify_status(id);
        if (state, &version, restarts) != (before.state, &before.version, before.restarts) {
            let event = notices::Event {
                time: Timestamp::now(),
                id: id.to_string(),
                state,
                version,
                restarts,
                error,
            };
            // Only the host that runs the mod tells the webhook.
            self.supervisor.notices.announce(event, if is_standby { state } else { before.state });
        }
    }

    fn report_to_fleet(&mut self, observed: &Observed) {
        let Some(membership) = &self.supervisor.membership else { return };
        let row = ReportRow {
            mod_id: self.mod_dispatcher.id.to_string(),
            settled: observed.settled,
            is_standby: self.state.has_handed_over(),
            report: serde_json::to_string(&Report::of(observed)).unwrap_or_default(),
        };
        let wish = self.state.lease_wish(self.fence.is_some());
        membership.publish_report(&self.mod_dispatcher.id, row, wish);
        if wish.is_none_or(|wish| !wish.may_hold) {
            self.fence = None;
            self.handle.claim.forget();
        }
        if wish.is_none() {
            self.state.forget_holder();
        }
    }

    /// Writes to the mod's log and to the host's.
    fn write_log(&self, level: LogLevel, message: &str) {
        let level_name = match level {
            LogLevel::Info => "info",
            LogLevel::Warn => "warn",
            LogLevel::Error => "error",
        };
        self.log.note(level_name, message, None);
        if ECHO.get().is_some() {
            // The host's log has every line of the mod's already.
            return;
        }
        let id = self.mod_dispatcher.id.as_str();
        let message = self.log.clean(message).replace(modhost_protocol::text::is_control, " ");
        match level {
            LogLevel::Info => tracing::info!("{id}: {message}"),
            LogLevel::Warn => tracing::warn!("{id}: {message}"),
            LogLevel::Error => tracing::error!("{id}: {message}"),
        }
    }
}

fn facts(
    mod_dispatcher: &ModDispatcher,
    handle: &Handle,
    store: &Store,
    fence: Option<&CancellationToken>,
) -> Facts {
    Facts {
        now: Instant::now(),
        time: Timestamp::now(),
        has_waiting_call: mod_dispatcher.is_wanted(),
        last_call: mod_dispatcher.last_call(),
        has_lease: fence.is_some_and(|fence| !fence.is_cancelled()),
        is_outage: store.is_outage(),
        is_halted: handle.halts.load(SeqCst) > 0,
        tally: mod_dispatcher.tally(),
    }
}

/// Never resolves if there is no deadline.
async fn sleep_until(deadline: Option<Instant>) {
    match deadline {
        Some(deadline) => tokio::time::sleep_until(deadline).await,
        None => std::future::pending().await,
    }
}
