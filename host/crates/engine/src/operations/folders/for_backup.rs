//! The data folders that a backup fetches from other hosts.

use modhost_common::error::Result;
use modhost_protocol::ModId;
use tokio::runtime::Handle;

use super::{here, hosts::FleetHost, is_needed, reader};
use crate::{
    backup::{Writer, read, read::Item},
    data::{claim, marks, transfer},
    engine::Engine,
};

/// The mods whose data folders other hosts have.
pub async fn kept_elsewhere(engine: &Engine) -> Result<Vec<ModId>> {
    let mut elsewhere = Vec::new();
    for id in engine.store().pinned_ids().await? {
        if !marks::is_here(engine.root(), &id, &engine.store().folder_home(&id).await?)
            && is_needed(engine, &id).await?
        {
            elsewhere.push(id);
        }
    }
    Ok(elsewhere)
}

/// Fails if a folder has moved away since [`kept_elsewhere`] gave `known`, since a backup may then have only a part of it.
pub async fn check_none_has_left(engine: &Engine, known: &[ModId]) -> Result<()> {
    match kept_elsewhere(engine).await?.into_iter().find(|id| !known.contains(id)) {
        Some(id) => Err(here::has_moved(&id)),
        None => Ok(()),
    }
}

/// Adds a folder that another host has. It blocks.
pub fn add(engine: &Engine, writer: &mut Writer, id: &ModId) -> Result<()> {
    let runtime = Handle::current();
    let hosts = runtime.block_on(FleetHost::all(engine))?;
    let home = runtime.block_on(engine.store().folder_home(id))?;
    let Some(source) = runtime.block_on(FleetHost::running(&hosts, id, &home)) else {
        let away = claim::away(id, home.host().unwrap_or_default());
        if runtime.block_on(engine.store().installed(id))?.is_some() {
            return Err(away);
        }
        writer.warn(format!("{}, so it is left out; the mod is not installed", away.message));
        return Ok(());
    };
    let parts = runtime.block_on(source.export(id))?;
    let name = format!("the copy of the data folder of `{id}`");
    let copy = read::each(reader(parts), name.as_ref(), |item| match item {
        Item::Node { path, mode, modified, kind } if transfer::belongs_to(path, id) => {
            writer.node(path, mode, modified, kind)
        }
        _ => Ok(()),
    })?;
    copy.end.warnings.into_iter().for_each(|warning| writer.warn(warning));
    Ok(())
}
