//! The SQL of jobs' runs. Each update is conditional on the previous state, so only one of several hosts makes it.

use jiff::Timestamp;
use modhost_common::error::Result;
use modhost_protocol::{
    ModId,
    services::{Job, Page, Paging, Run, RunStatus},
};
use modhost_store::{
    Store,
    database::{
        columns,
        columns::{NEVER, count, from_json, micros, storable, to_json},
    },
};
use sqlx::{Row, any::AnyRow};

const KEPT: i64 = 100;
const MAX_RUNNING: i64 = 16;

/// A run that has not ended, with the definition of its job.
#[derive(Clone, Debug)]
pub struct OpenRun {
    pub mod_id: String,
    pub job: Job,
    pub run: Run,
}

/// The job's next time as it was read, and as it is to be.
pub struct Advance {
    pub from: Timestamp,
    pub to: Option<Timestamp>,
}

/// Returns false if the job has an open run, has been deleted, or has been advanced by another host.
pub async fn add_run(
    store: &Store,
    OpenRun { mod_id, job, run }: &OpenRun,
    advance: Option<Advance>,
) -> Result<bool> {
    let mut transaction = store.writers()?.begin().await?;
    let (from, to) = advance.map_or((0, 0), |advance| (advance.from.as_microsecond(), micros(advance.to)));
    let claim = sqlx::query(
        "UPDATE jobs SET next_micros = CASE WHEN $5 = 1 THEN next_micros ELSE $4 END \
         WHERE mod_id = $1 AND id = $2 AND ($5 = 1 OR next_micros = $3)",
    );
    let claim = claim.bind(mod_id).bind(&job.id).bind(from).bind(to).bind(i64::from(run.manual));
    if claim.execute(&mut *transaction).await?.rows_affected() == 0 {
        return Ok(false);
    }
    let insert = sqlx::query(
        "INSERT INTO job_runs (id, mod_id, job_id, created_micros, is_open, status, attempts, due_micros, run, definition, is_manual) \
         VALUES ($1, $2, $3, $4, $5, $6, 0, 0, $7, $8, $9) ON CONFLICT DO NOTHING",
    );
    let insert = insert.bind(&run.id).bind(mod_id).bind(&job.id).bind(columns::now());
    let insert =
        insert.bind(i64::from(run.ended_at.is_none())).bind(status_name(run.status)).bind(to_json(run));
    if insert.bind(to_json(job)).bind(i64::from(run.manual)).execute(&mut *transaction).await?.rows_affected()
        == 0
    {
        return Ok(false);
    }
    let trim = sqlx::query(
        "DELETE FROM job_runs WHERE mod_id = $1 AND job_id = $2 AND is_open = 0 AND created_micros <= ( \
             SELECT created_micros FROM job_runs WHERE mod_id = $1 AND job_id = $2 \
             ORDER BY created_micros DESC LIMIT 1 OFFSET $3)",
    );
    trim.bind(mod_id).bind(&job.id).bind(KEPT).execute(&mut *transaction).await?;
    transaction.commit().await?;
    Ok(true)
}

/// Replaces `old` with `new`, unless the run has changed meanwhile. No run begins while its mod has too many running.
pub async fn change_run(store: &Store, old: &Run, new: &Run, due: Option<Timestamp>) -> Result<bool> {
    let mut transaction = store.writers()?.begin().await?;
    let update = sqlx::query(
        "UPDATE job_runs SET status = $4, attempts = $5, due_micros = $6, run = $7, is_open = $8, \
             definition = CASE WHEN $8 = 1 THEN definition ELSE '' END \
         WHERE id = $1 AND status = $2 AND attempts = $3 AND ($2 = 'running' OR $4 <> 'running' OR $9 > ( \
             SELECT COUNT(*) FROM job_runs AS other WHERE other.status = 'running' AND other.mod_id = job_runs.mod_id))",
    );
    let update = update.bind(&old.id).bind(status_name(old.status)).bind(i64::from(old.attempts));
    let update = update
        .bind(status_name(new.status))
        .bind(i64::from(new.attempts))
        .bind(micros(due))
        .bind(to_json(new));
    let update = update.bind(i64::from(new.ended_at.is_none())).bind(MAX_RUNNING);
    let is_changed = update.execute(&mut *transaction).await?.rows_affected() > 0;
    let orphan = sqlx::query(
        "DELETE FROM job_runs WHERE id = $1 AND status <> 'running' AND NOT EXISTS ( \
             SELECT 1 FROM jobs WHERE jobs.mod_id = job_runs.mod_id AND jobs.id = job_id)",
    );
    orphan.bind(&old.id).execute(&mut *transaction).await?;
    transaction.commit().await?;
    Ok(is_changed)
}

