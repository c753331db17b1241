//! Agents and groups, their grants and rate limits, and their profile documents.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use jiff::Timestamp;
use modhost_common::error::Result;
use modhost_engine::identity::Person;
use modhost_protocol::{
    ModId,
    services::{Job, Run, RunStatus},
};
use modhost_store::{
    Store,
    database::columns::{NEVER, flag, from_json, storable, to_json},
};
use sqlx::{AnyConnection, Row, any::AnyRow};

use super::grants::{GROUP_PREFIX, Grant, Tools};

/// An agent, or a group of the identity provider. A group has only grants and rate limits.
#[derive(Clone, Debug, Default)]
pub struct AgentRecord {
    pub id: String,
    pub token_hash: String,
    pub created: Timestamp,
    pub grants: BTreeMap<ModId, Grant>,
    /// Calls a minute: to one mod, or under `None` to all together.
    pub rate_limits: BTreeMap<Option<ModId>, u64>,
    /// The stored skills that it is assigned.
    pub skills: BTreeSet<String>,
    /// Set for the agent of a person who signs in through the identity provider.
    pub person: Option<PersonRecord>,
}

#[derive(Clone, Debug)]
pub struct PersonRecord {
    pub subject: String,
    /// From the newest token that they have shown, and when that was issued.
    pub groups: BTreeSet<String>,
    pub groups_issued: Timestamp,
}

impl AgentRecord {
    /// Reads a row of `agents`. What is in other tables is left empty.
    fn from_row(row: &AnyRow) -> Result<Self> {
        let person = PersonRecord {
            subject: row.try_get("subject")?,
            groups: from_json(&row.try_get::<String, _>("group_names")?)?,
            groups_issued: Timestamp::from_second(row.try_get("groups_issued_seconds")?).unwrap_or_default(),
        };
        Ok(Self {
            id: row.try_get("id")?,
            token_hash: row.try_get("token_hash")?,
            created: Timestamp::from_microsecond(row.try_get("created_micros")?).unwrap_or_default(),
            person: Some(person).filter(|person| !person.subject.is_empty()),
            ..Self::default()
        })
    }

    pub fn is_group(&self) -> bool {
        self.id.starts_with(GROUP_PREFIX)
    }

    /// The name under which the agent's folder and conversations are kept after its removal.
    pub fn name_once_removed(&self) -> String {
        removed_name(&self.id, self.created.as_microsecond())
    }
}

/// No agent can have this name. The creation time distinguishes agents that had the same id.
fn removed_name(id: &str, created_micros: i64) -> String {
    format!("{id}.removed-{created_micros}")
}

/// Text that cannot be read grants nothing, and asks about everything.
fn grant_in(row: &AnyRow) -> Result<Grant> {
    let tools: Option<String> = row.try_get("tools")?;
    Ok(Grant {
        tools: tools.map_or(Tools::All, |json| serde_json::from_str(&json).unwrap_or_default()),
        asked: serde_json::from_str(&row.try_get::<String, _>("asked_tools")?).unwrap_or(Tools::All),
        is_pinned: flag(row, "is_pinned")?,
    })
}

struct JobRow {
    mod_id: String,
    id: String,
    definition: String,
}

impl JobRow {
    fn from_row(row: &AnyRow) -> Result<Self> {
        Ok(Self {
            mod_id: row.try_get("mod_id")?,
            id: row.try_get("id")?,
            definition: row.try_get("definition")?,
        })
    }
}

/// Returns all agents, and the groups that have a grant or a rate limit, sorted by id.
pub async fn agents_and_groups(store: &Store) -> Result<Vec<AgentRecord>> {
    fn holder(all: &mut BTreeMap<String, AgentRecord>, id: String) -> Option<&mut AgentRecord> {
        if !id.starts_with(GROUP_PREFIX) {
            return all.get_mut(&id);
        }
        Some(all.entry(id).or_insert_with_key(|id| AgentRecord { id: id.clone(), ..AgentRecord::default() }))
    }

    let readers = store.readers()?;
    let select = sqlx::query(
        "SELECT id, token_hash, created_micros, subject, group_names, groups_issued_seconds FROM agents",
    );
    let mut agents = BTreeMap::new();
    for row in &select.fetch_all(readers).await? {
        let record = AgentRecord::from_row(row)?;
        agents.insert(record.id.clone(), record);
    }
    let select = sqlx::query("SELECT agent_id, mod_id, tools, asked_tools, is_pinned FROM grants");
    for row in &select.fetch_all(readers).await? {
        let id = row.try_get::<String, _>("mod_id")?.parse();
        if let (Some(holder), Ok(id)) = (holder(&mut agents, row.try_get("agent_id")?), id) {
            holder.grants.insert(id, grant_in(row)?);
        }
    }
    let select =
        sqlx::query_as::<_, (String, String, i64)>("SELECT agent_id, mod_id, per_minute FROM rate_limits");
    for (id, mod_id, per_minute) in select.fetch_all(readers).await? {
        if let Some(holder) = holder(&mut agents, id) {
            holder.rate_limits.insert(mod_id.parse().ok(), per_minute.unsigned_abs());
        }
    }
    let assigned: Vec<(String, String)> =
        sqlx::query_as("SELECT agent_id, skill_id FROM skill_assignments").fetch_all(readers).await?;
    for (agent, skill) in assigned {
        agents.entry(agent).and_modify(|agent| _ = agent.skills.insert(skill));
    }
    Ok(agents.into_values().collect())
}

