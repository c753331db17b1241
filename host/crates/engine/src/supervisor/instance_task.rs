//! One instance of a mod, from the supervisor's side. Its own task owns the process and reports what happens.

use std::{sync::Arc, time::Duration};

use futures_util::future::OptionFuture;
use modhost_common::error::{Error, Result};
use tokio::{
    sync::{mpsc, watch},
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;

use super::{
    Supervisor,
    group::Addressed,
    plan::Plan,
    state::{InstanceEvent, StopRequest},
};
use crate::{
    data::{
        Place,
        claim::{Claim, KeptFolder},
        folder::{self, Migration, Stored},
        release_files,
    },
    dispatch::{InstanceGate, ModDispatcher, Verdict},
    instance::{Cause, Crash, Instance, Running},
};

/// An instance past its memory limit may still be growing, so its calls get only this long.
const OVER_MEMORY_DRAIN: Duration = Duration::from_secs(1);
/// How long calls get to record themselves before a failure is blamed.
const LAST_SUSPECTS: Duration = Duration::from_millis(250);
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
    /// It answers no calls.
    Stuck(Verdict),
    /// The instance has ended. No report follows this one.
    Ended(InstanceEvent),
}

pub(super) struct InstanceTask {
    pub supervisor: Arc<Supervisor>,
    pub mod_dispatcher: Arc<ModDispatcher>,
    pub plan: Arc<Plan>,
    pub previous_data_version: Option<u32>,
    pub stored: Stored,
    pub fence: CancellationToken,
    pub claim: Arc<Claim>,
    pub number: u64,
    pub reports: mpsc::UnboundedSender<Addressed>,
}

impl InstanceTask {
    /// Returns the sender through which the instance is asked to stop.
    pub fn spawn(self) -> watch::Sender<StopRequest> {
        let (sender, stop_requests) = watch::channel(StopRequest::None);
        tokio::spawn(async move {
            let mut kept_folder = None;
            // Dropping the future kills the instance's processes.
            let ending = self.fence.run_until_cancelled(self.run(stop_requests, &mut kept_folder)).await;
            // A mod may write only as it stops, and the lease is given up after the report.
            if let Some(folder) = kept_folder {
                let has_stopped = matches!(ending, Some(InstanceEvent::Stopped(_)));
                let recording =
                    async { if has_stopped { folder.renew().await } else { folder.record_writes().await } };
                if let Err(error) = Box::pin(recording).await {
                    tracing::warn!("{}: the fleet may not know of its data folder: {error}", folder.id);
                }
            }
            self.report(Report::Ended(ending.unwrap_or(InstanceEvent::Fenced)));
        });
        sender
    }

