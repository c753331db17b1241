//! The SQL of connections, usage and submissions.

mod connections;
mod submissions;
mod usage;

pub use self::{connections::*, submissions::*, usage::*};
