//! The instances of single agents, for a mod with `"instances": "per-agent"`.
//!
//! Each agent that has called the mod has a state of its own, which the mod's task steps beside the mod's. So one task
//! knows of every instance, and no lease is handed over and no migration begun while an agent's still runs.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use modhost_common::error::Result;
use modhost_store::mods::{Generation, ModRecord};
use tokio::time::Instant;

use super::{
    agent_slots::Slot,
    group::{InstanceGroup, facts_of},
    instance_task::Report,
    observed::{AgentInstance, Observed, State},
    plan::{Desired, PlanKey},
    state::{Action, Event, Facts, InstanceEvent, ModState, Reading},
    task::ModTask,
};
use crate::{agents::AgentKey, context::HostContext, dispatch::ModDispatcher, instance::SoleAgent};

/// How often a call that waits for a slot looks for one. The instance that frees it may be another mod's.
const SLOT_POLL: Duration = Duration::from_millis(25);

#[derive(Default)]
pub(super) struct AgentGroups(BTreeMap<AgentKey, AgentGroup>);

struct AgentGroup {
    group: InstanceGroup,
    planned_for: Option<Basis>,
    slot: Option<Slot>,
    /// The instance that was asked to make room for this one.
    awaited: Option<Arc<ModDispatcher>>,
}

/// What an agent's plan follows. It is read again when this changes.
#[derive(Clone, PartialEq)]
struct Basis {
    generation: Generation,
    current: Option<PlanKey>,
    /// The mod is enabled and per-agent, and the agent still exists.
    may_run: bool,
}

impl Basis {
    fn of(desired: &Desired, context: &HostContext, agent: &AgentKey) -> Self {
        Self {
            generation: desired.generation,
            current: desired.current_plan().map(|plan| plan.key.clone()),
            may_run: desired.is_per_agent && context.agents.has(agent),
        }
    }
}

impl AgentGroups {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn instance_count(&self) -> usize {
        self.0.values().map(|agent| agent.group.instance_count()).sum()
    }

    pub fn awaits_database(&self) -> bool {
        self.0.values().any(|agent| agent.group.state.awaits_database())
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        let of_one = |agent: &AgentGroup| {
            let polls = agent.lacks_slot().then(|| Instant::now() + SLOT_POLL);
            agent.group.state.next_deadline().into_iter().chain(polls).min()
        };
        self.0.values().filter_map(of_one).min()
    }

    /// Whether each agent's instance follows all that the mod's own state has read.
    pub fn are_settled(&self, desired: &Desired, context: &HostContext) -> bool {
        self.0.iter().all(|(key, agent)| {
            agent.planned_for == Some(Basis::of(desired, context, key)) && agent.group.state.is_settled()
        })
    }

    /// Adds the agents' instances to what is observed of the mod's own.
    pub fn add_to(&self, all: &mut Observed) {
        for (key, agent) in self.0.iter().filter(|(_, agent)| agent.group.state.state() != State::Disabled) {
            let Observed {
                state,
                pids,
                wardens,
                instances,
                releases_in_use,
                restarts,
                error,
                started_at,
                ..
            } = agent.group.observed();
            if state == State::Running && matches!(all.state, State::Idle | State::Stopping) {
                (all.state, all.started_at) = (state, started_at);
            }
            all.pids.extend(&pids);
            all.wardens.extend(wardens);
            all.instances.extend(instances);
            all.releases_in_use.extend(releases_in_use);
            all.restarts += restarts;
            all.agents.push(AgentInstance { agent: key.to_string(), state, pids, error });
        }
    }
}

impl AgentGroup {
    /// It does until its plan is known, since the step that takes the plan may start an instance.
    fn needs_slot(&self) -> bool {
        self.group.state.desired().current_plan().is_none_or(|plan| plan.spec.release.has_process())
    }

    fn lacks_slot(&self) -> bool {
        self.slot.is_none()
            && self.needs_slot()
            && self.group.dispatcher.is_wanted()
            && self.group.state.state() == State::Idle
    }

    fn facts(&self, own: &ModState, is_outage: bool) -> Facts {
        let facts = facts_of(&self.group.dispatcher, is_outage);
        let may_start = self.slot.is_some() || !self.needs_slot();
        Facts {
            has_waiting_call: facts.has_waiting_call && may_start,
            is_watched: self.group.dispatcher.is_watched() && may_start && !facts.must_yield,
            is_halted: own.pauses_agents(),
            ..facts
        }
    }

    fn release_unused_slot(&mut self) {
        let is_about_to_start = matches!(self.group.state.state(), State::Starting | State::Backoff)
            && self.group.dispatcher.is_watched()
            && !self.group.dispatcher.must_yield();
        if self.group.instance_count() == 0 && !is_about_to_start {
            self.slot = None;
        }
    }
}

