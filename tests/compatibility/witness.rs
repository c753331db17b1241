//! The SDK's side of the recorded conversations. Add to it, but change nothing that a recording holds.

use mod_sdk::{
    Body, Call, Error, Host, Mod, Path, Progress, Response, Result, Secret, State, Tool, Value, Watch, json,
};
use schemars::JsonSchema;
use serde::Deserialize;

fn main() {
    Mod::with_state(async |host: Host| Ok(host.settings().watch::<String>("greeting")))
        .post("/echo/{name}", async |Path(name): Path<String>, call: Call, body: Value| {
            Ok(json!({"name": name, "query": call.query(), "trace": call.header("x-trace"), "body": body}))
        })
        .put("/bytes", async |body: Body| {
            let reversed: Vec<_> = body.bytes().await?.iter().rev().copied().collect();
            Ok(Response::bytes("application/octet-stream", reversed).status(201))
        })
        .post("/settings", settings)
        .post("/secrets", secrets)
        .get("/teapot", async || -> Result<()> { Err(Error::status(418, "short and stout")) })
        .get("/stream", async || Ok(Response::stream("text/plain", async |body| body.send("one part").await)))
        .register(Tool::new("add", add).read_only())
        .register(Tool::new("wait", wait).timeout(std::time::Duration::from_millis(300)))
        .task(async |greeting: State<Watch<String>>| {
            let mut greeting = Watch::clone(&greeting);
            loop {
                let now = greeting.changed().await?;
                tracing::warn!(now, "the greeting has changed");
            }
        })
        .run()
}

/// Adds two numbers.
#[derive(Deserialize, JsonSchema)]
struct Sum {
    a: i64,
    b: i64,
}

/// Answers only when it is cancelled.
#[derive(Deserialize, JsonSchema)]
struct Nothing {}

async fn add(call: Call, Sum { a, b }: Sum) -> Result<Value> {
    call.progress(Progress::new(1.0).of(2.0));
    Ok(json!({"sum": a + b}))
}

async fn wait(call: Call, _: Nothing) -> Result<()> {
    call.cancelled().await;
    tracing::warn!("the call was cancelled");
    Ok(())
}

async fn settings(host: Host) -> Result<Value> {
    let settings = host.settings();
    settings.set("count", &1).await?;
    settings.update("count", |count: u32| count + 1).await?;
    let refused = settings.set("greeting", &5).await.is_err();
    Ok(json!([settings.all::<Value>().await?, settings.delete("count").await?, refused]))
}

async fn secrets(host: Host) -> Result<Value> {
    let (secrets, [first, second]) =
        (host.secrets(), ["first-test-value", "second-test-value"].map(Secret::new));
    secrets.set("token", &first).await?;
    let replaced = [
        secrets.replace("token", None, &second).await?,
        secrets.replace("token", Some(&first), &second).await?,
    ];
    let length = secrets.require("token").await?.expose().len();
    Ok(json!([replaced, length, secrets.has("token").await?, secrets.clear("token").await?]))
}
