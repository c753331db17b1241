//! The plugin host itself: it supervises mods, dispatches calls to them, and serves their routes and the operator API.
//!
//! Every other feature plugs in as a [`HostService`](engine::HostService).
//!
//! Each module may import only from those above it in this table.
//!
//! | Module | Purpose |
//! |---|---|
//! | [`agents`] | The agents that exist, each of which may have instances and values of its own |
//! | [`instance`] | One running instance of a mod: its start, its connection, its health and its end |
//! | [`users`] | The application's users: their tokens, and their erasure |
//! | [`operators`] | Operators with names: their roles and their tokens |
//! | [`identity`] | What the host asks of an identity provider |
//! | [`storage`] | A mod's key-value store, and transactions on it |
//! | [`values`] | The rules for a mod's settings and secrets |
//! | [`dispatch`] | Holds, delivers, replays, times out and counts every call to a mod |
//! | [`audit`] | The audit trail |
//! | [`points`] | The application's extension points, and runs of them |
//! | [`context`] | What a process has once it has opened a root |
//! | [`needs`] | The rules of `dependsOn` |
//! | `data` | Migrates a mod's values and data folder between `dataVersion`s |
//! | [`backup`] | Writes and reads the backup file |
//! | [`store_upgrade`] | Migrates a store that an earlier version wrote |
//! | [`webhook`] | Tells `webhook_url` of what needs a person |
//! | [`supervisor`] | Makes the running processes match the store |
//! | [`request`] | Reads an HTTP request's body and headers for a call to a mod |
//! | [`engine`] | An open root with its services, and the types that declare the operator API's verbs |
//! | [`operations`] | What an operator can do to mods, and the verbs for it |
//! | [`http`] | The HTTP server |
//! | [`host`] | Starts a host and shuts it down |
//!
//! This crate is a part of [`modhost`](https://docs.rs/modhost), and has no stable API of its own.

pub mod agents;
pub mod audit;
pub mod backup;
pub mod context;
mod data;
pub mod dispatch;
pub mod engine;
pub mod host;
pub mod http;
pub mod identity;
pub mod instance;
pub mod needs;
pub mod operations;
pub mod operators;
pub mod points;
pub mod request;
pub mod storage;
pub mod store_upgrade;
pub mod supervisor;
pub mod users;
pub mod values;
pub mod webhook;
