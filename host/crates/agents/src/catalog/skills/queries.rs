//! Queries for stored skills, their assignment to agents, and the labels of all skills.

use std::collections::BTreeMap;

use modhost_common::error::Result;
use modhost_store::{Store, database::columns::storable};

pub struct StoredSkill {
    pub id: String,
    /// The start of its text.
    pub head: String,
}

pub async fn skills(store: &Store, head_characters: i32) -> Result<Vec<StoredSkill>> {
    let select = sqlx::query_as("SELECT id, substr(markdown, 1, $1) FROM skills").bind(head_characters);
    Ok(select
        .fetch_all(store.readers()?)
        .await?
        .into_iter()
        .map(|(id, head)| StoredSkill { id, head })
        .collect())
}

pub async fn skill(store: &Store, id: &str) -> Result<Option<String>> {
    let select = sqlx::query_scalar("SELECT markdown FROM skills WHERE id = $1").bind(storable(id));
    let read = async { Ok(select.fetch_optional(store.readers()?).await?) };
    store.read_or_mirrored(read, |mirror| Some(mirror.skills.get(id).cloned())).await
}

pub async fn put_skill(store: &Store, id: &str, markdown: &str) -> Result<()> {
    let upsert = sqlx::query(
        "INSERT INTO skills (id, markdown) VALUES ($1, $2) ON CONFLICT (id) DO UPDATE SET markdown = excluded.markdown",
    );
    upsert.bind(id).bind(storable(markdown)).execute(store.writers()?).await?;
    Ok(())
}

pub async fn remove_skill(store: &Store, id: &str) -> Result<()> {
    let mut transaction = store.writers()?.begin().await?;
    for step in ["DELETE FROM skills WHERE id = $1", "DELETE FROM skill_assignments WHERE skill_id = $1"] {
        sqlx::query(step).bind(id).execute(&mut *transaction).await?;
    }
    Ok(transaction.commit().await?)
}

pub async fn assign_skill(store: &Store, agent: &str, id: &str, is_assigned: bool) -> Result<()> {
    let statement = sqlx::query(if is_assigned {
        "INSERT INTO skill_assignments (agent_id, skill_id) VALUES ($1, $2) ON CONFLICT (agent_id, skill_id) DO NOTHING"
    } else {
        "DELETE FROM skill_assignments WHERE agent_id = $1 AND skill_id = $2"
    });
    statement.bind(agent).bind(id).execute(store.writers()?).await?;
    Ok(())
}

pub async fn skill_labels(store: &Store) -> Result<BTreeMap<String, String>> {
    let select = sqlx::query_as("SELECT skill_id, label FROM skill_labels");
    Ok(select.fetch_all(store.readers()?).await?.into_iter().collect())
}

pub async fn label_skill(store: &Store, id: &str, label: Option<&str>) -> Result<()> {
    let statement = match label {
        None => sqlx::query("DELETE FROM skill_labels WHERE skill_id = $1").bind(storable(id)),
        Some(label) => {
            sqlx::query("INSERT INTO skill_labels (skill_id, label) VALUES ($1, $2) ON CONFLICT (skill_id) DO UPDATE SET label = excluded.label")
                .bind(id)
                .bind(label)
        }
    };
    statement.execute(store.writers()?).await?;
    Ok(())
}
