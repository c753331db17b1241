//! One mod's task: it turns what happens into events for the mod's state, and carries out the actions that come back.

use std::{
    collections::VecDeque,
    sync::{Arc, atomic::Ordering::SeqCst},
};

use jiff::Timestamp;
use modhost_common::error::Result;
use modhost_sandbox::logs::{ECHO, ModLog};
use modhost_store::{coordination::ReportRow, mods::FolderHome};
use tokio::{sync::mpsc, time::Instant};
use tokio_util::sync::CancellationToken;

use super::{
    Handle, Supervisor,
    agents::AgentGroups,
    fleet::{Lease, Report},
    group::{Addressed, InstanceGroup, Launcher, facts_of},
    notices,
    observed::{CrashRecord, Observed, State},
    plan::{Desired, Plan, PlanKey},
    state::{Action, Event, Facts, Holder, LogLevel, ModState, Reading},
};
use crate::{
    context::HostContext, data, data::claim::has_entries, dispatch::ModDispatcher,
    instance::CheckedRegistrations,
};

pub(super) struct ModTask {
    /// The instances that serve every caller but the agents of a per-agent mod.
    pub(super) own: InstanceGroup,
    pub(super) agents: AgentGroups,
    pub(super) launcher: Launcher,
    supervisor: Arc<Supervisor>,
    handle: Arc<Handle>,
    log: Arc<ModLog>,
    inbox: mpsc::UnboundedReceiver<Addressed>,
    /// Set while this host has the mod's lease. It fires if the lease is lost.
    fence: Option<CancellationToken>,
    /// The plan whose registrations this task last stored, with their JSON, or with `None` if the write failed.
    saved: Option<(PlanKey, Option<String>)>,
}

impl ModTask {
    pub fn new(supervisor: Arc<Supervisor>, handle: Arc<Handle>, mod_dispatcher: Arc<ModDispatcher>) -> Self {
        let HostContext { config, store, logs, .. } = &supervisor.context;
        let host_id = supervisor.membership.as_ref().map(|membership| membership.own.id.clone());
        let (reports, inbox) = mpsc::unbounded_channel();
        let facts = facts_of(&mod_dispatcher, store.is_outage());
        let state = ModState::new(mod_dispatcher.id.clone(), config.clone(), host_id, facts);
        Self {
            log: logs.of(&mod_dispatcher.id),
            own: InstanceGroup::new(state, mod_dispatcher),
            agents: AgentGroups::default(),
            launcher: Launcher {
                supervisor: Arc::clone(&supervisor),
                claim: Arc::clone(&handle.claim),
                reports,
                fence: CancellationToken::new(),
            },
            supervisor,
            handle,
            inbox,
            fence: None,
            saved: None,
        }
    }

    /// Sets the initial state when the host starts, so that even the first call is held until the mod is ready.
    pub fn begin_with(&mut self, desired: Desired) {
        self.own.state.begin_with(desired);
        self.publish();
    }

    pub async fn run(mut self) {
        let mut event = Event::Tick;
        let mut agents = self.supervisor.context.agents.changes();
        loop {
            // Boxed, so that the task holds no memory for this future while it waits.
            Box::pin(self.handle_event(event)).await;
            if self.own.state.has_ended() {
                return;
            }
            let HostContext { store, background, .. } = &self.supervisor.context;
            let awaits_database = self.own.state.awaits_database() || self.agents.awaits_database();
            let deadline =
                self.own.state.next_deadline().into_iter().chain(self.agents.next_deadline()).min();
            event = tokio::select! {
                biased;
                () = background.closing.cancelled(), if !self.own.state.is_closing() => Event::Closing,
                Some((agent, number, report)) = self.inbox.recv() => match agent {
                    Some(agent) => self.take_agents_report(&agent, number, report),
                    None => self.own.take_report(number, report),
                },
                () = self.handle.store_changed.notified() => Event::Read(Box::pin(self.read()).await),
                () = store.wait_until_available(), if awaits_database => Event::OutageEnded,
                Ok(()) = agents.changed(), if !self.agents.is_empty() => Event::Tick,
                () = self.own.dispatcher.wanted() => Event::Tick,
                () = sleep_until(deadline) => Event::Tick,
            };
        }
    }

    async fn handle_event(&mut self, event: Event) {
        self.step_own(event).await;
        if !self.own.dispatcher.branches().is_empty() {
            self.update_fence();
            self.tend_agents().await;
            // The mod's own state may have waited for the agents' instances, and its status includes them.
            self.step_own(Event::Tick).await;
        }
        if self.own.state.state() == State::Idle {
            self.own.dispatcher.stop_yielding();
        }
        if self.own.state.serving_instances().next().is_none() {
            // Another host may run the mod meanwhile, and store registrations of its own.
            self.saved = None;
        }
    }

    async fn step_own(&mut self, event: Event) {
        let mut events = VecDeque::from([event]);
        while let Some(event) = events.pop_front() {
            for action in self.own.state.step(event, self.facts()) {
                events.extend(self.carry_out(action).await);
            }
        }
    }

    fn facts(&self) -> Facts {
        let facts = facts_of(&self.own.dispatcher, self.supervisor.context.store.is_outage());
        let is_shared = !self.own.state.desired().is_per_agent;
        let agents_call_waits = || self.own.dispatcher.branches().iter().any(|branch| branch.is_wanted());
        Facts {
            has_waiting_call: facts.has_waiting_call || (is_shared && agents_call_waits()),
            must_yield: facts.must_yield && !is_shared,
            has_lease: self.fence.as_ref().is_some_and(|fence| !fence.is_cancelled()),
            is_halted: self.handle.halts.load(SeqCst) > 0,
            agent_instances: self.agents.instance_count(),
            ..facts
        }
    }

