//! Migrating a store that an earlier version wrote: only while no host of that version runs, and after a copy is kept.

use std::{
    fs,
    fs::File,
    io::BufWriter,
    path::{Path, PathBuf},
};

use jiff::Timestamp;
use modhost_common::{
    config::Config,
    error::{Code, IoContext, Result},
    release::destination,
    root::Root,
    util::files,
};
use modhost_protocol::shell::quote;
use modhost_store::{Store, coordination::JOINING_LOCK};
use tokio::{runtime::Handle, task::spawn_blocking};

use crate::backup::{Writer, key_source, write_releases, write_tables};

/// What to do with a store that an earlier version wrote.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OnOutdatedStore {
    /// Work on a temporary copy.
    Preview,
    Migrate,
    /// Migrate only if the master key decrypts the secrets. A host uses this, since it would otherwise fail
    /// just after migrating.
    MigrateIfKeyFits,
}

/// Returns a store that this version's queries fit. The caller must hold the root's lock.
pub async fn make_current(
    store: Store,
    root: &Root,
    config: &Config,
    on_outdated: OnOutdatedStore,
) -> Result<Store> {
    if !store.is_outdated().await? {
        return Ok(store);
    }
    if on_outdated == OnOutdatedStore::Preview {
        return store.into_preview(root).await;
    }
    if on_outdated == OnOutdatedStore::MigrateIfKeyFits && store.has_secrets().await? {
        store.unlock().await?;
    }
    upgrade(&store, root, config).await.map(|()| store)
}

async fn upgrade(store: &Store, root: &Root, config: &Config) -> Result<()> {
    let _no_host_joins = store.coordination().lock(JOINING_LOCK).await?;
    // Another host may have migrated it while this one waited.
    if !store.is_outdated().await? {
        return Ok(());
    }
    refuse_running_hosts(store).await?;
    let untouched = "the store is from an earlier modhost, and is left as it is";
    let copy = keep_copy(store, root, config)
        .await
        .map_err(|error| error.during(format_args!("{untouched}, since no copy of it can be kept")))?;
    if let Err(error) = store.migrate().await {
        // A service that is restarted over and over must not fill the disk with copies.
        if store.is_outdated().await.unwrap_or(false) {
            _ = fs::remove_file(&copy);
            return Err(error.during(untouched));
        }
        return Err(
            error.during(format_args!("the store was copied to {}, and may be migrated", copy.display()))
        );
    }
    tracing::warn!(
        "the store is migrated, so an earlier modhost refuses it. It is kept as it was in {}. {}",
        copy.display(),
        rollback_instructions(store, root, &copy)
    );
    Ok(())
}

async fn refuse_running_hosts(store: &Store) -> Result<()> {
    let running = store.coordination().connected_hosts().await?;
    if running.is_empty() {
        return Ok(());
    }
    Err(Code::Conflict
        .because(format!(
            "the store must be migrated, and an earlier modhost still serves it on {}",
            running.join(", ")
        ))
        .fix("stop every host of the fleet first, or make this change through one of them with --host"))
}

/// A SQLite store is copied to a SQLite file, and a fleet's to a backup without mods' data.
async fn keep_copy(store: &Store, root: &Root, config: &Config) -> Result<PathBuf> {
    let folder = root.store_copies();
    files::create_private_dir(&folder).cannot("make", &folder)?;
    files::remove_drafts(&folder);
    let draft = files::draft_in(&folder).cannot("write in", &folder)?;
    let extension = if store.is_fleet() {
        write_backup(store, root, config, draft.reopen().cannot("write in", &folder)?).await?;
        "tar.gz"
    } else {
        store.copy_to(draft.path()).await?;
        "db"
    };
    let path = folder.join(format!("{}.{extension}", Timestamp::now().strftime("%Y-%m-%dT%H-%M-%SZ")));
    files::persist(draft, &path).and_then(|()| files::sync_parent(&folder)).cannot("write", &path)?;
    Ok(path)
}

async fn write_backup(store: &Store, root: &Root, config: &Config, file: File) -> Result<()> {
    let mut moment = store.begin_read().await?;
    let store = store.clone();
    let root = root.clone();
    let key_source = key_source(config);
    let write = move || {
        let mut writer =
            Writer::begin(Box::new(BufWriter::new(file)), root.staging(), key_source, moment.level)?;
        writer.warn("this is a copy of the store alone; mods' data stays in each host's own root".into());
        write_tables(&mut writer, &mut moment)?;
        let releases = Handle::current().block_on(moment.releases())?;
        let mods = write_releases(&mut writer, &store, &root, &releases);
        writer.end(mods)
    };
    spawn_blocking(write).await?.map_err(|error| match error.code {
        Code::Cancelled => error.fix("free some disk space, and try again"),
        _ => error,
    })
}

fn rollback_instructions(store: &Store, root: &Root, copy: &Path) -> String {
    let word = |path: &Path| quote(&path.to_string_lossy()).into_owned();
    let copy = word(copy);
    if store.is_fleet() {
        return format!(
            "To go back, stop every host, set MODHOST_DATABASE_URL to a new database, run `modhost restore --root \
             \"$(mktemp -d)\" {copy}` with the earlier modhost, and start its hosts on that database and their own roots"
        );
    }
    // SQLite keeps its log beside the file that a link leads to.
    let database = word(&root.database().canonicalize().unwrap_or_else(|_| root.database()));
    format!("To go back, stop the host and run `rm -f {database}-wal {database}-shm && cp {copy} {database}`")
}

/// Completes the migration that gave secrets their destinations: each goes to that of its mod's installed release.
pub async fn bind_earlier_secrets(store: &Store, root: &Root) -> Result<()> {
    for id in store.with_unbound_secrets().await? {
        let destination = match store.installed(&id).await? {
            Some(record) => record.current.load(root, &id).ok().and_then(|release| release.destination),
            None => Some(destination::UNKNOWN.into()),
        };
        store.bind_secrets(&id, destination.as_deref()).await?;
    }
    Ok(())
}

#[cfg(test)]
mod tests;
