//! An application with a host inside: it serves the host under `/plugins`, and answers its own `/search` with a
//! mod's tool.
//!
//! ```text
//! cargo run -p embed -- /tmp/embedded 127.0.0.1:3000
//! cargo run -- --root /tmp/embedded install examples/notes --build --enable
//! curl 'http://127.0.0.1:3000/search?text=milk'
//! ```

use std::{env, error::Error};

use axum::{
    Json, Router,
    extract::{Query, State},
    routing::get,
};
use modhost::{Config, Host};
use serde::{Deserialize, Serialize};
use tokio::{
    net::TcpListener,
    signal::unix::{SignalKind, signal},
};

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    modhost::init();

    let (Some(root), Some(address)) = (env::args().nth(1), env::args().nth(2)) else {
        return Err("usage: embed ROOT ADDRESS".into());
    };
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let listener = TcpListener::bind(address).await?;
    let url = format!("http://{}", listener.local_addr()?);
    let host = Host::builder(Config::load(root)?).served_at(format!("{url}/plugins")).start().await?;
    println!("listening on {url}");

    let app =
        Router::new().route("/search", get(search)).with_state(host.clone()).nest("/plugins", host.router());
    // The host goes first: it lets calls in flight finish, and ends the streams that would keep the server open.
    let stop = async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        host.shutdown().await;
    };
    Ok(axum::serve(listener, app).with_graceful_shutdown(stop).await?)
}

#[derive(Serialize, Deserialize)]
struct Search {
    text: String,
}

#[derive(Deserialize)]
struct Note {
    text: String,
}

async fn search(
    State(host): State<Host>,
    Query(search): Query<Search>,
) -> Result<Json<Vec<String>>, modhost::Error> {
    let notes: Vec<Note> = host.call_tool("notes", "find", search).await?.parse()?;
    Ok(Json(notes.into_iter().map(|note| note.text).collect()))
}
