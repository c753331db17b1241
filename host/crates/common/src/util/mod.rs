//! Files, random values, locks, deadlines and rate limits.

mod deadline;
pub mod files;
mod keyed_mutex;
mod offload;
pub mod random;
mod rates;
pub mod token;

pub use self::{
    deadline::before,
    keyed_mutex::KeyedMutex,
    offload::{LARGE_BYTES, offload_if},
    rates::Rates,
};
