//! The mod's `/count` as an `axum` handler with a SQLite database of its own, in the working folder: `bench-sqlite PORT`.

use std::{
    env,
    error::Error,
    net::Ipv4Addr,
    sync::{Arc, Mutex},
};

use axum::{Json, Router, extract::State, http::StatusCode, routing::post, serve::ListenerExt};
use rusqlite::{Connection, OptionalExtension, TransactionBehavior};
use tokio::{net::TcpListener, task::spawn_blocking};

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let port: u16 = env::args().nth(1).ok_or("usage: bench-sqlite PORT")?.parse()?;
    let database = Connection::open("counts.db")?;
    database.execute_batch(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; CREATE TABLE counts (key TEXT PRIMARY KEY, count INTEGER)",
    )?;
    let app = Router::new().route("/count", post(count)).with_state(Arc::new(Mutex::new(database)));
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await?;
    Ok(axum::serve(listener.tap_io(|stream| _ = stream.set_nodelay(true)), app).await?)
}

async fn count(
    State(database): State<Arc<Mutex<Connection>>>,
    Json(key): Json<String>,
) -> Result<Json<i64>, StatusCode> {
    let counted = spawn_blocking(move || add_one(&mut *database.lock().ok()?, &key).ok()).await;
    counted.ok().flatten().map(Json).ok_or(StatusCode::INTERNAL_SERVER_ERROR)
}

fn add_one(database: &mut Connection, key: &str) -> rusqlite::Result<i64> {
    let transaction = database.transaction_with_behavior(TransactionBehavior::Immediate)?;
    let before = transaction
        .prepare_cached("SELECT count FROM counts WHERE key = ?")?
        .query_row([key], |row| row.get(0));
    let count = before.optional()?.unwrap_or(0) + 1;
    let upsert = "INSERT INTO counts VALUES (?, ?) ON CONFLICT (key) DO UPDATE SET count = excluded.count";
    transaction.prepare_cached(upsert)?.execute((key, count))?;
    transaction.commit().map(|()| count)
}
