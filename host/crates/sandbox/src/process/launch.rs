//! What the host and a warden say to each other: a mount, a [`Launch`] and [`Order`]s one way, [`Report`]s the other.

use std::{ffi::OsString, fmt, path::PathBuf};

use nix::sys::signal::Signal;
use serde::{Deserialize, Serialize};

use crate::{confine::Confinement, denial::Denial, limits::Limits};

#[derive(Serialize, Deserialize)]
pub struct Launch {
    pub program: PathBuf,
    pub arguments: Vec<String>,
    /// The whole environment. It applies only at the last `exec`, after confinement.
    pub environment: Vec<(OsString, OsString)>,
    pub folder: PathBuf,
    pub confinement: Option<Confinement>,
    /// Removed once the whole tree is gone, even if the host is too.
    pub scratch: Vec<PathBuf>,
    pub limits: Limits,
}

/// The first line that a warden reads.
#[derive(Serialize, Deserialize)]
pub(super) struct Request<L> {
    pub launch: L,
    pub cgroup: Option<PathBuf>,
}

impl Launch {
    pub(super) fn has_namespaces(&self) -> bool {
        self.confinement.as_ref().is_some_and(Confinement::has_view)
    }
}

/// An order from the host to a warden, sent as one byte.
#[derive(Clone, Copy)]
#[repr(u8)]
pub(super) enum Order {
    /// The mod is about to exit normally, so its children get a moment to exit too.
    ExpectExit = b'e',
    Terminate = b't',
    Kill = b'k',
}

#[derive(Serialize, Deserialize)]
pub(super) enum Report {
    Started { pid: u32, warden: u32 },
    NotStarted { errno: Option<i32>, message: String },
    Denied(Denial),
    Ended(Ended),
}

/// The mod and all that it started are gone.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Ended {
    pub exit: Exit,
    /// The descendants that outlived the mod, and were killed.
    pub leftovers: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Exit {
    pub code: Option<i32>,
    pub signal: Option<i32>,
}

impl fmt::Display for Exit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.code, self.signal) {
            (Some(code), _) => write!(f, "exited with status {code}"),
            (_, Some(number)) => match Signal::try_from(number) {
                Ok(signal) => write!(f, "was killed by {signal}"),
                Err(_) => write!(f, "was killed by signal {number}"),
            },
            _ => f.write_str("ended"),
        }
    }
}
