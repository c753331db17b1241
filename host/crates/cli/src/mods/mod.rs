//! The commands about mods.

pub mod exec;
pub mod fleet;
pub mod inspect;
pub mod install;
pub mod lifecycle;
pub mod logs;
pub mod policy;
pub mod prompts;
pub mod show;
pub mod tools;
pub mod updates;
pub mod values;

pub use self::{
    tools::json_argument,
    values::{read_secret, secret_in},
};
