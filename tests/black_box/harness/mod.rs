mod binaries;
mod foreign;
mod host;
mod http;
mod load;
mod machine;
mod mcp;
mod memory;
mod package;
mod postgres;
pub mod processes;
mod provider;
mod socket;
mod webhook;

use std::{
    thread::sleep,
    time::{Duration, Instant},
};

pub use binaries::{binary, repository};
pub use foreign::peers;
pub use host::{Done, Host, Running};
pub use http::{Api, Reply};
pub use load::{under_load, under_load_of};
pub use machine::{Machine, has_namespaces, in_own_namespaces};
pub use mcp::{Mcp, Messages, STATELESS, json_of, mcp_file, text_of};
pub use package::Package;
pub use postgres::{Cluster, Line};
pub use provider::Provider;
pub use serde_json::{Value, json};
pub use socket::{Sending, Socket, next_event};
pub use webhook::Webhook;

/// Only a failing test ever waits this long.
pub const PATIENCE: Duration = Duration::from_secs(60);

#[track_caller]
pub fn until(what: &str, mut holds: impl FnMut() -> bool) {
    until_some(what, || holds().then_some(()));
}

#[track_caller]
pub fn until_some<T>(what: &str, mut found: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        if let Some(value) = found() {
            return value;
        }
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        sleep(Duration::from_millis(5));
    }
}

#[track_caller]
pub fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "expected {part:?} in:\n{text}");
    }
}

/// A restart policy that never waits and never gives up.
pub fn tireless() -> Value {
    json!({"maxRestarts": 1_000_000, "minDelayMs": 0, "maxDelayMs": 0})
}
