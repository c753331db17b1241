//! The SQL of conversations and their messages.

use futures_util::TryStreamExt;
use modhost_common::error::Result;
use modhost_protocol::services::{Conversation, ConversationFilter, Message, Page, Paging};
use modhost_store::{
    Store,
    database::{
        columns,
        columns::{NEVER, count, from_json, storable, to_json},
    },
};
use sqlx::{Row, any::AnyRow};

/// Cap on one page of messages as JSON. It leaves space for the reply around them.
pub const PAGE_BYTES: usize = 255_000;

/// A message whose id the conversation already has is left out.
pub async fn append_messages(
    store: &Store,
    agent: &str,
    session: &str,
    title: Option<&str>,
    messages: &[Message],
) -> Result<Conversation> {
    let mut transaction = store.writers()?.begin().await?;
    // The upsert locks the row, so that appends run one at a time.
    let upsert = sqlx::query(
        "INSERT INTO conversations (agent_id, session_id, title, message_count, created_micros, updated_micros) \
         VALUES ($1, $2, $3, 0, $4, 0) ON CONFLICT (agent_id, session_id) \
         DO UPDATE SET title = COALESCE(NULLIF($3, ''), conversations.title) RETURNING *",
    );
    let upsert =
        upsert.bind(agent).bind(session).bind(storable(title.unwrap_or_default())).bind(columns::now());
    let mut conversation = conversation(&upsert.fetch_one(&mut *transaction).await?)?;
    for message in messages {
        let insert = sqlx::query(
            "INSERT INTO messages (agent_id, session_id, ordinal, id, message) VALUES ($1, $2, $3, $4, $5) ON CONFLICT DO NOTHING",
        );
        let insert =
            insert.bind(agent).bind(session).bind(count(conversation.message_count)).bind(&message.id);
        if insert.bind(to_json(message)).execute(&mut *transaction).await?.rows_affected() > 0 {
            conversation.message_count += 1;
            conversation.updated_at = conversation.updated_at.max(message.time);
        }
    }
    let update = sqlx::query(
        "UPDATE conversations SET message_count = $3, updated_micros = $4 WHERE agent_id = $1 AND session_id = $2",
    );
    let update = update.bind(agent).bind(session).bind(count(conversation.message_count));
    update.bind(conversation.updated_at.as_microsecond()).execute(&mut *transaction).await?;
    transaction.commit().await?;
    Ok(conversation)
}

/// Ordered by when they began, newest first. An append during the paging does not change that order.
pub async fn conversations(
    store: &Store,
    filter: &ConversationFilter,
    paging: &Paging,
) -> Result<Page<Conversation>> {
    let (created, agent, session) =
        columns::after_cursor(paging.cursor.as_deref(), (NEVER, String::new(), String::new()))?;
    let select = sqlx::query(
        "SELECT * FROM conversations WHERE $1 IN ('', agent_id) AND updated_micros >= $2 \
         AND (created_micros, agent_id, session_id) < ($3, $4, $5) \
         ORDER BY created_micros DESC, agent_id DESC, session_id DESC LIMIT $6",
    );
    let select = select.bind(storable(filter.agent_id.as_deref().unwrap_or_default()));
    let select = select
        .bind(filter.since.map_or(0, jiff::Timestamp::as_microsecond))
        .bind(created)
        .bind(agent)
        .bind(session);
    let rows = select.bind(count(paging.size() + 1)).fetch_all(store.readers()?).await?;
    let all = rows.iter().map(conversation).collect::<sqlx::Result<_>>()?;
    Ok(Page::cut(all, paging.size(), |last| {
        columns::cursor(&(last.created_at.as_microsecond(), &last.agent_id, &last.session_id))
    }))
}

/// Newest first. `None` if there is no such conversation.
pub async fn messages(
    store: &Store,
    agent: &str,
    session: &str,
    paging: &Paging,
) -> Result<Option<Page<Message>>> {
    let agent = storable(agent);
    let session = storable(session);
    let exists = sqlx::query("SELECT 1 FROM conversations WHERE agent_id = $1 AND session_id = $2");
    if exists.bind(&agent).bind(&session).fetch_optional(store.readers()?).await?.is_none() {
        return Ok(None);
    }
    let select = sqlx::query_as::<_, (i64, String)>(
        "SELECT ordinal, message FROM messages WHERE agent_id = $1 AND session_id = $2 AND ordinal < $3 \
         ORDER BY ordinal DESC LIMIT $4",
    );
    let select =
        select.bind(&agent).bind(&session).bind(columns::after_cursor(paging.cursor.as_deref(), NEVER)?);
    let mut rows = select.bind(count(paging.size() + 1)).fetch(store.readers()?);
    let mut messages = Vec::new();
    let mut bytes = 0;
    let mut size = paging.size();
    while let Some((ordinal, text)) = rows.try_next().await? {
        bytes += text.len() + 1;
        messages.push((ordinal, from_json(&text)?));
        if bytes > PAGE_BYTES && messages.len() > 1 {
            size = size.min(messages.len() - 1);
            break;
        }
    }
    Ok(Some(Page::cut(messages, size, |(ordinal, _)| columns::cursor(ordinal)).map(|(_, message)| message)))
}

pub async fn delete_conversation(store: &Store, agent: &str, session: &str) -> Result<bool> {
    let mut transaction = store.writers()?.begin().await?;
    let mut deleted = 0;
    for step in [
        "DELETE FROM conversations WHERE agent_id = $1 AND session_id = $2",
        "DELETE FROM messages WHERE agent_id = $1 AND session_id = $2",
    ] {
        deleted += sqlx::query(step)
            .bind(storable(agent))
            .bind(storable(session))
            .execute(&mut *transaction)
            .await?
            .rows_affected();
    }
    transaction.commit().await?;
    Ok(deleted > 0)
}

fn conversation(row: &AnyRow) -> sqlx::Result<Conversation> {
    let mut found = Conversation::default();
    found.agent_id = row.try_get("agent_id")?;
    found.session_id = row.try_get("session_id")?;
    found.title = Some(row.try_get::<String, _>("title")?).filter(|title| !title.is_empty());
    found.message_count = row.try_get::<i64, _>("message_count")?.unsigned_abs();
    found.created_at = columns::time(row.try_get("created_micros")?).unwrap_or_default();
    found.updated_at = columns::time(row.try_get("updated_micros")?).unwrap_or_default();
    Ok(found)
}
