//! Events that have yet to reach their subscribers.

use jiff::{SignedDuration, Timestamp};
use modhost_common::error::{Code, Result};
use modhost_protocol::{
    ModId,
    services::{Page, Paging},
};
use modhost_store::{
    Store,
    database::{
        columns,
        columns::{NEVER, count, micros, storable},
    },
};
use serde::{Deserialize, Serialize};
use sqlx::{Row, any::AnyRow};
use utoipa::ToSchema;

const IDS_KEPT: SignedDuration = SignedDuration::from_hours(7 * 24);

/// One event, on its way to one mod.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct PendingEvent {
    #[serde(rename = "mod")]
    pub mod_id: String,
    pub id: String,
    pub name: String,
    #[schema(value_type = String, format = DateTime)]
    pub time: Timestamp,
    pub attempts: u32,
    /// Absent once it has failed for good.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub next_attempt_at: Option<Timestamp>,
    /// Why its last attempt failed.
    pub error: Option<String>,
    #[serde(skip)]
    pub payload: String,
}

/// Returns false, and stores nothing, if an event with this id was emitted recently.
pub async fn add_event(
    store: &Store,
    id: &str,
    name: &str,
    payload: &str,
    subscribers: &[ModId],
    max_pending: usize,
) -> Result<bool> {
    let now = Timestamp::now();
    let mut transaction = store.writers()?.begin().await?;
    let forget = sqlx::query("DELETE FROM events WHERE at_micros < $1");
    forget.bind((now - IDS_KEPT).as_microsecond()).execute(&mut *transaction).await?;
    let insert = sqlx::query("INSERT INTO events (id, at_micros) VALUES ($1, $2) ON CONFLICT DO NOTHING");
    if insert.bind(id).bind(now.as_microsecond()).execute(&mut *transaction).await?.rows_affected() == 0 {
        return Ok(false);
    }
    for subscriber in subscribers {
        let last =
            sqlx::query("SELECT 1 FROM deliveries WHERE mod_id = $1 AND due_micros < $2 LIMIT 1 OFFSET $3");
        let last = last.bind(subscriber.as_str()).bind(NEVER);
        if last.bind(count(max_pending.saturating_sub(1))).fetch_optional(&mut *transaction).await?.is_some()
        {
            return Err(Code::Overloaded
                .because(format!("`{subscriber}` has {max_pending} events to take (limits.events), so this one was not emitted"))
                .fix(format!("mend or disable the mod, or drop them with `modhost deliveries discard {subscriber}`")));
        }
        let insert = sqlx::query(
            "INSERT INTO deliveries (mod_id, event_id, name, payload, at_micros, attempts, is_claimed, due_micros, error) \
             VALUES ($1, $2, $3, $4, $5, 0, 0, $5, '') ON CONFLICT DO NOTHING",
        );
        let insert = insert.bind(subscriber.as_str()).bind(id).bind(name).bind(payload);
        insert.bind(now.as_microsecond()).execute(&mut *transaction).await?;
    }
    transaction.commit().await?;
    Ok(true)
}

/// For each enabled mod that has events to take, when the first is due.
pub async fn first_deliveries(store: &Store) -> Result<Vec<(String, Timestamp)>> {
    let select = sqlx::query_as(
        "SELECT id, due FROM (SELECT id, (SELECT MIN(due_micros) FROM deliveries WHERE mod_id = mods.id) AS due \
         FROM mods WHERE enabled = 1) AS firsts WHERE due < $1",
    );
    let rows: Vec<(String, i64)> = select.bind(NEVER).fetch_all(store.readers()?).await?;
    Ok(rows.into_iter().filter_map(|(id, due)| Some((id, columns::time(due)?))).collect())
}

pub async fn due_delivery(store: &Store, mod_id: &str) -> Result<Option<PendingEvent>> {
    let select = sqlx::query(
        "SELECT * FROM deliveries WHERE mod_id = $1 AND due_micros <= $2 ORDER BY due_micros LIMIT 1",
    );
    let row = select.bind(mod_id).bind(columns::now()).fetch_optional(store.readers()?).await?;
    Ok(row.as_ref().map(pending).transpose()?)
}

/// Replaces `old` with `new`, unless the delivery has changed meanwhile.
pub async fn change_delivery(
    store: &Store,
    old: &PendingEvent,
    new: &PendingEvent,
    is_claimed: bool,
) -> Result<bool> {
    let update = sqlx::query(
        "UPDATE deliveries SET attempts = $5, due_micros = $6, error = $7, is_claimed = $8 \
         WHERE mod_id = $1 AND event_id = $2 AND attempts = $3 AND due_micros = $4",
    );
    let update = update
        .bind(&old.mod_id)
        .bind(&old.id)
        .bind(i64::from(old.attempts))
        .bind(micros(old.next_attempt_at));
    let update = update.bind(i64::from(new.attempts)).bind(micros(new.next_attempt_at));
    let update = update.bind(storable(new.error.as_deref().unwrap_or_default())).bind(i64::from(is_claimed));
    Ok(update.execute(store.writers()?).await?.rows_affected() > 0)
}

