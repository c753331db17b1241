//! At dataVersion 1, each note was a file in the data folder. In a fleet each host had its own, with the same ids.

use std::{collections::BTreeMap, fs, io, path::Path, time::UNIX_EPOCH};

use mod_sdk::{
    Host, Result, json,
    storage::{Batch, Storage},
};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::{NOTES, Note};

/// Where `Tx::next_id` counts.
const COUNTER: &str = "notes#id";
const TAKEN: &str = "taken";
/// A folder does not tell which ids its deleted notes had, so counting goes on far above them.
const GAP: u64 = 1_000_000;
const BATCH_BYTES: usize = 1 << 20;

#[derive(Default, Serialize, Deserialize)]
struct Taken {
    /// What was added to the ids of each folder's notes, by the digest of those notes.
    offsets: BTreeMap<String, u64>,
    /// No note has an id up to this, since only an empty folder has been taken.
    unused: u64,
}

/// A crash may interrupt it, so doing it again changes nothing.
pub async fn take_over_folder(host: Host) -> Result<()> {
    let (folder, storage) = (host.data_dir().join("notes"), host.storage());
    if !folder.exists() {
        return Ok(());
    }
    let notes = read_all(&folder)?;
    let name: String =
        Sha256::digest(json!(notes).to_string()).iter().map(|byte| format!("{byte:02x}")).collect();
    let offset = loop {
        match reserve_ids(&storage, &name, &notes).await {
            Err(error) if error.code() == Some("conflict") => {}
            offset => break offset?,
        }
    };
    // Those that were written before may have been deleted since.
    let written_key = format!("{TAKEN}/{name}");
    let written = storage.get(&written_key).await?.unwrap_or(0);
    let (mut batch, mut bytes, total) = (Batch::new(), 0, notes.len());
    for (count, note) in (1..).zip(notes).skip(written) {
        let note = Note { id: note.id + offset, ..note };
        batch = batch.put(storage.collection(NOTES).key_of(note.id), &note);
        bytes += note.text.len() + 200;
        if bytes > BATCH_BYTES || count == total {
            storage.write(std::mem::take(&mut batch).put(&written_key, &count)).await?;
            bytes = 0;
        }
    }
    tracing::info!(offset, "moved the notes from the data folder into storage");
    // In one step, so that no later start finds only some of them.
    let taken = folder.with_extension("taken");
    fs::rename(&folder, &taken)?;
    Ok(fs::remove_dir_all(taken)?)
}

/// Returns what is added to these notes' ids. They stay as they are if no other note can have one of them.
async fn reserve_ids(storage: &Storage, name: &str, notes: &[Note]) -> Result<u64> {
    let counter = storage.entry::<u64>(COUNTER).await?;
    let last_given = counter.as_ref().map_or(0, |counter| counter.value);
    let mut taken: Taken = storage.get(TAKEN).await?.unwrap_or_default();
    if let Some(offset) = taken.offsets.get(name) {
        return Ok(*offset);
    }
    let highest = notes.last().map_or(0, |note| note.id);
    let offset = if last_given == 0 || highest <= taken.unused { 0 } else { last_given };
    taken.unused = if notes.is_empty() && last_given == 0 { GAP } else { 0 };
    taken.offsets.insert(name.into(), offset);
    let batch = Batch::new().expect(COUNTER, counter.map(|counter| counter.version));
    let batch = batch.put(COUNTER, &last_given.max(offset + highest + GAP)).put(TAKEN, &taken);
    storage.write(batch).await.map(|()| offset)
}

/// In the order of their ids.
fn read_all(folder: &Path) -> io::Result<Vec<Note>> {
    let mut notes = Vec::new();
    for file in fs::read_dir(folder)? {
        let path = file?.path();
        let id = path.file_name().and_then(|name| name.to_str()?.strip_suffix(".txt")?.parse().ok());
        let Some(id) = id else { continue };
        let written = path.metadata()?.modified()?.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
        notes.push(Note { id, text: String::from_utf8_lossy(&fs::read(path)?).into(), written });
    }
    notes.sort_by_key(|note| note.id);
    Ok(notes)
}
