//! The instances that one [`ModState`] supervises: a mod's own, or one agent's.

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;
use tokio::{
    sync::{mpsc, watch},
    time::Instant,
};
use tokio_util::sync::CancellationToken;

use super::{
    Supervisor,
    instance_task::{InstanceTask, Process, Report},
    observed::Observed,
    plan::{Plan, PlanKey},
    state::{Event, Facts, InstanceEvent, ModState, StopRequest},
};
use crate::{
    agents::AgentKey,
    data::{Stored, claim::Claim},
    dispatch::{InstanceGate, ModDispatcher, View},
    instance::RegistrationSource,
};

/// An instance's report, with the agent whose own it is and its number in its group.
pub(super) type Addressed = (Option<AgentKey>, u64, Report);

pub(super) struct InstanceGroup {
    pub state: ModState,
    pub dispatcher: Arc<ModDispatcher>,
    /// Keyed by instance number.
    instances: BTreeMap<u64, InstanceHandle>,
    /// The plan that calls last went to.
    routed_to: Option<PlanKey>,
}

/// What all of a mod's instances are started with.
pub(super) struct Launcher {
    pub supervisor: Arc<Supervisor>,
    pub claim: Arc<Claim>,
    pub reports: mpsc::UnboundedSender<Addressed>,
    /// Kills the instance when it fires.
    pub fence: CancellationToken,
}

struct InstanceHandle {
    stop_request: watch::Sender<StopRequest>,
    digest: String,
    process: Option<Process>,
    gate: Option<Arc<InstanceGate>>,
}

impl InstanceGroup {
    pub fn new(state: ModState, dispatcher: Arc<ModDispatcher>) -> Self {
        Self { state, dispatcher, instances: BTreeMap::new(), routed_to: None }
    }

    pub fn instance_count(&self) -> usize {
        self.instances.len()
    }

    pub fn start(
        &mut self,
        launcher: &Launcher,
        number: u64,
        plan: Arc<Plan>,
        previous_data_version: Option<u32>,
        stored: Stored,
    ) {
        let digest = plan.key.digest.clone();
        let task = InstanceTask {
            supervisor: Arc::clone(&launcher.supervisor),
            mod_dispatcher: Arc::clone(&self.dispatcher),
            plan,
            previous_data_version,
            stored,
            fence: launcher.fence.clone(),
            claim: Arc::clone(&launcher.claim),
            number,
            reports: launcher.reports.clone(),
        };
        self.instances
            .insert(number, InstanceHandle { stop_request: task.spawn(), digest, process: None, gate: None });
    }

    pub fn request_stop(&self, number: u64, request: StopRequest) {
        let Some(instance) = self.instances.get(&number) else { return };
        if let Some(gate) = &instance.gate {
            gate.retire();
        }
        instance.stop_request.send_replace(request);
    }

    /// The digest of an instance's release, if the instance has activated.
    pub fn release_served_by(&self, number: u64) -> Option<&str> {
        self.instances
            .get(&number)
            .filter(|instance| instance.gate.is_some())
            .map(|instance| &*instance.digest)
    }

    /// Keeps the handles that a report brings, and returns the rest as an event.
    pub fn take_report(&mut self, number: u64, report: Report) -> Event {
        let Some(instance) = self.instances.get_mut(&number) else { return Event::Tick };
        let event = match report {
            Report::Spawned(process) => InstanceEvent::Spawned { pid: instance.process.insert(process).pid },
            Report::Ready(gate) => {
                InstanceEvent::Ready(RegistrationSource::Of(Arc::clone(&instance.gate.insert(gate).instance)))
            }
            Report::Stuck(blame) => InstanceEvent::Stuck(blame),
            Report::Registered => InstanceEvent::Registered,
            Report::Ended(event) => {
                if let Some(gate) = &instance.gate {
                    gate.retire();
                }
                self.instances.remove(&number);
                event
            }
        };
        Event::Instance(number, event)
    }

    /// Where calls go now. If that is to another plan than before, the quarantine is lifted.
    pub fn next_view(&mut self) -> View {
        if self.routed_to.as_ref() != self.state.serving_key() {
            self.routed_to = self.state.serving_key().cloned();
            self.dispatcher.lift_quarantine();
        }
        let gates =
            self.state.serving_instances().filter_map(|number| self.instances.get(&number)?.gate.clone());
        View { gates: gates.collect(), ..self.state.view() }
    }

    pub fn observed(&self) -> Observed {
        let mut observed = self.state.observed();
        for process in self.instances.values().filter_map(|instance| instance.process.as_ref()) {
            observed.wardens.extend(process.warden);
            observed.instances.push((self.dispatcher.agent().cloned(), Arc::clone(&process.instance)));
        }
        observed
    }
}

/// The facts that a dispatcher knows. The others are those of a mod that nothing holds back.
pub(super) fn facts_of(dispatcher: &ModDispatcher, is_outage: bool) -> Facts {
    if dispatcher.has_open_call() || dispatcher.is_wanted() {
        dispatcher.stop_yielding();
    }
    Facts {
        has_waiting_call: dispatcher.is_wanted(),
        last_call: dispatcher.last_call(),
        now: Instant::now(),
        time: Timestamp::now(),
        has_lease: false,
        is_outage,
        is_halted: false,
        tally: dispatcher.tally(),
        must_yield: dispatcher.must_yield(),
        agent_instances: 0,
        is_watched: false,
    }
}
