//! What the command line prints.

pub mod json_log;
pub mod output;
pub mod signals;
pub mod table;

pub use self::table::{Cell, Table};
