//! The tracker's extension points, which it shares with the authors of its mods.

use std::time::Duration;

use mod_sdk::{All, Chain};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Issue {
    pub id: u64,
    pub title: String,
}

/// Mods may rewrite an issue's title, or reject it. Nothing is saved while one of them is down.
pub const BEFORE_SAVE: Chain<Issue> = Chain::new("issue.before_save");

/// Each mod may give a short text to show beside an issue. A page does not wait long for one.
pub const BADGES: All<Issue, String> =
    All::new("issue.badges").timeout(Duration::from_secs(5)).skip_failures();
