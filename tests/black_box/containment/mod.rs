//! One mod's, caller's or release's trouble stays its own.

mod blame;
mod finishing;
mod probation;
mod reload;
mod schemas;
mod shares;

use std::{io::Write, net::TcpStream};

use crate::harness::*;

/// Anyone may call these routes.
fn opening(paths: &[&str]) -> Package {
    Package::unruly().public().option("opens", json!(paths))
}

/// Sends a request, and reads nothing.
fn send_raw(host: &Api, line: &str, headers: &str) -> TcpStream {
    let mut stream = TcpStream::connect(host.url.trim_start_matches("http://")).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    write!(stream, "{line} HTTP/1.1\r\nHost: localhost\r\n{headers}\r\n").unwrap();
    stream
}

fn retry_after(reply: &Reply) -> u32 {
    reply.header("retry-after").unwrap().parse().unwrap()
}
