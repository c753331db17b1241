//! Makes the processes match the store: one task for each mod, woken by the store's change feed.
//!
//! A task compares what should run with what does, and acts on the difference. It keeps no queue of commands, so
//! start-up, an upgrade and a disable that overtakes one are all the same code.

mod agent_slots;
mod agents;
mod crash_records;
pub mod fleet;
mod group;
mod instance_task;
mod notices;
mod observed;
pub mod plan;
mod probation;
mod state;
mod task;

use std::{
    collections::HashMap,
    sync::{
        Arc, Weak,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
};

use modhost_common::error::{Code, Error, Result};
use modhost_protocol::{ModId, contract::method, messages::ConfigChanged};
use modhost_store::{Change, mods::Generation};
use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore, broadcast, watch};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use self::{agent_slots::AgentSlots, fleet::Membership, notices::Notices, task::ModTask};
pub use self::{
    notices::Event,
    observed::{AgentInstance, CrashRecord, LastExit, LastStop, Observed, State},
};
use crate::{
    agents::AgentKey,
    context::HostContext,
    data::claim::{Claim, KeptFolder},
    dispatch::{Dispatcher, ModDispatcher, activity},
    instance::{Instance, InstanceSpec, Runtime, Services, data_folder},
};

/// Cap on the crash records that are kept in memory until a database outage ends.
const MAX_PENDING_CRASHES: usize = 1000;

/// What the supervisor needs of the host's services.
pub trait ModServices: Send + Sync {
    /// The methods that one instance may call.
    fn for_instance(
        &self,
        spec: &InstanceSpec,
        context: &HostContext,
        dispatcher: std::sync::Weak<Dispatcher>,
        instance: Arc<Instance>,
    ) -> Arc<dyn Services>;

    /// Called when a mod is disabled, possibly more than once.
    fn mod_disabled(&self, id: &ModId);
}

pub struct Supervisor {
    pub dispatcher: Arc<Dispatcher>,
    context: HostContext,
    pub runtime: Arc<Runtime>,
    /// Set only if this host is part of a fleet.
    pub membership: Option<Membership>,
    notices: Notices,
    agent_slots: AgentSlots,
    handles: Mutex<HashMap<ModId, Arc<Handle>>>,
    services: Arc<dyn ModServices>,
    tasks: TaskTracker,
    /// Fires at shutdown once no instance is left, so that the host may leave its fleet.
    instances_stopped: CancellationToken,
    membership_task: TaskTracker,
    /// Each crash record that waits for an outage to end holds one permit.
    pending_crash_permits: Arc<Semaphore>,
}

/// What a mod's task shares with the rest of the host.
#[derive(Default)]
struct Handle {
    store_changed: Notify,
    halts: AtomicUsize,
    claim: Arc<Claim>,
    observed: watch::Sender<Observed>,
    /// Crash records are written in the background, so that no restart waits for the disk.
    unwritten_crashes: watch::Sender<usize>,
}

/// Keeps a mod from running until it is dropped.
pub struct Halt(Arc<Handle>);

impl Drop for Halt {
    fn drop(&mut self) {
        self.0.halts.fetch_sub(1, SeqCst);
        self.0.store_changed.notify_one();
    }
}

