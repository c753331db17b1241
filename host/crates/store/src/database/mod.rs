//! Connections, and the helpers that queries share.

pub mod columns;
mod sqlite;

pub use self::sqlite::sqlite;
