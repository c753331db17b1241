//! The SQL of jobs and their runs.

mod jobs;
mod runs;

pub use self::{
    jobs::{OwnedJob, *},
    runs::{Advance, OpenRun, *},
};
