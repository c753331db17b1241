//! `modhost jobs`.

use clap::{Args, Subcommand};
use jiff::SignedDuration;
use modhost_protocol::services::{Job, Run, RunStatus, ScheduledJob};
use modhost_services::scheduler::{
    Prompt, verbs as scheduler_verbs,
    verbs::{Acknowledgement, ListedJob},
};
use serde_json::{Value, json};

use super::{brief, print_table, show_all};
use crate::{
    Outcome,
    args::examples,
    client::{Call, Client},
    terminal::{
        Cell, output,
        output::{BAD, CAUTION, DIM, GOOD, when},
    },
};

#[derive(Args)]
pub struct OneJob {
    /// The mod's id
    pub id: String,
    /// The job's id
    pub job: String,
}

#[derive(Subcommand)]
pub enum JobVerb {
    /// List the jobs, with their next and last runs
    #[command(after_help = examples(&["modhost jobs list", "modhost jobs list digest"]))]
    List {
        /// The mod's id [default: all]
        id: Option<String>,
    },
    /// Show a job's runs, newest first
    #[command(after_help = examples(&["modhost jobs runs digest digest"]))]
    Runs(OneJob),
    /// Queue a run now, even of a paused job
    #[command(after_help = examples(&["modhost jobs run digest digest"]))]
    Run(OneJob),
    /// End a job's run that has not ended, with no further attempt
    #[command(after_help = examples(&["modhost jobs cancel digest digest"]))]
    Cancel(OneJob),
    /// Keep a job from beginning new runs and attempts, whatever its mod does
    #[command(after_help = examples(&["modhost jobs pause digest digest"]))]
    Pause(OneJob),
    /// End a job's pause
    #[command(after_help = examples(&["modhost jobs resume digest digest"]))]
    Resume(OneJob),
    /// Delete a job with its runs; its mod may set it again
    #[command(after_help = examples(&["modhost jobs remove digest digest"]))]
    Remove(OneJob),
    /// List the prompts that wait for the embedding application
    #[command(after_help = examples(&["modhost jobs prompts"]))]
    Prompts,
    /// End a prompt's wait, as the application would
    #[command(after_help = examples(&["modhost jobs acknowledge 5f0c… --error 'no agent runs here'"]))]
    Acknowledge {
        /// The prompt's id
        prompt: String,
        /// Fail it, for this reason
        #[arg(long, value_name = "REASON")]
        error: Option<String>,
    },
}

pub async fn run(client: &Client<'_>, verb: JobVerb) -> Outcome {
    let (call, done) = match &verb {
        JobVerb::List { id: None } => {
            return show_all(client, || Call::to(scheduler_verbs::LIST_ALL_JOBS, []), print_jobs).await;
        }
        JobVerb::List { id: Some(id) } => {
            return show_all(client, || Call::to(scheduler_verbs::LIST_JOBS, [id]), print_jobs).await;
        }
        JobVerb::Runs(OneJob { id, job }) => {
            return show_all(client, || Call::to(scheduler_verbs::LIST_RUNS, [id, job]), print_runs).await;
        }
        JobVerb::Prompts => {
            return show_all(client, || Call::to(scheduler_verbs::LIST_PROMPTS, []), print_prompts).await;
        }
        JobVerb::Run(OneJob { id, job }) => (
            Call::to(scheduler_verbs::RUN_JOB, [id, job]).ignoring_answer(),
            format!("Queued a run. `modhost jobs runs {id} {job}` shows how it goes."),
        ),
        JobVerb::Cancel(OneJob { id, job }) => (
            Call::to(scheduler_verbs::CANCEL_RUN, [id, job]).ignoring_answer(),
            format!("Cancelled the run of {job}."),
        ),
        JobVerb::Pause(OneJob { id, job }) => (
            Call::to(scheduler_verbs::PAUSE_JOB, [id, job]).ignoring_answer(),
            format!("Paused {job}. An attempt that has begun goes on."),
        ),
        JobVerb::Resume(OneJob { id, job }) => {
            (Call::to(scheduler_verbs::RESUME_JOB, [id, job]).ignoring_answer(), format!("Resumed {job}."))
        }
        JobVerb::Remove(OneJob { id, job }) => (
            Call::to(scheduler_verbs::REMOVE_JOB, [id, job]).ignoring_answer(),
            format!("Removed {job}. Its mod may set it again; a pause would last."),
        ),
        JobVerb::Acknowledge { prompt, error } => (
            Call::to(scheduler_verbs::ACKNOWLEDGE, [prompt])
                .json(&Acknowledgement { result: Value::Null, error: error.clone(), attempt: None })
                .ignoring_answer(),
            "It no longer waits.".into(),
        ),
    };
    client.ask(call).await.map(|_| output::note(&done))
}

fn print_jobs(jobs: Vec<ListedJob>) {
    let rows = jobs.iter().map(|ListedJob { mod_id, scheduled }| {
        let last = scheduled.last_run.as_ref();
        let state = last.map_or("".into(), status);
        let error = brief(last.and_then(|run| run.error.as_deref()));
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
