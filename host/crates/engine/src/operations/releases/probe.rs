//! Finds out whether a release fits the application's points before any run depends on it.
//!
//! A mod says what it expects only once it runs. So it is started once, with no access beyond its own folders, no values
//! in its environment, and no way to write to the host.

use std::sync::Arc;

use modhost_common::error::{Code, Result};
use modhost_protocol::{ModId, manifest::Permissions};
use modhost_store::mods::{ModRecord, ReleaseRecord};

use super::smoke_test::{StartFailure, start_unsupervised};
use crate::{engine::Engine, instance::InstanceSpec, supervisor::plan::mask_secrets};

pub const FIX: &str = "correct the mod, or install a release that was built for this application";

/// Fails only for a misfit. A mod that does not start this way is checked when it first activates. The caller must hold
/// the mod's lock, and the supervisor must not be running the mod.
pub async fn check_fit(
    engine: &Engine,
    id: &ModId,
    record: &ReleaseRecord,
    old: Option<&ModRecord>,
) -> Result<()> {
    let context = engine.context();
    let mut spec = InstanceSpec::new(Arc::new(context.release(id, record)?), &engine.config(), None);
    spec.points = context.points.declarations_of(spec.policy.extends.keys());
    // It would find data that it has to migrate, or that is on another host.
    let has_other_data = old
        .and_then(|old| old.data_version)
        .is_some_and(|version| version != spec.policy.data_version || context.store.is_fleet());
    if record.activated || spec.points.is_empty() || has_other_data || spec.is_attached {
        return Ok(());
    }
    let Permissions { services, public_routes, .. } = spec.policy.permissions;
    spec.policy.permissions = Permissions { services, public_routes, ..Permissions::default() };
    spec.is_probe = true;
    let manifest = &spec.release.manifest;
    let lacks_variables = manifest.settings.values().any(|setting| setting.env.is_some())
        || manifest.secrets.values().any(|secret| secret.env.is_some());
    mask_secrets(context, id).await?;
    let problems = match start_unsupervised(engine, &Arc::new(spec)).await {
        Ok(running) => {
            running.stop().await;
            return Ok(());
        }
        Err(StartFailure::Crashed(_)) => return Ok(()),
        Err(StartFailure::Misregistered(problems)) => problems,
    };
    // Which handlers a mod has may depend on its variables.
    let is_sure =
        |problem: &String| is_misfit(problem) && !(lacks_variables && problem.starts_with("points:"));
    let misfits: Vec<_> = problems.into_iter().filter(is_sure).collect();
    if misfits.is_empty() {
        return Ok(());
    }
    Err(Code::InvalidPackage
        .because(format!("`{id}` does not fit the application's points:\n{}", misfits.join("\n")))
        .fix(FIX))
}

/// Whether a problem with a mod's registrations is about its points.
pub fn is_misfit(problem: &str) -> bool {
    ["points:", "points[", "points ("].iter().any(|start| problem.trim_start().starts_with(start))
}
