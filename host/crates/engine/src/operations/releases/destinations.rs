//! What follows when a release would send a mod's secrets to another origin or program.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use modhost_common::{
    error::{Code, Error, Result},
    release::{Release, destination},
};
use modhost_protocol::{manifest::McpServer, messages::ValueKind};
use modhost_store::mods::{ModRecord, Replacement};

use crate::{agents::AgentKey, engine::Engine, instance::data_folder};

/// The keys that have a value only for another destination, each with that destination in words.
pub async fn secrets_kept_for_others(engine: &Engine, release: &Release) -> Result<BTreeMap<String, String>> {
    let names = engine.store().keys(release.id(), ValueKind::Secret).await?;
    let (own, others): (Vec<_>, Vec<_>) = names
        .iter()
        .map(|name| destination::split(name))
        .filter(|(key, _)| AgentKey::split(key).1.is_none())
        .partition(|(_, destination)| *destination == release.destination.as_deref());
    let mut kept: BTreeMap<_, _> = others
        .into_iter()
        .map(|(key, other)| (key.to_owned(), destination::describe(other).to_owned()))
        .collect();
    for (key, _) in own {
        kept.remove(key);
    }
    Ok(kept)
}

/// Warns of agents whose own secrets this release is not given, since their calls then use the mod's.
pub async fn note_unused_own_secrets(
    engine: &Engine,
    release: &Release,
    is_per_agent: bool,
) -> Option<String> {
    let names = engine.or_last_known().store().keys(release.id(), ValueKind::Secret).await.ok()?;
    let of_agents =
        names.iter().map(|name| destination::split(name)).filter(|(key, _)| AgentKey::split(key).1.is_some());
    let (used, unused): (BTreeMap<_, _>, BTreeMap<_, _>) = of_agents
        .partition(|(_, destination)| is_per_agent && *destination == release.destination.as_deref());
    let lacking = unused.into_keys().filter(|key| !used.contains_key(key));
    let agents: BTreeSet<_> = lacking.filter_map(|key| Some(AgentKey::split(key).1?.to_string())).collect();
    let why = if is_per_agent {
        "stay with the server that they were set for"
    } else {
        "are not used while it is shared"
    };
    (!agents.is_empty()).then(|| {
        format!(
            "the own secrets of {} {why}, so their calls use the mod's",
            Vec::from_iter(agents).join(", ")
        )
    })
}

/// The secrets kept for another destination that this release would otherwise use.
pub async fn withheld_secrets(engine: &Engine, release: &Arc<Release>) -> Result<BTreeMap<String, String>> {
    let manifest = &release.manifest;
    let signs_in = matches!(manifest.mcp_server(), Some(McpServer::Remote { .. }));
    let mut kept = secrets_kept_for_others(engine, release).await?;
    kept.retain(|key, _| {
        manifest.secrets.contains_key(key) || (signs_in && key == destination::SIGN_IN_SECRET)
    });
    Ok(kept)
}

/// Refuses a package that would inherit secrets from a different source. A package chooses its own id, so it could
/// claim what was given to another mod or server, installed or not.
pub async fn check_source(engine: &Engine, new: &Release) -> Result<()> {
    let id = new.id();
    let Some(before) = engine.store().last_provenance(id).await? else { return Ok(()) };
    let refusal = |why: String| {
        let error = Code::NewPermissions.because(format!("this release of `{id}` {why}"));
        Err(error.fix("if it is the same mod, add --allow-new-permissions"))
    };
    let is_package_over_server = new.provenance.location.is_some() && before.location.is_none();
    if is_package_over_server && destination::is_connected(&new.manifest) {
        return refusal("is a package that asks for a connected server's secrets and data".into());
    }
    let before = before.remote_place();
    let place = new.provenance.remote_place().filter(|place| before.as_ref() != Some(place));
    let names = engine.store().keys(id, ValueKind::Secret).await?;
    let key = names.iter().find_map(|name| new.key_in(ValueKind::Secret, name));
    let Some((place, key)) = place.zip(key) else { return Ok(()) };
    let (key, _) = AgentKey::split(&key);
    let before = before.as_deref().unwrap_or("a local file or folder");
    refusal(format!("is from {place}, and asks for the secret `{key}` of the one from {before}"))
}

/// A start records who owns a data folder. This does so for one that has not been used since modhost 0.1.0.
pub fn claim_data_folder(engine: &Engine, record: &ModRecord) -> Result<()> {
    match engine.current_release(record) {
        Ok(release) => data_folder::claim(engine.root(), &release.manifest),
        Err(_) => Ok(()),
    }
}

/// A warning, if another program has the id's first data folder and this one has none yet.
pub fn new_data_folder(engine: &Engine, release: &Release) -> Result<Option<String>> {
    let first = engine.root().data(release.id());
    let own = data_folder::of(engine.root(), &release.manifest)?;
    let is_remote = matches!(release.manifest.mcp_server(), Some(McpServer::Remote { .. }));
    Ok((own != first && !own.exists() && !is_remote).then(|| {
        format!(
            "{} is another program's, so this one starts with the empty data folder {}",
            first.display(),
            own.display()
        )
    }))
}

/// How a release takes the place of one that runs.
pub async fn replacement_of(engine: &Engine, running: &Release, new: &Arc<Release>) -> Result<Replacement> {
    if !destination::differ(&running.manifest, &new.manifest) {
        return Ok(Replacement::OnTrial);
    }
    let Some((key, other)) = withheld_secrets(engine, new).await?.pop_first() else {
        return Ok(Replacement::OnTrial);
    };
    // A trial would fail for want of the secret, which can be set for the new destination only once that is current.
    if destination::is_connected(&new.manifest) {
        return Ok(Replacement::AtOnce);
    }
    let why = format!("the secret `{key}` was set for {other}, and this release would send it elsewhere");
    Err(Code::NeedsConfig.because(why).fix(how_to_move(new)))
}

/// Replaces the usual hint to set a secret, because that secret would go to the release that is still running.
pub fn after_failed_trial(running: &Release, new: &Release, error: Error) -> Error {
    if new.manifest.secrets.is_empty() || !destination::differ(&running.manifest, &new.manifest) {
        return error;
    }
    error
        .fix(format!("the server before stays, and would get a secret that is set now; {}", how_to_move(new)))
}

fn how_to_move(new: &Release) -> String {
    format!(
        "to give the new one its own, run `modhost disable {}`, repeat this command, and then set it",
        new.id()
    )
}
