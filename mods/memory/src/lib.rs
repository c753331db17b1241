//! A local debugging memory that stops agents from repeating failures. It uses the public SDK alone.
//!
//! `api` speaks to the host, and `desk` gives it turns at the data. `memories` and `runs` hold the verbs, `library`
//! and `vault` the files, and `guard`, `lessons`, `admission` and `redaction` the rules, which do no I/O.

mod admission;
mod api;
pub mod cli;
mod desk;
mod guard;
pub mod index;
mod ledger;
mod lessons;
mod library;
mod markdown;
mod memories;
mod record;
mod redaction;
mod runs;
mod scope;
mod text;
mod upkeep;
mod usage;
mod vault;

pub use api::app;
