//! Makes the processes match the store: one task for each mod, woken by the store's change feed.
//!
//! A task compares what should run with what does, and acts on the difference. It keeps no queue of commands, so
//! start-up, an upgrade and a disable that overtakes one are all the same code.

mod converge;
pub mod data;
pub mod fleet;
mod member;
mod notices;
mod observed;
pub mod plan;
mod policy;
mod publish;
mod reports;
mod task;

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

use modhost_protocol::{ModId, contract::method};
pub use notices::Event;
pub use observed::{CrashRecord, LastExit, LastStop, Observed, State};
use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore, broadcast, watch};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use self::{fleet::Presence, notices::Notices, task::ModTask};
use crate::{
    config::Config,
    dispatch::{Dispatcher, Lane, activity},
    error::{Code, Error, Result},
    process::logs::Logs,
    root::Root,
    runtime::Runtime,
    services::Hub,
    store::{Change, Generation, Store},
};

const CRASHES_WAITING: usize = 1000;

/// What a host has whether or not it runs mods.
#[derive(Clone)]
pub struct Base {
    pub root: Root,
    pub config: Arc<Config>,
    pub store: Store,
    pub logs: Arc<Logs>,
    pub hub: Arc<Hub>,
}

pub struct Supervisor {
    pub dispatcher: Arc<Dispatcher>,
    base: Base,
    pub runtime: Arc<Runtime>,
    /// In a fleet.
    pub presence: Option<Presence>,
    notices: Notices,
    handles: Mutex<HashMap<ModId, Arc<Handle>>>,
    closing: CancellationToken,
    tasks: TaskTracker,
    /// No instance is left, so the host may leave its fleet.
    gone: CancellationToken,
    leaving: TaskTracker,
    /// For the records that wait out an outage.
    room_for_crashes: Arc<Semaphore>,
}

/// What a mod's task shares with the rest of the host.
struct Handle {
    store_changed: Notify,
    observed: watch::Sender<Observed>,
    /// Crash records are written aside, so that no restart waits for the disk.
    unwritten_crashes: watch::Sender<usize>,
}

impl Supervisor {
    /// Returns once calls to every enabled mod are held or served. The mods start meanwhile.
    pub async fn start(base: Base, runtime: Runtime, served_at: Option<&str>) -> Result<Arc<Self>> {
        let supervisor = Arc::new(Self {
            dispatcher: Arc::new(Dispatcher::new(base.config.limits)),
            notices: Notices::new(base.config.webhook_url.as_deref())?,
            runtime: Arc::new(runtime),
            presence: base.store.fleet().map(|fleet| Presence::new(fleet, &base.config, served_at)),
            handles: Mutex::default(),
            closing: CancellationToken::new(),
            tasks: TaskTracker::new(),
            gone: CancellationToken::new(),
            leaving: TaskTracker::new(),
            room_for_crashes: Arc::new(Semaphore::new(CRASHES_WAITING)),
            base,
        });
        supervisor.dispatcher.metrics.trace_with(supervisor.runtime.tracer.clone());
        let store = &supervisor.base.store;
        match store.fleet() {
            Some(fleet) => store.take_snapshot(fleet).await?,
            None => store.end_leases().await?,
        }
        let records = supervisor.base.store.all_installed().await?;
        let lanes = supervisor.dispatcher.add_lanes(records.iter().map(|record| record.id.clone()));
        let mut starting = Vec::new();
        for (record, lane) in records.into_iter().zip(lanes) {
            plan::fetch_releases(&supervisor.base, &record).await;
            let desired = plan::Desired::of(&supervisor.base, record).await?;
            let mut task = supervisor.new_task(lane, &mut supervisor.handles.lock());
            task.begin_with(desired);
            starting.push(task);
        }
        if let Some((fleet, presence)) = store.fleet().zip(supervisor.presence.as_ref()) {
            store.join(fleet, &presence.own).await?;
        }
        let listener = Arc::downgrade(&supervisor);
        supervisor.base.store.on_change(move |change| Self::on_change(&listener, change));
        starting.into_iter().for_each(|task| drop(supervisor.tasks.spawn(task.run())));
        supervisor.leaving.spawn(Arc::clone(&supervisor).keep_presence(supervisor.gone.clone()));
        supervisor.base.hub.start(&supervisor.dispatcher);
        supervisor.tasks.spawn(Arc::clone(&supervisor).count_periods());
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
        let ends_the_wait = |stall: &&Error| self.presence.is_none() || stall.code != Code::StoreUnavailable;
        let wait = async {
            let settled = observed.wait_for(|seen| {
                seen.settled >= generation || seen.stalled.as_ref().filter(ends_the_wait).is_some()
            });
            let settled = self.closing.run_until_cancelled(settled).await.and_then(Result::ok);
            let settled = settled.ok_or_else(|| Code::ModUnavailable.because("the host is shutting down"))?;
            let failure =
                settled.failure.as_ref().filter(|(failed, _)| *failed >= generation).map(|(_, error)| error);
            settled.stalled.as_ref().filter(ends_the_wait).or(failure).cloned().map_or(Ok(()), Err)
        };
        self.base.store.unless_away(wait).await
    }

