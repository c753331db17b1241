//! A job that a transactional call sets, and that exists only once the call has committed.

use std::sync::Arc;

use async_trait::async_trait;
use jiff::tz::TimeZone;
use modhost_common::error::Result;
use modhost_engine::storage::Transaction;
use modhost_protocol::{
    ModId,
    services::{Job, Paging, Run, ScheduledJob},
};
use modhost_store::{database::columns::to_json, storage::Effect};
use sqlx::AnyConnection;

use super::{Scheduler, jobs::next_time, queries};
use crate::preferences;

struct SetJob {
    scheduler: Arc<Scheduler>,
    owner: ModId,
    zone: TimeZone,
    history: Vec<Run>,
    scheduled: ScheduledJob,
}

impl Scheduler {
    /// Returns the job as it will be, unless something changes it before the commit.
    pub(super) async fn set_job_on_commit(
        self: &Arc<Self>,
        transaction: &Transaction,
        owner: &ModId,
        job: Job,
    ) -> Result<ScheduledJob> {
        self.check_job(&job).await?;
        let zone = preferences::timezone(&self.store).await?;
        let history = queries::runs(&self.store, owner, &job.id, &Paging::default().limit(100)).await?.items;
        let scheduled = replacing(queries::job(&self.store, owner, &job.id).await?, job, &zone, &history)?;
        let bytes = to_json(&(&scheduled, &history)).len();
        let effect = SetJob {
            scheduler: Arc::clone(self),
            owner: owner.clone(),
            zone,
            history,
            scheduled: scheduled.clone(),
        };
        transaction.add_effect(Box::new(effect), bytes).await.map(|()| scheduled)
    }
}

#[async_trait]
impl Effect for SetJob {
    async fn apply(&mut self, connection: &mut AnyConnection) -> Result<()> {
        let Self { scheduler, owner, zone, history, scheduled } = self;
        let change = |old| replacing(old, scheduled.job.clone(), zone, history);
        *scheduled = queries::change_job_in(
            connection,
            owner,
            &scheduled.job.id,
            scheduler.config.limits().jobs,
            change,
        )
        .await?;
        Ok(())
    }

    fn committed(&self) {
        // Calls set one-time jobs without end, and an activation during an outage would set none of them again.
        match self.scheduled.job.at {
            Some(_) => self.scheduler.forget_job(&self.owner, &self.scheduled.job.id),
            None => self.scheduler.note_job(&self.owner, &self.scheduled),
        }
        self.scheduler.jobs_changed.notify_one();
    }
}

fn replacing(old: Option<ScheduledJob>, job: Job, zone: &TimeZone, history: &[Run]) -> Result<ScheduledJob> {
    let mut new = old.clone().unwrap_or_default();
    new.job = job;
    new.next_run_at = next_time(old.as_ref(), &new, zone, history)?;
    Ok(new)
}
