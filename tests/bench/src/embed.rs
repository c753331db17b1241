//! Calls the mod from an application that embeds the host: through its point if it extends one, and else its tool. It
//! prints the calls a second. With only a root, it makes one call, and stays idle so that its memory can be measured.

use std::{
    env,
    time::{Duration, Instant},
};

use modhost::{Config, First, Host, User};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::task::JoinSet;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

#[derive(Deserialize, Serialize, PartialEq, JsonSchema, Clone)]
struct Message {
    text: String,
}

const ECHO: First<Message, Message> = First::new("echo");

#[tokio::main]
async fn main() -> Result<()> {
    modhost::init();

    let arguments: Vec<_> = env::args().skip(1).collect();
    if let [root] = &arguments[..] {
        return stay_idle(root).await;
    }
    let [root, package, in_flight, warm_up, seconds] = &arguments[..] else {
        return Err("usage: bench-embed ROOT [PACKAGE IN_FLIGHT WARM_UP SECONDS]".into());
    };
    let host = Host::builder(Config::load(root)?).point(ECHO).start().await?;
    let id = host.install(package).await?;
    host.enable(&id).await?;

    let start = Instant::now() + Duration::try_from_secs_f64(warm_up.parse()?)?;
    let end = start + Duration::try_from_secs_f64(seconds.parse()?)?;
    let callers: JoinSet<_> =
        (0..in_flight.parse()?).map(|_: usize| call(host.clone(), id.clone(), start, end)).collect();
    let calls = callers.join_all().await.into_iter().sum::<Result<u32>>();
    // This writes the audit trail's backlog, which is part of the calls' cost.
    host.shutdown().await;
    let elapsed = start.elapsed();
    println!("{}", f64::from(calls?) / elapsed.as_secs_f64());
    Ok(())
}

async fn stay_idle(root: &str) -> Result<()> {
    let host = Host::builder(Config::load(root)?).point(ECHO).start().await?;
    host.call_tool("bench", "echo", Message { text: String::new() }).await?;
    std::fs::write("idle", "")?;
    std::future::pending().await
}

async fn call(host: Host, id: String, start: Instant, end: Instant) -> Result<u32> {
    // 100 bytes as JSON.
    let message = Message { text: "x".repeat(89) };
    let (user, is_point) =
        (User::new("u1").claim("tenant", "red"), !host.status(&id).await?.extends.is_empty());
    let mut calls = 0;
    loop {
        let answer = if is_point {
            host.as_user(&user).run(&ECHO, message.clone()).await?
        } else {
            host.call_tool(&id, "echo", &message).await?.parse()?
        };
        if answer.as_ref() != Some(&message) {
            return Err("the answer is not the message".into());
        }
        let now = Instant::now();
        calls += u32::from(now >= start);
        if now >= end {
            return Ok(calls);
        }
    }
}
