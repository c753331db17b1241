//! Notices when a mod offers a tool that is new or defined otherwise than before.
//!
//! The tools that a mod first offers count as accepted. A pinned grant compares a tool's digest with the accepted ones at
//! each call, so a tool is withheld from the moment it changes, whether or not the change has been recorded yet.

pub mod queries;
mod review;
pub mod verbs;

use std::{collections::BTreeMap, time::Duration};

use modhost_common::error::{Code, Result};
use modhost_engine::engine::{Engine, Warning};
use modhost_protocol::{ModId, text::excerpt};
use serde::{Deserialize, Serialize};
use serde_json::{Value, value::RawValue};
use similar::TextDiff;
use utoipa::ToSchema;

use super::Catalog;

/// Agents with their own credentials may each be offered another definition of one tool.
const MAX_PINS_OF_A_TOOL: usize = 64;
const DIFF_TIME_LIMIT: Duration = Duration::from_millis(50);

/// By the tool's name, the digests of its accepted definitions, oldest first.
pub type Pins = BTreeMap<String, Vec<String>>;
/// By the tool's name.
pub type Definitions = BTreeMap<String, Definition>;

#[derive(Clone, Serialize, Deserialize)]
pub struct Definition {
    digest: String,
    /// As text, since a tree takes ten times the memory.
    tool: Box<RawValue>,
}

impl PartialEq for Definition {
    fn eq(&self, other: &Self) -> bool {
        self.digest == other.digest
    }
}

impl Definition {
    fn indented(&self) -> String {
        let tree = serde_json::from_str::<Value>(self.tool.get());
        tree.map_or_else(|_| format!("{}\n", self.tool), |tree| format!("{tree:#}\n"))
    }
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct ToolChange {
    #[serde(rename = "mod")]
    pub mod_id: String,
    pub tool: String,
    /// No definition of this tool has been accepted.
    pub is_new: bool,
    /// Names this definition.
    pub digest: String,
    /// The agent whose own instance offers it, unless the mod's own does.
    pub agent: Option<String>,
    /// From the definition that was accepted last, as a unified diff of their JSON.
    pub difference: String,
}

/// A definition that has not been accepted.
struct Pending {
    name: String,
    agent: String,
    definition: Definition,
}

impl Catalog {
    /// Of one mod, or of all.
    pub async fn tool_changes(&self, engine: &Engine, only: Option<ModId>) -> Result<Vec<ToolChange>> {
        // A host's own review may be a moment behind. With no host, nothing has changed since the last one's.
        if let Ok(dispatcher) = engine.dispatcher() {
            let enabled =
                dispatcher.mod_dispatchers().into_iter().map(|mod_dispatcher| mod_dispatcher.id.clone());
            for id in enabled.filter(|id| only.as_ref().is_none_or(|only| only == id)) {
                self.review(engine, &id).await?;
            }
        }
        let mut changes = Vec::new();
        for id in queries::mods_with_changes(&self.store).await? {
            if only.as_ref().is_none_or(|only| *only == id) {
                changes.extend(self.describe(&id, self.pending(&id).await?).await?);
            }
        }
        Ok(changes)
    }

    /// Accepts the changes whose tool or digest is among `chosen`, or all if none is named, and returns them.
    pub async fn accept_tools(
        &self,
        engine: &Engine,
        id: &ModId,
        chosen: &[String],
    ) -> Result<Vec<ToolChange>> {
        self.review(engine, id).await?;
        let is_named =
            |pending: &Pending, named: &String| *named == pending.name || *named == pending.definition.digest;
        let accept = async {
            let mut pending = self.pending(id).await?;
            if let Some(unknown) =
                chosen.iter().find(|named| !pending.iter().any(|pending| is_named(pending, named)))
            {
                return Err(Code::ToolNotFound
                    .because(format!(
                        "`{id}` has no change `{}` now, and nothing was accepted",
                        excerpt(unknown)
                    ))
                    .fix(format!("`modhost tools changes {id}` shows its changes")));
            }
            pending
                .retain(|pending| chosen.is_empty() || chosen.iter().any(|named| is_named(pending, named)));
            let mut pins = queries::pins(&self.store, id).await?.unwrap_or_default();
            let mut accepted = queries::accepted(&self.store, id).await?;
            for Pending { name, definition, .. } in &pending {
                let digests = pins.entry(name.clone()).or_default();
                digests.push(definition.digest.clone());
                digests.drain(..digests.len().saturating_sub(MAX_PINS_OF_A_TOOL));
                accepted.insert(name.clone(), definition.clone());
            }
            let changes = self.describe(id, pending).await?;
            if !changes.is_empty() {
                queries::set_accepted(&self.store, id, &pins, &accepted).await?;
            }
            Ok(changes)
        };
        let changes = self.edit(accept).await?;
        self.review(engine, id).await.map(|()| changes)
    }