/// Returns false if the id is taken.
pub async fn add_agent(store: &Store, id: &str, token_hash: &str, subject: Option<&str>) -> Result<bool> {
    let insert = sqlx::query(
        "INSERT INTO agents (id, token_hash, created_micros, subject) VALUES ($1, $2, $3, $4) ON CONFLICT (id) DO NOTHING",
    );
    let insert = insert.bind(id).bind(token_hash).bind(Timestamp::now().as_microsecond());
    Ok(insert.bind(subject.unwrap_or_default()).execute(store.writers()?).await?.rows_affected() > 0)
}

/// Groups from an older token than the stored ones' change nothing.
pub async fn set_groups(store: &Store, person: &Person) -> Result<()> {
    let update = sqlx::query(
        "UPDATE agents SET group_names = $2, groups_issued_seconds = $3 WHERE subject = $1 AND groups_issued_seconds <= $3",
    );
    let update =
        update.bind(&person.subject).bind(to_json(&person.groups)).bind(person.issued_at.as_second());
    update.execute(store.writers()?).await?;
    Ok(())
}

/// With no mod, it is for all together. With no number, the limit is lifted.
pub async fn set_rate_limit(
    store: &Store,
    agent: &str,
    id: Option<&ModId>,
    per_minute: Option<u64>,
) -> Result<()> {
    let statement = sqlx::query(match per_minute {
        Some(_) => {
            "INSERT INTO rate_limits (agent_id, mod_id, per_minute) VALUES ($1, $2, $3) \
             ON CONFLICT (agent_id, mod_id) DO UPDATE SET per_minute = excluded.per_minute"
        }
        None => "DELETE FROM rate_limits WHERE agent_id = $1 AND mod_id = $2",
    });
    let statement = statement.bind(agent).bind(id.map_or("", ModId::as_str));
    let number = per_minute.map(|calls| i64::try_from(calls).unwrap_or(i64::MAX));
    number
        .into_iter()
        .fold(statement, |statement, calls| statement.bind(calls))
        .execute(store.writers()?)
        .await?;
    Ok(())
}

pub async fn replace_token(store: &Store, id: &str, token_hash: &str) -> Result<()> {
    let update = sqlx::query("UPDATE agents SET token_hash = $2 WHERE id = $1");
    update.bind(id).bind(token_hash).execute(store.writers()?).await?;
    Ok(())
}

/// Deletes or renames all of the agent's data, so that a later agent with its id inherits nothing.
pub async fn remove_agent(store: &Store, id: &str) -> Result<()> {
    const STEPS: [&str; 6] = [
        "DELETE FROM rate_limits WHERE agent_id = $1",
        "DELETE FROM approvals WHERE agent_id = $1",
        "DELETE FROM changed_tools WHERE agent_id = $1",
        "DELETE FROM grants WHERE agent_id = $1",
        "DELETE FROM skill_assignments WHERE agent_id = $1",
        "DELETE FROM profile_documents WHERE agent_id = $1",
    ];
    const RENAMES: [&str; 2] = [
        "UPDATE conversations SET agent_id = $2 WHERE agent_id = $1",
        "UPDATE messages SET agent_id = $2 WHERE agent_id = $1",
    ];
    let mut transaction = store.writers()?.begin().await?;
    let delete = sqlx::query_scalar("DELETE FROM agents WHERE id = $1 RETURNING created_micros").bind(id);
    let created = delete.fetch_optional(&mut *transaction).await?;
    for step in STEPS {
        sqlx::query(step).bind(id).execute(&mut *transaction).await?;
    }
    // A group has nothing more.
    let Some(created) = created else { return Ok(transaction.commit().await?) };
    for step in RENAMES {
        sqlx::query(step).bind(id).bind(removed_name(id, created)).execute(&mut *transaction).await?;
    }
    stop_prompts(&mut transaction, id).await?;
    Ok(transaction.commit().await?)
}

