use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use serde_json::Value;

use super::{Served, invalid};
use crate::{
    Timestamp,
    services::{Job, Run, RunStatus, ScheduledJob, ServiceError},
};

/// Nothing here runs by the clock: a run begins when the test says.
#[derive(Clone, Default)]
pub(in crate::testing) struct Scheduler {
    jobs: BTreeMap<String, Entry>,
    runs_made: u64,
}

#[derive(Clone)]
struct Entry {
    job: Job,
    next_run_at: Option<Timestamp>,
    /// Oldest first.
    runs: Vec<Run>,
}

impl Scheduler {
    pub fn jobs(&self) -> Vec<ScheduledJob> {
        self.jobs.values().map(Entry::view).collect()
    }

    /// Takes up the run that was triggered, or else makes one.
    pub fn begin(&mut self, id: &str) -> Served<(Job, Run)> {
        if self.entry(id)?.runs.last().is_none_or(|run| run.status != RunStatus::Queued) {
            self.queue(id, false)?;
        }
        let Entry { job, runs, .. } = self.entry(id)?;
        let run = runs.last_mut().ok_or_else(|| missing(id))?;
        run.status = if job.prompt.is_some() { RunStatus::Waiting } else { RunStatus::Running };
        (run.attempts, run.started_at) = (1, Some(Timestamp::now()));
        Ok((job.clone(), run.clone()))
    }

    pub fn end(&mut self, mut run: Run, outcome: Result<Value, String>) -> Run {
        match outcome {
            Ok(result) => (run.status, run.result) = (RunStatus::Succeeded, result),
            Err(error) => (run.status, run.error) = (RunStatus::Failed, Some(error)),
        }
        run.ended_at = Some(Timestamp::now());
        // The handler may have deleted its job.
        let runs = self.jobs.get_mut(&run.job_id).into_iter().flat_map(|entry| &mut entry.runs);
        runs.filter(|kept| kept.id == run.id).for_each(|kept| kept.clone_from(&run));
        run
    }

    pub(super) fn set(&mut self, job: Job, agents: &BTreeSet<String>) -> Served<ScheduledJob> {
        job.check().map_err(invalid)?;
        if let Some(agent) = job.agent_id.as_ref().filter(|agent| !agents.contains(*agent)) {
            return Err(ServiceError::new("agent_not_found", format!("there is no agent `{agent}`")));
        }
        let old = self.jobs.remove(&job.id);
        let kept =
            old.as_ref().filter(|old| old.job.every_ms == job.every_ms).and_then(|old| old.next_run_at);
        let in_an_interval =
            |ms| kept.or_else(|| Timestamp::now().checked_add(Duration::from_millis(ms)).ok());
        let next_run_at = job.at.or_else(|| job.every_ms.and_then(in_an_interval)).filter(|_| job.enabled);
        let entry = Entry { job, next_run_at, runs: old.map(|old| old.runs).unwrap_or_default() };
        Ok(self.jobs.entry(entry.job.id.clone()).or_insert(entry).view())
    }

    pub(super) fn get(&mut self, id: &str) -> Served<ScheduledJob> {
        Ok(self.entry(id)?.view())
    }

    pub(super) fn delete(&mut self, id: &str) -> bool {
        self.jobs.remove(id).is_some()
    }

    pub(super) fn queue(&mut self, id: &str, manual: bool) -> Served<Run> {
        self.runs_made += 1;
        let mut run = Run::default();
        (run.id, run.job_id) = (format!("run-{}", self.runs_made), id.into());
        (run.manual, run.scheduled_at) = (manual, Timestamp::now());
        let runs = &mut self.entry(id)?.runs;
        if runs.last().is_some_and(|last| last.ended_at.is_none()) {
            return Err(ServiceError::new("conflict", format!("a run of the job `{id}` is unfinished")));
        }
        runs.push(run.clone());
        Ok(run)
    }

    pub(super) fn runs(&mut self, id: &str) -> Served<Vec<Run>> {
        Ok(self.entry(id)?.runs.iter().rev().cloned().collect())
    }

    fn entry(&mut self, id: &str) -> Served<&mut Entry> {
        self.jobs.get_mut(id).ok_or_else(|| missing(id))
    }
}

impl Entry {
    fn view(&self) -> ScheduledJob {
        let mut view = ScheduledJob::default();
        (view.job, view.next_run_at, view.last_run) =
            (self.job.clone(), self.next_run_at, self.runs.last().cloned());
        view
    }
}

fn missing(id: &str) -> ServiceError {
    ServiceError::new("scheduled_job_not_found", format!("the mod has no job `{id}`"))
}
