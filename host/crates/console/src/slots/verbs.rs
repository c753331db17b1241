//! The verb for a mod's slots.

use modhost_engine::engine::verb::{Input, Verb, Verbs};

use super::Pages;

pub const PAGES: Verb<1, Pages> = Verb::get("pages", "mods/{id}/ui")
    .summary("Get what the console needs to show a mod's slots.")
    .answers("The slots of the mod's current release");

pub(crate) fn verbs() -> Verbs {
    Verbs::new().add(PAGES, async |engine, Input { path: [id], .. }| super::pages(&engine, &id).await)
}
