//! What every crate of modhost uses: errors, the configuration, the root's layout, releases, and HTTP and JSON helpers.
//!
//! This crate is a part of [`modhost`](https://docs.rs/modhost), and has no stable API of its own.

pub mod config;
pub mod error;
pub mod json;
pub mod net;
pub mod release;
pub mod root;
pub mod trace;
pub mod util;