/// Keeps only the newest of the deliveries that have failed for good. Returns how many it deleted.
pub async fn trim_failed_deliveries(store: &Store, mod_id: &str, kept: usize) -> Result<u64> {
    let delete = sqlx::query(
        "DELETE FROM deliveries WHERE mod_id = $1 AND due_micros = $2 AND at_micros <= ( \
             SELECT at_micros FROM deliveries WHERE mod_id = $1 AND due_micros = $2 ORDER BY at_micros DESC LIMIT 1 OFFSET $3)",
    );
    Ok(delete.bind(mod_id).bind(NEVER).bind(count(kept)).execute(store.writers()?).await?.rows_affected())
}

/// Deletes one delivery, or all of the mod's if there is no `event_id`. Returns how many it deleted.
pub async fn delete_deliveries(store: &Store, mod_id: &str, event_id: Option<&str>) -> Result<u64> {
    let delete = match event_id {
        Some(id) => sqlx::query("DELETE FROM deliveries WHERE mod_id = $1 AND event_id = $2")
            .bind(mod_id)
            .bind(storable(id)),
        None => sqlx::query("DELETE FROM deliveries WHERE mod_id = $1").bind(mod_id),
    };
    Ok(delete.execute(store.writers()?).await?.rows_affected())
}

/// Resets the attempts of one delivery, or of all of the mod's, and makes them due. Returns how many it changed.
pub async fn retry_deliveries(store: &Store, mod_id: &str, event_id: Option<&str>) -> Result<u64> {
    let update = sqlx::query(
        "UPDATE deliveries SET attempts = 0, due_micros = at_micros \
         WHERE mod_id = $1 AND ($2 = 0 OR event_id = $3) AND is_claimed = 0",
    );
    let update =
        update.bind(mod_id).bind(i64::from(event_id.is_some())).bind(storable(event_id.unwrap_or_default()));
    Ok(update.execute(store.writers()?).await?.rows_affected())
}

/// Oldest first, and without their payloads.
pub async fn deliveries(
    store: &Store,
    mod_id: Option<&ModId>,
    only_failed: bool,
    paging: &Paging,
) -> Result<Page<PendingEvent>> {
    let (time, last_mod, last_id) =
        columns::after_cursor(paging.cursor.as_deref(), (0_i64, String::new(), String::new()))?;
    let select = sqlx::query(
        "SELECT mod_id, event_id, name, '' AS payload, at_micros, attempts, due_micros, error FROM deliveries \
         WHERE $1 IN ('', mod_id) AND due_micros >= $2 AND (at_micros, mod_id, event_id) > ($3, $4, $5) \
         ORDER BY at_micros, mod_id, event_id LIMIT $6",
    );
    let select = select.bind(mod_id.map_or("", ModId::as_str)).bind(if only_failed { NEVER } else { 0 });
    let select = select.bind(time).bind(last_mod).bind(last_id).bind(count(paging.size() + 1));
    let events =
        select.fetch_all(store.readers()?).await?.iter().map(pending).collect::<sqlx::Result<_>>()?;
    Ok(Page::cut(events, paging.size(), |last| {
        columns::cursor(&(last.time.as_microsecond(), &last.mod_id, &last.id))
    }))
}

fn pending(row: &AnyRow) -> sqlx::Result<PendingEvent> {
    Ok(PendingEvent {
        mod_id: row.try_get("mod_id")?,
        id: row.try_get("event_id")?,
        name: row.try_get("name")?,
        time: columns::time(row.try_get("at_micros")?).unwrap_or_default(),
        attempts: row.try_get::<i64, _>("attempts")?.try_into().unwrap_or(u32::MAX),
        next_attempt_at: columns::time(row.try_get("due_micros")?),
        error: Some(row.try_get::<String, _>("error")?).filter(|error| !error.is_empty()),
        payload: row.try_get("payload")?,
    })
}

/// Makes the deliveries that the previous host had claimed due again. Only for a store with a single host.
pub async fn release_claims(store: &Store) -> Result<()> {
    let release =
        sqlx::query("UPDATE deliveries SET due_micros = at_micros, is_claimed = 0 WHERE is_claimed = 1");
    release.execute(store.writers()?).await?;
    Ok(())
}
