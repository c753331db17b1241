//! One file a note. Nothing is kept in memory: during an upgrade, two instances share the folder.

use std::{
    io::{self, ErrorKind},
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use serde::Serialize;
use tokio::{fs, io::AsyncWriteExt};

/// A draft this old belongs to a call that was cut short, not to one that is still writing.
const STALE: Duration = Duration::from_secs(60);

#[derive(Serialize)]
pub struct Note {
    pub id: u64,
    pub text: String,
    /// Seconds since 1970.
    pub written: u64,
}

pub struct Notebook {
    notes: PathBuf,
    drafts: PathBuf,
}

impl Notebook {
    pub async fn open(folder: &Path) -> io::Result<Self> {
        let notebook = Self { notes: folder.join("notes"), drafts: folder.join("drafts") };
        fs::create_dir_all(&notebook.notes).await?;
        fs::create_dir_all(&notebook.drafts).await?;
        Ok(notebook)
    }

    /// Writes a draft and then links it into place, so that a crash never leaves half a note.
    pub async fn add(&self, text: String) -> io::Result<Note> {
        let now = SystemTime::UNIX_EPOCH.elapsed().map_err(io::Error::other)?;
        let draft = self.drafts.join(format!("{}-{}", std::process::id(), now.as_nanos()));
        let mut file = fs::File::create_new(&draft).await?;
        file.write_all(text.as_bytes()).await?;
        file.flush().await?;
        file.sync_all().await?;
        let mut id = self.ids().await?.first().map_or(1, |newest| newest + 1);
        while let Err(error) = fs::hard_link(&draft, self.path(id)).await {
            if error.kind() != ErrorKind::AlreadyExists {
                return Err(error);
            }
            id += 1;
        }
        fs::remove_file(draft).await?;
        Ok(Note { id, text, written: now.as_secs() })
    }

    pub async fn get(&self, id: u64) -> io::Result<Option<Note>> {
        let read = async {
            let modified = fs::metadata(self.path(id)).await?.modified()?;
            let written = modified.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs();
            Ok(Note { id, text: fs::read_to_string(self.path(id)).await?, written })
        };
        unless_missing(read.await)
    }

    pub async fn remove(&self, id: u64) -> io::Result<()> {
        unless_missing(fs::remove_file(self.path(id)).await).map(drop)
    }

    pub async fn newest_first(&self) -> io::Result<Vec<Note>> {
        let mut notes = Vec::new();
        for id in self.ids().await? {
            notes.extend(self.get(id).await?);
        }
        Ok(notes)
    }

    pub async fn remove_stale_drafts(&self) -> io::Result<usize> {
        let (mut drafts, mut removed) = (fs::read_dir(&self.drafts).await?, 0);
        while let Some(draft) = drafts.next_entry().await? {
            let Some(metadata) = unless_missing(draft.metadata().await)? else { continue };
            if metadata.modified()?.elapsed().is_ok_and(|age| age > STALE) {
                removed += unless_missing(fs::remove_file(draft.path()).await)?.map_or(0, |()| 1);
            }
        }
        Ok(removed)
    }

    /// Highest first.
    async fn ids(&self) -> io::Result<Vec<u64>> {
        let (mut files, mut ids) = (fs::read_dir(&self.notes).await?, Vec::new());
        while let Some(file) = files.next_entry().await? {
            ids.extend(
                file.file_name().to_str().and_then(|name| name.strip_suffix(".txt")?.parse::<u64>().ok()),
            );
        }
        ids.sort_unstable_by(|a, b| b.cmp(a));
        Ok(ids)
    }

    fn path(&self, id: u64) -> PathBuf {
        self.notes.join(format!("{id}.txt"))
    }
}

fn unless_missing<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}
