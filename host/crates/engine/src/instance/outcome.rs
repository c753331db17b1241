//! How an instance ends.

use modhost_sandbox::process::Exit;

use crate::dispatch::Verdict;

/// Why an instance can serve no longer.
#[derive(Debug)]
pub enum Cause {
    /// It ended, or closed its socket, by itself.
    Exited,
    /// It exceeded its memory limit. It still answers, so its calls may finish.
    OverMemory(String),
    Misregistered(Vec<String>),
    Failed(String),
}

/// An instance that ended without being asked to.
#[derive(Clone, Debug, Default)]
pub struct Crash {
    pub reason: String,
    pub exit: Option<Exit>,
    /// It exited with status 0 of its own accord.
    pub is_success: bool,
    pub last_lines: Vec<String>,
    /// It was killed by someone else, or its connection was lost.
    pub may_be_from_outside: bool,
    pub blame: Verdict,
}

/// An instance that was asked to end.
pub struct Stop {
    pub exit: Exit,
    pub problems: Vec<String>,
}

impl Crash {
    /// The reason, followed by the mod's last lines of output.
    pub fn describe(&self) -> String {
        match self.last_lines.as_slice() {
            [] => self.reason.clone(),
            lines => format!("{}\nits last output:\n  {}", self.reason, lines.join("\n  ")),
        }
    }
}
