//! One instance of a mod, from the supervisor's side. Its own task owns the process and reports what happens.

use std::{sync::Arc, time::Duration};

use tokio::{
    sync::{mpsc, watch},
    time::{Instant, sleep, timeout},
};
use tokio_util::sync::CancellationToken;

use super::{
    Supervisor,
    fleet::folder::{self, Migration, Stored},
    plan::Plan,
};
use crate::{
    dispatch::{Lane, LostCall, Seat},
    error::{Error, Result},
    package::shelf,
    runtime::{Cause, Crash, Instance, Running, Stop},
    services,
};

/// An instance past its memory limit may still be growing, so its calls get only this long.
const OUTGROWN_DRAIN: Duration = Duration::from_secs(1);
const DEMAND_POLL: Duration = Duration::from_millis(50);

pub(super) struct Member {
    pub number: u64,
    pub plan: Arc<Plan>,
    pub process: Option<Process>,
    /// Once it has activated.
    pub seat: Option<Arc<Seat>>,
    /// When it was told to leave.
    pub dismissed: Option<Instant>,
    order: watch::Sender<Order>,
}

#[derive(Clone)]
pub(super) struct Process {
    /// Absent for a mod that was started by hand.
    pub pid: Option<u32>,
    pub warden: Option<u32>,
    pub instance: Arc<Instance>,
}

/// A later one overtakes an earlier one.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Order {
    Stay,
    /// Its calls finish, however long they take.
    Drain,
    /// The next instance waits for it, so its calls finish unless held calls would fail for that.
    MakeRoom,
    /// Its calls get `stopMs`.
    Stop,
}

pub(super) enum Report {
    Spawned(Process),
    Ready(Arc<Seat>),
    /// It has replaced its registrations.
    Registered,
    /// It was killed, because the mod's lease was lost.
    Fenced,
    Crashed(Box<Crash>, Vec<LostCall>),
    /// `None` if it had not activated.
    Stopped(Option<Stop>),
}

pub(super) struct Life {
    pub supervisor: Arc<Supervisor>,
    pub lane: Arc<Lane>,
    pub plan: Arc<Plan>,
    pub previous_data_version: Option<u32>,
    pub stored: Stored,
    pub fence: CancellationToken,
    pub number: u64,
    pub reports: mpsc::UnboundedSender<(u64, Report)>,
}

impl Member {
    pub fn start(life: Life) -> Self {
        let (order, orders) = watch::channel(Order::Stay);
        let member = Self {
            number: life.number,
            plan: Arc::clone(&life.plan),
            process: None,
            seat: None,
            dismissed: None,
            order,
        };
        tokio::spawn(async move {
            // Dropping a life kills its processes.
            life.report(life.fence.run_until_cancelled(life.live(orders)).await.unwrap_or(Report::Fenced));
        });
        member
    }

    pub fn dismiss(&mut self, order: Order) {
        self.dismissed.get_or_insert_with(Instant::now);
        self.seat.iter().for_each(|seat| seat.retire());
        self.order.send_modify(|standing| *standing = order.max(*standing));
    }

    pub fn pid(&self) -> Option<u32> {
        self.process.as_ref()?.pid
    }

    pub fn ready_seat(&self) -> Option<&Arc<Seat>> {
        self.seat.as_ref().filter(|_| self.dismissed.is_none())
    }

    /// Until when a command waits for it to be gone. A long call does not hold up the upgrade that replaced it.
    pub fn awaited_until(&self) -> Option<Instant> {
        let dismissed = self.dismissed.filter(|_| *self.order.borrow() == Order::Drain)?;
        Some(dismissed + self.plan.blueprint.policy.timeouts.stop + Duration::from_millis(500))
    }
}

