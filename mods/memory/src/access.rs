//! Gives each call its turn at the data, off the thread that answers the host.
//!
//! A turn's writes commit together. If another instance has changed what it read, the turn is taken again.

use std::sync::Arc;

use mod_sdk::{Host, Result};
use parking_lot::Mutex;

use crate::{
    library::Library,
    mirror::Mirror,
    origin::Announcements,
    store::{Store, is_conflict},
    takeover,
    usage::Usage,
    vault::Folder,
};

pub struct SharedMemory(Arc<Mutex<Memory>>);

/// All that the mod knows. Its verbs are in `memories`, `runs` and `upkeep`.
pub struct Memory {
    pub data: Folder,
    pub store: Store,
    pub library: Library,
    /// Not yet in the storage.
    pub usage: Usage,
    pub announcements: Announcements,
}

impl SharedMemory {
    pub async fn open(host: Host) -> Result<Self> {
        let open = move || {
            let data = Folder::open(host.data_dir())?;
            let mut memory = Memory {
                library: Library::open(&data)?,
                data,
                store: Store::new(host.storage()),
                usage: Usage::default(),
                announcements: Announcements::default(),
            };
            let _turn = memory.data.take_turn()?;
            memory.until_no_conflict(|memory| {
                takeover::run(&memory.data, &mut memory.store)?;
                memory.library.pull(&memory.store)?;
                memory.refresh()
            })?;
            Ok(Self(Arc::new(Mutex::new(memory))))
        };
        tokio::task::spawn_blocking(open).await?
    }

    /// `work` runs to its end, even if its caller leaves. It may run more than once.
    pub async fn with<T: Send + 'static>(
        &self,
        work: impl Fn(&mut Memory) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.in_turn(move |memory| {
            let before = (memory.usage.clone(), memory.announcements.clone());
            let outcome = work(memory).and_then(|answer| memory.commit().map(|()| answer));
            match outcome {
                Ok(_) => _ = memory.sync_files(),
                Err(_) => (memory.usage, memory.announcements) = before,
            }
            outcome
        })
        .await
    }

    /// Stores the counts of use, and exchanges changes with this host's files. Returns whether more files are outdated.
    pub async fn flush(&self) -> Result<bool> {
        self.in_turn(|Memory { store, usage, library, .. }| {
            usage.flush(store).map(|()| library.mirrors.iter().any(Mirror::is_behind))
        })
        .await
    }

    async fn in_turn<T: Send + 'static>(
        &self,
        work: impl Fn(&mut Memory) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let memory = Arc::clone(&self.0);
        let turn = move || {
            let memory = &mut *memory.lock();
            let _turn = memory.data.take_turn()?;
            memory.until_no_conflict(|memory| memory.refresh().and_then(|()| work(memory)))
        };
        tokio::task::spawn_blocking(turn).await?
    }
}

impl Memory {
    pub fn commit(&mut self) -> Result<()> {
        self.library.commit(&mut self.store)
    }

    /// For work that may be too long for one commit.
    pub fn commit_if_full(&mut self) -> Result<()> {
        if self.store.is_full() { self.commit() } else { Ok(()) }
    }

    pub fn refresh(&mut self) -> Result<()> {
        match self.library.pull(&self.store) {
            // A search needs only what this instance knows already.
            Err(error) if error.code() == Some("store_unavailable") && self.library.is_saved() => {
                return Ok(());
            }
            pulled => pulled?,
        }
        match self.sync_files() {
            Err(error) if is_conflict(&error) => Err(error),
            // A full disk must not stop a search.
            Err(_) => self.library.pull(&self.store),
            Ok(()) => Ok(()),
        }
    }

    fn sync_files(&mut self) -> Result<()> {
        self.library.sync_files(&self.data, &mut self.store).inspect_err(|error| {
            self.store.discard();
            if !is_conflict(error) {
                tracing::warn!("the files and the storage differ for now: {error}");
            }
        })
    }

    fn until_no_conflict<T>(&mut self, work: impl Fn(&mut Self) -> Result<T>) -> Result<T> {
        loop {
            self.store.discard();
            match work(self) {
                Err(error) if is_conflict(&error) => {}
                outcome => return outcome,
            }
        }
    }
}
