//! The definitions of tools that have been accepted, and those that have been seen since.

use std::collections::{BTreeMap, HashMap};

use modhost_common::error::Result;
use modhost_protocol::ModId;
use modhost_store::{
    Store,
    database::columns::{from_json, to_json},
};

use super::{Definitions, Pins};

/// Those of the mods that a grant pins.
pub async fn pins_in_force(store: &Store) -> Result<HashMap<ModId, Pins>> {
    let select = sqlx::query_as::<_, (String, String)>(
        "SELECT mod_id, digests FROM accepted_tools WHERE mod_id IN (SELECT mod_id FROM grants WHERE is_pinned = 1)",
    );
    let rows = select.fetch_all(store.readers()?).await?;
    Ok(rows.into_iter().filter_map(|(id, json)| Some((id.parse().ok()?, from_json(&json).ok()?))).collect())
}

/// The [`pins`] of each mod that has no recorded change.
pub async fn pins_of_unchanged(store: &Store) -> Result<HashMap<ModId, Option<Pins>>> {
    let select = sqlx::query_as::<_, (String, Option<String>)>(
        "SELECT id, digests FROM mods LEFT JOIN accepted_tools ON mod_id = id \
         WHERE current_release IS NOT NULL AND id NOT IN (SELECT mod_id FROM changed_tools)",
    );
    let read = |(id, json): (String, Option<String>)| {
        Some((id.parse().ok()?, json.as_deref().map(from_json).transpose().ok()?))
    };
    Ok(select.fetch_all(store.readers()?).await?.into_iter().filter_map(read).collect())
}

/// `None` until the mod's tools have first been seen.
pub async fn pins(store: &Store, id: &ModId) -> Result<Option<Pins>> {
    let select = sqlx::query_scalar::<_, String>("SELECT digests FROM accepted_tools WHERE mod_id = $1");
    select.bind(id.as_str()).fetch_optional(store.readers()?).await?.map(|json| from_json(&json)).transpose()
}

/// The definition of each tool that was accepted last.
pub async fn accepted(store: &Store, id: &ModId) -> Result<Definitions> {
    let select = sqlx::query_scalar::<_, String>("SELECT definitions FROM accepted_tools WHERE mod_id = $1");
    let stored = select.bind(id.as_str()).fetch_optional(store.readers()?).await?;
    stored.map_or(Ok(Definitions::new()), |json| from_json(&json))
}

/// Nothing is stored for a mod that has been uninstalled meanwhile.
pub async fn set_accepted(store: &Store, id: &ModId, pins: &Pins, definitions: &Definitions) -> Result<()> {
    let upsert = sqlx::query(
        "INSERT INTO accepted_tools (mod_id, digests, definitions) \
         SELECT id, $2, $3 FROM mods WHERE id = $1 AND current_release IS NOT NULL \
         ON CONFLICT (mod_id) DO UPDATE SET digests = excluded.digests, definitions = excluded.definitions",
    );
    upsert.bind(id.as_str()).bind(to_json(pins)).bind(to_json(definitions)).execute(store.writers()?).await?;
    Ok(())
}

pub async fn mods_with_changes(store: &Store) -> Result<Vec<ModId>> {
    let select = sqlx::query_scalar::<_, String>("SELECT DISTINCT mod_id FROM changed_tools");
    let mut ids: Vec<ModId> =
        select.fetch_all(store.readers()?).await?.iter().filter_map(|id| id.parse().ok()).collect();
    ids.sort();
    Ok(ids)
}

/// By the agent whose instance has offered them, which is empty for the mod's own.
pub async fn changed(store: &Store, id: &ModId) -> Result<BTreeMap<String, Definitions>> {
    let select = sqlx::query_as::<_, (String, String)>(
        "SELECT agent_id, definitions FROM changed_tools WHERE mod_id = $1",
    );
    let rows = select.bind(id.as_str()).fetch_all(store.readers()?).await?;
    rows.into_iter().map(|(agent, json)| Ok((agent, from_json(&json)?))).collect()
}

pub async fn set_changed(store: &Store, id: &ModId, agent: &str, definitions: &Definitions) -> Result<()> {
    let statement = if definitions.is_empty() {
        sqlx::query("DELETE FROM changed_tools WHERE mod_id = $1 AND agent_id = $2")
            .bind(id.as_str())
            .bind(agent)
    } else {
        let upsert = sqlx::query(
            "INSERT INTO changed_tools (mod_id, agent_id, definitions) \
             SELECT id, $2, $3 FROM mods WHERE id = $1 AND current_release IS NOT NULL \
             ON CONFLICT (mod_id, agent_id) DO UPDATE SET definitions = excluded.definitions",
        );
        upsert.bind(id.as_str()).bind(agent).bind(to_json(definitions))
    };
    statement.execute(store.writers()?).await?;
    Ok(())
}
