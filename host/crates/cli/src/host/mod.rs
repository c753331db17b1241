//! The commands about a host as a whole.

pub mod audit;
pub mod backup;
pub mod console;
