//! Setting, pausing and triggering a mod's jobs.

use jiff::{Timestamp, tz::TimeZone};
use modhost_common::error::{Code, Error, Result};
use modhost_protocol::{
    ModId,
    services::{Job, Page, Paging, Run, RunStatus, ScheduledJob},
    text::excerpt,
};

use super::{Scheduler, queries, queries::OwnedJob, runs, schedule};
use crate::{agents, preferences};

impl Scheduler {
    pub async fn job(&self, owner: &ModId, id: &str) -> Result<ScheduledJob> {
        queries::job(&self.store, owner, id).await?.ok_or_else(|| not_found(owner, id))
    }

    pub async fn runs(&self, owner: &ModId, id: &str, paging: &Paging) -> Result<Page<Run>> {
        self.job(owner, id).await?;
        queries::runs(&self.store, owner, id, paging).await
    }

    /// A mod sets its jobs each time that it starts, so setting one again changes neither its next time nor a pause.
    pub(super) async fn set_job(&self, owner: &ModId, job: Job) -> Result<ScheduledJob> {
        self.check_job(&job).await?;
        let id = job.id.clone();
        self.change_job(owner, &id, |old| {
            let mut new = old.cloned().unwrap_or_default();
            new.job = job;
            Ok(new)
        })
        .await
    }

    pub(super) async fn check_job(&self, job: &Job) -> Result<()> {
        job.check().map_err(|why| Code::InvalidArguments.because(format!("the job is not valid: {why}")))?;
        if let Some(agent) = &job.agent_id {
            agents::check_agent(&self.store, agent).await??;
        }
        Ok(())
    }

    pub async fn pause_job(&self, owner: &ModId, id: &str, is_paused: bool) -> Result<ScheduledJob> {
        self.change_job(owner, id, |old| {
            let mut new = old.cloned().ok_or_else(|| not_found(owner, id))?;
            new.paused = is_paused;
            Ok(new)
        })
        .await
    }

    pub async fn delete_job(&self, owner: &ModId, id: &str) -> Result<()> {
        self.remove_job(owner, id).await?.then_some(()).ok_or_else(|| not_found(owner, id))
    }

    /// Returns whether it existed.
    pub(super) async fn remove_job(&self, owner: &ModId, id: &str) -> Result<bool> {
        queries::delete_job(&self.store, owner, id).await.inspect(|_| self.forget_job(owner, id))
    }

    /// Runs a job at its mod's request. Unlike the operator, the mod cannot run a paused job.
    pub(super) async fn trigger_job(&self, owner: &ModId, id: &str) -> Result<Run> {
        if self.job(owner, id).await?.paused {
            return Err(Code::Conflict
                .because(format!("the operator has paused the job `{id}`"))
                .fix(format!("they resume it with `modhost jobs resume {owner} {id}`")));
        }
        self.run_job_now(owner, id).await
    }

    pub async fn run_job_now(&self, owner: &ModId, id: &str) -> Result<Run> {
        let mut open = runs::open(owner.as_str(), self.job(owner, id).await?.job, Timestamp::now());
        open.run.manual = true;
        if !queries::add_run(&self.store, &open, None).await? {
            return Err(Code::Conflict
                .because(format!("the job `{id}` has a run that has not ended"))
                .fix(format!("wait for it, or end it with `modhost jobs cancel {owner} {id}`")));
        }
        self.jobs_changed.notify_one();
        Ok(open.run)
    }

    /// Ends the job's open run for good. The host that runs an attempt cancels the call when it next renews its claim.
    pub async fn cancel_run(&self, owner: &ModId, id: &str) -> Result<Run> {
        loop {
            let Some(open) = self.job(owner, id).await?.last_run.filter(|run| run.ended_at.is_none()) else {
                return Err(Code::Conflict.because(format!("the job `{id}` has no run that has not ended")));
            };
            let mut ended = open.clone();
            ended.status = RunStatus::Cancelled;
            ended.ended_at = Some(Timestamp::now());
            if queries::change_run(&self.store, &open, &ended, None).await? {
                self.jobs_changed.notify_one();
                return Ok(ended);
            }
        }
    }

    /// Reschedules the cron jobs that have no time zone of their own. A job that is already due stays due.
    pub(crate) async fn follow_timezone(&self) -> Result<()> {
        let zone = preferences::timezone(&self.store).await?;
        let now = Timestamp::now();
        let mut paging = Some(Paging::default());
        let moves = |ScheduledJob { job, next_run_at, .. }: &ScheduledJob| {
            job.cron.is_some() && job.timezone.is_none() && next_run_at.is_some_and(|next| next > now)
        };
        while let Some(page) = paging {
            let page = queries::jobs(&self.store, None, &page).await?;
            paging = page.next_page();
            for OwnedJob { mod_id, scheduled } in page.items.iter().filter(|owned| moves(&owned.scheduled)) {
                let (Ok(owner), id) = (mod_id.parse(), &scheduled.job.id) else { continue };
                let moved = queries::change_job(&self.store, &owner, id, usize::MAX, |old| {
                    let mut new = old.filter(moves).ok_or_else(|| not_found(&owner, id))?;
                    new.next_run_at = Some(schedule::first(&new.job, &zone, now)?);
                    Ok(new)
                });
                match moved.await {
                    Err(error) if !matches!(error.code, Code::NotFound(_)) => return Err(error),
                    _ => {}
                }
            }
        }
        self.jobs_changed.notify_one();
        Ok(())
    }

    async fn change_job(
        &self,
        owner: &ModId,
        id: &str,
        change: impl FnOnce(Option<&ScheduledJob>) -> Result<ScheduledJob>,
    ) -> Result<ScheduledJob> {
        let zone = preferences::timezone(&self.store).await?;
        let history = queries::runs(&self.store, owner, id, &Paging::default().limit(100)).await?;
        let changing = queries::change_job(&self.store, owner, id, self.config.limits().jobs, |old| {
            let mut new = change(old.as_ref())?;
            new.next_run_at = next_time(old.as_ref(), &new, &zone, &history.items)?;
            Ok(new)
        });
        let changed = changing.await?;
        self.note_job(owner, &changed);
        self.jobs_changed.notify_one();
        Ok(changed)
    }
}

pub(super) fn next_time(
    old: Option<&ScheduledJob>,
    new: &ScheduledJob,
    zone: &TimeZone,
    history: &[Run],
) -> Result<Option<Timestamp>> {
    let is_active = |scheduled: &ScheduledJob| scheduled.job.enabled && !scheduled.paused;
    let first = schedule::first(&new.job, zone, Timestamp::now())?;
    let has_run = new
        .last_run
        .iter()
        .chain(history)
        .any(|run| run.scheduled_at.as_microsecond() == first.as_microsecond());
    Ok(match old {
        _ if !is_active(new) => None,
        Some(old) if is_active(old) && schedule::is_same(&old.job, &new.job) => old.next_run_at,
        _ => Timestamp::from_microsecond(first.as_microsecond()).ok().filter(|_| !has_run),
    })
}

fn not_found(owner: &ModId, id: &str) -> Error {
    Code::NotFound("scheduled_job_not_found")
        .because(format!("`{owner}` has no job `{}`", excerpt(id)))
        .fix(format!("`modhost jobs list {owner}` shows its jobs"))
}