    async fn run(
        &self,
        stop_requests: watch::Receiver<StopRequest>,
        kept_folder: &mut Option<Arc<KeptFolder>>,
    ) -> InstanceEvent {
        let context = &self.supervisor.context.or_last_known();
        let spec = &self.plan.spec;
        let not_started = |error: Error| {
            InstanceEvent::Crashed(Crash { reason: error.to_string(), ..Crash::default() }.into(), Vec::new())
        };
        let migration = match self.prepare_files().await {
            Ok(migration) => migration,
            Err(error) => return not_started(error),
        };
        match self.claim_folder().await {
            Ok(folder) => *kept_folder = folder,
            Err(error) => return not_started(error),
        }
        let earlier = migration
            .as_ref()
            .map(|migration| migration.from)
            .filter(|from| *from < spec.policy.data_version);
        let spawning =
            self.supervisor.runtime.spawn(Arc::clone(spec), context.logs.of(&self.mod_dispatcher.id));
        let mut spawned = self.unless_stopped(spawning, &stop_requests).await;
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
                context,
                Arc::downgrade(&self.supervisor.dispatcher),
                Arc::clone(&instance),
            );
            let activated = tokio::select! {
                activated = running.activate(Arc::clone(&services), earlier.or(self.previous_data_version)) => Some(activated),
                () = stop_requested(&stop_requests, StopRequest::Drain) => None,
            };
            match activated {
                Some(Ok(())) => {
                    if let Some(migration) = migration
                        && let Err(error) = migration.finish().await
                    {
                        running.abandon().await;
                        return not_started(error);
                    }
                    let gate = InstanceGate::new(instance, spec.policy.timeouts.ping, kept_folder.clone());
                    return self.serve(running, &gate, &stop_requests).await;
                }
                Some(Err(cause)) if running.has_another_try() => {
                    spawned = self.unless_stopped(running.try_again(cause), &stop_requests).await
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
        let context = &self.supervisor.context;
        let version = self.plan.spec.policy.data_version;
        release_files::fetch(&context.store, &context.root, &self.mod_dispatcher.id, &self.plan.key.digest)
            .await?;
        let place = Place { id: &self.mod_dispatcher.id, agent: self.plan.spec.agent_key() };
        folder::prepare(context, place, self.stored, version).await
    }

    async fn claim_folder(&self) -> Result<Option<Arc<KeptFolder>>> {
        let kept = self.supervisor.kept_folder(&self.plan, self.stored.resets.purges, &self.claim)?;
        let Some(folder) = kept else { return Ok(None) };
        Box::pin(folder.check_before_start()).await?;
        Ok(Some(Arc::new(folder)))
    }

    /// Reports each change to its registrations, if other hosts know them only from the store.
    /// Never returns.
    async fn report_registrations(&self, instance: &Instance) -> Cause {
        loop {
            instance.registrations_changed.notified().await;
            self.mod_dispatcher.update_sockets();
            if self.plan.runs_on_one_host() {
                self.report(Report::Registered);
            }
        }
    }

    /// Never returns.
    async fn report_stall(&self, gate: &InstanceGate) -> Cause {
        gate.stuck().await;
        // The calls that were sent with the first to time out are suspects too.
        _ = timeout(LAST_SUSPECTS, gate.drain()).await;
        self.report(Report::Stuck(self.mod_dispatcher.blame(gate, false)));
        std::future::pending().await
    }

    async fn is_on_trial(&self) -> bool {
        let record = self.supervisor.context.store.installed(&self.mod_dispatcher.id).await.ok().flatten();
        record.is_some_and(|record| record.current.digest != self.plan.key.digest)
    }

    /// Installing dependencies can take minutes, which a stop does not wait for.
    async fn unless_stopped<T>(
        &self,
        spawning: impl Future<Output = T>,
        stop_requests: &watch::Receiver<StopRequest>,
    ) -> Option<T> {
        let may_install = self.plan.spec.release.manifest.dependencies.is_some();
        tokio::select! {
            spawned = Box::pin(spawning) => Some(spawned),
            () = stop_requested(stop_requests, StopRequest::Drain), if may_install => None,
        }
    }

    async fn serve(
        &self,
        mut running: Running,
        gate: &Arc<InstanceGate>,
        stop_requests: &watch::Receiver<StopRequest>,
    ) -> InstanceEvent {
        self.report(Report::Ready(Arc::clone(gate)));
        let recording =
            OptionFuture::from(gate.kept_folder.as_ref().map(|folder| Box::pin(folder.keep_recording())));
        let cause = tokio::select! {
            biased;
            cause = running.failure() => cause,
            never = self.report_registrations(&gate.instance) => never,
            never = self.report_stall(gate) => never,
            Some(never) = recording => match never {},
            is_drained = self.drain_when_asked(gate, stop_requests) => {
                let mut stop = running.stop().await;
                stop.problems.extend((!is_drained).then(|| "calls were still in flight when it had to stop".into()));
                return InstanceEvent::Stopped(Some(stop));
            }
        };
        gate.retire();
        if matches!(cause, Cause::OverMemory(_)) {
            _ = timeout(OVER_MEMORY_DRAIN, gate.drain()).await;
        }
        let mut crash = running.kill(cause).await;
        // Every call has failed by now; this lets each record itself. One that nobody polls is not waited for.
        _ = timeout(LAST_SUSPECTS, gate.drain()).await;
        crash.blame = self.mod_dispatcher.blame(gate, crash.may_be_from_outside);
        InstanceEvent::Crashed(crash.into(), gate.take_lost_calls())
    }

    /// Waits for a stop request, and then for the calls in flight, as long as the request allows. Returns
    /// whether they finished.
    async fn drain_when_asked(
        &self,
        gate: &InstanceGate,
        stop_requests: &watch::Receiver<StopRequest>,
    ) -> bool {
        let timeouts = self.plan.spec.policy.timeouts;
        let must_stop = async {
            stop_requested(stop_requests, StopRequest::Stop).await;
            sleep(timeouts.stop).await;
        };
        let must_finish = async {
            self.supervisor.closing().cancelled().await;
            sleep(self.supervisor.context.config.limits().shutdown_time_limit()).await;
        };
        let must_hand_over = async {
            stop_requested(stop_requests, StopRequest::HandOver).await;
            sleep(timeouts.stop.max(timeouts.hold * 3 / 4)).await;
            // A single host waits on until a call needs the next instance. In a fleet, such a call may be on
            // another host, where this one cannot see it.
            while !self.mod_dispatcher.is_wanted() && self.supervisor.membership.is_none() {
                sleep(DEMAND_POLL).await;
            }
        };
        stop_requested(stop_requests, StopRequest::Drain).await;
        let drained = async {
            gate.drain().await;
            gate.streams_ended().await;
        };
        tokio::select! {
            biased;
            () = drained => true,
            () = must_stop => false,
            () = must_finish => false,
            () = must_hand_over => false,
        }
    }

    fn report(&self, report: Report) {
        // The mod's task outlives its instances.
        _ = self.reports.send((self.mod_dispatcher.agent().cloned(), self.number, report));
    }
}

async fn stop_requested(stop_requests: &watch::Receiver<StopRequest>, at_least: StopRequest) {
    _ = stop_requests.clone().wait_for(|request| *request >= at_least).await;
}
