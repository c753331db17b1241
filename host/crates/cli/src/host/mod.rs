//! The commands about a host as a whole.

pub mod audit;
pub mod backup;
pub mod console;
pub mod service;
pub mod tokens;
