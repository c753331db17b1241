//! A closed-loop HTTP load on one thread, to loopback only. It checks every answer, and the first wrong one ends it.
//!
//! Its argument is a [`Plan`] as JSON. It prints `{calls, rate, p50, p99, longest}`, in calls a second and microseconds.
//! Only `calls` includes the warm-up.

mod http;
mod mcp;

use std::{
    env,
    time::{Duration, Instant},
};

use http::Connection;
use serde::Deserialize;
use serde_json::json;
use tokio::{task::JoinSet, time::timeout};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// How long connecting, or the last answers, may take.
const PATIENCE: Duration = Duration::from_secs(60);
const IS_JSON: &str = "Content-Type: application/json\r\n";
const PAGE: usize = 100;

#[derive(Deserialize)]
struct Plan {
    port: u16,
    path: String,
    token: String,
    work: Work,
    connections: usize,
    warm_up: f64,
    seconds: f64,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Work {
    /// Echo this many bytes of JSON.
    Json(usize),
    /// Echo this many bytes that are not text.
    Raw(usize),
    /// Call the tool with this name.
    Mcp(String),
    /// Add one to a counter, of which there are this many.
    Count(usize),
    /// List 100 items from anywhere among this many.
    List(usize),
}

enum Caller {
    Echo { connection: Connection, request: Vec<u8>, body: Vec<u8> },
    Mcp(mcp::Session),
    Count { connection: Connection, request: Vec<u8>, last: u64 },
    List { connection: Connection, items: usize, first: usize },
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let plan: Plan = serde_json::from_str(&env::args().nth(1).ok_or("usage: bench-load PLAN")?)?;
    let mut callers = Vec::new();
    for number in 0..plan.connections {
        callers.push(timeout(PATIENCE, Caller::open(&plan, number)).await??);
    }
    let start = Instant::now() + Duration::try_from_secs_f64(plan.warm_up)?;
    let end = start + Duration::try_from_secs_f64(plan.seconds)?;
    let mut running: JoinSet<_> = callers.into_iter().map(|caller| caller.run(start, end)).collect();
    let (mut latencies, mut finished) = (Vec::new(), Vec::new());
    while let Some(outcome) = tokio::time::timeout_at((end + PATIENCE).into(), running.join_next()).await? {
        finished.push(outcome??);
    }
    let elapsed = start.elapsed();
    let mut calls = 0;
    for (caller, own, warming) in finished {
        calls += own.len() + warming;
        latencies.extend(own);
        if let Caller::Mcp(session) = caller {
            timeout(PATIENCE, session.close()).await??;
        }
    }
    latencies.sort_unstable_by(f32::total_cmp);
    let percentile = |nth: usize| latencies.get(latencies.len() * nth / 100).ok_or("no call was made");
    let rate = latencies.len() as f64 / elapsed.as_secs_f64();
    println!(
        "{}",
        json!({"calls": calls, "rate": rate, "p50": percentile(50)?, "p99": percentile(99)?, "longest": latencies.last()})
    );
    Ok(())
}

impl Caller {
    async fn open(plan: &Plan, number: usize) -> Result<Self> {
        let connection = Connection::open(plan.port, &plan.path, &plan.token).await?;
        let (content_type, body) = match &plan.work {
            Work::Mcp(tool) => return Ok(Self::Mcp(mcp::Session::open(connection, tool).await?)),
            Work::Count(keys) => {
                let request =
                    connection.request("POST", IS_JSON, format!(r#""key {}""#, number % keys).as_bytes());
                return Ok(Self::Count { connection, request, last: 0 });
            }
            Work::List(items) => return Ok(Self::List { connection, items: *items, first: number }),
            Work::Json(size) => ("application/json", json_of(*size)),
            Work::Raw(size) => ("application/octet-stream", (0..*size).map(|at| (at % 251) as u8).collect()),
        };
        let request = connection.request("POST", &format!("Content-Type: {content_type}\r\n"), &body);
        Ok(Self::Echo { connection, request, body })
    }

    /// Returns the microseconds of each call that ended after `start`, and how many ended before.
    async fn run(mut self, start: Instant, end: Instant) -> Result<(Self, Vec<f32>, usize)> {
        let (mut latencies, mut warming) = (Vec::new(), 0);
        let mut sent = Instant::now();
        while sent < end || latencies.is_empty() {
            self.call().await?;
            let now = Instant::now();
            if now >= start {
                latencies.push((now - sent).as_secs_f32() * 1e6);
            } else {
                warming += 1;
            }
            sent = now;
        }
        Ok((self, latencies, warming))
    }

    async fn call(&mut self) -> Result<()> {
        match self {
            Self::Mcp(session) => session.call().await,
            Self::Count { connection, request, last } => {
                let answer = connection.exchange(request).await?;
                *last = serde_json::from_slice(answer.body)
                    .ok()
                    .filter(|count| *count > *last)
                    .ok_or_else(|| answer.unexpected())?;
                Ok(())
            }
            Self::List { connection, items, first } => {
                // A large prime, so that one page is far from the last.
                *first = (*first + 104_729) % (*items - PAGE);
                let request = connection.request(
                    "POST",
                    IS_JSON,
                    json!({"first": first, "count": PAGE}).to_string().as_bytes(),
                );
                let answer = connection.exchange(&request).await?;
                if answer.body == PAGE.to_string().as_bytes() { Ok(()) } else { Err(answer.unexpected()) }
            }
            Self::Echo { connection, request, body } => {
                let answer = connection.exchange(request).await?;
                if answer.status == 200 && answer.body == body { Ok(()) } else { Err(answer.unexpected()) }
            }
        }
    }
}

/// One record of 100 bytes, or a list of them: one long string would flatter a parser.
fn json_of(size: usize) -> Vec<u8> {
    let record = json!({"text": text()}).to_string();
    match size / record.len() {
        0 | 1 => record.into(),
        _ => format!("[{}]", vec![record.as_str(); size / (record.len() + 1)].join(",")).into(),
    }
}

/// With its key, 100 bytes of JSON.
fn text() -> String {
    "x".repeat(89)
}
