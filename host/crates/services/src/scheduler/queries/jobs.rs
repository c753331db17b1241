//! The SQL of mods' jobs.

use jiff::Timestamp;
use modhost_common::error::{Code, Result};
use modhost_protocol::{
    ModId,
    services::{Job, Page, Paging, ScheduledJob},
};
use modhost_store::{
    Store,
    database::{
        columns,
        columns::{count, flag, from_json, micros, storable, to_json},
    },
};
use sqlx::{AnyConnection, Row, any::AnyRow};

/// A job with the id of its mod.
pub struct OwnedJob {
    pub mod_id: String,
    pub scheduled: ScheduledJob,
}

macro_rules! select_jobs {
    ($filter:literal) => {
        concat!(
            "SELECT jobs.mod_id, jobs.definition, is_paused, next_micros, ",
            "COALESCE((SELECT run FROM job_runs WHERE job_runs.mod_id = jobs.mod_id AND job_id = jobs.id ",
            "ORDER BY created_micros DESC LIMIT 1), 'null') AS last_run ",
            "FROM jobs JOIN mods ON mods.id = jobs.mod_id AND current_release IS NOT NULL ",
            $filter
        )
    };
}

pub async fn job(store: &Store, mod_id: &ModId, id: &str) -> Result<Option<ScheduledJob>> {
    let select = sqlx::query(select_jobs!("WHERE jobs.mod_id = $1 AND jobs.id = $2"));
    let row = select.bind(mod_id.as_str()).bind(storable(id)).fetch_optional(store.readers()?).await?;
    row.map(|row| Ok(owned_job(&row)?.scheduled)).transpose()
}

/// Lists one mod's jobs, or every mod's if there is no id.
pub async fn jobs(store: &Store, mod_id: Option<&ModId>, paging: &Paging) -> Result<Page<OwnedJob>> {
    let (last_mod, last_id) =
        columns::after_cursor(paging.cursor.as_deref(), (String::new(), String::new()))?;
    let select = sqlx::query(select_jobs!(
        "WHERE $1 IN ('', jobs.mod_id) AND (jobs.mod_id, jobs.id) > ($2, $3) ORDER BY jobs.mod_id, jobs.id LIMIT $4"
    ));
    let select = select.bind(mod_id.map_or("", ModId::as_str)).bind(last_mod).bind(last_id);
    let rows = select.bind(count(paging.size() + 1)).fetch_all(store.readers()?).await?;
    let jobs = rows.iter().map(owned_job).collect::<Result<_>>()?;
    Ok(Page::cut(jobs, paging.size(), |job| columns::cursor(&(&job.mod_id, &job.scheduled.job.id))))
}

/// The jobs of enabled mods that are due and have no open run.
pub async fn due_jobs(store: &Store, now: Timestamp, most: usize) -> Result<Vec<OwnedJob>> {
    let select = sqlx::query(select_jobs!(
        "WHERE next_micros <= $1 AND enabled = 1 AND NOT EXISTS ( \
             SELECT 1 FROM job_runs WHERE job_runs.mod_id = jobs.mod_id AND job_id = jobs.id AND is_open = 1) \
         ORDER BY next_micros LIMIT $2"
    ));
    let rows = select.bind(now.as_microsecond()).bind(count(most)).fetch_all(store.readers()?).await?;
    rows.iter().map(owned_job).collect()
}

/// `change` receives the stored job and returns the new one. A mod's changes run one at a time.
pub async fn change_job(
    store: &Store,
    mod_id: &ModId,
    id: &str,
    max_jobs: usize,
    change: impl FnOnce(Option<ScheduledJob>) -> Result<ScheduledJob>,
) -> Result<ScheduledJob> {
    let mut transaction = store.writers()?.begin().await?;
    let changed = change_job_in(&mut transaction, mod_id, id, max_jobs, change).await?;
    transaction.commit().await?;
    Ok(changed)
}

