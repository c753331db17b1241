//! Making a backup: the store at one moment, and the files that go with it.

pub mod restore;
pub mod verbs;

use std::{
    collections::{BTreeSet, HashMap},
    fs, io,
    io::{BufWriter, Write},
    path::Path,
    sync::Arc,
    time::{Duration, Instant},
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
use tokio_util::sync::CancellationToken;

pub use self::restore::Restored;
use crate::{
    audit,
    audit::About,
    backup,
    backup::{Owner, Writer, key_source, write_releases, write_tables},
    data::folder,
    engine::Engine,
};

const PART_BYTES: usize = 256 * 1024;
/// Installs wait for a backup, so the backup is abandoned if its reader stalls for this long.
const READER_TIMEOUT: Duration = Duration::from_secs(60);

type Locks = HashMap<String, OwnedMutexGuard<()>>;

/// The version of a mod's data, according to the store and to this host's label on its data folder.
struct State {
    stored: DataState,
    folder: Option<(u32, bool)>,
}

/// Hands parts from the thread that writes them to whoever reads the backup.
struct Sink {
    parts: mpsc::Sender<Result<Bytes>>,
    closing: CancellationToken,
    is_broken: bool,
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
    let closing = engine.closing().clone();
    let sink = Sink { parts: parts.clone(), closing, is_broken: false };
    let writer_engine = engine.clone();
    let writing = tokio::task::spawn_blocking(move || write_backup(&writer_engine, sink, transaction, locks));
    let trail = Arc::clone(engine.audit());
    tokio::spawn(async move {
        let outcome = writing.await.unwrap_or_else(|error| Err(error.into()));
        let code = outcome.as_ref().map_or_else(Error::code, |()| audit::OK);
        trail.record_change("backup", About::default(), code, began.elapsed()).await;
        if let Err(error) = outcome {
            _ = parts.send(Err(error)).await;
        }
    });
    Ok(receiver)
}

fn write_backup(engine: &Engine, sink: Sink, transaction: ReadTransaction, locks: Locks) -> Result<()> {
    let sink = Box::new(BufWriter::with_capacity(PART_BYTES, sink));
    let mut writer =
        Writer::begin(sink, engine.root().staging(), key_source(engine.config()), transaction.level)?;
    let outcome = write_contents(engine, &mut writer, transaction, locks);
    writer.end(outcome)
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
    let mut states = HashMap::new();
    for (id, stored) in stored {
        let state = state_of(engine, &id, stored);
        state.check_settled(writer, &id)?;
        states.insert(id, state);
    }
    backup::config::add(writer, engine.root())?;
    writer.tree(root, "workspace".as_ref(), Owner::Operator, &[])?;
    let mods = write_releases(writer, engine.store(), engine.root(), &releases)?;
    writer.tree(root, "snapshots".as_ref(), Owner::Host, &[])?;
    if writer.tree(root, "mods".as_ref(), Owner::Operator, &[ModId::RESERVED])? {
        let all_data = Path::new("mods").join(ModId::RESERVED);
        let ids = names_in(&engine.root().all_data())?;
        locks.retain(|id, _| ids.contains(id));
        writer.bare_folder(&all_data)?;
        for id in ids {
            let now = || runtime.block_on(engine.store().data_state(&id));
            // The data of a mod that was installed since belongs to a later backup.
            if states.contains_key(&id) || now()?.is_none() {
                writer.tree(root, &all_data.join(&id), Owner::Mod, &[])?;
            }
            // Starting a mod can migrate its data without taking its lock, so check again.
            if let Some((then, now)) = states.get(&id).zip(now()?) {
                then.check_unchanged(&state_of(engine, &id, now), &id)?;
            }
            locks.remove(&id);
        }
    }
    Ok(mods)
}

fn state_of(engine: &Engine, id: &str, stored: DataState) -> State {
    State { stored, folder: id.parse().ok().and_then(|id| folder::version(engine.root(), &id)) }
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

fn migrating(id: &str) -> Error {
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

impl Write for Sink {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let send = self.parts.send_timeout(Ok(Bytes::copy_from_slice(bytes)), READER_TIMEOUT);
        self.is_broken = self.is_broken
            || !matches!(Handle::current().block_on(self.closing.run_until_cancelled(send)), Some(Ok(())));
        if self.is_broken {
            Err(io::Error::other("its reader left or stalled, or the host is shutting down"))
        } else {
            Ok(bytes.len())
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
