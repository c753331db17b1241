use std::time::Duration;

use mod_sdk::{
    Call, Result, json,
    services::{Job, Paging, RunStatus},
    testing::TestHost,
};

use crate::{code, connect};

const HOUR: Duration = Duration::from_secs(3600);

async fn invert(call: Call, n: u32) -> Result<(String, u32)> {
    Ok((call.delivery().ok_or("no delivery")?.name.clone(), 12u32.checked_div(n).ok_or("it is zero")?))
}

#[tokio::test]
async fn a_job_calls_its_handler_with_its_payload_and_keeps_its_runs() -> Result<()> {
    let (test, host) = connect(TestHost::builder(), |app| app.job("invert", invert)).await?;
    let first = host.scheduler().set(Job::every("j", HOUR).calls("invert", json!(4))).await?;
    assert_eq!(test.run_job("j").await?.result, json!(["j", 3]));
    let second = host.scheduler().set(Job::every("j", HOUR).calls("invert", json!(0))).await?;
    assert!(first.next_run_at.is_some() && first.next_run_at == second.next_run_at);
    assert_eq!(test.run_job("j").await?.error.as_deref(), Some("it is zero"));
    let runs = host.scheduler().runs("j", Paging::default()).await?;
    assert_eq!(runs.map(|run| run.status).items, [RunStatus::Failed, RunStatus::Succeeded]);
    assert_eq!(host.scheduler().list(Paging::default()).await?.items, test.jobs());
    Ok(())
}

#[tokio::test]
async fn a_triggered_run_does_not_overlap_another() -> Result<()> {
    let (test, host) = connect(TestHost::builder(), |app| app.job("j", async || Ok(()))).await?;
    host.scheduler().set(Job::cron("j", "0 3 * * *")).await?;
    let queued = host.scheduler().trigger("j").await?;
    assert_eq!(code(host.scheduler().trigger("j").await), "conflict");
    let ran = test.run_job("j").await?;
    assert_eq!((&ran.id, ran.manual, ran.status), (&queued.id, true, RunStatus::Succeeded));
    assert_eq!(host.scheduler().get("j").await?.last_run, Some(ran));
    Ok(())
}

#[tokio::test]
async fn a_prompt_needs_an_agent_and_then_waits() -> Result<()> {
    let (test, host) = connect(TestHost::builder().agent("ada"), |app| app).await?;
    let job = |agent| Job::every("j", HOUR).prompts(agent, "Tidy up.");
    assert_eq!(code(host.scheduler().set(job("bob")).await), "agent_not_found");
    host.scheduler().set(job("ada")).await?;
    assert_eq!(test.run_job("j").await?.status, RunStatus::Waiting);
    Ok(())
}

#[tokio::test]
async fn a_bad_job_is_refused_and_a_deleted_one_is_gone() -> Result<()> {
    let (_test, host) = connect(TestHost::builder(), |app| app).await?;
    let jobs = host.scheduler();
    assert_eq!(code(jobs.set(Job::every("j", Duration::from_millis(1))).await), "invalid_arguments");
    jobs.set(Job::every("j", HOUR)).await?;
    assert_eq!((jobs.delete("j").await?, jobs.delete("j").await?), (true, false));
    assert_eq!(code(jobs.get("j").await), "scheduled_job_not_found");
    Ok(())
}
