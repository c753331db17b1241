//! What a host does with its own data folders, when it or another host of the fleet asks.

use futures_util::{StreamExt, stream};
use modhost_common::{
    error::{Code, Error, IoContext, Result},
    util::files,
};
use modhost_protocol::ModId;
use modhost_store::{
    mods::{FolderHome, Pin},
    schema::LEVEL,
};
use serde::{Deserialize, Serialize};
use tokio::{
    runtime::Handle,
    sync::{OwnedMutexGuard, mpsc},
    task::spawn_blocking,
};

use super::{Parts, hosts::FleetHost, reader};
use crate::{
    backup::{Writer, fingerprint},
    data::{claim::has_entries, folder, marks, transfer, transfer::Staged},
    engine::Engine,
    instance::data_folder,
    operations::backups::{migrating, pipe},
};

#[derive(Serialize, Deserialize)]
pub struct Holdings {
    pub has_folder: bool,
    pub has_lease: bool,
}

#[derive(Serialize, Deserialize)]
pub struct HandOver {
    /// The id of the next host.
    pub to: String,
    pub is_kept: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Receive {
    /// The mark that the store must still have.
    pub mark: Option<String>,
    pub has_contents: bool,
}

pub async fn holdings(engine: &Engine, id: &ModId) -> Result<Holdings> {
    let has_lease = engine.membership().is_some_and(|membership| membership.has_lease(id));
    Ok(Holdings { has_folder: has_folder(engine, id).await?, has_lease })
}

pub async fn fingerprint(engine: &Engine, id: &ModId) -> Result<Option<String>> {
    let (_, release) = engine.current(id.as_str()).await?;
    let folder = data_folder::of(engine.root(), &release.manifest)?;
    Ok(spawn_blocking(move || fingerprint::of(&folder)).await?)
}

/// A copy of the folder while it is in use, for a backup.
pub fn export(engine: &Engine, id: &ModId) -> Parts {
    copy(engine, id, |engine, writer, id| {
        let label = folder::version(engine.root(), id);
        transfer::write(writer, engine.root(), id)?;
        if label.is_some_and(|(_, is_migrating)| is_migrating) || label != folder::version(engine.root(), id)
        {
            return Err(migrating(id.as_str()));
        }
        if Handle::current().block_on(has_folder(engine, id))? { Ok(()) } else { Err(has_moved(id)) }
    })
}

/// Stops the mod, and gives it to another host with whatever it has written. Returns warnings.
pub async fn hand_over(
    engine: &Engine,
    id: &ModId,
    HandOver { to, is_kept }: HandOver,
) -> Result<Vec<String>> {
    let supervisor = engine.supervisor()?;
    let _transfer = lock_transfers(engine, id).await;
    let target = FleetHost::all(engine).await?.into_iter().find(|host| host.id == to);
    let target = target.ok_or_else(|| Code::Conflict.because("that host has left the fleet"))?;
    // It would otherwise stop the mod for nothing.
    target.holdings(id).await?;
    let _halt = supervisor.halt(id).await;
    let home = engine.store().folder_home(id).await?;
    if !is_kept || home == FolderHome::Unwritten {
        if is_kept && data_folder::all(engine.root(), id).iter().any(|folder| has_entries(folder)) {
            return Err(has_moved(id));
        }
        return supervisor.pass_lease(id, &to).await.map(|()| Vec::new());
    }
    if !marks::is_here(engine.root(), id, &home) {
        return Err(has_moved(id));
    }
    let parts = copy(engine, id, |engine, writer, id| {
        transfer::write(writer, engine.root(), id)?;
        writer
            .first_warning()
            .map_or(Ok(()), |warning| Err(Code::Conflict.because(warning).fix("let the host read it")))
    });
    let mut warnings = target.receive(id, &home, Some(parts)).await?;
    let (root, id) = (engine.root().clone(), id.clone());
    warnings
        .extend(spawn_blocking(move || transfer::remove(&root, &id)).await?.err().map(|error| error.message));
    Ok(warnings)
}

/// Makes this host the one that has the mod's folder. Returns warnings.
pub async fn receive(
    engine: &Engine,
    id: &ModId,
    mark: Option<String>,
    contents: Option<Parts>,
) -> Result<Vec<String>> {
    let (supervisor, store) = (engine.supervisor()?, engine.store());
    let _transfer = lock_transfers(engine, id).await;
    let host = engine.membership().map(|membership| membership.own.name.as_str()).unwrap_or_default();
    let purges = store.purges(id).await?.unwrap_or_default();
    folder::follow_purge(engine.context(), id, purges).await?;
    let (root, own_id) = (engine.root().clone(), id.clone());
    let staged =
        spawn_blocking(move || contents.map(|parts| Staged::read(reader(parts), &root, &own_id)).transpose())
            .await??;
    if let Some(staged) = &staged {
        folder::exempt_from_purges(&staged.root, id, purges).await?;
    }
    let _halt = supervisor.halt(id).await;
    let home = store.folder_home(id).await?;
    if home.mark() != mark.as_deref() {
        return Err(has_moved(id));
    }
    let (root, own_id) = (engine.root().clone(), id.clone());
    let place = move || {
        let aside = staged.map(|staged| staged.place(&root, &own_id)).transpose()?.flatten();
        let folder = root.data(&own_id);
        files::create_private_dir(&folder).cannot("make", &folder)?;
        marks::remove(&root, &own_id)?;
        Ok::<_, Error>((aside, marks::add(&root, &own_id, None)?))
    };
    let (aside, mark) = spawn_blocking(place).await??;
    if !store.pin_folder(id, Pin { from: &home, purges, mark: &mark, host }).await? {
        return Err(has_moved(id));
    }
    Ok(Vec::from_iter(
        aside.map(|aside| format!("what {host} had in that folder is now in {}", aside.display())),
    ))
}

pub(super) fn has_moved(id: &ModId) -> Error {
    Code::Conflict.because(format!("the data folder of `{id}` has changed hosts meanwhile")).fix("try again")
}

/// A transfer outlasts the command that began it, and so that command's lock.
async fn lock_transfers(engine: &Engine, id: &ModId) -> OwnedMutexGuard<()> {
    engine.lock_here(&format!("{id}.transfer")).await
}

async fn has_folder(engine: &Engine, id: &ModId) -> Result<bool> {
    Ok(marks::is_here(engine.root(), id, &engine.store().folder_home(id).await?))
}

/// If `write` fails, the copy's last entry says why.
fn copy(engine: &Engine, id: &ModId, write: fn(&Engine, &mut Writer, &ModId) -> Result<()>) -> Parts {
    let (parts, mut written) = mpsc::channel(4);
    let id = id.clone();
    drop(pipe::write(engine, parts, LEVEL, move |engine, writer| {
        write(engine, writer, &id).map(|()| Vec::new())
    }));
    stream::poll_fn(move |context| written.poll_recv(context)).boxed()
}
