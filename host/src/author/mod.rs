//! What the command line does for a mod's author. None of it touches a real root.

pub mod check;
mod probes;
pub mod scaffold;
pub mod sources;
pub mod values;
