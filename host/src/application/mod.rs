//! What an application that embeds a host works with.

mod host;
mod service;

pub use self::{
    host::{Host, HostBuilder, ToolResult},
    service::{Service, ServiceCall},
};
