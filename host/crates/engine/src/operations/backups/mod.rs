//! Making a backup: the store at one moment, and the files that go with it.

pub(super) mod pipe;
pub mod restore;
pub mod verbs;

use std::{
    collections::{BTreeSet, HashMap},
    fs, io,
    path::Path,
    sync::Arc,
    time::Instant,
};

use bytes::Bytes;
use modhost_common::{
    error::{Code, Error, IoContext, Result},
    util::files,
};
use modhost_protocol::ModId;
use modhost_store::schema::{DataState, ReadTransaction};
use tokio::{
    runtime::Handle,
    sync::{OwnedMutexGuard, mpsc},
};

pub use self::restore::Restored;
use super::folders::{for_backup, split};
use crate::{
    audit,
    audit::About,
    backup,
    backup::{Owner, Writer, write_releases, write_tables},
    data::{folder, transfer},
    engine::Engine,
};

type Locks = HashMap<String, OwnedMutexGuard<()>>;

/// The version of a mod's data, according to the store and to this host's label on its data folder.
struct State {
    stored: DataState,
    folder: Option<(u32, bool)>,
}

/// The backup's bytes as they are made. If it fails, an error is the last part.
pub async fn stream(engine: &Engine) -> Result<mpsc::Receiver<Result<Bytes>>> {
    let began = Instant::now();
    // The locks keep releases from being pruned, and data from being migrated, between copying the rows and the files.
    // They are taken in the same order as `reload` takes them. Local locks are enough, because the files are this
    // host's own, and each fleet-wide lock would cost a connection.
    let mut locks = Locks::from([(String::new(), engine.lock_here("").await)]);
    for id in BTreeSet::from_iter(engine.store().release_counts().await?.into_keys()) {
        locks.insert(id.clone(), engine.lock_here(&id).await);
    }
    engine.audit().flush().await;
    let transaction = engine.store().begin_read().await?;
    let (parts, receiver) = mpsc::channel(4);
    let writing = pipe::write(engine, parts.clone(), transaction.level, move |engine, writer| {
        write_contents(engine, writer, transaction, locks)
    });
    let trail = Arc::clone(engine.audit());
    tokio::spawn(async move {
        let outcome = writing.await;
        let code = outcome.as_ref().map_or_else(Error::code, |()| audit::OK);
        trail.record_change("backup", About::default(), code, began.elapsed()).await;
        if let Err(error) = outcome {
            _ = parts.send(Err(error)).await;
        }
    });
    Ok(receiver)
}

/// Returns the installed mods.
fn write_contents(
    engine: &Engine,
    writer: &mut Writer,
    mut transaction: ReadTransaction,
    mut locks: Locks,
) -> Result<Vec<String>> {
    let runtime = Handle::current();
    let root = engine.root().path();
    write_tables(writer, &mut transaction)?;
    let releases = runtime.block_on(transaction.releases())?;
    let stored = runtime.block_on(transaction.data_states())?;
    drop(transaction);
    let elsewhere = runtime.block_on(for_backup::kept_elsewhere(engine))?;
    for id in runtime.block_on(split::ids(engine))? {
        writer.warn(format!(
            "`{id}` has a data folder on each host, and this backup has only one; see `modhost doctor`"
        ));
    }
    let is_elsewhere = |name: &str| elsewhere.iter().any(|id| name.split('@').next() == Some(id.as_str()));
    let state_of = |id: &str, stored| State {
        stored,
        folder: id
            .parse()
            .ok()
            .filter(|_| !is_elsewhere(id))
            .and_then(|id| folder::version(engine.root(), &id)),
    };
    let mut states = HashMap::new();
    for (id, stored) in stored {
        let state = state_of(&id, stored);
        state.check_settled(writer, &id)?;
        states.insert(id, state);
    }
    backup::config::add(writer, engine.root())?;
    writer.tree(root, "workspace".as_ref(), Owner::Operator, &[])?;
    let mods = write_releases(writer, engine.store(), engine.root(), &releases)?;
    let [snapshots, drop_ins, all_data] = transfer::parents();
    let stale = Vec::from_iter(elsewhere.iter().map(ModId::as_str));
    if !writer.tree(root, &snapshots, Owner::Host, &stale)? {
        writer.bare_folder(&snapshots)?;
    }
    if !writer.tree(root, &drop_ins, Owner::Operator, &[ModId::RESERVED])? {
        writer.bare_folder(&drop_ins)?;
    }
    writer.bare_folder(&all_data)?;
    let mut names = names_in(&engine.root().all_data())?;
    names.retain(|name| !is_elsewhere(name) && !transfer::is_incoming(name));
    names.extend(stale.iter().map(|id| id.to_string()));
    locks.retain(|id, _| names.contains(id));
    for name in names {
        let now = || runtime.block_on(engine.store().data_state(&name));
        // The data of a mod that was installed since belongs to a later backup.
        if states.contains_key(&name) || now()?.is_none() {
            match elsewhere.iter().find(|id| id.as_str() == name) {
                Some(id) => for_backup::add(engine, writer, id)?,
                None => _ = writer.tree(root, &all_data.join(&name), Owner::Mod, &[])?,
            }
        }
        // Starting a mod can migrate its data without taking its lock, so check again.
        if let Some((then, now)) = states.get(&name).zip(now()?) {
            then.check_unchanged(&state_of(&name, now), &name)?;
        }
        locks.remove(&name);
    }
    runtime.block_on(for_backup::check_none_has_left(engine, &elsewhere))?;
    Ok(mods)
}

impl State {
    /// Stores differ in how they undo a migration, so no backup holds one that is under way.
    fn check_settled(&self, writer: &mut Writer, id: &str) -> Result<()> {
        let (version, restore_pending) = self.stored;
        if restore_pending != 0 || self.folder.is_some_and(|(_, is_migrating)| is_migrating) {
            return Err(migrating(id));
        }
        if let Some(((here, _), version)) =
            self.folder.zip(version).filter(|((here, _), all)| i64::from(*here) != *all)
        {
            writer.warn(format!(
                "this host's files of `{id}` are at dataVersion {here}, and its values at {version}; they are migrated when it next starts"
            ));
        }
        Ok(())
    }

    fn check_unchanged(&self, now: &Self, id: &str) -> Result<()> {
        // A first activation gives the data its version, and changes none of it.
        let is_same = (self.stored.0.is_none() || self.stored == now.stored)
            && (self.folder.is_none() || self.folder == now.folder);
        if is_same { Ok(()) } else { Err(migrating(id)) }
    }
}

pub(super) fn migrating(id: &str) -> Error {
    Code::Conflict.because(format!("the data of `{id}` is being moved to another dataVersion")).fix(format!(
        "try again once `modhost show {id}` says that it runs, or after `modhost uninstall {id} --purge`"
    ))
}

fn names_in(folder: &Path) -> Result<BTreeSet<String>> {
    backup::check_link(folder)?;
    let entries = files::unless_missing(fs::read_dir(folder)).cannot("read", folder)?.into_iter().flatten();
    let names = entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()));
    names.collect::<io::Result<_>>().cannot("read", folder)
}
