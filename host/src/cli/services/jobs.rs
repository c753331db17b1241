//! `modhost jobs`.

use axum::http::Method;
use jiff::SignedDuration;
use modhost_protocol::services::{Job, Run, RunStatus, ScheduledJob};
use serde::de::IgnoredAny;
use serde_json::json;

use super::{brief, print_table, show_all, when};
use crate::{
    cli::{
        Outcome,
        args::services::{JobVerb, OneJob},
        client::{Call, Client},
        output::{self, BAD, CAUTION, DIM, GOOD},
        table::Cell,
    },
    http::ListedJob,
    services::Prompt,
};

pub async fn run(client: &Client<'_>, verb: JobVerb) -> Outcome {
    let post = |OneJob { id, job }: &OneJob, verb| Call::post(&["mods", id, "jobs", job, verb]);
    let (call, done) = match &verb {
        JobVerb::List { id: None } => return show_all(client, || Call::get(&["jobs"]), print_jobs).await,
        JobVerb::List { id: Some(id) } => {
            return show_all(client, || Call::get(&["mods", id, "jobs"]), print_jobs).await;
        }
        JobVerb::Runs(OneJob { id, job }) => {
            return show_all(client, || Call::get(&["mods", id, "jobs", job, "runs"]), print_runs).await;
        }
        JobVerb::Prompts => return show_all(client, || Call::get(&["prompts"]), print_prompts).await,
        JobVerb::Run(one @ OneJob { id, job }) => {
            (post(one, "run"), format!("Queued a run. `modhost jobs runs {id} {job}` shows how it goes."))
        }
        JobVerb::Pause(one) => {
            (post(one, "pause"), format!("Paused {}. An attempt that has begun goes on.", one.job))
        }
        JobVerb::Resume(one) => (post(one, "resume"), format!("Resumed {}.", one.job)),
        JobVerb::Remove(OneJob { id, job }) => (
            Call::new(Method::DELETE, &["mods", id, "jobs", job]),
            format!("Removed {job}. Its mod may set it again; a pause would last."),
        ),
        JobVerb::Acknowledge { prompt, error } => (
            Call::post(&["prompts", prompt, "acknowledge"]).json(&json!({"error": error})),
            "It no longer waits.".into(),
        ),
    };
    client.ask::<IgnoredAny>(call).await.map(|_| output::note(&done))
}

fn print_jobs(jobs: Vec<ListedJob>) {
    let rows = jobs.iter().map(|ListedJob { mod_id, scheduled }| {
        let last = scheduled.last_run.as_ref();
        let (state, error) =
            (last.map_or("".into(), status), brief(last.and_then(|run| run.error.as_deref())));
        [
            mod_id.into(),
            (&scheduled.job.id).into(),
            schedule(&scheduled.job).into(),
            next(scheduled),
            state,
            error,
        ]
    });
    print_table(["MOD", "JOB", "SCHEDULE", "NEXT", "LAST RUN", ""], rows, "No job is scheduled.");
}

fn print_runs(runs: Vec<Run>) {
    let rows = runs.iter().map(|run| {
        let took = run
            .started_at
            .zip(run.ended_at)
            .map(|(start, end)| format!("{:.1} s", start.duration_until(end).as_secs_f64()));
        let due = format!("{}{}", when(run.scheduled_at), if run.manual { " (triggered)" } else { "" });
        [
            due.into(),
            status(run),
            run.attempts.to_string().into(),
            took.unwrap_or_default().into(),
            brief(run.error.as_deref()),
        ]
    });
    print_table(["DUE", "STATUS", "ATTEMPTS", "TOOK", ""], rows, "It has not run yet.");
}

fn print_prompts(prompts: Vec<Prompt>) {
    let rows = prompts.iter().map(|each| {
        [
            (&each.id).into(),
            when(each.scheduled_at).into(),
            (&each.mod_id).into(),
            (&each.agent_id).into(),
            brief(Some(&each.prompt)),
        ]
    });
    print_table(["ID", "DUE", "MOD", "AGENT", "PROMPT"], rows, "No prompt is waiting.");
}

fn schedule(job: &Job) -> String {
    let interval = job
        .every_ms
        .and_then(|ms| ms.try_into().ok())
        .map(|ms| format!("every {:#}", SignedDuration::from_millis(ms)));
    let cron = || [&job.cron, &job.timezone].into_iter().flatten().cloned().collect::<Vec<_>>().join(" in ");
    interval.or(job.at.map(|at| format!("once, {}", when(at)))).unwrap_or_else(cron)
}

fn next(scheduled: &ScheduledJob) -> Cell {
    match scheduled.next_run_at {
        Some(time) => when(time).into(),
        None if scheduled.paused => Cell::styled("paused", CAUTION),
        None => Cell::styled(if scheduled.job.enabled { "never" } else { "disabled" }, DIM),
    }
}

fn status(run: &Run) -> Cell {
    let style = match run.status {
        RunStatus::Succeeded => GOOD,
        RunStatus::Failed | RunStatus::Interrupted => BAD,
        _ => CAUTION,
    };
    Cell::styled(json!(run.status).as_str().unwrap_or_default(), style)
}
