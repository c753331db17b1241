//! The rows of calls that wait for a person. The arguments are sealed, so that a deleted row leaves no readable trace.

use jiff::Timestamp;
use modhost_common::error::Result;
use modhost_protocol::RawJson;
use modhost_store::{Store, database::columns::storable};
use sqlx::Row;

use super::{Approval, HELD_FOR, Verdict};

/// No mod can have this id, so no secret opens as a call's arguments.
const OWNER: &str = "@approvals";

fn now() -> i64 {
    Timestamp::now().as_microsecond()
}

fn held_until() -> i64 {
    (Timestamp::now() + HELD_FOR).as_microsecond()
}

/// Returns false if `most` of the agent's calls wait already.
pub async fn add(store: &Store, approval: &Approval, most: i64) -> Result<bool> {
    let sealed = store.master_key().await?.seal(OWNER, &approval.id, approval.arguments.as_str());
    let insert = sqlx::query(
        "INSERT INTO approvals (id, agent_id, mod_id, tool, arguments, verdict, asked_micros, expires_micros, held_micros) \
         SELECT $1, $2, $3, $4, $5, '', $6, $7, $8 \
         WHERE (SELECT COUNT(*) FROM approvals WHERE agent_id = $2 AND held_micros > $6) < $9",
    );
    let insert =
        insert.bind(&approval.id).bind(&approval.agent).bind(&approval.mod_id).bind(storable(&approval.tool));
    let insert = insert
        .bind(sealed)
        .bind(approval.asked_at.as_microsecond())
        .bind(approval.expires_at.as_microsecond());
    Ok(insert.bind(held_until()).bind(most).execute(store.writers()?).await?.rows_affected() > 0)
}

pub async fn renew(store: &Store, id: &str) -> Result<()> {
    let update = sqlx::query("UPDATE approvals SET held_micros = $2 WHERE id = $1");
    update.bind(id).bind(held_until()).execute(store.writers()?).await?;
    Ok(())
}

pub async fn is_waiting(store: &Store, id: &str) -> Result<bool> {
    let select = sqlx::query("SELECT 1 FROM approvals WHERE id = $1 AND verdict = ''");
    Ok(select.bind(id).fetch_optional(store.readers()?).await?.is_some())
}

/// Deletes the row, and returns its verdict if it has one.
pub async fn take_verdict(store: &Store, id: &str) -> Result<Option<Verdict>> {
    let delete = sqlx::query_scalar("DELETE FROM approvals WHERE id = $1 RETURNING verdict");
    let stored: Vec<String> = delete.bind(id).fetch_all(store.writers()?).await?;
    Ok([Verdict::Allowed, Verdict::Denied].into_iter().find(|verdict| stored == [name_of(*verdict)]))
}

/// Only the first verdict counts. Returns the call's agent, mod and tool, if it was waiting.
pub async fn decide(store: &Store, id: &str, verdict: Verdict) -> Result<Option<(String, String, String)>> {
    let update = sqlx::query_as(
        "UPDATE approvals SET verdict = $2, arguments = '' \
         WHERE id = $1 AND verdict = '' AND expires_micros > $3 AND held_micros > $3 RETURNING agent_id, mod_id, tool",
    );
    Ok(update.bind(storable(id)).bind(name_of(verdict)).bind(now()).fetch_all(store.writers()?).await?.pop())
}

/// A row from before a rotation of the master key cannot be shown, and so is left out until it expires.
pub async fn waiting(store: &Store) -> Result<Vec<Approval>> {
    let select = sqlx::query(
        "SELECT id, agent_id, mod_id, tool, arguments, asked_micros, expires_micros FROM approvals \
         WHERE verdict = '' AND expires_micros > $1 AND held_micros > $1 ORDER BY asked_micros",
    );
    let time = |micros| Timestamp::from_microsecond(micros).unwrap_or_default();
    let mut all = Vec::new();
    for row in select.bind(now()).fetch_all(store.readers()?).await? {
        let id: String = row.try_get("id")?;
        let opened = store.master_key().await?.open(OWNER, &id, &row.try_get::<String, _>("arguments")?);
        let Some(arguments) = opened.ok().and_then(|text| RawJson::from_slice(text.as_bytes()).ok()) else {
            continue;
        };
        all.push(Approval {
            id,
            agent: row.try_get("agent_id")?,
            mod_id: row.try_get("mod_id")?,
            tool: row.try_get("tool")?,
            arguments_text: arguments.as_str().into(),
            arguments,
            asked_at: time(row.try_get("asked_micros")?),
            expires_at: time(row.try_get("expires_micros")?),
        });
    }
    Ok(all)
}

/// It writes only if there is something to delete.
pub async fn delete_lapsed(store: &Store) -> Result<()> {
    let select = sqlx::query("SELECT 1 FROM approvals WHERE held_micros <= $1 LIMIT 1");
    if select.bind(now()).fetch_optional(store.readers()?).await?.is_some() {
        sqlx::query("DELETE FROM approvals WHERE held_micros <= $1")
            .bind(now())
            .execute(store.writers()?)
            .await?;
    }
    Ok(())
}

fn name_of(verdict: Verdict) -> &'static str {
    match verdict {
        Verdict::Allowed => "allowed",
        Verdict::Denied => "denied",
    }
}
