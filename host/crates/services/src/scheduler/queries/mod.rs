//! The SQL of jobs and their runs.

mod jobs;
mod runs;

pub use self::{jobs::*, runs::*};
