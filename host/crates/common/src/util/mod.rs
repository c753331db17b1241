//! Files, random values and locks.

pub mod files;
mod keyed_mutex;
pub mod random;
pub mod token;

pub use self::keyed_mutex::KeyedMutex;
