//! Opens a run for each job that is due, and takes it through its attempts.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use jiff::Timestamp;
use modhost_common::{
    error::{Code, Error, Result},
    util::random,
};
use modhost_engine::dispatch::{Dispatcher, Request};
use modhost_protocol::{
    Caller, CallerKind, RawJson,
    services::{
        Job, Run, RunStatus, ServiceError,
        wire::{Delivery, SCHEDULER},
    },
};
use modhost_store::Store;
use serde_json::Value;
use tokio::sync::Notify;

use super::{
    Scheduler, queries,
    queries::{Advance, OpenRun, OwnedJob},
    schedule,
};
use crate::{
    agents, preferences, worker,
    worker::{Claim, Worker},
};

const BATCH: usize = 100;
const MAX_RESULT_BYTES: usize = 16 * 1024;

pub(super) struct Runner {
    scheduler: Arc<Scheduler>,
    dispatcher: Arc<Dispatcher>,
}

/// How an attempt ended.
pub(super) enum Ending {
    Succeeded(Value),
    Failed(String),
    Interrupted(String),
}

pub(super) fn open(mod_id: &str, job: Job, due: Timestamp) -> OpenRun {
    let mut run = Run::default();
    run.id = random::hex::<12>();
    run.job_id = job.id.clone();
    run.scheduled_at = due;
    OpenRun { mod_id: mod_id.into(), job, run }
}

impl Worker for Runner {
    const WORK: &str = "jobs";

    fn changed(&self) -> &Notify {
        &self.scheduler.jobs_changed
    }

    async fn sweep(self: &Arc<Self>) -> Result<Option<Timestamp>> {
        let store = &self.scheduler.store;
        let now = Timestamp::now();
        let jobs = queries::due_jobs(store, now, BATCH).await?;
        let mut has_more = jobs.len() == BATCH;
        for OwnedJob { mod_id, scheduled } in jobs {
            let Some(from) = scheduled.next_run_at else { continue };
            let to = schedule::following(
                &scheduled.job,
                &preferences::timezone(&self.scheduler.store).await?,
                from,
                now,
            );
            queries::add_run(store, &open(&mod_id, scheduled.job, from), Some(Advance { from, to })).await?;
        }
        let runs = queries::due_runs(store, now, BATCH).await?;
        has_more |= runs.len() == BATCH;
        for open in runs.into_iter().take_while(|_| !self.scheduler.background.closing.is_cancelled()) {
            self.advance(open).await?;
        }
        if has_more { Ok(Some(now)) } else { queries::next_due(store, now).await }
    }
}

impl Runner {
    pub fn new(scheduler: &Arc<Scheduler>, dispatcher: &Arc<Dispatcher>) -> Arc<Self> {
        Arc::new(Self { scheduler: Arc::clone(scheduler), dispatcher: Arc::clone(dispatcher) })
    }

    async fn advance(self: &Arc<Self>, mut open: OpenRun) -> Result<()> {
        let scheduler = &self.scheduler;
        let now = Timestamp::now();
        let mut next = open.run.clone();
        if open.run.status == RunStatus::Running {
            return scheduler
                .conclude(&open, Ending::Interrupted("its host ended while it ran".into()))
                .await
                .map(drop);
        }
        let refusal = match &open.job.agent_id {
            _ if self.lacks_permission(&open.mod_id) => {
                Some(ServiceError::not_permitted("job.run", SCHEDULER).message)
            }
            Some(agent) => {
                agents::check_agent(&scheduler.store, agent).await?.err().map(|error| error.message)
            }
            None => None,
        };
        let is_missed =
            next.attempts == 0 && !next.manual && schedule::is_skipped(&open.job, next.scheduled_at, now);
        if is_missed || refusal.is_some() {
            next.status = RunStatus::Skipped;
            next.ended_at = Some(now);
            next.error = refusal.or(next.error);
            return queries::change_run(&scheduler.store, &open.run, &next, None)
                .await
                .map(|_| scheduler.jobs_changed.notify_one());
        }
        next.status = if open.job.prompt.is_some() { RunStatus::Waiting } else { RunStatus::Running };
        next.attempts += 1;
        next.started_at = Some(now);
        if !queries::change_run(&scheduler.store, &open.run, &next, Some(self.scheduler.claim.end())).await? {
            return Ok(());
        }
        let queued = std::mem::replace(&mut open.run, next);
        let runner = Arc::clone(self);
        match open.run.status {
            RunStatus::Waiting => scheduler.prompts_changed.notify_waiters(),
            _ => drop(scheduler.background.tasks.spawn(async move { runner.attempt(open, queued).await })),
        }
        Ok(())
    }

