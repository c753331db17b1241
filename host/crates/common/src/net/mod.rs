//! HTTP clients, TLS files, and the check of where a request comes from.

mod origin;
mod site;
pub mod tls;
pub mod web;

pub use self::{
    origin::{HostPattern, OriginPolicy},
    site::SiteUrl,
};
