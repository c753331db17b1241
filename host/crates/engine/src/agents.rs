//! The agents that exist, as far as the engine needs to know them: each may have instances and values of its own.

use std::{collections::HashMap, fmt, sync::Arc};

use jiff::Timestamp;
use modhost_common::error::{Code, Result};
use modhost_protocol::text::excerpt;
use tokio::sync::watch;

/// Separates a value's key from the agent whose own it is. No key can contain a control character.
const SEPARATOR: char = '\t';

/// An agent's name and the time of its creation, so that a later agent with the name inherits nothing.
///
/// It is a part of the names of folders and of stored values, so its form must never change.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct AgentKey(Arc<str>);

/// The service that issues agents' tokens keeps it up to date.
#[derive(Default)]
pub struct AgentDirectory(watch::Sender<HashMap<String, AgentKey>>);

impl AgentKey {
    /// `name` must be fit for a folder's name.
    pub fn new(name: &str, created: Timestamp) -> Self {
        Self(format!("{name}.{}", created.as_microsecond()).into())
    }

    pub fn name(&self) -> &str {
        self.0.rsplit_once('.').map_or(&self.0, |(name, _)| name)
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The key under which the agent's own value is stored.
    pub fn own_key(&self, key: &str) -> String {
        format!("{key}{SEPARATOR}{}", self.0)
    }

    /// The key as a mod knows it, and the agent whose own value it names, if any.
    pub fn split(stored_key: &str) -> (&str, Option<Self>) {
        stored_key
            .split_once(SEPARATOR)
            .map_or((stored_key, None), |(key, agent)| (key, Some(Self(agent.into()))))
    }
}

impl fmt::Display for AgentKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl AgentDirectory {
    pub fn replace(&self, agents: impl IntoIterator<Item = AgentKey>) {
        let agents: HashMap<_, _> =
            agents.into_iter().map(|agent| (agent.name().to_owned(), agent)).collect();
        self.0.send_if_modified(|known| std::mem::replace(known, agents) != *known);
    }

    pub fn find(&self, name: &str) -> Result<AgentKey> {
        self.0.borrow().get(name).cloned().ok_or_else(|| {
            Code::AgentNotFound
                .because(format!("no agent is named `{}`", excerpt(name)))
                .fix("`modhost agents list` shows the agents")
        })
    }

    pub fn has(&self, agent: &AgentKey) -> bool {
        self.0.borrow().get(agent.name()) == Some(agent)
    }

    /// The receiver is notified when an agent is added or removed.
    pub fn changes(&self) -> watch::Receiver<HashMap<String, AgentKey>> {
        self.0.subscribe()
    }
}
