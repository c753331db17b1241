//! The scheduler's methods for mods.

use std::sync::Arc;

use modhost_common::error::{Code, Result};
use modhost_engine::engine::{MethodCall, Reply, ServiceContext, reply};
use modhost_protocol::{
    services::{Job, ScheduledJob, wire, wire::ById},
    text::{excerpt, nearest},
};
use serde_json::Value;

use super::{Scheduler, queries};

pub(super) async fn answer(scheduler: &Arc<Scheduler>, call: &MethodCall) -> Reply {
    let context = &call.context;
    let owner = &context.mod_id;
    let job_id = || call.parse::<ById>().map(|asked| asked.id);
    match call.method.as_str() {
        wire::SET_JOB => {
            let job: Job = call.parse()?;
            warn_of_unread_fields(context, &call.params, &job);
            match &call.within {
                Some(within) => reply(scheduler.set_job_on_commit(within.transaction(), owner, job).await?),
                None => reply(set_job(scheduler, context, job).await?),
            }
        }
        wire::GET_JOB => reply(scheduler.job(owner, &job_id()?).await?),
        wire::LIST_JOBS => reply(
            queries::jobs(&scheduler.store, Some(owner), &call.parse()?).await?.map(|job| job.scheduled),
        ),
        wire::DELETE_JOB => {
            let job_id = job_id()?;
            register_undo(scheduler, context, &job_id).await?;
            reply(scheduler.remove_job(owner, &job_id).await?)
        }
        wire::TRIGGER_JOB => reply(scheduler.trigger_job(owner, &job_id()?).await?),
        wire::LIST_RUNS => {
            let ById { id, paging } = call.parse()?;
            reply(scheduler.runs(owner, &id, &paging).await?)
        }
        _ => call.no_such_method(),
    }
}

async fn set_job(scheduler: &Arc<Scheduler>, context: &ServiceContext, job: Job) -> Result<ScheduledJob> {
    let setting = async {
        register_undo(scheduler, context, &job.id).await?;
        scheduler.set_job(&context.mod_id, job.clone()).await
    };
    match scheduler.store.unless_outage(setting).await {
        Err(error) if error.code == Code::StoreUnavailable && context.instance.is_activating() => {
            scheduler.job_if_unchanged(&context.mod_id, &job).ok_or(error)
        }
        outcome => outcome,
    }
}

/// A job that an instance changes as it activates is put back if its release is rejected.
async fn register_undo(scheduler: &Arc<Scheduler>, context: &ServiceContext, job_id: &str) -> Result<()> {
    if !context.instance.is_activating() {
        return Ok(());
    }
    let before = queries::job(&scheduler.store, &context.mod_id, job_id).await?;
    let scheduler = Arc::clone(scheduler);
    let owner = context.mod_id.clone();
    let job_id = job_id.to_owned();
    context.undo_if_rejected(format!("job {job_id}"), async move {
        let restored = match before {
            Some(before) => scheduler.set_job(&owner, before.job).await.map(drop),
            None => scheduler.remove_job(&owner, &job_id).await.map(drop),
        };
        restored.unwrap_or_else(|error| tracing::warn!("{owner}'s job {job_id} was not put back: {error}"));
    });
    Ok(())
}

/// The protocol ignores unknown fields, and a misspelt one would leave the job on the wrong schedule.
fn warn_of_unread_fields(context: &ServiceContext, params: &str, job: &Job) {
    let given = serde_json::from_str::<Value>(params).unwrap_or_default();
    let read = serde_json::json!(job);
    let known = || read.as_object().into_iter().flatten().map(|(name, _)| name.as_str());
    for (name, _) in given.as_object().into_iter().flatten().filter(|(name, _)| read.get(name).is_none()) {
        if let Some(near) =
            nearest(name, known()).filter(|_| !matches!(name.as_str(), "parent" | "paused" | "timeZone"))
        {
            let warning = format!("the job's field `{}` is ignored; did you mean `{near}`?", excerpt(name));
            context.instance.log.of_mod.note("warn", &warning, None);
        }
    }
}
