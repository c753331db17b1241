//! One instance of a mod, from the supervisor's side. Its own task owns the process and reports what happens.

use std::{sync::Arc, time::Duration};

use modhost_common::error::{Error, Result};
use tokio::{
    sync::{mpsc, watch},
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;

use super::{
    Supervisor,
    plan::Plan,
    state::{InstanceEvent, Order},
};
use crate::{
    data::{
        folder,
        folder::{Migration, Stored},
        release_files,
    },
    dispatch::{InstanceGate, ModDispatcher},
    instance::{Cause, Crash, Instance, Running},
};

/// An instance past its memory limit may still be growing, so its calls get only this long.
const OUTGROWN_DRAIN: Duration = Duration::from_secs(1);
const DEMAND_POLL: Duration = Duration::from_millis(50);

#[derive(Clone)]
pub(super) struct Process {
    /// Absent for a mod that was started by hand.
    pub pid: Option<u32>,
    pub warden: Option<u32>,
    pub instance: Arc<Instance>,
}

pub(super) enum Report {
    Spawned(Process),
    Ready(Arc<InstanceGate>),
    /// It has replaced its registrations.
    Registered,
    /// Its last report.
    Ended(InstanceEvent),
}

pub(super) struct InstanceTask {
    pub supervisor: Arc<Supervisor>,
    pub mod_dispatcher: Arc<ModDispatcher>,
    pub plan: Arc<Plan>,
    pub previous_data_version: Option<u32>,
    pub stored: Stored,
    pub fence: CancellationToken,
    pub number: u64,
    pub reports: mpsc::UnboundedSender<(u64, Report)>,
}

impl InstanceTask {
    /// Returns the way to give the instance orders.
    pub fn spawn(self) -> watch::Sender<Order> {
        let (order, orders) = watch::channel(Order::Stay);
        tokio::spawn(async move {
            // Dropping the future kills the instance's processes.
            let ending = self.fence.run_until_cancelled(self.live(orders)).await;
            self.report(Report::Ended(ending.unwrap_or(InstanceEvent::Fenced)));
        });
        order
    }

    async fn live(&self, orders: watch::Receiver<Order>) -> InstanceEvent {
        let (context, spec) = (&self.supervisor.context.or_last_known(), &self.plan.spec);
        let not_started = |error: Error| {
            InstanceEvent::Crashed(Crash { reason: error.to_string(), ..Crash::default() }.into(), Vec::new())
        };
        let migration = match self.prepare_files().await {
            Ok(migration) => migration,
            Err(error) => return not_started(error),
        };
        let earlier = migration
            .as_ref()
            .map(|migration| migration.from)
            .filter(|from| *from < spec.policy.data_version);
        let spawning =
            self.supervisor.runtime.spawn(Arc::clone(spec), context.logs.of(&self.mod_dispatcher.id));
        let mut spawned = self.unless_dismissed(spawning, &orders).await;
        loop {
            let mut running = match spawned {
                Some(Ok(running)) => running,
                Some(Err(crash)) => return InstanceEvent::Crashed(crash.into(), Vec::new()),
                None => return InstanceEvent::Stopped(None),
            };
            let instance = Arc::clone(&running.instance);
            self.report(Report::Spawned(Process {
                pid: running.pid(),
                warden: running.warden(),
                instance: Arc::clone(&instance),
            }));
            let services = self.supervisor.services.for_instance(
                spec,
                context.values(&spec.release),
                Arc::clone(&instance),
            );
            let activated = tokio::select! {
                activated = running.activate(Arc::clone(&services), earlier.or(self.previous_data_version)) => Some(activated),
                () = ordered(&orders, Order::Drain) => None,
            };
            match activated {
                Some(Ok(())) => {
                    if let Some(migration) = migration
                        && let Err(error) = migration.finish(context, &self.mod_dispatcher.id).await
                    {
                        running.abandon().await;
                        return not_started(error);
                    }
                    return self
                        .serve(running, &InstanceGate::new(instance, spec.policy.timeouts.stop), &orders)
                        .await;
                }
                Some(Err(cause)) if running.has_another_try() => {
                    spawned = self.unless_dismissed(running.try_again(cause), &orders).await
                }
                Some(Err(cause)) => {
                    let crash = running.kill(cause).await;
                    if self.is_on_trial().await {
                        services.retract().await;
                    }
                    return InstanceEvent::Crashed(crash.into(), Vec::new());
                }
                None => {
                    running.abandon().await;
                    return InstanceEvent::Stopped(None);
                }
            }
        }
    }

    /// Brings its release into the root, and its data folder to the right version.
    async fn prepare_files(&self) -> Result<Option<Migration>> {
        let (context, version) = (&self.supervisor.context, self.plan.spec.policy.data_version);
        release_files::fetch(&context.store, &context.root, &self.mod_dispatcher.id, &self.plan.key.digest)
            .await?;
        folder::prepare(context, &self.mod_dispatcher.id, self.stored, version).await
    }

    /// The other hosts know a singleton's routes and tools from the store alone.
    async fn report_registrations(&self, instance: &Instance) -> Cause {
        loop {
            instance.registrations_changed.notified().await;
            if self.plan.is_singleton() {
                self.report(Report::Registered);
            }
        }
    }

    async fn is_on_trial(&self) -> bool {
        let record = self.supervisor.context.store.installed(&self.mod_dispatcher.id).await.ok().flatten();
        record.is_some_and(|record| record.current.digest != self.plan.key.digest)
    }

    /// Installing dependencies can take minutes, which a stop does not wait for.
    async fn unless_dismissed<T>(
        &self,
        spawning: impl Future<Output = T>,
        orders: &watch::Receiver<Order>,
    ) -> Option<T> {
        let may_install = self.plan.spec.release.manifest.dependencies.is_some();
        tokio::select! {
            spawned = Box::pin(spawning) => Some(spawned),
            () = ordered(orders, Order::Drain), if may_install => None,
        }
    }

    async fn serve(
        &self,
        mut running: Running,
        gate: &Arc<InstanceGate>,
        orders: &watch::Receiver<Order>,
    ) -> InstanceEvent {
        self.report(Report::Ready(Arc::clone(gate)));
        let cause = tokio::select! {
            biased;
            cause = running.failure() => cause,
            never = self.report_registrations(&gate.instance) => never,
            is_drained = self.leave(gate, orders) => {
                let mut stop = running.stop().await;
                stop.problems.extend((!is_drained).then(|| "calls were still in flight when it had to stop".into()));
                return InstanceEvent::Stopped(Some(stop));
            }
        };
        gate.retire();
        if matches!(cause, Cause::Outgrew(_)) {
            _ = timeout(OUTGROWN_DRAIN, gate.drain()).await;
        }
        let crash = running.kill(cause).await;
        // Every call has failed by now; this lets each record itself. One that nobody polls is not waited for.
        _ = timeout(Duration::from_millis(250), gate.drain()).await;
        InstanceEvent::Crashed(crash.into(), gate.take_lost_calls())
    }

    /// Resolves when the instance is to be stopped: true if no call is left in it.
    async fn leave(&self, gate: &InstanceGate, orders: &watch::Receiver<Order>) -> bool {
        let timeouts = self.plan.spec.policy.timeouts;
        let must_stop = async {
            ordered(orders, Order::Stop).await;
            sleep(timeouts.stop).await;
        };
        let must_make_room = async {
            ordered(orders, Order::MakeRoom).await;
            gate.end_event_streams();
            sleep(timeouts.stop.max(timeouts.hold * 3 / 4)).await;
            // Calls that wait on other hosts do not show here.
            while !self.mod_dispatcher.is_wanted() && self.supervisor.membership.is_none() {
                sleep(DEMAND_POLL).await;
            }
        };
        ordered(orders, Order::Drain).await;
        let drained = async {
            gate.drain().await;
            gate.streams_ended().await;
        };
        tokio::select! {
            biased;
            () = drained => true,
            () = must_stop => false,
            () = must_make_room => false,
        }
    }

    fn report(&self, report: Report) {
        // The mod's task outlives its members.
        _ = self.reports.send((self.number, report));
    }
}

async fn ordered(orders: &watch::Receiver<Order>, at_least: Order) {
    _ = orders.clone().wait_for(|order| *order >= at_least).await;
}
