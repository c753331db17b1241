//! A mod that misbehaves to order. It speaks the wire protocol itself, so that it can break it.
//!
//! `unruly.json`, in its package, chooses how it starts and stops; its routes do the rest.

mod attempts;
mod listeners;
mod routes;
mod transactions;
mod wire;

use std::{
    env, fs,
    io::Write,
    path::PathBuf,
    process,
    sync::LazyLock,
    thread::{self, sleep},
    time::Duration,
};

use nix::sys::signal::{SigSet, Signal};
use serde_json::{Value, json};

use crate::wire::{Answer, Refusal};

/// Nothing that it starts outlives a failed test by more than this.
const LIFETIME: Duration = Duration::from_secs(120);

static OPTIONS: LazyLock<Value> = LazyLock::new(|| {
    fs::read("unruly.json").ok().and_then(|bytes| serde_json::from_slice(&bytes).ok()).unwrap_or_default()
});

fn main() -> std::io::Result<()> {
    if env::args().nth(1).as_deref() == Some("linger") {
        return linger();
    }
    if option("stop") == "deaf" {
        SigSet::from(Signal::SIGTERM).thread_block()?;
    }
    match option("start") {
        "exit" => {
            eprintln!("last words before exit");
            process::exit(7);
        }
        "silent" => sleep(LIFETIME),
        _ if data_file("broken").exists() => process::exit(8),
        _ => {}
    }
    wire::serve(&OPTIONS["hello"], handle)?;
    if option("stop") == "deaf" {
        sleep(LIFETIME);
    }
    Ok(())
}

fn handle(method: &str, params: &Value) -> Answer {
    match method {
        "activate" => activate(params),
        "route.call" => routes::call(params),
        "tool.call" => call_tool(params),
        "job.run" => listeners::deliver("job", params),
        "event.deliver" => listeners::deliver("event", params),
        "hook.before" => listeners::hook("before", params),
        "hook.after" => listeners::hook("after", params),
        "ping" if option("fault") != "no-ping" => Ok(Value::Null),
        "stream.read" => Ok(OPTIONS["part"].clone()),
        "deactivate" => deactivate(),
        _ if option("fault") == "dies-of-novelty" => process::exit(9),
        _ => Err(Refusal(json!({"code": -32601, "message": "no such method"}))),
    }
}

fn activate(params: &Value) -> Answer {
    journal(&format!("activating {}", option("label")));
    match option("fault") {
        "starts-once" => drop(fs::File::create_new(data_file("lock"))?),
        "fills-disk" => {
            let mut filler = fs::File::options().create(true).append(true).open(data_file("filler"))?;
            thread::spawn(move || {
                loop {
                    // It is bounded, in case a test gives it a disk that is not small.
                    if filler.metadata().is_ok_and(|found| found.len() > 64 << 20)
                        || filler.write_all(&[1; 4096]).is_err()
                    {
                        sleep(Duration::from_micros(100));
                    }
                }
            });
        }
        "leaks" => drop(routes::spawn(0)?),
        _ => {}
    }
    if let Some(folder) = OPTIONS["locks"].as_str().map(PathBuf::from) {
        let lock = fs::File::create(folder.join("lock"))?;
        if lock.try_lock().is_err() {
            fs::write(folder.join("overlap"), "")?;
        }
        // It is held until the process ends.
        std::mem::forget(lock);
    }
    if let Some(from) = params["previousDataVersion"].as_u64() {
        fs::write(data_file("format"), format!("{} from {from}", option("label")))?;
        wire::ask("settings.set", &json!({"key": "format", "value": option("label")}));
    }
    if !OPTIONS["askWhileActivating"].is_null() {
        wire::ask(
            OPTIONS["askWhileActivating"]["method"].as_str().unwrap_or_default(),
            &OPTIONS["askWhileActivating"]["params"],
        );
    }
    wait_for_file(option("activateOn"));
    match option("start") {
        "refuse" => return Err(Refusal::new("activation refused on purpose")),
        "crash-after" => drop(thread::spawn(|| {
            sleep(Duration::from_millis(20));
            process::exit(5);
        })),
        _ => {}
    }
    journal(&format!("activate {}", option("label")));
    let number = json!({"type": "number"});
    let sum = json!({"type": "object", "properties": {"a": number, "b": number}, "required": ["a", "b"]});
    let tools = json!([{"name": "add", "description": "Adds two numbers.", "inputSchema": sum},
                       {"name": "reply", "inputSchema": {"type": "object"}},
                       {"name": "crash", "inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": true}}]);
    let mut usual = json!({"routes": routes::all(OPTIONS["public"] == true), "tools": tools});
    OPTIONS["listens"]
        .as_object()
        .into_iter()
        .flatten()
        .for_each(|(name, value)| usual[name] = value.clone());
    Ok(OPTIONS.get("registrations").cloned().unwrap_or(usual))
}

fn call_tool(call: &Value) -> Answer {
    let arguments = &call["arguments"];
    if let Some(file) = OPTIONS["noteCallsIn"].as_str() {
        fs::write(file, call["name"].to_string())?;
    }
    if let Some(tag) = arguments["tag"].as_str() {
        journal(tag);
        wait_for_file(routes::text(&arguments["until"]));
    }
    if !arguments["progress"].is_null() {
        wire::send(
            json!({"method": "$/progress", "params": {"id": call["rpcId"], "progress": arguments["progress"]}}),
        );
    }
    match call["name"].as_str() {
        _ if arguments["describesCall"] == true => Ok(json!({"json": call})),
        Some("add") => Ok(
            json!({"json": {"sum": arguments["a"].as_i64().zip(arguments["b"].as_i64()).map(|(a, b)| a + b)}}),
        ),
        Some("crash") => {
            journal("crash tool");
            process::exit(3)
        }
        _ => Ok(arguments["result"].clone()),
    }
}

fn deactivate() -> Answer {
    journal(&format!("deactivate {}", option("label")));
    match option("stop") {
        "hang" | "deaf" => sleep(LIFETIME),
        "fail" => return Err(Refusal::new("the cleanup failed on purpose")),
        _ => {}
    }
    Ok(Value::Null)
}

/// A descendant that ignores `SIGTERM`, leaves its session, and holds as many MiB as its argument says.
fn linger() -> std::io::Result<()> {
    SigSet::from(Signal::SIGTERM).thread_block()?;
    nix::unistd::setsid()?;
    let ballast =
        vec![1_u8; env::args().nth(2).and_then(|text| text.parse::<usize>().ok()).unwrap_or(0) << 20];
    println!("{}", process::id());
    sleep(LIFETIME);
    std::hint::black_box(ballast);
    Ok(())
}

fn option(name: &str) -> &'static str {
    OPTIONS[name].as_str().unwrap_or_default()
}

fn data_file(name: &str) -> PathBuf {
    env::home_dir().unwrap_or_default().join(name)
}

/// A test releases it by making this file in its data folder.
fn wait_for_file(name: &str) {
    while !data_file(name).exists() {
        sleep(Duration::from_millis(2));
    }
}

fn journal(line: &str) {
    let file = fs::File::options().create(true).append(true).open(data_file("journal"));
    _ = file.and_then(|mut file| file.write_all(format!("{}\n", line.trim_end()).as_bytes()));
}
