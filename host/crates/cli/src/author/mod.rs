//! What the command line does for a mod's author. None of it touches a real root.

mod application;
mod check;
pub mod commands;
mod dev;
mod introduction;
mod probes;
mod python;
pub mod scaffold;
mod signing;
mod sources;
pub mod values;

use modhost_engine::operations::watch::Verdict;

/// The verdict of one check, and its explanation.
type Finding = (Verdict, String);
