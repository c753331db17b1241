//! Connections, and the helpers that queries share.

pub mod columns;
mod open;
mod sqlite;

pub use self::sqlite::sqlite;