    /// Waits until every crash that has been observed is in the store.
    pub async fn crashes_written(&self, id: &ModId) {
        if let Some(handle) = self.handle(id) {
            _ = handle.unwritten_crashes.subscribe().wait_for(|count| *count == 0).await;
        }
    }

    pub fn events(&self) -> broadcast::Receiver<Event> {
        self.notices.subscribe()
    }

    /// Fires when the shutdown begins.
    pub fn closing(&self) -> &CancellationToken {
        &self.closing
    }

    /// Drains and stops every mod, and returns when no process is left.
    pub async fn shut_down(&self) {
        self.closing.cancel();
        self.base.hub.close();
        self.tasks.close();
        self.tasks.wait().await;
        self.gone.cancel();
        self.leaving.close();
        self.leaving.wait().await;
        self.base.hub.closed().await;
        self.runtime.spawner.stop().await;
    }

    async fn count_periods(self: Arc<Self>) {
        let mut periods = tokio::time::interval(activity::PERIOD);
        while self.closing.run_until_cancelled(periods.tick()).await.is_some() {
            self.dispatcher.begin_period();
        }
    }

    fn handle(&self, id: &ModId) -> Option<Arc<Handle>> {
        self.handles.lock().get(id).cloned()
    }

    fn wake(&self, id: &ModId) {
        self.handle(id).into_iter().for_each(|handle| handle.store_changed.notify_one());
    }

    /// The files come first, and aside, so that no restart waits for a download.
    async fn fetch_and_wake(self: Arc<Self>, id: ModId) {
        let fetch = async {
            if let Ok(Some(record)) = self.base.store.installed(&id).await {
                plan::fetch_releases(&self.base, &record).await;
            }
        };
        self.closing.run_until_cancelled(fetch).await;
        self.wake(&id);
    }

    fn new_task(self: &Arc<Self>, lane: Arc<Lane>, handles: &mut HashMap<ModId, Arc<Handle>>) -> ModTask {
        let (store_changed, observed, unwritten_crashes) = Default::default();
        let handle = Arc::new(Handle { store_changed, observed, unwritten_crashes });
        handles.insert(lane.id.clone(), Arc::clone(&handle));
        ModTask::new(Arc::clone(self), handle, lane)
    }

    fn on_change(this: &Weak<Self>, change: &Change) {
        let Some(this) = this.upgrade() else { return };
        match change {
            Change::Mod(id) => {
                let mut handles = this.handles.lock();
                if !handles.contains_key(id) {
                    for lane in this.dispatcher.add_lanes([id.clone()]) {
                        this.tasks.spawn(this.new_task(lane, &mut handles).run());
                    }
                }
                match this.presence {
                    Some(_) => drop(this.tasks.spawn(Arc::clone(&this).fetch_and_wake(id.clone()))),
                    None => handles[id].store_changed.notify_one(),
                }
                this.base.hub.wake();
            }
            // From here and not from the task, so that the notice is ahead of any call that follows the write.
            Change::Value(id, subject) => {
                let instances = this.handle(id).map(|handle| handle.observed.borrow().instances.clone());
                for instance in instances.into_iter().flatten().filter(|instance| instance.has_said_hello()) {
                    instance.peer.notify(method::CONFIG_CHANGED, subject);
                }
            }
            Change::Report(id) => {
                this.presence.iter().for_each(|presence| presence.hear_of(id));
                this.runtime.bulletin.tell_of_status(id);
            }
            Change::Hosts => this.presence.iter().for_each(Presence::look_again),
            Change::Prompts => this.base.hub.wake_readers_of_prompts(),
            Change::Catalog => {}
        }
    }
}
