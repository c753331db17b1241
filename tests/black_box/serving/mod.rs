//! `modhost serve` in production: its listeners, its deadlines, its log, its traces and systemd.

mod json_log;
mod names;
mod public;
mod slow_clients;
mod systemd;
mod tls;
mod traces;

use std::{fs, net::TcpStream};

use crate::harness::*;

const PUBLIC_LISTEN: &str = "public_listen = \"127.0.0.1:0\"\n";
const PUBLIC_ROUTE: &str = "/api/mods/m/public";

/// A field of `host.json`.
fn announced(host: &Host, field: &str) -> String {
    let all: Value = serde_json::from_slice(&fs::read(host.root.join("host.json")).unwrap()).unwrap();
    all[field].as_str().unwrap().into()
}

fn public_side(host: &Host) -> Api {
    Api::new(&announced(host, "publicListenerUrl"), &host.token)
}

fn connect(url: &str) -> TcpStream {
    let stream = TcpStream::connect(url.split_once("://").unwrap().1).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream
}

#[track_caller]
fn until_said(host: &Host, text: &str) {
    until(&format!("the host has said {text:?}"), || host.process().stderr().contains(text));
}
