//! Restoring a backup into an empty root and store.
//!
//! The file is checked whole before anything is made. The root's files come next, and the store's one transaction
//! last, so a store never names what is not there.

use std::{
    fs::File,
    io::Seek,
    path::{Path, PathBuf},
};

use modhost_common::{
    config::Config,
    error::{Code, IoContext, Result},
    root::{Claim, LOCK_FILE, Role, Root},
    util::files,
};
use modhost_store::{Store, schema::Scratch};
use tokio::runtime::Handle;

use crate::{
    backup::{Summary, read, read::Item, target, target::Unpacking},
    data::{claim::has_entries, marks, release_files},
    instance::data_folder,
};

pub struct Restored {
    pub backup: Summary,
    /// What to do before a host can start, if the master key is not the one that the secrets need.
    pub key_advice: Option<String>,
    pub warnings: Vec<String>,
}

struct Restore {
    file: File,
    name: PathBuf,
    backup: Summary,
    root: Root,
    config: Config,
    runtime: Handle,
}

/// Restores the backup file `name` into `root`. It blocks.
pub fn restore(name: &Path, root: &Path) -> Result<Restored> {
    if !name.metadata().cannot("read", name).map_err(|error| error.fix("check the path"))?.is_file() {
        return Err(Code::InvalidArguments
            .because(format!("{} is not a plain file", name.display()))
            .fix("name a file that `modhost backup` wrote"));
    }
    let file = File::open(name).cannot("read", name)?;
    let runtime = Handle::current();
    let backup = read::check(&file, name)?;
    let root = Root::open(root)?;
    // Taking the lock deletes a host's leftovers. In a folder that was never a root, files with those names would be
    // the operator's.
    if !root.path().join(LOCK_FILE).exists() {
        target::check_empty(&root, name)?;
    }
    let _lock = match runtime.block_on(root.claim(Role::Command))? {
        Claim::Taken(lock) => lock,
        Claim::HeldByHost { pid } => {
            return Err(Code::Conflict
                .because(format!("a host is running on {} (pid {pid})", root.path().display()))
                .fix("restore into an empty root, on which no host runs"));
        }
    };
    target::check_empty(&root, name)?;
    // Read before the backup's configuration is there, so that only this root's own says where the rows go.
    let config = Config::load(root.path())?;
    let restore = Restore { file, name: name.into(), backup, root, config, runtime };
    let filled = restore.with_store(|store| restore.fill_or_undo(store));
    _ = files::remove_tree(&restore.root.staging());
    let warnings = filled?;
    target::conclude(&restore.root)?;
    let key_advice = restore.with_store(|store| restore.runtime.block_on(restore.key_advice(store)))?;
    Ok(Restored { backup: restore.backup, key_advice, warnings })
}

impl Restore {
    fn with_store<T>(&self, work: impl FnOnce(&Store) -> Result<T>) -> Result<T> {
        let store = self.runtime.block_on(Store::open(&self.root, &self.config))?;
        let outcome = work(&store);
        self.runtime.block_on(store.close());
        outcome
    }

    fn fill_or_undo(&self, store: &Store) -> Result<Vec<String>> {
        let has_committed = || {
            let restored = self.runtime.block_on(store.restored_from());
            restored.map(|id| id.as_ref() == Some(&self.backup.header.id))
        };
        if target::is_unfinished(&self.root) && has_committed()? {
            return Ok(Vec::new());
        }
        if let Some(table) = self.runtime.block_on(store.occupied_table())? {
            let error =
                Code::Conflict.because(format!("the store is not empty: its table `{table}` has rows"));
            return Err(error.fix(match self.config.database_url {
                Some(_) => "make a new database, and name it in `database_url`",
                None => "name a new folder with --root, or move this one away first",
            }));
        }
        if self.runtime.block_on(store.coordination().running_host())?.is_some() {
            return Err(Code::Conflict
                .because("a host is running on this database")
                .fix("stop every host of it first"));
        }
        if target::is_unfinished(&self.root) {
            target::abandon(&self.root)?;
        }
        let filled = self.fill(store);
        // If the store cannot say whether it committed, the marker stays, and the next restore finds out.
        if filled.is_err() && has_committed().is_ok_and(|has| !has) {
            _ = target::abandon(&self.root);
        }
        filled.map_err(|error| error.during("the restore failed, and can be run again"))
    }

    fn fill(&self, store: &Store) -> Result<Vec<String>> {
        let staging = self.root.staging();
        let header = &self.backup.header;
        let runtime = &self.runtime;
        let keeps_drop_ins = !store.is_fleet();
        files::create_private_dir(&staging).cannot("make", &staging)?;
        let mut scratch =
            runtime.block_on(Scratch::create(&staging.join("restore.db"), header.migrations))?;
        let mut unpacking = Unpacking::begin(&self.root, keeps_drop_ins)?;
        (&self.file).rewind().cannot("read", &self.name)?;
        read::each(&self.file, &self.name, |item| match item {
            Item::Rows { table, rows } => runtime.block_on(scratch.add(table, &rows)),
            Item::Node { path, mode, modified, kind } => unpacking.add(path, mode, modified, kind),
        })?;
        runtime.block_on(scratch.finish(keeps_drop_ins))?;
        let warnings = unpacking.finish()?;
        for (id, digest) in runtime.block_on(scratch.releases())? {
            // The backup has warned of one that is missing.
            if self.root.releases(&id).join(&digest).exists() {
                runtime.block_on(release_files::publish(store, &self.root, &id, &digest))?;
            }
        }
        if store.is_fleet() {
            self.pin_folders(&mut scratch)?;
        }
        runtime.block_on(store.fill_from(&mut scratch, &header.id))?;
        Ok(warnings)
    }

    /// Only this root has the mods' data, so the fleet's other hosts must not start them on empty folders.
    fn pin_folders(&self, scratch: &mut Scratch) -> Result<()> {
        let host =
            self.config.host_name.clone().unwrap_or_else(|| format!("of {}", self.root.path().display()));
        for id in super::names_in(&self.root.all_data())?.iter().filter_map(|name| name.parse().ok()) {
            if data_folder::all(&self.root, &id).iter().any(|folder| has_entries(folder)) {
                marks::remove(&self.root, &id)?;
                let mark = marks::add(&self.root, &id, None)?;
                self.runtime.block_on(scratch.pin_folder(&id, &mark, &host))?;
            }
        }
        Ok(())
    }

    async fn key_advice(&self, store: &Store) -> Result<Option<String>> {
        if !store.has_secrets().await? {
            return Ok(None);
        }
        let Err(fault) = store.unlock().await else { return Ok(None) };
        let here = self.root.master_key();
        let step = match self.backup.header.master_key_source.as_str() {
            _ if self.config.master_key.is_some() => {
                "set MODHOST_MASTER_KEY to the original host's key".into()
            }
            "variable" => format!(
                "set MODHOST_MASTER_KEY as it was for the original host, or write its value to {}",
                here.display()
            ),
            "keyring" => format!(
                r#"set master_key_source = "keyring" with the original host's keyring, or copy its key to {}"#,
                here.display()
            ),
            _ => format!("copy the original root's master.key to {}", here.display()),
        };
        Ok(Some(format!("{}. A backup never holds the key: before `modhost serve`, {step}", fault.message)))
    }
}