/// The running runs whose claim has expired, and the queued ones that may begin.
pub async fn due_runs(store: &Store, now: Timestamp, most: usize) -> Result<Vec<OpenRun>> {
    let select = sqlx::query(
        "SELECT job_runs.mod_id, definition, run, created_micros FROM job_runs JOIN mods ON mods.id = job_runs.mod_id \
         WHERE status IN ('queued', 'running') AND due_micros <= $1 AND (status = 'running' OR (enabled = 1 AND $3 > ( \
             SELECT COUNT(*) FROM job_runs AS other WHERE other.status = 'running' AND other.mod_id = mods.id) \
             AND ((is_manual = 1 AND attempts = 0) OR NOT EXISTS ( \
                 SELECT 1 FROM jobs WHERE jobs.mod_id = mods.id AND jobs.id = job_id AND is_paused = 1)))) \
         ORDER BY due_micros, created_micros LIMIT $2",
    );
    let select = select.bind(now.as_microsecond()).bind(count(most)).bind(MAX_RUNNING);
    select.fetch_all(store.readers()?).await?.iter().map(open_run).collect()
}

/// The first time after `now` at which a job or a run falls due.
pub async fn next_due(store: &Store, now: Timestamp) -> Result<Option<Timestamp>> {
    let select = sqlx::query_as(
        "SELECT COALESCE((SELECT MIN(next_micros) FROM jobs WHERE next_micros > $1), $2), COALESCE(( \
             SELECT MIN(due_micros) FROM job_runs WHERE status IN ('queued', 'running') AND due_micros > $1), $2)",
    );
    let (job, run): (i64, i64) =
        select.bind(now.as_microsecond()).bind(NEVER).fetch_one(store.readers()?).await?;
    Ok(columns::time(job.min(run)))
}

/// Newest first.
pub async fn runs(store: &Store, mod_id: &ModId, job_id: &str, paging: &Paging) -> Result<Page<Run>> {
    let select = sqlx::query_as(
        "SELECT run, created_micros FROM job_runs WHERE mod_id = $1 AND job_id = $2 AND created_micros < $3 \
         ORDER BY created_micros DESC LIMIT $4",
    );
    let select = select
        .bind(mod_id.as_str())
        .bind(storable(job_id))
        .bind(columns::after_cursor(paging.cursor.as_deref(), NEVER)?);
    let rows: Vec<(String, i64)> = select.bind(count(paging.size() + 1)).fetch_all(store.readers()?).await?;
    let runs = rows.iter().map(|(run, created)| Ok((from_json(run)?, *created))).collect::<Result<_>>()?;
    Ok(Page::cut(runs, paging.size(), |(_, created)| columns::cursor(created)).map(|(run, _)| run))
}

/// The enabled mods' runs that wait for the embedding application, oldest first. With an id, that one alone.
pub async fn waiting_runs(store: &Store, id: Option<&str>, paging: &Paging) -> Result<Page<OpenRun>> {
    let (created, last_id) = columns::after_cursor(paging.cursor.as_deref(), (0_i64, String::new()))?;
    let select = sqlx::query(
        "SELECT mod_id, definition, run, created_micros FROM job_runs \
         WHERE status = 'waiting' AND (created_micros, id) > ($3, $4) \
             AND (id = $2 OR ($1 = 0 AND mod_id IN (SELECT id FROM mods WHERE enabled = 1))) \
         ORDER BY created_micros, id LIMIT $5",
    );
    let select = select
        .bind(i64::from(id.is_some()))
        .bind(storable(id.unwrap_or_default()))
        .bind(created)
        .bind(last_id);
    let rows = select.bind(count(paging.size() + 1)).fetch_all(store.readers()?).await?;
    let runs = rows
        .iter()
        .map(|row| Ok((open_run(row)?, row.try_get::<i64, _>("created_micros")?)))
        .collect::<Result<_>>()?;
    Ok(Page::cut(runs, paging.size(), |(open, created)| columns::cursor(&(created, &open.run.id)))
        .map(|(open, _)| open))
}

/// Expires the previous host's claims on runs. Only for a store with a single host.
pub async fn release_claims(store: &Store) -> Result<()> {
    sqlx::query("UPDATE job_runs SET due_micros = 0 WHERE status = 'running'")
        .execute(store.writers()?)
        .await?;
    Ok(())
}

fn open_run(row: &AnyRow) -> Result<OpenRun> {
    Ok(OpenRun {
        mod_id: row.try_get("mod_id")?,
        job: from_json(&row.try_get::<String, _>("definition")?)?,
        run: from_json(&row.try_get::<String, _>("run")?)?,
    })
}

fn status_name(status: RunStatus) -> String {
    serde_json::json!(status).as_str().unwrap_or_default().into()
}
