//! What the command line prints.

pub mod json_log;
pub mod log_level;
pub mod output;
pub mod signals;
pub mod table;

pub use self::table::{Cell, Table};
