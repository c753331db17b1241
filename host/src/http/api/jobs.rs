//! Mods' jobs, and the prompts that wait for the application.

use std::time::Duration;

use axum::{Json, extract::State};
use modhost_protocol::services::{Page, Run, ScheduledJob};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use utoipa::{IntoParams, ToSchema};

use super::{
    extract::{OneMod, Path, Payload, Query},
    pages::{AnyPage, PageOptions, Paged},
};
use crate::{error::Result, http::App, services::Prompt, store::OwnedJob};

const MAX_WAIT: Duration = Duration::from_secs(60);

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub struct OneJob {
    /// The mod's id.
    id: String,
    /// The job's id.
    job: String,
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

/// List every mod's jobs.
#[utoipa::path(get, path = "/api/v1/jobs", params(PageOptions),
    responses((status = OK, description = "By mod and id, each with its `mod`", body = AnyPage)))]
pub async fn list_all_jobs(State(app): State<App>, Paged(paging): Paged) -> Result<Json<Page<ListedJob>>> {
    Ok(Json(app.operator.base.store.jobs(None, &paging).await?.map(Into::into)))
}

/// List a mod's jobs.
#[utoipa::path(get, path = "/api/v1/mods/{id}/jobs", params(OneMod, PageOptions),
    responses((status = OK, description = "By id", body = AnyPage)))]
pub async fn list_jobs(
    State(app): State<App>,
    Path(OneMod { id }): Path<OneMod>,
    Paged(paging): Paged,
) -> Result<Json<Page<ListedJob>>> {
    let id = app.operator.installed_id(&id).await?;
    Ok(Json(app.operator.base.store.jobs(Some(&id), &paging).await?.map(Into::into)))
}

/// List a job's runs.
#[utoipa::path(get, path = "/api/v1/mods/{id}/jobs/{job}/runs", params(OneJob, PageOptions),
    responses((status = OK, description = "Newest first", body = AnyPage)))]
pub async fn list_runs(
    State(app): State<App>,
    Path(OneJob { id, job }): Path<OneJob>,
    Paged(paging): Paged,
) -> Result<Json<Page<Run>>> {
    app.operator.base.hub.runs(&app.operator.installed_id(&id).await?, &job, &paging).await.map(Json)
}

/// Run a job now, even a paused one.
#[utoipa::path(post, path = "/api/v1/mods/{id}/jobs/{job}/run", params(OneJob),
    responses((status = OK, description = "The run, which is queued", body = Object)))]
pub async fn run_job(State(app): State<App>, Path(OneJob { id, job }): Path<OneJob>) -> Result<Json<Run>> {
    app.operator.base.hub.run_job_now(&app.operator.installed_id(&id).await?, &job).await.map(Json)
}

/// Keep a job from beginning new runs.
#[utoipa::path(post, path = "/api/v1/mods/{id}/jobs/{job}/pause", params(OneJob),
    responses((status = OK, description = "The job", body = Object)))]
pub async fn pause_job(
    State(app): State<App>,
    Path(OneJob { id, job }): Path<OneJob>,
) -> Result<Json<ScheduledJob>> {
    app.operator.base.hub.pause_job(&app.operator.installed_id(&id).await?, &job, true).await.map(Json)
}

/// End a job's pause.
#[utoipa::path(post, path = "/api/v1/mods/{id}/jobs/{job}/resume", params(OneJob),
    responses((status = OK, description = "The job", body = Object)))]
pub async fn resume_job(
    State(app): State<App>,
    Path(OneJob { id, job }): Path<OneJob>,
) -> Result<Json<ScheduledJob>> {
    app.operator.base.hub.pause_job(&app.operator.installed_id(&id).await?, &job, false).await.map(Json)
}

/// Delete a job with its runs. Its mod may set it again.
#[utoipa::path(delete, path = "/api/v1/mods/{id}/jobs/{job}", params(OneJob),
    responses((status = OK, description = "`{id}`", body = Object)))]
pub async fn remove_job(
    State(app): State<App>,
    Path(OneJob { id, job }): Path<OneJob>,
) -> Result<Json<Value>> {
    app.operator.base.hub.delete_job(&app.operator.installed_id(&id).await?, &job).await?;
    Ok(Json(json!({"id": job})))
}

#[derive(Deserialize, IntoParams)]
#[serde(rename_all = "camelCase")]
#[into_params(parameter_in = Query)]
pub struct Patience {
    /// With none waiting, wait this long for one: a minute at most.
    wait_ms: Option<u64>,
    /// The ids, between commas, of those that the application is already working on.
    except: Option<String>,
}

/// List the prompts that wait for the application.
#[utoipa::path(get, path = "/api/v1/prompts", params(Patience, PageOptions), responses((status = OK, body = AnyPage,
    description = "Oldest first, each `{id, mod, jobId, agentId, prompt, payload, attempt, scheduledAt}`")))]
pub async fn list_prompts(
    State(app): State<App>,
    Query(Patience { wait_ms, except }): Query<Patience>,
    Paged(paging): Paged,
) -> Result<Json<Page<Prompt>>> {
    let taken: Vec<_> = except.iter().flat_map(|ids| ids.split(',')).collect();
    app.operator
        .base
        .hub
        .prompts(&paging, &taken, Duration::from_millis(wait_ms.unwrap_or(0)).min(MAX_WAIT))
        .await
        .map(Json)
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub struct OnePrompt {
    /// The prompt's id.
    prompt: String,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Acknowledgement {
    /// Kept with the run.
    #[serde(default)]
    result: Value,
    /// Fails the attempt.
    error: Option<String>,
    /// The prompt's. With it, a repeated failure cannot end the next attempt too.
    attempt: Option<u32>,
}

/// Say that a prompt has been dealt with.
#[utoipa::path(post, path = "/api/v1/prompts/{prompt}/acknowledge", params(OnePrompt), request_body = Acknowledgement,
    responses((status = OK, description = "`{id}`", body = Object)))]
pub async fn acknowledge(
    State(app): State<App>,
    Path(OnePrompt { prompt }): Path<OnePrompt>,
    body: Payload,
) -> Result<Json<Value>> {
    let Acknowledgement { result, error, attempt } = body.object()?;
    app.operator.base.hub.acknowledge(&prompt, attempt, error.map_or(Ok(result), Err)).await?;
    Ok(Json(json!({"id": prompt})))
}
