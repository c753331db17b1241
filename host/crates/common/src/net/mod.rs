//! HTTP clients, TLS files, and the check of where a request comes from.

mod origin;
pub mod tls;
pub mod web;

pub use self::origin::{HostPattern, OriginPolicy};
