//! Mods that should have one data folder, and have one on each host, as a fleet of 0.1.0 left them.

use modhost_common::error::{Code, Result};
use modhost_protocol::ModId;
use modhost_store::mods::FolderHome;

use super::{hosts::FleetHost, is_needed};
use crate::engine::Engine;

/// None while this host is its fleet's only one.
pub async fn ids(engine: &Engine) -> Result<Vec<ModId>> {
    // The store is asked, since this host learns of one that has joined only at its next heartbeat.
    if engine.membership().is_some() && engine.store().coordination().hosts().await?.len() == 1 {
        return Ok(Vec::new());
    }
    let mut found = Vec::new();
    for record in engine.store().all_installed().await? {
        if record.folder == FolderHome::Split && is_needed(engine, &record.id).await? {
            found.push(record.id);
        }
    }
    Ok(found)
}

/// Those whose folders differ, each with the names of two such hosts.
pub async fn differing(engine: &Engine) -> Result<Vec<(ModId, [String; 2])>> {
    let hosts = FleetHost::all(engine).await?;
    let mut found = Vec::new();
    for id in ids(engine).await? {
        let mut fingerprints = Vec::new();
        for host in &hosts {
            fingerprints
                .extend(host.fingerprint(&id).await.ok().map(|fingerprint| (&host.name, fingerprint)));
        }
        if let Some(((first, expected), others)) = fingerprints.split_first()
            && let Some((other, _)) = others.iter().find(|(_, fingerprint)| fingerprint != expected)
        {
            found.push((id, [first.to_string(), other.to_string()]));
        }
    }
    Ok(found)
}

/// Ends a split. A host whose folder is empty gets the data, if the others agree on what that is.
pub(super) async fn choose(
    engine: &Engine,
    hosts: &[FleetHost],
    id: &ModId,
    target: &FleetHost,
) -> Result<Vec<String>> {
    let mut written = Vec::new();
    for host in hosts {
        written.extend(host.fingerprint(id).await?.map(|fingerprint| (host, fingerprint)));
    }
    let Some((source, expected)) =
        written.first().filter(|_| written.iter().all(|(host, _)| host.id != target.id))
    else {
        return target.receive(id, &FolderHome::Split, None).await;
    };
    if written.iter().any(|(_, fingerprint)| fingerprint != expected) {
        let names = Vec::from_iter(written.iter().map(|(host, _)| host.name.as_str())).join(", ");
        let why = format!("{} has no data of `{id}`, and the folders on {names} differ", target.name);
        return Err(Code::Conflict.because(why).fix("move it to the host whose data you want first"));
    }
    source.receive(id, &FolderHome::Split, None).await?;
    engine.settle(id, engine.store().touch(id).await?).await?;
    source.hand_over(id, target, true).await
}