impl ModTask {
    /// Returns an event for the mod's own state, since a crash of an agent's instance counts against the release.
    pub(super) fn take_agents_report(&mut self, key: &AgentKey, number: u64, report: Report) -> Event {
        let Some(mut agent) = self.agents.0.remove(key) else { return Event::Tick };
        let for_own = match (&report, agent.group.release_served_by(number)) {
            (Report::Ended(InstanceEvent::Crashed(crash, lost_calls)), Some(digest)) => {
                Event::AgentCrashed(digest.into(), crash.clone(), lost_calls.clone())
            }
            _ => Event::Tick,
        };
        let event = agent.group.take_report(number, report);
        self.step_agent(&mut agent, event);
        self.agents.0.insert(key.clone(), agent);
        for_own
    }

    /// Brings each agent's instance in line with the mod's own state, and with the agent's calls.
    pub(super) async fn tend_agents(&mut self) {
        let supervisor = Arc::clone(&self.launcher.supervisor);
        let context = &supervisor.context;
        for dispatcher in self.own.dispatcher.branches() {
            let Some(key) = dispatcher.agent().cloned() else { continue };
            let mut agent = self.agents.0.remove(&key).unwrap_or_else(|| new_group(context, dispatcher));
            let basis = Basis::of(self.own.state.desired(), context, &key);
            if agent.planned_for.as_ref() != Some(&basis) || agent.group.state.is_due_to_read() {
                let desired = read(context, &agent.group.dispatcher, &key, basis.may_run).await;
                agent.planned_for = Some(basis);
                self.step_agent(&mut agent, Event::Read(Box::new(Reading { desired, holder: None })));
            }
            if self.own.state.is_closing() && !agent.group.state.is_closing() {
                self.step_agent(&mut agent, Event::Closing);
            }
            if agent.group.state.awaits_database() && !context.store.is_outage() {
                self.step_agent(&mut agent, Event::OutageEnded);
            }
            self.step_agent(&mut agent, Event::Tick);
            if agent.lacks_slot() {
                let slots = &supervisor.agent_slots;
                agent.slot = slots.try_take(&agent.group.dispatcher, context.config.limits().agent_instances);
                if agent.slot.is_some() {
                    agent.awaited = None;
                    self.step_agent(&mut agent, Event::Tick);
                } else if agent.awaited.as_ref().is_none_or(|other| !other.must_yield()) {
                    agent.awaited = slots.make_room();
                }
            }
            agent.release_unused_slot();
            if context.agents.has(&key) || agent.group.instance_count() > 0 {
                self.agents.0.insert(key, agent);
            } else {
                self.own.dispatcher.remove_branch(&key);
            }
        }
    }

    fn step_agent(&mut self, agent: &mut AgentGroup, event: Event) {
        let facts = agent.facts(&self.own.state, self.launcher.supervisor.context.store.is_outage());
        let is_news = !matches!(event, Event::Tick);
        for action in agent.group.state.step(event, facts) {
            match action {
                Action::Start { number, plan, previous_data_version, stored } => {
                    // A server may hold a port or a lock, and its own instance has only been asked for its lists.
                    if plan.spec.server.is_some()
                        && agent.needs_slot()
                        && !self.own.dispatcher.has_been_called()
                    {
                        self.own.dispatcher.ask_to_yield();
                    }
                    agent.group.start(&self.launcher, number, plan, previous_data_version, stored);
                }
                Action::RequestStop { number, request } => agent.group.request_stop(number, request),
                Action::Log(level, message) => self.write_log(level, &message),
                Action::RecordCrash(record) => self.record_crash(*record),
                // The rest concern the store, which only the mod's own state writes.
                _ => {}
            }
        }
        // Where the mod runs elsewhere or is shared again, the agent's held calls go where the mod's own do.
        let own = &self.own.state;
        let follows_mod = own.is_standby() || (own.is_enabled() && !own.desired().is_per_agent);
        let view = if follows_mod { (*self.own.dispatcher.view()).clone() } else { agent.group.next_view() };
        agent.group.dispatcher.publish(view);
        if is_news {
            self.launcher.supervisor.runtime.change_bus.notify_change(&self.own.dispatcher.id);
        }
    }
}

fn new_group(context: &HostContext, dispatcher: Arc<ModDispatcher>) -> AgentGroup {
    let facts = facts_of(&dispatcher, context.store.is_outage());
    let state = ModState::on_demand(dispatcher.id.clone(), context.config.clone(), facts);
    AgentGroup { group: InstanceGroup::new(state, dispatcher), planned_for: None, slot: None, awaited: None }
}

/// It falls back on what this host last knew, so that an agent's first call does not fail in an outage.
async fn read(
    context: &HostContext,
    dispatcher: &ModDispatcher,
    key: &AgentKey,
    may_run: bool,
) -> Result<Desired> {
    let context = &context.or_last_known();
    let record = if may_run { context.store.installed(&dispatcher.id).await? } else { None };
    let Some(record @ ModRecord { enabled: true, .. }) = record else { return Ok(Desired::default()) };
    let latest_client = Arc::clone(dispatcher.latest_client());
    Desired::of_agent(context, &record, SoleAgent { key: key.clone(), latest_client, has_own_secrets: false })
        .await
}
