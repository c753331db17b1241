//! What the command line does for a mod's author. None of it touches a real root.

pub mod check;
pub mod commands;
mod dev;
mod introduction;
mod probes;
mod python;
pub mod scaffold;
mod signing;
pub mod sources;
pub mod values;

pub use self::commands::until_interrupted;
