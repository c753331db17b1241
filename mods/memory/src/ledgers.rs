//! The runs' ledgers and receipts in the mod's storage.

use jiff::Timestamp;
use mod_sdk::Result;
use serde::{Deserialize, Serialize};

use crate::{
    ledger::Ledger,
    store::{Store, json_bytes},
};

const LEDGERS: &str = "runs/";
/// A short entry for each ledger, in the order of their last changes.
const RECENT: &str = "recent/";
/// Below the host's limit on a value.
const MAX_LEDGER_BYTES: usize = 900_000;

#[derive(Serialize, Deserialize)]
pub struct Listed {
    /// The run's hash. A ledger that another has replaced has more after that.
    pub name: String,
    pub updated: Timestamp,
    pub agent: Option<String>,
    pub repository: Option<String>,
}

pub fn get(store: &Store, name: &str) -> Result<Option<Ledger>> {
    store.get(&key(name))
}

pub fn get_to_change(store: &mut Store, name: &str) -> Result<Option<Ledger>> {
    store.get_to_change(&key(name))
}

pub fn newest_first(store: &Store, limit: usize) -> Result<Vec<Listed>> {
    Ok(store.last(RECENT, limit)?.into_iter().map(|(_, listed)| listed).collect())
}

/// Any earlier state of it must have been removed.
pub fn put(store: &mut Store, name: &str, ledger: &mut Ledger) {
    while json_bytes(ledger) > MAX_LEDGER_BYTES && !ledger.actions.is_empty() {
        ledger.actions.drain(..ledger.actions.len().div_ceil(10));
    }
    let Ledger { updated, agent, scope, .. } = &*ledger;
    let listed = Listed {
        name: name.into(),
        updated: *updated,
        agent: agent.clone(),
        repository: scope.repository.clone(),
    };
    store.put(&listing_key(name, *updated), &listed);
    store.put(&key(name), ledger);
}

/// Keeps a ledger for the dashboard, though another has its name.
pub fn put_aside(store: &mut Store, name: &str, ledger: &mut Ledger) {
    put(store, &format!("{name}-{}", ledger.updated.as_nanosecond()), ledger);
}

pub fn remove(store: &mut Store, name: &str, updated: Timestamp) {
    store.delete(&listing_key(name, updated));
    store.delete(&key(name));
}

pub fn receipt_key(name: &str) -> String {
    format!("receipts/{name}")
}

fn key(name: &str) -> String {
    format!("{LEDGERS}{name}")
}

fn listing_key(name: &str, updated: Timestamp) -> String {
    format!("{RECENT}{:020}-{name}", updated.as_nanosecond())
}
