//! Files, random values, locks and deadlines.

mod deadline;
pub mod files;
mod keyed_mutex;
mod offload;
pub mod random;
pub mod token;

pub use self::{
    deadline::before,
    keyed_mutex::KeyedMutex,
    offload::{LARGE_BYTES, offload_if},
};