    /// An upgrade or the operator may have removed the mod's permission since the job was set.
    fn lacks_permission(&self, mod_id: &str) -> bool {
        let view = self.dispatcher.for_mod(mod_id).map(|mod_dispatcher| mod_dispatcher.view());
        view.is_ok_and(|view| view.release.is_some() && !view.services.iter().any(|name| name == SCHEDULER))
    }

    async fn attempt(&self, open: OpenRun, queued: Run) {
        let scheduler = &self.scheduler;
        let outcome = worker::under_lease(
            &scheduler.store,
            self.scheduler.claim,
            &mut open.run.clone(),
            self.call(&open),
        )
        .await;
        let record = || async {
            let ending = match &outcome {
                Ok(result) => Ending::Succeeded(serde_json::from_slice(result).unwrap_or_default()),
                Err(error) if worker::never_arrived(error) => {
                    return self.requeue(&open.run, queued.clone(), error).await;
                }
                Err(error) if error.code == Code::OutcomeUnknown => {
                    Ending::Interrupted(error.message.clone())
                }
                Err(error) => Ending::Failed(error.message.clone()),
            };
            scheduler.conclude(&open, ending).await
        };
        if let Err(error) = worker::record(&self.scheduler.store, &self.scheduler.background, record).await {
            tracing::warn!(
                "the end of a run of {}'s job {} was not recorded: {error}",
                open.mod_id,
                open.job.id
            );
        }
    }

    async fn call(&self, OpenRun { mod_id, job, run }: &OpenRun) -> Result<Bytes> {
        let payload =
            RawJson::from_value(&job.payload).map_err(|why| Error::invalid_json("the payload", &why))?;
        let delivery = Delivery::new(run.id.clone(), job.id.clone(), run.attempts, run.scheduled_at);
        let request = Request::new(Caller::new(CallerKind::Scheduler), None);
        let call_permit = self.dispatcher.for_mod(mod_id)?.admit(&request)?;
        call_permit.run_job(&request, job.handler_name().unwrap_or_default(), delivery, payload).await
    }

    /// Queues a run again that did not reach its mod. The longer the mod has been unavailable, the less often it is
    /// tried.
    async fn requeue(&self, running: &Run, mut queued: Run, why: &Error) -> Result<bool> {
        let now = Timestamp::now();
        let second = Duration::from_secs(1);
        let age: Duration = queued.scheduled_at.duration_until(now).try_into().unwrap_or_default();
        queued.error = Some(worker::cause(&why.message));
        let changed = queries::change_run(
            &self.scheduler.store,
            running,
            &queued,
            Some(now + (age / 4).clamp(second, 30 * second)),
        )
        .await;
        self.scheduler.jobs_changed.notify_one();
        changed
    }
}

impl Scheduler {
    /// Ends the run, or queues its next attempt. Returns false if that has already been done.
    pub(super) async fn conclude(&self, OpenRun { job, run, .. }: &OpenRun, ending: Ending) -> Result<bool> {
        let now = Timestamp::now();
        let mut next = run.clone();
        (next.status, next.result, next.error) = match ending {
            Ending::Succeeded(result) if result.to_string().len() > MAX_RESULT_BYTES => {
                let why = format!("its result was not kept, as it is longer than {MAX_RESULT_BYTES} bytes");
                (RunStatus::Succeeded, Value::Null, Some(why))
            }
            Ending::Succeeded(result) => (RunStatus::Succeeded, result, None),
            Ending::Failed(why) => (RunStatus::Failed, Value::Null, Some(worker::cause(&why))),
            Ending::Interrupted(why) => (RunStatus::Interrupted, Value::Null, Some(worker::cause(&why))),
        };
        let retry = (next.status != RunStatus::Succeeded && run.attempts <= job.retries)
            .then(|| now + worker::backoff(Duration::from_millis(job.retry_delay_ms), run.attempts));
        match retry {
            Some(_) => next.status = RunStatus::Queued,
            None => next.ended_at = Some(now),
        }
        queries::change_run(&self.store, run, &next, retry).await.inspect(|_| self.jobs_changed.notify_one())
    }
}

impl Claim for Run {
    async fn extend(&mut self, store: &Store, until: Timestamp) -> Result<bool> {
        queries::change_run(store, self, self, Some(until)).await
    }
}
