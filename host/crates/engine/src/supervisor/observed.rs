//! What a host has seen of a mod. Only crash records outlive the host.

use std::sync::Arc;

use jiff::Timestamp;
use modhost_common::error::Error;
use modhost_store::mods::Generation;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{
    agents::AgentKey,
    dispatch::LostCall,
    instance::{CheckedRegistrations, Instance, RegistrationSource},
};

/// `stopped` is an enabled mod as a command sees it while no host runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum State {
    #[default]
    Disabled,
    Invalid,
    NeedsConfig,
    Starting,
    Running,
    Idle,
    Backoff,
    Stopping,
    Exited,
    Failed,
    Stopped,
}

impl State {
    pub fn name(self) -> String {
        serde_json::json!(self).as_str().unwrap_or_default().into()
    }
}

#[derive(Clone, Default)]
pub struct Observed {
    pub state: State,
    pub version: Option<String>,
    pub pids: Vec<u32>,
    pub wardens: Vec<u32>,
    pub restarts: u64,
    /// The restart policy keeps one of its instances, or all, from starting.
    pub is_held_back: bool,
    /// Another host of the fleet runs it, or is about to. `state` is then the state on that host.
    pub is_standby: bool,
    pub error: Option<String>,
    pub started_at: Option<Timestamp>,
    pub last_exit: Option<LastExit>,
    pub last_stop: Option<LastStop>,
    /// The digests that processes still run from.
    pub releases_in_use: Vec<String>,
    pub agents: Vec<AgentInstance>,
    pub(super) is_installed: bool,
    pub(super) registration_source: Option<RegistrationSource>,
    /// Each with the agent whose own it is.
    pub(super) instances: Vec<(Option<AgentKey>, Arc<Instance>)>,
    /// Every change up to this one has taken effect, or has failed to.
    pub(super) settled: Generation,
    pub(super) failure: Option<(Generation, Error)>,
    /// Why changes cannot be acted on for now.
    pub(super) stalled: Option<Error>,
}

impl Observed {
    /// What its latest instance registered, even if the mod is down.
    pub fn registered(&self) -> Option<Arc<CheckedRegistrations>> {
        self.registration_source.as_ref().map(RegistrationSource::get)
    }
}

/// The instance of one agent that has used the mod since the host started.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct AgentInstance {
    pub agent: String,
    pub state: State,
    pub pids: Vec<u32>,
    pub error: Option<String>,
}

/// How the last process to end did so.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct LastExit {
    pub code: Option<i32>,
    pub signal: Option<i32>,
    /// Absent when the host asked it to stop.
    pub reason: Option<String>,
    #[schema(value_type = String, format = DateTime)]
    pub time: Timestamp,
}

/// The last stop that the host asked for.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct LastStop {
    pub clean: bool,
    /// What the mod failed to do itself.
    pub problems: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct CrashRecord {
    #[schema(value_type = String, format = DateTime)]
    pub time: Timestamp,
    pub reason: String,
    pub code: Option<i32>,
    pub signal: Option<i32>,
    pub pid: Option<u32>,
    /// In a fleet, the name of the host that it ran on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub host: Option<String>,
    /// The agent whose own instance it was.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub agent: Option<String>,
    pub version: Option<String>,
    /// The release's digest.
    pub release: String,
    /// It was being tried in place of the instance that served, and so took no calls.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub on_trial: bool,
    pub calls_in_flight: Vec<LostCall>,
    pub last_lines: Vec<String>,
}
