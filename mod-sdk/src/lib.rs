//! Write a mod for modhost: a program that offers HTTP routes, agent tools and UI, and that its host supervises.
//!
//! ```no_run
//! use mod_sdk::{Mod, RawJson, Result};
//!
//! async fn echo(body: RawJson) -> Result<RawJson> {
//!     Ok(body)
//! }
//!
//! fn main() {
//!     Mod::new().post("/echo", echo).run()
//! }
//! ```
//!
//! Put a `mod.json` beside `Cargo.toml` and run `modhost dev .`. Start with [`Mod`]; [`Handler`] lists what a
//! handler can take and return. `tracing` events and whatever the mod prints reach the host's log. [`storage`] keeps
//! its data, and [`services`] has the scheduler, models and conversations. [`testing`] runs a mod in a test, with no host process.

#![warn(missing_docs)]

mod arguments;
mod builder;
mod call;
mod error;
mod file;
mod handler;
mod hook;
mod host;
mod listener;
mod logging;
mod mods;
mod nest;
mod point;
mod response;
mod route;
mod secret;
mod server;
pub mod services;
mod sockets;
mod spans;
pub mod storage;
mod stream;
pub mod testing;
mod tool;
mod upload;
mod user_secrets;
mod values;

pub use arguments::{Body, Path, Query, State};
pub use builder::{Mod, Registration, Ui};
pub use bytes::Bytes;
pub use call::Call;
pub use error::{Error, Result};
pub use handler::{Argument, Handler};
pub use hook::{Hook, ToolUse};
pub use host::Host;
pub use jiff::Timestamp;
pub use listener::Listener;
pub use modhost_protocol::{
    Caller, CallerKind, Slot, User,
    messages::Progress,
    points::{All, Chain, First, Point},
    registrations::Access,
    services::wire::{Delivery, Verdict},
};
pub use mods::Mods;
pub use nest::{HttpService, Nest};
pub use response::{IntoResponse, Response};
pub use route::Route;
pub use secret::Secret;
pub use serde_json::{Value, json};
pub use sockets::{Client, IntoMessage, Message, Socket, Sockets};
pub use storage::Tx;
pub use stream::{Event, EventWriter, Writer};
pub use tool::Tool;
pub use upload::{Field, Multipart, Upload};
pub use user_secrets::UserSecrets;
pub use values::{Secrets, Settings, Watch};

/// Any JSON, kept as its text. Unlike a [`Value`], it keeps every digit of a number and the order of keys.
pub type RawJson = Box<serde_json::value::RawValue>;