    /// Takes the pins of a set-up in place of the mod's own.
    pub async fn replace_pins(&self, engine: &Engine, id: &ModId, pins: &Pins) -> Result<()> {
        let replace = async {
            let mut accepted = queries::accepted(&self.store, id).await?;
            accepted.retain(|name, definition| is_pinned(pins, name, &definition.digest));
            queries::set_accepted(&self.store, id, pins, &accepted).await
        };
        self.edit(replace).await?;
        self.review(engine, id).await
    }

    /// Call it before a grant pins the mod. Returns a warning if the grant will withhold tools from the start.
    pub async fn prepare_pinning(&self, engine: &Engine, id: &ModId) -> Result<Option<String>> {
        self.review_as_pinned(engine, id).await?;
        let count = self.pending(id).await?.len();
        Ok((count > 0).then(|| {
            format!("{count} of the tools of `{id}` have changed before, and are withheld; see `modhost tools changes {id}`")
        }))
    }

    pub(super) async fn warnings_of_changed_tools(&self, engine: &Engine) -> Result<Vec<Warning>> {
        let mut warnings = Vec::new();
        for id in queries::mods_with_changes(&self.store).await? {
            let names: Vec<_> = self.pending(&id).await?.into_iter().map(|pending| pending.name).collect();
            let is_server = engine
                .current(id.as_str())
                .await
                .is_ok_and(|(_, release)| release.manifest.mcp_server().is_some());
            if !names.is_empty() && (is_server || self.is_pinned_by_any(&id)) {
                warnings.push(Warning {
                    name: format!("mod {id}"),
                    detail: format!("these tools are new or have changed: {}", excerpt(&names.join(", "))),
                    hint: format!(
                        "see `modhost tools changes {id}`, and then run `modhost tools accept {id}`"
                    ),
                });
            }
        }
        Ok(warnings)
    }

    fn is_pinned_by_any(&self, id: &ModId) -> bool {
        let snapshot = self.snapshot.load();
        let mut holders = snapshot.by_id.values().map(|agent| &agent.record).chain(snapshot.groups.values());
        holders.any(|holder| holder.grants.get(id).is_some_and(|grant| grant.is_pinned))
    }

    /// Each definition once, though several instances may offer it.
    async fn pending(&self, id: &ModId) -> Result<Vec<Pending>> {
        let pins = queries::pins(&self.store, id).await?.unwrap_or_default();
        let mut distinct = BTreeMap::new();
        for (agent, definitions) in queries::changed(&self.store, id).await? {
            for (name, definition) in
                definitions.into_iter().filter(|(name, new)| !is_pinned(&pins, name, &new.digest))
            {
                let key = (name.clone(), definition.digest.clone());
                distinct.entry(key).or_insert(Pending { name, agent: agent.clone(), definition });
            }
        }
        Ok(distinct.into_values().collect())
    }

    async fn describe(&self, id: &ModId, pending: Vec<Pending>) -> Result<Vec<ToolChange>> {
        let pins = queries::pins(&self.store, id).await?.unwrap_or_default();
        let accepted = queries::accepted(&self.store, id).await?;
        let mod_id = id.to_string();
        let describe = move |Pending { name, agent, definition }| {
            let before = accepted.get(&name).map(Definition::indented).unwrap_or_default();
            let after = definition.indented();
            let difference = TextDiff::configure().timeout(DIFF_TIME_LIMIT).diff_lines(&before, &after);
            ToolChange {
                mod_id: mod_id.clone(),
                is_new: !pins.contains_key(&name),
                tool: name,
                digest: definition.digest,
                agent: Some(agent).filter(|agent| !agent.is_empty()),
                difference: difference.unified_diff().to_string(),
            }
        };
        Ok(tokio::task::spawn_blocking(move || pending.into_iter().map(describe).collect()).await?)
    }
}

fn is_pinned(pins: &Pins, name: &str, digest: &str) -> bool {
    pins.get(name).is_some_and(|digests| digests.iter().any(|pin| pin == digest))
}
