use modhost_protocol::services::wire::{self, ById};

use super::{Job, Page, Paging, Run, ScheduledJob, ask};
use crate::{Host, Result};

/// The mod's own jobs, which the host keeps and runs. It needs the permission `scheduler`.
///
/// An id that is not one of this mod's jobs is `scheduled_job_not_found`.
///
/// ```
/// # use mod_sdk::{testing::TestHost, *};
/// use mod_sdk::services::Job;
///
/// async fn start(host: Host) -> Result<()> {
///     host.scheduler().set(Job::cron("tidy", "0 3 * * *")).await?;
///     Ok(())
/// }
///
/// async fn tidy() -> Result<&'static str> {
///     Ok("tidied")
/// }
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<()> {
/// let host = TestHost::start(Mod::with_state(start).job("tidy", tidy)).await?;
/// assert_eq!(host.run_job("tidy").await?.result, "tidied");
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct Scheduler(pub(crate) Host);

impl Scheduler {
    /// Makes the job, or replaces the one with its id. An unchanged schedule keeps its next run, so this is safe to
    /// call at every start.
    pub async fn set(&self, job: Job) -> Result<ScheduledJob> {
        ask(&self.0, wire::SET_JOB, job).await
    }

    /// One job.
    pub async fn get(&self, id: &str) -> Result<ScheduledJob> {
        ask(&self.0, wire::GET_JOB, by_id(id)).await
    }

    /// A page of the jobs, by id.
    pub async fn list(&self, paging: Paging) -> Result<Page<ScheduledJob>> {
        ask(&self.0, wire::LIST_JOBS, paging).await
    }

    /// Removes the job, and says whether there was one.
    pub async fn delete(&self, id: &str) -> Result<bool> {
        ask(&self.0, wire::DELETE_JOB, by_id(id)).await
    }

    /// Queues a run now, and does not wait for it. While one is unfinished, this is a `conflict`.
    pub async fn trigger(&self, id: &str) -> Result<Run> {
        ask(&self.0, wire::TRIGGER_JOB, by_id(id)).await
    }

    /// A page of a job's runs, the newest first.
    pub async fn runs(&self, id: &str, paging: Paging) -> Result<Page<Run>> {
        ask(&self.0, wire::LIST_RUNS, ById { id: id.into(), paging }).await
    }
}

fn by_id(id: &str) -> ById {
    ById { id: id.into(), paging: Paging::default() }
}
