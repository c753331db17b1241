//! The mod that is measured, on the public SDK alone.

use mod_sdk::{
    Body, Client, First, Host, Message as SocketMessage, Mod, RawJson, Response, Result, Route, Socket, Tool,
    Tx, Upload,
    storage::{Batch, Listing},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Returns its arguments.
#[derive(Deserialize, Serialize, JsonSchema)]
struct Message {
    text: String,
}

const ECHO: First<Message, Message> = First::new("echo");

async fn echo(body: RawJson) -> Result<RawJson> {
    Ok(body)
}

async fn raw(body: Body) -> Result<Response> {
    Ok(Response::bytes("application/octet-stream", body.bytes().await?))
}

async fn upload(mut upload: Upload) -> Result<usize> {
    let mut length = 0;
    while let Some(part) = upload.next_part().await? {
        length += part.len();
    }
    Ok(length)
}

async fn join(client: Client) -> Result<()> {
    client.subscribe(["all"]);
    client.set_state(&"a visitor")
}

/// Tells one instance from the next.
async fn pid() -> Result<u32> {
    Ok(std::process::id())
}

async fn tool(message: Message) -> Result<Message> {
    Ok(message)
}

async fn count(tx: Tx, key: RawJson) -> Result<u64> {
    let count = tx.get::<u64>(key.get()).await?.unwrap_or(0) + 1;
    tx.put(key.get(), &count).await.map(|()| count)
}

#[derive(Deserialize, JsonSchema)]
struct Items {
    first: u32,
    count: u32,
}

async fn fill(host: Host, Items { first, count }: Items) -> Result<u32> {
    let batch =
        (first..first + count).fold(Batch::new(), |batch, n| batch.put(item_key(n), &"x".repeat(100)));
    host.storage().write(batch).await.map(|()| count)
}

/// Returns how many items it has found after the first.
async fn list(host: Host, Items { first, count }: Items) -> Result<usize> {
    let listing = Listing::prefix("item/").after(item_key(first)).limit(count);
    Ok(host.storage().list::<String>(listing).await?.items.len())
}

fn item_key(number: u32) -> String {
    format!("item/{number:07}")
}

fn main() {
    let app = Mod::new().post("/count", count).post("/fill", fill).post("/list", list);
    let app = app.register(Route::put("/upload", upload).max_body_bytes(1 << 30));
    let app = app.register(Socket::new("/live", async |message: SocketMessage| Ok(message)).on_open(join));
    // Only the row of points gives the mod `extends`, and this variable.
    let app = if std::env::var_os("EXTENDS").is_some() { app.extend(ECHO, tool) } else { app };
    app.post("/echo", echo).post("/raw", raw).get("/pid", pid).register(Tool::new("echo", tool)).run()
}
