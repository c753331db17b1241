//! `dependsOn`: an enabled mod has the mods that it needs, enabled and in their ranges.

use std::collections::{BTreeMap, BTreeSet};

use modhost_common::{
    error::{Code, Error, Result},
    release::Release,
};
use modhost_protocol::{ModId, manifest::VersionRange};
use modhost_store::mods::ModRecord;

use crate::context::HostContext;

/// Held from a check until the change is stored, so that two changes do not both pass their checks.
pub const LOCK: &str = "@needs";

/// Checks a release that is to take the place of the mod's current one, or to be its first.
pub async fn check_replacement(
    context: &HostContext,
    release: &Release,
    is_enabled: bool,
    is_new: bool,
) -> Result<()> {
    check_own(context, release, is_enabled).await?;
    if is_new { Ok(()) } else { check_dependents(context, release.id(), Some(release)).await }
}

/// Fails unless the mods that the release needs are there. They must be enabled if it is.
pub async fn check_own(context: &HostContext, release: &Release, is_enabled: bool) -> Result<()> {
    if let Some(error) = unmet(context, release, is_enabled).await?.into_iter().next() {
        return Err(error);
    }
    let Some(circle) = circle_through(context, release).await? else { return Ok(()) };
    Err(Code::UnmetDependency
        .because(format!("mods would depend on each other in a circle: {circle}"))
        .fix("remove one of them from a `dependsOn`"))
}

pub async fn unmet(context: &HostContext, release: &Release, is_enabled: bool) -> Result<Vec<Error>> {
    let mut errors = Vec::new();
    for (id, range) in needs_of(context, release) {
        let record = context.store.installed(&id).await?;
        let found = match &record {
            Some(record) => releases_of(context, record).await?,
            None => Vec::new(),
        };
        let outside = found.iter().find(|found| !range.admits(found.manifest.version.as_deref()));
        let (state, fix): (String, String) = match outside {
            _ if found.is_empty() => ("which is not installed".into(), "install that first".into()),
            Some(found) => (
                format!("and {} is installed", found.label()),
                format!("install a release of `{id}` in that range first"),
            ),
            None if is_enabled && record.is_some_and(|record| !record.enabled) => {
                ("which is disabled".into(), format!("run `modhost enable {id}` first"))
            }
            None => continue,
        };
        errors.push(
            Code::UnmetDependency
                .because(format!("`{}` depends on `{id}` {range}, {state}", release.id()))
                .fix(fix),
        );
    }
    Ok(errors)
}

/// Fails if an enabled mod would be left without what it needs. `next` is `None` for a mod that is to stop.
pub async fn check_dependents(context: &HostContext, id: &ModId, next: Option<&Release>) -> Result<()> {
    let mut left = Vec::new();
    for record in
        context.store.all_installed().await?.iter().filter(|record| record.enabled && record.id != *id)
    {
        let releases = releases_of(context, record).await?;
        let mut ranges = releases.iter().filter_map(|release| needs_of(context, release).remove(id));
        let is_lost =
            |range: &VersionRange| next.is_none_or(|next| !range.admits(next.manifest.version.as_deref()));
        left.extend(ranges.find(is_lost).map(|range| (record.id.clone(), range)));
    }
    if left.is_empty() {
        return Ok(());
    }
    let needs: Vec<_> =
        left.iter().map(|(dependent, range)| format!("`{dependent}` depends on `{id}` {range}")).collect();
    let commands: Vec<_> =
        left.iter().map(|(dependent, _)| format!("`modhost disable {dependent}`")).collect();
    let (offered, or_upgrade) = match next {
        Some(next) => {
            (format!(", and this release is {}", next.label()), ", or upgrade to one that takes it")
        }
        None => (String::new(), ""),
    };
    Err(Code::UnmetDependency
        .because(format!("{}{offered}", needs.join(", and ")))
        .fix(format!("first run {}{or_upgrade}", commands.join(" and "))))
}

/// No mod of a circle could be enabled first.
async fn circle_through(context: &HostContext, release: &Release) -> Result<Option<String>> {
    let mut seen = BTreeSet::new();
    let mut unvisited = vec![(release.id().to_string(), needs_of(context, release))];
    while let Some((path, needs)) = unvisited.pop() {
        for id in needs.into_keys().filter(|id| seen.insert(id.clone())) {
            let path = format!("{path} -> {id}");
            if id == *release.id() {
                return Ok(Some(path));
            }
            let Some(record) = context.store.installed(&id).await? else { continue };
            let found = releases_of(context, &record).await?;
            unvisited.extend(found.iter().map(|found| (path.clone(), needs_of(context, found))));
        }
    }
    Ok(None)
}

/// The current release, and one on trial, which may become current at any moment.
async fn releases_of(context: &HostContext, record: &ModRecord) -> Result<Vec<Release>> {
    let mut on_trial = Vec::new();
    if let Some(digest) = &record.candidate {
        on_trial = context.store.releases(&record.id).await?;
        on_trial.retain(|release| release.digest == *digest);
    }
    let both = [&record.current].into_iter().chain(&on_trial);
    Ok(both.filter_map(|release| context.release(&record.id, release).ok()).collect())
}

fn needs_of(context: &HostContext, release: &Release) -> BTreeMap<ModId, VersionRange> {
    context.config.get().policy_for(release).depends_on
}
