//! Mods as web services: what the host does for sockets, uploads and sites.

mod chat;
mod embedded;
mod headers;
mod sites;
mod sockets;
mod uploads;

use crate::{harness::*, sdks::scenario};

fn web_mod() -> Package {
    scenario(Package::of("scenario"))
}
