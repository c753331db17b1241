//! A local debugging memory that stops agents from repeating failures. It uses the public SDK alone.
//!
//! `api` speaks to the host, and `access` gives it turns at the data. `memories` and `runs` hold the verbs, `library`,
//! `documents` and `ledgers` what is stored, `mirror` and `vault` the files, and `guard`, `call`, `shell`, `failure`, `lessons`, `admission` and `redaction` the rules,
//! which do no I/O.

mod access;
mod admission;
mod api;
mod call;
pub mod cli;
mod documents;
mod failure;
mod guard;
pub mod index;
mod ledger;
mod ledgers;
mod lessons;
mod library;
mod markdown;
mod memories;
mod mirror;
mod origin;
mod record;
mod redaction;
mod runs;
mod scope;
mod shell;
mod store;
mod takeover;
mod text;
mod upkeep;
mod usage;
mod vault;

pub use api::app;
