//! The mod's routes as plain handlers: `bench-axum PORT`, or `bench-axum SOCKET_PATH` behind nginx.

use std::{env, error::Error, future::poll_fn, net::Ipv4Addr, pin::Pin};

use axum::{
    Json, Router,
    body::{Body, Bytes, HttpBody},
    routing::{post, put},
    serve::ListenerExt,
};
use serde_json::value::RawValue;
use tokio::net::{TcpListener, UnixListener};

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let place = env::args().nth(1).ok_or("usage: bench-axum PORT|SOCKET_PATH")?;
    let app = Router::new()
        .route("/echo", post(async |body: Json<Box<RawValue>>| body))
        .route("/raw", post(async |body: Bytes| body))
        .route("/upload", put(upload))
        .into_make_service();
    if let Ok(port) = place.parse() {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await?;
        axum::serve(listener.tap_io(|stream| _ = stream.set_nodelay(true)), app).await?;
    } else {
        axum::serve(UnixListener::bind(place)?, app).await?;
    }
    Ok(())
}

async fn upload(mut body: Body) -> Json<usize> {
    let mut length = 0;
    while let Some(Ok(frame)) = poll_fn(|context| Pin::new(&mut body).poll_frame(context)).await {
        length += frame.data_ref().map_or(0, Bytes::len);
    }
    Json(length)
}
