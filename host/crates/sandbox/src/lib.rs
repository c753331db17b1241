//! Spawns, confines, limits and reaps mods' processes, and captures their output. All that is particular to Linux is here.
//!
//! This crate is a part of [`modhost`](https://docs.rs/modhost), and has no stable API of its own.

pub mod confine;
pub mod denial;
mod descriptors;
pub mod egress;
pub mod limits;
pub mod logs;
pub mod process;
pub mod program;
