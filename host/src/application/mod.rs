//! What an application that embeds a host works with.

mod admin;
mod builder;
mod calls;
mod host;
mod packages;
mod status;

pub use self::{
    admin::{Change, Rollback, Setting},
    builder::HostBuilder,
    calls::{AsUser, Outcome, ToolResult},
    host::Host,
    packages::Package,
    status::ModStatus,
};