impl Supervisor {
    /// Returns once calls to every enabled mod are held or served. The mods start meanwhile.
    pub async fn start(
        context: HostContext,
        runtime: Runtime,
        services: Arc<dyn ModServices>,
        served_at: Option<&str>,
    ) -> Result<Arc<Self>> {
        let supervisor = Arc::new(Self {
            dispatcher: Arc::new(Dispatcher::new(
                context.config.clone(),
                Arc::clone(&context.storage),
                Arc::clone(&context.agents),
            )),
            agent_slots: AgentSlots::default(),
            notices: Notices::new(context.config.clone()),
            runtime: Arc::new(runtime),
            membership: context
                .store
                .coordination()
                .host_id()
                .map(|id| Membership::new(id, &context.config.get(), served_at)),
            handles: Mutex::default(),
            services,
            tasks: TaskTracker::new(),
            instances_stopped: CancellationToken::new(),
            membership_task: TaskTracker::new(),
            pending_crash_permits: Arc::new(Semaphore::new(MAX_PENDING_CRASHES)),
            context,
        });
        supervisor.dispatcher.metrics.trace_with(supervisor.runtime.tracer.clone());
        let store = &supervisor.context.store;
        store.coordination().begin_following(store).await?;
        let records = supervisor.context.store.all_installed().await?;
        let mod_dispatchers =
            supervisor.dispatcher.add_mod_dispatchers(records.iter().map(|record| record.id.clone()));
        let mut starting = Vec::new();
        for (record, mod_dispatcher) in records.into_iter().zip(mod_dispatchers) {
            plan::fetch_releases(&supervisor.context, &record).await;
            let desired = plan::Desired::of(&supervisor.context, record).await?;
            let mut task = supervisor.new_task(mod_dispatcher, &mut supervisor.handles.lock());
            task.begin_with(desired);
            starting.push(task);
        }
        let identity = supervisor.membership.as_ref().map(|membership| membership.own.clone());
        store.coordination().join(store, &identity.unwrap_or_default()).await?;
        let listener = Arc::downgrade(&supervisor);
        supervisor.context.store.on_change(move |change| Self::on_change(&listener, change));
        for task in starting {
            supervisor.tasks.spawn(task.run());
        }
        supervisor
            .membership_task
            .spawn(Arc::clone(&supervisor).keep_membership(supervisor.instances_stopped.clone()));

        supervisor.tasks.spawn(Arc::clone(&supervisor).count_periods());
        let sweeping = Arc::clone(&supervisor.context.storage).keep_sweeping();
        supervisor.tasks.spawn(supervisor.closing().clone().run_until_cancelled_owned(sweeping));
        Ok(supervisor)
    }

    pub fn observe(&self, id: &ModId) -> Option<Observed> {
        Some(self.handle(id)?.observed.borrow().clone())
    }

    pub fn observe_installed(&self) -> Vec<(ModId, Observed)> {
        let handles = self.handles.lock();
        let all = handles.iter().map(|(id, handle)| (id.clone(), handle.observed.borrow().clone()));
        all.filter(|(_, observed)| observed.is_installed).collect()
    }

    /// Waits until a change has taken effect on this host, or has failed to.
    pub async fn settle(&self, id: &ModId, generation: Generation) -> Result<()> {
        let Some(mut observed) = self.handle(id).map(|handle| handle.observed.subscribe()) else {
            return Ok(());
        };
        // In a fleet, a stall may be left over from an outage that has just ended.
        let ends_the_wait =
            |stall: &&Error| self.membership.is_none() || stall.code != Code::StoreUnavailable;
        let wait = async {
            let settled = observed.wait_for(|seen| {
                seen.settled >= generation || seen.stalled.as_ref().filter(ends_the_wait).is_some()
            });
            let settled = self.closing().run_until_cancelled(settled).await.and_then(Result::ok);
            let settled = settled.ok_or_else(|| Code::ModUnavailable.because("the host is shutting down"))?;
            let failure =
                settled.failure.as_ref().filter(|(failed, _)| *failed >= generation).map(|(_, error)| error);
            settled.stalled.as_ref().filter(ends_the_wait).or(failure).cloned().map_or(Ok(()), Err)
        };
        self.context.store.unless_outage(wait).await
    }

    /// Stops a mod's processes without a write to the store. Its calls are held.
    pub async fn halt(&self, id: &ModId) -> Option<Halt> {
        let halt = Halt(self.handle(id)?);
        halt.0.halts.fetch_add(1, SeqCst);
        halt.0.store_changed.notify_one();
        _ = halt.0.observed.subscribe().wait_for(|observed| observed.releases_in_use.is_empty()).await;
        // Its data folder may change hosts while it is halted.
        halt.0.claim.forget();
        Some(halt)
    }

    /// Gives the lease of a halted mod to the host with the id `to`, and returns once this host knows that it is gone.
    pub async fn pass_lease(&self, id: &ModId, to: &str) -> Result<()> {
        let passed = self.context.store.coordination().pass_lease(id, to).await;
        // A failure may hide a success, so it waits then too.
        if let Some(mut observed) = self.handle(id).map(|handle| handle.observed.subscribe()) {
            let lease = self.context.config.get().lease;
            _ = tokio::time::timeout(lease, observed.wait_for(|observed| observed.is_standby)).await;
        }
        passed
    }

    pub fn events(&self) -> broadcast::Receiver<Event> {
        self.notices.subscribe()
    }

