//! What goes into a step of supervision, and what comes out of it.

use std::sync::Arc;

use jiff::Timestamp;
use modhost_common::error::Result;
use tokio::time::Instant;

use crate::{
    data::folder::Stored,
    dispatch::{LostCall, OtherHost, Tally, Verdict},
    instance::{CheckedRegistrations, Crash, RegistrationSource, Stop},
    supervisor::{
        fleet::Report,
        observed::CrashRecord,
        plan::{Desired, Plan},
    },
};

pub enum Event {
    /// A deadline has passed, or a call waits for an idle mod.
    Tick,
    /// The host has begun to shut down.
    Closing,
    OutageEnded,
    /// With the instance's number.
    Instance(u64, InstanceEvent),
    /// An agent's instance of the release with this digest has crashed while it served.
    AgentCrashed(String, Box<Crash>, Vec<LostCall>),
    /// The answer to [`Action::Read`]. The task also reads by itself when the store changes.
    Read(Box<Reading>),
    MigrationBegun {
        plan: Arc<Plan>,
        from: u32,
        outcome: Result<()>,
        afterwards: Box<Reading>,
    },
    MigrationUndone(Result<()>),
    /// The outcome is `false` if the release was by then neither current nor on trial.
    ActivationRecorded {
        plan: Arc<Plan>,
        data_version: u32,
        outcome: Result<bool>,
    },
    CandidateDropped(Result<()>),
    ProbationEnded {
        outcome: Result<()>,
        afterwards: Box<Reading>,
    },
}

pub enum InstanceEvent {
    /// It has no pid if its author started it by hand, or if it is a remote server.
    Spawned {
        pid: Option<u32>,
    },
    Ready(RegistrationSource),
    /// It has replaced its registrations.
    Registered,
    /// It answers no calls, and takes no more.
    Stuck(Verdict),
    /// It was killed, because the mod's lease was lost.
    Fenced,
    Crashed(Box<Crash>, Vec<LostCall>),
    /// `None` if it had not activated.
    Stopped(Option<Stop>),
}

/// What the store says should run, and which other host has the mod's lease.
pub struct Reading {
    pub desired: Result<Desired>,
    pub holder: Option<Holder>,
}

/// The mod as this host knows it from the host that runs it.
pub struct Holder {
    pub host: Arc<OtherHost>,
    pub report: Report,
}

/// The clock and all else that a step needs to know, as the task read them just before.
#[derive(Clone, Copy)]
pub struct Facts {
    pub now: Instant,
    pub time: Timestamp,
    /// A call waits for an instance.
    pub has_waiting_call: bool,
    /// When the last call ended, or `now` if one is open.
    pub last_call: Instant,
    pub has_lease: bool,
    pub is_outage: bool,
    /// It must not run, whatever the store says.
    pub is_halted: bool,
    pub tally: Tally,
    /// Its instances should stop as if they were idle, to make room for an agent's.
    pub must_yield: bool,
    /// For the mod's own instances: how many of agents' there are beside them.
    pub agent_instances: usize,
    /// For an agent's instance: the agent waits for news from it, so it runs even without a call.
    pub is_watched: bool,
}

pub enum Action {
    Start {
        number: u64,
        plan: Arc<Plan>,
        previous_data_version: Option<u32>,
        stored: Stored,
    },
    RequestStop {
        number: u64,
        request: StopRequest,
    },
    /// Tells the dispatcher where calls go now.
    RouteCalls,
    /// Routes calls, and also publishes the mod's status to operators and other hosts.
    Publish,
    Log(LogLevel, String),
    /// No instance is left to write to the mod's log.
    CloseLog,
    RecordCrash(Box<CrashRecord>),
    SaveRegistrations(Arc<Plan>, Arc<CheckedRegistrations>),
    /// Reads the store once the task has nothing else to do.
    ReadLater,
    // Each of these is answered with an event, and the task brings no other event before that one.
    Read,
    BeginMigration {
        plan: Arc<Plan>,
        from: u32,
    },
    UndoMigration,
    RecordActivation {
        plan: Arc<Plan>,
        data_version: u32,
    },
    /// With the reason, if the release has failed.
    EndProbation {
        digest: String,
        failure: Option<String>,
    },
    DropCandidate {
        digest: String,
    },
}

#[derive(Clone, Copy)]
pub enum LogLevel {
    Info,
    Warn,
    Error,
}

/// Whether an instance is asked to stop, and how urgently. A later variant overrides an earlier one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum StopRequest {
    None,
    /// Its calls finish, however long they take.
    Drain,
    /// The host is shutting down, so its calls get `limits.shutdown_ms`.
    Finish,
    /// The next instance cannot start until this one has ended, so its calls may finish only until held calls
    /// would time out.
    HandOver,
    /// Its calls get `stopMs` to finish.
    Stop,
}