impl Life {
    async fn live(&self, orders: watch::Receiver<Order>) -> Report {
        let (base, blueprint) = (&self.supervisor.base.or_last_known(), &self.plan.blueprint);
        let not_started = |error: Error| {
            Report::Crashed(Crash { reason: error.to_string(), ..Crash::default() }.into(), Vec::new())
        };
        let migration = match self.prepare_files().await {
            Ok(migration) => migration,
            Err(error) => return not_started(error),
        };
        let earlier = migration
            .as_ref()
            .map(|migration| migration.from)
            .filter(|from| *from < blueprint.policy.data_version);
        let spawning = self.supervisor.runtime.spawn(Arc::clone(blueprint), base.logs.of(&self.lane.id));
        let mut spawned = self.unless_dismissed(spawning, &orders).await;
        loop {
            let mut running = match spawned {
                Some(Ok(running)) => running,
                Some(Err(crash)) => return Report::Crashed(crash.into(), Vec::new()),
                None => return Report::Stopped(None),
            };
            let instance = Arc::clone(&running.instance);
            self.report(Report::Spawned(Process {
                pid: running.pid(),
                warden: running.warden(),
                instance: Arc::clone(&instance),
            }));
            let services = services::for_instance(
                &base.hub,
                blueprint,
                base.values(&blueprint.release),
                Arc::clone(&instance),
            );
            let activated = tokio::select! {
                activated = running.activate(Arc::clone(&services), earlier.or(self.previous_data_version)) => Some(activated),
                () = ordered(&orders, Order::Drain) => None,
            };
            match activated {
                Some(Ok(())) => {
                    if let Some(migration) = migration
                        && let Err(error) = migration.finish(base, &self.lane.id).await
                    {
                        running.abandon().await;
                        return not_started(error);
                    }
                    return self
                        .serve(running, &Seat::new(instance, blueprint.policy.timeouts.stop), &orders)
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
                    return Report::Crashed(crash.into(), Vec::new());
                }
                None => {
                    running.abandon().await;
                    return Report::Stopped(None);
                }
            }
        }
    }

    /// In a fleet: its release, and its data folder.
    async fn prepare_files(&self) -> Result<Option<Migration>> {
        let Some(presence) = &self.supervisor.presence else { return Ok(None) };
        let (base, version) = (&self.supervisor.base, self.plan.blueprint.policy.data_version);
        shelf::fetch(&base.store, &base.root, &self.lane.id, &self.plan.key.digest).await?;
        folder::prepare(base, presence, &self.lane.id, self.stored, version).await
    }

    /// The other hosts know a singleton's routes and tools from the store alone.
    async fn report_registrations(&self, instance: &Instance) -> Cause {
        loop {
            instance.offer_changed.notified().await;
            if self.plan.is_singleton() {
                self.report(Report::Registered);
            }
        }
    }

    async fn is_on_trial(&self) -> bool {
        let record = self.supervisor.base.store.installed(&self.lane.id).await.ok().flatten();
        record.is_some_and(|record| record.current.digest != self.plan.key.digest)
    }

    /// Installing dependencies can take minutes, which a stop does not wait for.
    async fn unless_dismissed<T>(
        &self,
        spawning: impl Future<Output = T>,
        orders: &watch::Receiver<Order>,
    ) -> Option<T> {
        let may_install = self.plan.blueprint.release.manifest.dependencies.is_some();
        tokio::select! {
            spawned = Box::pin(spawning) => Some(spawned),
            () = ordered(orders, Order::Drain), if may_install => None,
        }
    }

    async fn serve(&self, mut running: Running, seat: &Arc<Seat>, orders: &watch::Receiver<Order>) -> Report {
        self.report(Report::Ready(Arc::clone(seat)));
        let cause = tokio::select! {
            biased;
            cause = running.failure() => cause,
            never = self.report_registrations(&seat.instance) => never,
            is_drained = self.leave(seat, orders) => {
                let mut stop = running.stop().await;
                stop.problems.extend((!is_drained).then(|| "calls were still in flight when it had to stop".into()));
                return Report::Stopped(Some(stop));
            }
        };
        seat.retire();
        if matches!(cause, Cause::Outgrew(_)) {
            _ = timeout(OUTGROWN_DRAIN, seat.drain()).await;
        }
        let crash = running.kill(cause).await;
        // Every call has failed by now; this lets each record itself. One that nobody polls is not waited for.
        _ = timeout(Duration::from_millis(250), seat.drain()).await;
        Report::Crashed(crash.into(), seat.take_lost_calls())
    }

    /// Resolves when the instance is to be stopped: true if no call is left in it.
    async fn leave(&self, seat: &Seat, orders: &watch::Receiver<Order>) -> bool {
        let timeouts = self.plan.blueprint.policy.timeouts;
        let must_stop = async {
            ordered(orders, Order::Stop).await;
            sleep(timeouts.stop).await;
        };
        let must_make_room = async {
            ordered(orders, Order::MakeRoom).await;
            seat.end_event_streams();
            sleep(timeouts.stop.max(timeouts.hold * 3 / 4)).await;
            // Calls that wait on other hosts do not show here.
            while !self.lane.is_wanted() && self.supervisor.presence.is_none() {
                sleep(DEMAND_POLL).await;
            }
        };
        ordered(orders, Order::Drain).await;
        let drained = async {
            seat.drain().await;
            seat.streams_ended().await;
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
