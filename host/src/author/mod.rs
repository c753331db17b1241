//! What the command line does for a mod's author. None of it touches a real root.

pub mod check;
mod probes;
mod python;
pub mod scaffold;
pub mod sources;
pub mod values;
