//! The mod that is measured, on the public SDK alone.

use mod_sdk::{Body, Mod, RawJson, Response, Result, Tool};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Returns its arguments.
#[derive(Deserialize, Serialize, JsonSchema)]
struct Message {
    text: String,
}

async fn echo(body: RawJson) -> Result<RawJson> {
    Ok(body)
}

async fn raw(body: Body) -> Result<Response> {
    Ok(Response::bytes("application/octet-stream", body.bytes().await?))
}

/// Tells one instance from the next.
async fn pid() -> Result<u32> {
    Ok(std::process::id())
}

async fn tool(message: Message) -> Result<Message> {
    Ok(message)
}

fn main() {
    Mod::new().post("/echo", echo).post("/raw", raw).get("/pid", pid).register(Tool::new("echo", tool)).run()
}
