//! The commands about mods.

pub mod exec;
mod fleet;
pub mod inspect;
pub mod install;
pub mod lifecycle;
pub mod logs;
pub mod policy;
mod prompts;
pub mod reload;
pub mod show;
pub mod tools;
mod updates;
pub mod values;

pub use self::{
    tools::json_argument,
    values::{decode_secret, read_secret},
};
