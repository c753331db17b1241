//! The verbs of `modhost policy`.

use modhost_common::error::Error;

use super::PolicyReport;
use crate::engine::verb::{AnyJson, Input, Verb, Verbs};

pub const LIST: Verb<1, PolicyReport> = Verb::get("list_policy", "mods/{id}/policy")
    .for_viewers()
    .summary("List a mod's permissions, limits and timeouts, each with its source.")
    .answers("Every field");

pub const SET: Verb<2, PolicyReport, AnyJson> = Verb::put("set_policy", "mods/{id}/policy/{key}")
    .summary("Override a field of a mod's manifest.")
    .description(
        "`key` is a manifest's field from `permissions` down, such as `timeouts.callMs`, or `sandbox`.",
    )
    .answers("The mod runs with it")
    .audit("policy.set");

pub const UNSET: Verb<2, PolicyReport> = Verb::delete("unset_policy", "mods/{id}/policy/{key}")
    .summary("Return a field to the manifest's value.")
    .answers("The mod runs without the override")
    .audit("policy.unset");

pub(crate) fn verbs() -> Verbs {
    Verbs::new()
        .add(LIST, async |engine, Input { path: [id], .. }| super::report(&engine, &id).await)
        .add(SET, async |engine, Input { path: [id, key], body: AnyJson(json), .. }| {
            let value = json.parse().map_err(|why: String| Error::invalid_json("the value", &why))?;
            super::set_policy(&engine, &id, &key, value).await
        })
        .add(UNSET, async |engine, Input { path: [id, key], .. }| {
            super::unset_policy(&engine, &id, &key).await
        })
}
