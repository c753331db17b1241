//! What the hosts of a fleet store about themselves.

use jiff::Timestamp;

use crate::mods::Generation;

/// The details with which a host joins a fleet.
#[derive(Clone, Default)]
pub struct HostRegistration {
    pub id: String,
    pub name: String,
    pub address: String,
}

#[derive(Clone, PartialEq, Eq)]
pub struct HostRow {
    pub id: String,
    pub name: String,
    pub address: String,
    pub version: String,
    pub started_at: Timestamp,
    /// It has been silent for longer than a lease.
    pub is_lost: bool,
}

#[derive(Clone, PartialEq, Eq)]
pub struct ReportRow {
    pub mod_id: String,
    pub settled: Generation,
    pub is_standby: bool,
    pub report: String,
}

/// A lease that has not ended.
pub struct HeldLease {
    pub mod_id: String,
    pub host_id: String,
    /// Every other host is on standby, or has seen every change and is configured not to go on standby.
    pub is_clear: bool,
    /// The report of the host that holds the lease.
    pub report: Option<String>,
}

/// One host's latest report on one mod.
pub struct HostReport {
    pub host_id: String,
    pub mod_id: String,
    /// As JSON.
    pub report: String,
}
