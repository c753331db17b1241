//! What modhost and its mods share: the wire types, the JSON-RPC peer, route matching and the manifest.
//!
//! Write a mod with `modhost-sdk` and embed a host with `modhost`. This crate is their plumbing: the
//! wire format is stable, but of its Rust API only the items that those two crates re-export are.

mod body;
mod caller;
pub mod contract;
mod feature;
mod header_lines;
mod id;
mod json;
pub mod listeners;
#[cfg(feature = "manifest")]
pub mod manifest;
pub mod messages;
pub mod mods;
mod package_path;
pub mod peer;
pub mod points;
pub mod registrations;
pub mod routes;
pub mod services;
pub mod shell;
mod slot;
pub mod sockets;
pub mod storage;
pub mod text;
pub mod trace;
mod user;

pub use body::{Body, BodyForm, WORTH_ATTACHING};
pub use caller::{Caller, CallerKind};
pub use feature::Feature;
pub use header_lines::HeaderLines;
pub use id::{InvalidModId, ModId};
pub use json::{JsonError, JsonText, MAX_JSON_DEPTH, RawJson};
pub use package_path::{InvalidPackagePath, PackagePath};
pub use slot::Slot;
pub use user::{Scope, User};

/// The version of the wire protocol. It grows by features, so this number does not follow the crate's.
pub const PROTOCOL_VERSION: u32 = 1;

/// The variable that holds the path of the host's socket.
pub const SOCKET_VARIABLE: &str = "MOD_SOCKET";

/// The variable that holds the token for `hello`.
pub const TOKEN_VARIABLE: &str = "MOD_TOKEN";
