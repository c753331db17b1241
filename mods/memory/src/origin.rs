//! Who makes a call, and where.

use std::{collections::VecDeque, path::Path};

use jiff::{SignedDuration, Timestamp};
use mod_sdk::Caller;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{redaction, text};

const MAX_PATH_BYTES: usize = 1000;
const MAX_ANNOUNCEMENTS: usize = 256;
/// Long enough for a person to answer the agent's permission prompt, and for the call to end.
pub const ANNOUNCEMENT_LASTS: SignedDuration = SignedDuration::from_mins(10);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Origin {
    /// Which of the run's agents makes the call, if it has subagents.
    pub actor: Option<String>,
    /// The working folder.
    pub folder: Option<String>,
    /// The top of the checkout that the folder is in. Without it, the folder itself.
    pub worktree: Option<String>,
}

impl Origin {
    /// As it is stored. The actor and the folder are only compared, so their hashes are enough.
    pub fn cleaned(&self) -> Self {
        let hash = |value: &Option<String>| value.as_deref().map(|value| text::digest(&[value]));
        let worktree = self.worktree.as_deref().or(self.folder.as_deref()).map(clean_path);
        Self { actor: hash(&self.actor), folder: hash(&self.folder), worktree }
    }
}

pub fn clean_path(path: &str) -> String {
    redaction::clean(path, MAX_PATH_BYTES)
}

/// Whether one path is within the other.
pub fn overlap(a: &str, b: &str) -> bool {
    Path::new(a).starts_with(b) || Path::new(b).starts_with(a)
}

/// What a coding agent's hook knows of a call that will reach the mod by another way. The host sees one MCP session
/// for all of a client's subagents.
#[derive(Clone)]
pub struct Announcement {
    /// The agent whose call it is. A hook with the operator's token does not know, so its word counts for any.
    pub agent: Option<String>,
    pub fingerprint: String,
    pub origin: Origin,
    pub time: Timestamp,
}

/// Oldest first. They are not stored: without its announcement, a call merely has no origin.
#[derive(Clone, Default)]
pub struct Announcements(VecDeque<Announcement>);

impl Announcements {
    pub fn add(&mut self, announcement: Announcement) {
        self.0.retain(|known| known.time > announcement.time - ANNOUNCEMENT_LASTS);
        // Counted by agent, so that one agent cannot push out another's.
        let own: Vec<_> =
            (0..self.0.len()).filter(|index| self.0[*index].agent == announcement.agent).collect();
        if own.len() == MAX_ANNOUNCEMENTS {
            self.0.remove(own[0]);
        }
        self.0.push_back(announcement);
    }

    pub fn latest(&self, caller: &Caller, fingerprint: &str) -> Option<Announcement> {
        self.0.get(self.position(caller, fingerprint)?).cloned()
    }

    pub fn take(&mut self, caller: &Caller, fingerprint: &str) -> Option<Announcement> {
        self.0.remove(self.position(caller, fingerprint)?)
    }

    fn position(&self, caller: &Caller, fingerprint: &str) -> Option<usize> {
        let oldest = Timestamp::now() - ANNOUNCEMENT_LASTS;
        self.0.iter().rposition(|known| {
            known.fingerprint == fingerprint
                && known.time > oldest
                && (known.agent.is_none() || known.agent == caller.id)
        })
    }
}