/// A mod that has been uninstalled meanwhile is not granted, because the grant would apply to its next install.
pub async fn set_grant(store: &Store, agent: &str, id: &ModId, grant: Option<&Grant>) -> Result<()> {
    let mut transaction = store.writers()?.begin().await?;
    // This update changes nothing, but it locks the row against a concurrent uninstall.
    let lock =
        sqlx::query("UPDATE mods SET key_count = key_count WHERE id = $1 AND current_release IS NOT NULL");
    let is_installed = lock.bind(id.as_str()).execute(&mut *transaction).await?.rows_affected() > 0;
    let delete = sqlx::query("DELETE FROM grants WHERE agent_id = $1 AND mod_id = $2");
    delete.bind(agent).bind(id.as_str()).execute(&mut *transaction).await?;
    if let Some(grant) = grant.filter(|_| is_installed) {
        let insert = sqlx::query(
            "INSERT INTO grants (agent_id, mod_id, tools, asked_tools, is_pinned) VALUES ($1, $2, NULLIF($3, 'null'), $4, $5)",
        );
        let insert =
            insert.bind(agent).bind(id.as_str()).bind(to_json(&grant.tools)).bind(to_json(&grant.asked));
        insert.bind(i64::from(grant.is_pinned)).execute(&mut *transaction).await?;
    }
    Ok(transaction.commit().await?)
}

pub async fn profile(store: &Store, agent: &str) -> Result<BTreeMap<String, String>> {
    let select = sqlx::query_as("SELECT name, markdown FROM profile_documents WHERE agent_id = $1");
    let read = async { Ok(select.bind(agent).fetch_all(store.readers()?).await?.into_iter().collect()) };
    store.read_or_mirrored(read, |mirror| Some(mirror.profiles.get(agent).cloned().unwrap_or_default())).await
}

/// An empty document is deleted.
pub async fn set_profile_document(store: &Store, agent: &str, name: &str, markdown: &str) -> Result<()> {
    let statement = match markdown {
        "" => sqlx::query("DELETE FROM profile_documents WHERE agent_id = $1 AND name = $2")
            .bind(agent)
            .bind(name),
        _ => sqlx::query(
            "INSERT INTO profile_documents (agent_id, name, markdown) VALUES ($1, $2, $3) \
             ON CONFLICT (agent_id, name) DO UPDATE SET markdown = excluded.markdown",
        )
        .bind(agent)
        .bind(name)
        .bind(storable(markdown)),
    };
    statement.execute(store.writers()?).await?;
    Ok(())
}

/// Pauses the jobs that have prompts for the agent, and ends their open runs.
async fn stop_prompts(connection: &mut AnyConnection, agent: &str) -> Result<()> {
    // The pattern only narrows the search, since a payload may hold the same text.
    let pattern = format!(r#"%"agentId":"{agent}"%"#);
    let is_for_agent =
        |job: &str| from_json::<Job>(job).is_ok_and(|job| job.agent_id.as_deref() == Some(agent));
    let select = sqlx::query("SELECT mod_id, id, definition FROM jobs WHERE definition LIKE $1");
    let rows = select.bind(&pattern).fetch_all(&mut *connection).await?;
    let jobs = rows.iter().map(JobRow::from_row).collect::<Result<Vec<_>>>()?;
    for JobRow { mod_id, id, .. } in jobs.into_iter().filter(|job| is_for_agent(&job.definition)) {
        let pause =
            sqlx::query("UPDATE jobs SET is_paused = 1, next_micros = $3 WHERE mod_id = $1 AND id = $2");
        pause.bind(mod_id).bind(id).bind(NEVER).execute(&mut *connection).await?;
    }
    let select =
        sqlx::query_as("SELECT run, definition FROM job_runs WHERE is_open = 1 AND definition LIKE $1");
    let runs: Vec<(String, String)> = select.bind(&pattern).fetch_all(&mut *connection).await?;
    for (run, _) in runs.into_iter().filter(|(_, job)| is_for_agent(job)) {
        let mut run: Run = from_json(&run)?;
        run.status = RunStatus::Skipped;
        run.ended_at = Some(Timestamp::now());
        run.error = Some(format!("its agent `{agent}` was removed"));
        let end = sqlx::query(
            "UPDATE job_runs SET status = 'skipped', is_open = 0, due_micros = $2, run = $3, definition = '' \
             WHERE id = $1 AND is_open = 1",
        );
        end.bind(&run.id).bind(NEVER).bind(to_json(&run)).execute(&mut *connection).await?;
    }
    Ok(())
}

pub async fn paused_hooks(store: &Store) -> Result<HashSet<String>> {
    Ok(sqlx::query_scalar("SELECT mod_id FROM paused_hooks")
        .fetch_all(store.readers()?)
        .await?
        .into_iter()
        .collect())
}

pub async fn pause_hooks(store: &Store, id: &ModId, is_paused: bool) -> Result<()> {
    let statement = if is_paused {
        "INSERT INTO paused_hooks (mod_id) VALUES ($1) ON CONFLICT DO NOTHING"
    } else {
        "DELETE FROM paused_hooks WHERE mod_id = $1"
    };
    sqlx::query(statement).bind(id.as_str()).execute(store.writers()?).await?;
    Ok(())
}