pub async fn change_job_in(
    transaction: &mut AnyConnection,
    mod_id: &ModId,
    id: &str,
    max_jobs: usize,
    change: impl FnOnce(Option<ScheduledJob>) -> Result<ScheduledJob>,
) -> Result<ScheduledJob> {
    let owner = mod_id.as_str();
    let id = storable(id);
    // These updates only lock their rows: the first against the mod's other changes, the second against a new run.
    sqlx::query("UPDATE mods SET key_count = key_count WHERE id = $1")
        .bind(owner)
        .execute(&mut *transaction)
        .await?;
    let lock = sqlx::query("UPDATE jobs SET is_paused = is_paused WHERE mod_id = $1 AND id = $2");
    lock.bind(owner).bind(&id).execute(&mut *transaction).await?;
    let select = sqlx::query(select_jobs!("WHERE jobs.mod_id = $1 AND jobs.id = $2"));
    let old = select.bind(owner).bind(&id).fetch_optional(&mut *transaction).await?;
    let is_new = old.is_none();
    let new = change(old.map(|row| owned_job(&row).map(|job| job.scheduled)).transpose()?)?;
    let total = sqlx::query_scalar::<_, i64>("SELECT COUNT(*) FROM jobs WHERE mod_id = $1").bind(owner);
    if is_new
        && total.fetch_one(&mut *transaction).await? >= count(max_jobs)
        && !remove_finished_job(transaction, owner).await?
    {
        return Err(Code::TooLarge
            .because(format!("a mod has at most {max_jobs} jobs (limits.jobs)"))
            .fix("delete those that are over"));
    }
    let upsert = sqlx::query(
        "INSERT INTO jobs (mod_id, id, definition, is_paused, next_micros) VALUES ($1, $2, $3, $4, $5) \
         ON CONFLICT (mod_id, id) DO UPDATE SET definition = $3, is_paused = $4, next_micros = $5",
    );
    let upsert = upsert.bind(owner).bind(&id).bind(to_json(&new.job)).bind(i64::from(new.paused));
    upsert.bind(micros(new.next_run_at)).execute(&mut *transaction).await?;
    Ok(new)
}

/// Removes the one-time job that succeeded longest ago. Returns whether there was one.
async fn remove_finished_job(transaction: &mut AnyConnection, owner: &str) -> Result<bool> {
    let select = sqlx::query_scalar(
        "SELECT jobs.definition FROM jobs JOIN job_runs ON job_runs.mod_id = jobs.mod_id AND job_id = jobs.id \
         WHERE jobs.mod_id = $1 AND next_micros = $2 AND is_paused = 0 GROUP BY jobs.id, jobs.definition \
         HAVING MAX(CASE WHEN status = 'succeeded' THEN 0 ELSE 1 END) = 0 ORDER BY MAX(created_micros) LIMIT 100",
    );
    let definitions: Vec<String> =
        select.bind(owner).bind(columns::NEVER).fetch_all(&mut *transaction).await?;
    let mut jobs = definitions.iter().filter_map(|definition| from_json::<Job>(definition).ok());
    let Some(job) = jobs.find(|job| job.at.is_some() && job.enabled) else { return Ok(false) };
    for delete in [
        "DELETE FROM jobs WHERE mod_id = $1 AND id = $2",
        "DELETE FROM job_runs WHERE mod_id = $1 AND job_id = $2",
    ] {
        sqlx::query(delete).bind(owner).bind(&job.id).execute(&mut *transaction).await?;
    }
    Ok(true)
}

/// Also deletes the job's runs, except a running one, which still keeps a new job of the same id waiting.
pub async fn delete_job(store: &Store, mod_id: &ModId, id: &str) -> Result<bool> {
    let id = storable(id);
    let mut transaction = store.writers()?.begin().await?;
    let delete = sqlx::query("DELETE FROM jobs WHERE mod_id = $1 AND id = $2");
    let existed =
        delete.bind(mod_id.as_str()).bind(&id).execute(&mut *transaction).await?.rows_affected() > 0;
    let runs = sqlx::query("DELETE FROM job_runs WHERE mod_id = $1 AND job_id = $2 AND status <> 'running'");
    runs.bind(mod_id.as_str()).bind(&id).execute(&mut *transaction).await?;
    transaction.commit().await?;
    Ok(existed)
}

fn owned_job(row: &AnyRow) -> Result<OwnedJob> {
    let mut scheduled = ScheduledJob::default();
    scheduled.job = from_json::<Job>(&row.try_get::<String, _>("definition")?)?;
    scheduled.paused = flag(row, "is_paused")?;
    scheduled.next_run_at = columns::time(row.try_get("next_micros")?);
    scheduled.last_run = from_json(&row.try_get::<String, _>("last_run")?)?;
    Ok(OwnedJob { mod_id: row.try_get("mod_id")?, scheduled })
}
