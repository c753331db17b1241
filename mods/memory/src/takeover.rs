//! Moves what dataVersion 1 kept in the data folder into the mod's storage. Each host of a fleet brings its own.
//!
//! A folder is removed once its files are committed, and taking one a second time changes nothing. The memories' files stay where
//! they are, and the mirror takes them up as it does any edit.

use mod_sdk::Result;
use serde_json::Value;

use crate::{ledger::Ledger, ledgers, store::Store, text, usage::Usage, vault::Folder};

const EXTENSION: &str = ".json";
const USAGE: &str = "usage.json";

pub fn run(data: &Folder, store: &mut Store) -> Result<()> {
    each_file(data, "receipts", store, |store, folder, file| {
        if let Some(receipt) = folder.read_json::<Value>(file) {
            store.put(&ledgers::receipt_key(file.trim_end_matches(EXTENSION)), &receipt);
        }
        Ok(())
    })?;
    each_file(data, "runs", store, take_ledger)?;
    take_usage(data, store)
}

fn take_ledger(store: &mut Store, folder: &Folder, file: &str) -> Result<()> {
    let Some(mut ledger) = folder.read_json::<Ledger>(file) else { return Ok(()) };
    // The file's time is what pruning and the order of runs went by.
    ledger.updated = folder.modified(file).unwrap_or(ledger.updated);
    let name = file.trim_end_matches(EXTENSION);
    match ledgers::get_to_change(store, name)? {
        None => ledgers::put(store, name, &mut ledger),
        Some(known) if known.started == ledger.started => {}
        // The later one may still be going on, so it keeps the name.
        Some(mut known) if known.updated < ledger.updated => {
            ledgers::remove(store, name, known.updated);
            ledgers::put_aside(store, name, &mut known);
            ledgers::put(store, name, &mut ledger);
        }
        Some(_) => ledgers::put_aside(store, name, &mut ledger),
    }
    Ok(())
}

fn take_usage(data: &Folder, store: &mut Store) -> Result<()> {
    let Some(mut usage) = data.read_json::<Usage>(USAGE) else { return Ok(()) };
    let taken = format!(
        "taken/{}",
        text::digest(&[&serde_json::to_string(&usage)?, &format!("{:?}", data.modified(USAGE))])
    );
    if store.get_to_change::<bool>(&taken)?.is_some() {
        usage.days.clear();
    }
    store.put(&taken, &true);
    usage.flush(store)?;
    Ok(data.remove(USAGE)?)
}

fn each_file(
    data: &Folder,
    name: &str,
    store: &mut Store,
    take: fn(&mut Store, &Folder, &str) -> Result<()>,
) -> Result<()> {
    if data.metadata(name).is_err() {
        return Ok(());
    }
    let folder = data.folder(name)?;
    let files = folder.names(EXTENSION)?;
    for file in &files {
        take(store, &folder, file)?;
        if store.is_full() {
            store.commit()?;
        }
    }
    store.commit()?;
    Ok(data.remove_folder(name)?)
}
