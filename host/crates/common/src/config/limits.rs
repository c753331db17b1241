use std::time::Duration;

use modhost_protocol::registrations::MAX_MILLISECONDS;
use serde::{Deserialize, Serialize};

const KIB: usize = 1024;
const MIB: usize = 1024 * KIB;

/// The `[limits]` table. A request that exceeds a limit fails at once, with an error that names the limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Limits {
    /// A request's body.
    pub body_bytes: usize,
    /// One message between the host and a mod.
    pub message_bytes: usize,
    /// Calls in flight or held, for each mod.
    pub calls: usize,
    /// The bodies of those calls, and the answers that callers have yet to read, together.
    pub call_bytes: usize,
    /// Open streams, for each mod.
    pub streams: usize,
    /// WebSockets and event streams that the host holds, for each mod.
    pub sockets: usize,
    /// Their buffers, and the messages that wait for their clients, together.
    pub socket_bytes: usize,
    /// All that a mod registers, as JSON.
    pub registration_bytes: usize,
    /// Routes, for each mod.
    pub routes: usize,
    /// Tools, for each mod.
    pub tools: usize,
    /// A manifest.
    pub manifest_bytes: usize,
    /// One setting's value, as JSON.
    pub setting_bytes: usize,
    /// One secret.
    pub secret_bytes: usize,
    /// A mod's secrets together.
    pub all_secrets_bytes: usize,
    /// Settings and secrets, for each mod.
    pub keys: usize,
    /// A longer log line is cut.
    pub log_line_bytes: usize,
    /// The log that is kept, for each mod.
    pub log_bytes: usize,
    /// A package, unpacked.
    pub package_bytes: u64,
    /// Files, folders and links in a package.
    pub package_entries: usize,
    /// Tool calls that the audit trail keeps, and as many changes beside them.
    pub audit_entries: usize,
    /// A mod's storage: its keys and values. The answers that are kept for `Idempotency-Key` may take as much again.
    pub storage_bytes: u64,
    /// Jobs, for each mod.
    pub jobs: usize,
    /// Events that wait for a mod, and as many that have failed.
    pub events: usize,
    /// One event's payload.
    pub event_bytes: usize,
    /// How often an event is tried before it is listed as failed.
    pub event_attempts: usize,
    /// Requests to models in flight, for each mod. Further requests are queued.
    pub model_calls: usize,
    /// One reply of a model's provider.
    pub model_bytes: usize,
    /// How long one request to a model may take, in milliseconds.
    pub model_ms: u64,
    /// How long a client may keep the host waiting, in milliseconds.
    pub client_ms: u64,
    /// How long calls and downloads may go on once the host shuts down, in milliseconds.
    pub shutdown_ms: u64,
    /// Instances of single agents that run a process, over all mods. To make room, the longest idle is stopped.
    pub agent_instances: usize,
    /// How long a call waits for a person's approval, in milliseconds.
    pub approval_ms: u64,
    /// Open connections, for each listener.
    pub connections: usize,
    /// Requests to the public listener, for each client.
    pub public_requests_per_minute: u64,
    /// Open connections to the public listener, for each client.
    pub public_connections: usize,
}

impl Limits {
    #[doc(hidden)]
    pub fn client_time_limit(&self) -> Duration {
        Duration::from_millis(self.client_ms.min(MAX_MILLISECONDS))
    }

    #[doc(hidden)]
    pub fn approval_time_limit(&self) -> Duration {
        Duration::from_millis(self.approval_ms.min(MAX_MILLISECONDS))
    }

    #[doc(hidden)]
    pub fn shutdown_time_limit(&self) -> Duration {
        Duration::from_millis(self.shutdown_ms.min(MAX_MILLISECONDS))
    }
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            body_bytes: 16 * MIB,
            message_bytes: 32 * MIB,
            calls: 4096,
            call_bytes: 256 * MIB,
            streams: 4096,
            sockets: 65_536,
            socket_bytes: 256 * MIB,
            registration_bytes: 8 * MIB,
            routes: 1000,
            tools: 1000,
            manifest_bytes: MIB,
            setting_bytes: MIB,
            secret_bytes: 64 * KIB,
            all_secrets_bytes: 16 * MIB,
            keys: 100_000,
            log_line_bytes: 16 * KIB,
            log_bytes: 16 * MIB,
            package_bytes: 2048 * MIB as u64,
            package_entries: 200_000,
            audit_entries: 100_000,
            storage_bytes: 1 << 30,
            jobs: 1000,
            events: 100_000,
            event_bytes: 256 * KIB,
            event_attempts: 10,
            model_calls: 16,
            model_bytes: 24 * MIB,
            model_ms: 600_000,
            client_ms: 30_000,
            shutdown_ms: 60_000,
            agent_instances: 64,
            approval_ms: 600_000,
            connections: 16_384,
            public_requests_per_minute: 600,
            public_connections: 256,
        }
    }
}
