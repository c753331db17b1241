use std::collections::BTreeMap;

use modhost_engine::{operations::status::Status, supervisor::State};
use serde::Serialize;

/// An installed mod, as this host sees it.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ModStatus {
    /// Its id.
    pub id: String,
    /// Its name, for people.
    pub name: String,
    /// The version of its current release.
    pub version: Option<String>,
    /// What it does, for people.
    pub description: Option<String>,
    /// Whether it should run.
    pub enabled: bool,
    /// Whether it does.
    pub state: State,
    /// Why it does not.
    pub error: Option<String>,
    /// Its live processes.
    pub pids: Vec<u32>,
    /// Restarts after crashes, since the host started.
    pub restarts: u64,
    /// What it may do, as phrases that each complete "It may".
    pub permissions: Vec<String>,
    /// The points that it extends, each with its order.
    pub extends: BTreeMap<String, i32>,
    /// The mods that it needs, each with a range of versions.
    pub depends_on: BTreeMap<String, String>,
    /// The names of its tools.
    pub tools: Vec<String>,
    /// The names of the slots that it fills.
    pub slots: Vec<String>,
    /// What an operator should know: what it was denied, where it does not fit a point, and which mods it lacks.
    pub notes: Vec<String>,
}

impl ModStatus {
    pub(super) fn of(status: Status) -> Self {
        let permissions = status.powers();
        let Status {
            id,
            name,
            version,
            description,
            enabled,
            state,
            error,
            pids,
            restarts,
            extends,
            depends_on,
            ..
        } = status;
        Self {
            id,
            name,
            version,
            description,
            enabled,
            state,
            error,
            pids,
            restarts,
            permissions,
            extends,
            depends_on,
            tools: status.tools.into_iter().map(|tool| tool.name).collect(),
            slots: status.ui.into_iter().map(|entry| entry.slot.into()).collect(),
            notes: [status.notes, status.sandbox.denials].concat(),
        }
    }
}
