//! The backup file, which `docs/backups.md` describes: writing one, and reading one. All of it blocks.
//!
//! Every later version reads format 1, so nothing here may change its meaning.

pub mod config;
mod contents;
pub mod fingerprint;
mod live_database;
mod live_file;
pub mod read;
pub mod target;
mod tree;
mod write;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub use self::{
    contents::{key_source, write_releases, write_tables},
    tree::{Owner, check_link},
    write::Writer,
};

const FORMAT: u32 = 1;
const HEADER_ENTRY: &str = "backup.json";
const TABLES_FOLDER: &str = "tables";
const FILES_FOLDER: &str = "root";
const END_ENTRY: &str = "end.json";
/// The folders of a root that a backup holds.
const FOLDERS: [&str; 4] = ["mods", "releases", "snapshots", "workspace"];

/// The first entry.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Header {
    pub format: u32,
    /// How many migrations the store had.
    pub migrations: usize,
    /// The version that wrote it.
    pub modhost: String,
    pub id: String,
    pub created_at: Timestamp,
    /// Where the key was kept: `file`, `keyring` or `variable`.
    pub master_key_source: String,
}

/// The last entry.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct End {
    /// The mods that were installed.
    pub mods: Vec<String>,
    pub warnings: Vec<String>,
    /// Set if the backup failed. A stream that has begun has no other way to report that.
    pub error: Option<Failure>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Failure {
    pub message: String,
    pub hint: Option<String>,
}

/// The first and last entries of a complete backup.
#[derive(Clone, Debug)]
pub struct Summary {
    pub header: Header,
    pub end: End,
}