    fn update_fence(&mut self) {
        self.launcher.fence = self.fence.clone().filter(|_| self.own.state.needs_fence()).unwrap_or_default();
    }

    pub(super) fn record_crash(&self, record: CrashRecord) {
        self.supervisor.record_crash(&self.own.dispatcher.id, &self.handle, record);
    }

    async fn carry_out(&mut self, action: Action) -> Option<Event> {
        self.update_fence();
        let context = &self.supervisor.context;
        let id = &self.own.dispatcher.id;
        match action {
            Action::Start { number, plan, previous_data_version, stored } => {
                self.own.start(&self.launcher, number, plan, previous_data_version, stored);
            }
            Action::RequestStop { number, request } => self.own.request_stop(number, request),
            Action::RouteCalls => self.route_calls(),
            Action::Publish => self.publish(),
            Action::Log(level, message) => self.write_log(level, &message),
            Action::CloseLog => self.log.rest(),
            Action::RecordCrash(record) => self.record_crash(*record),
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

    async fn read(&mut self) -> Box<Reading> {
        // The lease is read first, so that the store is at least as new as what its holder has reported.
        let lease = self
            .supervisor
            .membership
            .as_ref()
            .and_then(|membership| membership.lease(&self.own.dispatcher.id));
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
        let (context, id) = (&self.supervisor.context, &self.own.dispatcher.id);
        let desired = Desired::read(context, id).await?;
        let plan = desired.plans().find(|plan| plan.keeps_folder && desired.folder == FolderHome::Unwritten);
        let purges = desired.resets.purges;
        let folder =
            plan.and_then(|plan| self.supervisor.kept_folder(plan, purges, &self.handle.claim).ok()?);
        let Some(folder) = folder.filter(|folder| has_entries(&folder.path)) else { return Ok(desired) };
        // An instance has seen to that as it started.
        if self.own.instance_count() + self.agents.instance_count() == 0 {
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
                .unless_outage(store.record_registrations(&self.own.dispatcher.id, &plan.key.digest, &json))
                .await;
            self.saved = Some((plan.key.clone(), outcome.is_ok().then_some(json)));
        }
    }

    fn route_calls(&mut self) {
        let view = self.own.next_view();
        let may_hook = view.may_hook;
        // A run fails for a mod that is among a point's and takes no call. So a mod leaves them before its view changes,
        // and joins them after. At a shutdown it stays, since it is still enabled.
        let before = self.own.dispatcher.view();
        let extends = (view.extends != before.extends && !view.is_leaving).then(|| view.extends.clone());
        let extenders = &self.supervisor.dispatcher.extenders;
        if let Some(mut kept) = extends.clone() {
            kept.retain(|name, _| before.extends.contains_key(name));
            extenders.set(&self.own.dispatcher, &kept);
        }
        self.own.dispatcher.publish(view);
        extends.iter().for_each(|extends| extenders.set(&self.own.dispatcher, extends));
        if !self.own.state.is_enabled() {
            self.supervisor.services.mod_disabled(&self.own.dispatcher.id);
        }
        self.supervisor.dispatcher.set_hooking(&self.own.dispatcher, may_hook);
        self.supervisor.runtime.change_bus.notify_change(&self.own.dispatcher.id);
    }

    fn publish(&mut self) {
        // Calls are routed first, since a command that sees its change settled may make one at once.
        self.route_calls();
        let before = self.handle.observed.borrow().clone();
        let mut observed = self.own.observed();
        self.agents.add_to(&mut observed);
        let state = &self.own.state;
        if !state.is_settled() || !self.agents.are_settled(state.desired(), &self.supervisor.context) {
            observed.settled = before.settled;
        }
        self.report_to_fleet(&observed);
        let Observed { state, version, restarts, error, is_standby, .. } = observed.clone();
        self.handle.observed.send_replace(observed);
        let id = &self.own.dispatcher.id;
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
            mod_id: self.own.dispatcher.id.to_string(),
            settled: observed.settled,
            is_standby: self.own.state.has_handed_over(),
            report: serde_json::to_string(&Report::of(observed)).unwrap_or_default(),
        };
        let wish = self.own.state.lease_wish(self.fence.is_some());
        membership.publish_report(&self.own.dispatcher.id, row, wish);
        if wish.is_none_or(|wish| !wish.may_hold) {
            self.fence = None;
            self.handle.claim.forget();
        }
        if wish.is_none() {
            self.own.state.forget_holder();
        }
    }

    /// Writes to the mod's log and to the host's.
    pub(super) fn write_log(&self, level: LogLevel, message: &str) {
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
        let id = self.own.dispatcher.id.as_str();
        let message = self.log.clean(message).replace(modhost_protocol::text::is_control, " ");
        match level {
            LogLevel::Info => tracing::info!("{id}: {message}"),
            LogLevel::Warn => tracing::warn!("{id}: {message}"),
            LogLevel::Error => tracing::error!("{id}: {message}"),
        }
    }
}

/// Never resolves if there is no deadline.
async fn sleep_until(deadline: Option<Instant>) {
    match deadline {
        Some(deadline) => tokio::time::sleep_until(deadline).await,
        None => std::future::pending().await,
    }
}
