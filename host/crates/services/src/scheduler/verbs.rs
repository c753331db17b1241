//! The verbs for jobs and prompts.

use std::time::Duration;

use modhost_engine::engine::verb::{AnyObject, AnyPage, Input, NoBody, Paged, Verb, Verbs};
use modhost_protocol::services::{Page, Run, ScheduledJob};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use utoipa::{IntoParams, ToSchema};

use super::{Scheduler, prompts::Prompt, queries, queries::OwnedJob};

const MAX_WAIT: Duration = Duration::from_secs(60);

pub const LIST_ALL_JOBS: Verb<0, Page<ListedJob>, NoBody, Paged> = Verb::get("list_all_jobs", "jobs")
    .summary("List every mod's jobs.")
    .answers_as::<AnyPage>("The jobs, by mod and id, each with its `mod`");

pub const LIST_JOBS: Verb<1, Page<ListedJob>, NoBody, Paged> = Verb::get("list_jobs", "mods/{id}/jobs")
    .summary("List a mod's jobs.")
    .answers_as::<AnyPage>("The jobs, by id");

pub const LIST_RUNS: Verb<2, Page<Run>, NoBody, Paged> = Verb::get("list_runs", "mods/{id}/jobs/{job}/runs")
    .summary("List a job's runs.")
    .answers_as::<AnyPage>("The runs, newest first");

pub const RUN_JOB: Verb<2, Run> = Verb::post("run_job", "mods/{id}/jobs/{job}/run")
    .summary("Run a job now, even a paused one.")
    .answers_as::<AnyObject>("The run, which is queued")
    .audit("jobs.run");

pub const CANCEL_RUN: Verb<2, Run> = Verb::post("cancel_run", "mods/{id}/jobs/{job}/cancel")
    .summary("End a job's run that is queued, running or waiting. It is not tried again.")
    .answers_as::<AnyObject>("The run")
    .audit("jobs.cancel");

pub const PAUSE_JOB: Verb<2, ScheduledJob> = Verb::post("pause_job", "mods/{id}/jobs/{job}/pause")
    .summary("Keep a job from beginning new runs and attempts.")
    .answers_as::<AnyObject>("The job")
    .audit("jobs.pause");

pub const RESUME_JOB: Verb<2, ScheduledJob> = Verb::post("resume_job", "mods/{id}/jobs/{job}/resume")
    .summary("End a job's pause.")
    .answers_as::<AnyObject>("The job")
    .audit("jobs.resume");

pub const REMOVE_JOB: Verb<2, Value> = Verb::delete("remove_job", "mods/{id}/jobs/{job}")
    .summary("Delete a job with its runs. Its mod may set it again.")
    .answers_as::<AnyObject>("`{id}`")
    .audit("jobs.remove");

pub const LIST_PROMPTS: Verb<0, Page<Prompt>, NoBody, Paged<PromptFilter>> =
    Verb::get("list_prompts", "prompts")
        .summary("List the prompts that wait for the application.")
        .answers_as::<AnyPage>(
            "Oldest first, each `{id, mod, jobId, agentId, prompt, payload, attempt, scheduledAt}`",
        );

pub const ACKNOWLEDGE: Verb<1, Value, Acknowledgement> =
    Verb::post("acknowledge", "prompts/{prompt}/acknowledge")
        .summary("Say that a prompt has been dealt with.")
        .answers_as::<AnyObject>("`{id}`")
        .audit_as_traffic("jobs.acknowledge");

pub(crate) fn verbs() -> Verbs {
    Verbs::new()
        .add(LIST_ALL_JOBS, async |engine, Input { query, .. }| {
            Ok(queries::jobs(engine.store(), None, &query.paging).await?.map(Into::into))
        })
        .add(LIST_JOBS, async |engine, Input { path: [id], query, .. }| {
            let id = engine.installed_id(&id).await?;
            Ok(queries::jobs(engine.store(), Some(&id), &query.paging).await?.map(Into::into))
        })
        .add(LIST_RUNS, async |engine, Input { path: [id, job], query, .. }| {
            let id = engine.installed_id(&id).await?;
            engine.service::<Scheduler>()?.runs(&id, &job, &query.paging).await
        })
        .add(RUN_JOB, async |engine, Input { path: [id, job], .. }| {
            let id = engine.installed_id(&id).await?;
            engine.service::<Scheduler>()?.run_job_now(&id, &job).await
        })
        .add(CANCEL_RUN, async |engine, Input { path: [id, job], .. }| {
            let id = engine.installed_id(&id).await?;
            engine.service::<Scheduler>()?.cancel_run(&id, &job).await
        })
        .add(PAUSE_JOB, async |engine, Input { path: [id, job], .. }| {
            let id = engine.installed_id(&id).await?;
            engine.service::<Scheduler>()?.pause_job(&id, &job, true).await
        })
        .add(RESUME_JOB, async |engine, Input { path: [id, job], .. }| {
            let id = engine.installed_id(&id).await?;
            engine.service::<Scheduler>()?.pause_job(&id, &job, false).await
        })
        .add(REMOVE_JOB, async |engine, Input { path: [id, job], .. }| {
            let id = engine.installed_id(&id).await?;
            engine.service::<Scheduler>()?.delete_job(&id, &job).await?;
            Ok(json!({"id": job}))
        })
        .add(LIST_PROMPTS, async |engine, Input { query: Paged { filter, paging }, .. }| {
            let taken: Vec<_> = filter.except.iter().flat_map(|ids| ids.split(',')).collect();
            let wait = Duration::from_millis(filter.wait_ms.unwrap_or(0)).min(MAX_WAIT);
            engine.service::<Scheduler>()?.prompts(&paging, &taken, wait).await
        })
        .add(ACKNOWLEDGE, async |engine, Input { path: [prompt], body, .. }| {
            let outcome = body.error.map_or(Ok(body.result), Err);
            engine.service::<Scheduler>()?.acknowledge(&prompt, body.attempt, outcome).await?;
            Ok(json!({"id": prompt}))
        })
}

#[derive(Serialize, Deserialize)]
pub struct ListedJob {
    #[serde(rename = "mod")]
    pub mod_id: String,
    #[serde(flatten)]
    pub scheduled: ScheduledJob,
}

impl From<OwnedJob> for ListedJob {
    fn from(OwnedJob { mod_id, scheduled }: OwnedJob) -> Self {
        Self { mod_id, scheduled }
    }
}

#[derive(Serialize, Deserialize, IntoParams)]
#[serde(rename_all = "camelCase")]
#[into_params(parameter_in = Query)]
pub struct PromptFilter {
    /// With none waiting, wait this long for one: a minute at most.
    pub wait_ms: Option<u64>,
    /// The ids, between commas, of those that the application is already working on.
    pub except: Option<String>,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Acknowledgement {
    /// Kept with the run.
    #[serde(default)]
    pub result: Value,
    /// Fails the attempt.
    pub error: Option<String>,
    /// The prompt's. With it, a repeated failure cannot end the next attempt too.
    pub attempt: Option<u32>,
}
