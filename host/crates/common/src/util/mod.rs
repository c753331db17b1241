//! Files, random values and locks.

pub mod files;
mod keyed_mutex;
mod offload;
pub mod random;
pub mod token;

pub use self::{
    keyed_mutex::KeyedMutex,
    offload::{LARGE_BYTES, offload_if},
};
