//! The plugin host itself: it supervises mods, dispatches calls to them, and serves their routes and the operator API.
//!
//! Everything else plugs in as a [`HostService`](engine::HostService). `docs/architecture.md` gives the order of the folders.
//!
//! This crate is a part of [`modhost`](https://docs.rs/modhost), and has no stable API of its own.

pub mod audit;
pub mod backup;
pub mod context;
mod data;
pub mod dispatch;
pub mod engine;
pub mod host;
pub mod http;
pub mod instance;
pub mod operations;
pub mod request;
pub mod store_upgrade;
pub mod supervisor;
pub mod values;