    /// Fires when the shutdown begins.
    pub fn closing(&self) -> &CancellationToken {
        &self.context.background.closing
    }

    /// Drains and stops every mod, and returns when no process is left.
    pub async fn shut_down(&self) {
        self.closing().cancel();

        self.tasks.close();
        self.tasks.wait().await;
        self.instances_stopped.cancel();
        self.membership_task.close();
        self.membership_task.wait().await;
        let background = &self.context.background;
        background.abandoned.cancel();
        background.tasks.close();
        background.tasks.wait().await;
        self.runtime.spawner.stop().await;
    }

    async fn count_periods(self: Arc<Self>) {
        let mut periods = tokio::time::interval(activity::PERIOD);
        while self.closing().run_until_cancelled(periods.tick()).await.is_some() {
            self.dispatcher.begin_period();
        }
    }

    fn handle(&self, id: &ModId) -> Option<Arc<Handle>> {
        self.handles.lock().get(id).cloned()
    }

    /// `None` unless the plan keeps its folder in a fleet.
    fn kept_folder(&self, plan: &plan::Plan, purges: i64, claim: &Arc<Claim>) -> Result<Option<KeptFolder>> {
        let Some(membership) = self.membership.as_ref().filter(|_| plan.keeps_folder) else {
            return Ok(None);
        };
        Ok(Some(KeptFolder {
            context: self.context.clone(),
            id: plan.spec.release.id().clone(),
            path: data_folder::of_instance(&self.context.root, &plan.spec)?,
            host_name: membership.own.name.clone(),
            purges,
            claim: Arc::clone(claim),
        }))
    }

    fn wake(&self, id: &ModId) {
        if let Some(handle) = self.handle(id) {
            handle.store_changed.notify_one();
        }
    }

    /// Fetches the mod's files and then wakes its task. It runs outside that task, so that no restart waits
    /// for a download.
    async fn fetch_and_wake(self: Arc<Self>, id: ModId) {
        let fetch = async {
            if let Ok(Some(record)) = self.context.store.installed(&id).await {
                plan::fetch_releases(&self.context, &record).await;
            }
        };
        self.closing().run_until_cancelled(fetch).await;
        self.wake(&id);
    }

    fn new_task(
        self: &Arc<Self>,
        mod_dispatcher: Arc<ModDispatcher>,
        handles: &mut HashMap<ModId, Arc<Handle>>,
    ) -> ModTask {
        let handle = Arc::new(Handle::default());
        handles.insert(mod_dispatcher.id.clone(), Arc::clone(&handle));
        ModTask::new(Arc::clone(self), handle, mod_dispatcher)
    }

    fn on_change(this: &Weak<Self>, change: &Change) {
        let Some(this) = this.upgrade() else { return };
        match change {
            Change::Mod(id) => {
                let mut handles = this.handles.lock();
                if !handles.contains_key(id) {
                    for mod_dispatcher in this.dispatcher.add_mod_dispatchers([id.clone()]) {
                        this.tasks.spawn(this.new_task(mod_dispatcher, &mut handles).run());
                    }
                }
                if this.membership.is_some() {
                    this.tasks.spawn(Arc::clone(&this).fetch_and_wake(id.clone()));
                } else {
                    handles[id].store_changed.notify_one();
                }
            }
            // This is sent from here and not from the task, so that it arrives before any call that follows the write.
            Change::Value(id, subject) => {
                let instances = this.handle(id).map(|handle| handle.observed.borrow().instances.clone());
                let (key, owner) = AgentKey::split(&subject.key);
                let subject = ConfigChanged { kind: subject.kind, key: key.into() };
                for (agent, instance) in instances.into_iter().flatten() {
                    if instance.has_said_hello() && (owner.is_none() || owner == agent) {
                        instance.peer.notify(method::CONFIG_CHANGED, &subject);
                    }
                }
            }
            Change::Report(id) => {
                if let Some(membership) = &this.membership {
                    membership.on_report(id);
                }
                this.runtime.change_bus.notify_status(id);
            }
            Change::Hosts => {
                if let Some(membership) = &this.membership {
                    membership.request_heartbeat();
                }
            }
            Change::Broadcast(id, text) => this.dispatcher.take_broadcast(id, text),
            Change::BroadcastsMissed => this.dispatcher.note_missed_broadcasts(),
            Change::Prompts | Change::Cached => {}
        }
    }
}
