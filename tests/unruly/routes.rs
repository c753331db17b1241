//! Its routes. Their input is the JSON body, or for a `GET` the query.

use std::{
    collections::BTreeMap,
    env,
    io::{self, BufRead, BufReader, Write},
    process::{self, Command, Stdio},
    sync::RwLock,
    thread::sleep,
    time::Duration,
};

use serde_json::{Value, json};

use crate::{
    LIFETIME, attempts, journal, option, transactions, wait_for_file,
    wire::{self, Answer, Refusal},
};

const ROUTES: &str = "GET /, GET /whoami, POST /echo, GET /items/{id}, GET /files/{*rest}, GET /work, POST /work, \
    GET /crash, POST /crash, POST /reply, POST /refuse, POST /send, POST /hang-up, POST /host, GET /notifications, \
    GET /env, POST /print, POST /log, POST /spawn, POST /try, POST /deadlock, GET /large";

/// Every call takes it for a moment, and `/deadlock` keeps it.
static LOCK: RwLock<()> = RwLock::new(());

pub fn all(has_public: bool) -> Vec<Value> {
    let plain = ROUTES.split(", ").filter_map(|route| route.split_once(' '));
    let mut routes: Vec<_> = plain.map(|(method, path)| json!({"method": method, "path": path})).collect();
    routes.push(json!({"method": "POST", "path": "/raw", "rawBody": true}));
    routes.push(json!({"method": "PUT", "path": "/crash", "idempotent": true}));
    routes.push(json!({"method": "GET", "path": "/hasty", "timeoutMs": 100}));
    routes.extend(has_public.then(|| json!({"method": "POST", "path": "/public", "access": "public"})));
    routes.extend(if crate::OPTIONS["transacts"] == true { transactions::routes() } else { Vec::new() });
    let opened = crate::OPTIONS["opens"].as_array().into_iter().flatten();
    for path in opened {
        routes
            .iter_mut()
            .filter(|route| route["path"] == *path)
            .for_each(|route| route["access"] = "public".into());
    }
    routes
}

pub fn call(call: &Value) -> Answer {
    let query: BTreeMap<_, _> =
        text(&call["query"]).split('&').filter_map(|pair| pair.split_once('=')).collect();
    let input = &call["json"];
    if let Some(file) = crate::OPTIONS["noteCallsIn"].as_str() {
        std::fs::write(file, text(&call["route"]))?;
    }
    drop(LOCK.read());
    match option("calls") {
        "crash" => process::exit(4),
        "fail" => return Ok(json!({"status": 500})),
        _ => {}
    }
    let value = match text(&call["route"]) {
        route if route.starts_with("/tx/") => return transactions::call(call),
        "/deadlock" => {
            std::mem::forget(LOCK.write());
            Value::Null
        }
        "/large" => {
            let text = "x".repeat(query.get("bytes").and_then(|bytes| bytes.parse().ok()).unwrap_or(0));
            // Serialising it would take long in a debug build.
            wire::send_bytes(
                format!(
                    "{{\"result\":{{\"text\":\"{text}\"}},\"jsonrpc\":\"2.0\",\"id\":{}}}\n",
                    call["rpcId"]
                )
                .as_bytes(),
            );
            Value::Null
        }
        "/whoami" | "/work" | "/hasty" => {
            query.get("tag").into_iter().for_each(|tag| journal(tag));
            query.get("until").into_iter().for_each(|file| wait_for_file(file));
            sleep(Duration::from_millis(query.get("ms").and_then(|ms| ms.parse().ok()).unwrap_or(0)));
            json!({"label": option("label"), "pid": process::id(), "caller": call["caller"]})
        }
        "/crash" => {
            journal(&format!("crash {}", text(&call["method"])));
            eprintln!("about to crash");
            process::exit(query.get("code").and_then(|code| code.parse().ok()).unwrap_or(3))
        }
        "/raw" => return Ok(json!({"status": 201, "base64": call["base64"]})),
        "/reply" => return Ok(input.clone()),
        "/refuse" => return Err(Refusal(input.clone())),
        "/send" => {
            wire::send_bytes(repeated(input).as_bytes());
            query.get("until").into_iter().for_each(|file| wait_for_file(file));
            Value::Null
        }
        "/hang-up" => {
            wire::hang_up();
            sleep(LIFETIME);
            Value::Null
        }
        "/host" if input["isChild"] == true => {
            let mut params = input["params"].clone();
            params["parent"] = call["requestId"].clone();
            let reply = wire::ask(text(&input["method"]), &params);
            journal(&format!("child {}", text(&reply["result"]["error"]["code"])));
            reply
        }
        "/host" => wire::ask(text(&input["method"]), &input["params"]),
        "/notifications" => wire::notifications(),
        "/env" => json!(env::vars().collect::<BTreeMap<_, _>>()),
        "/print" => print(input).map(|()| Value::Null)?,
        "/log" => {
            let mut log = input.clone();
            log["parent"] = call["rpcId"].clone();
            wire::send(json!({"method": "log", "params": log}));
            Value::Null
        }
        "/spawn" => spawn(input["mib"].as_u64().unwrap_or(0))?.into(),
        "/try" => attempts::attempt(text(&input["act"]), &input["on"]).is_ok().into(),
        _ => call.clone(),
    };
    Ok(json!({ "json": value }))
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn repeated(input: &Value) -> String {
    text(&input["text"]).repeat(input["times"].as_u64().unwrap_or(1) as usize)
}

fn print(input: &Value) -> io::Result<()> {
    let mut bytes = repeated(input).into_bytes();
    bytes.extend(
        input["bytes"].as_array().into_iter().flatten().filter_map(Value::as_u64).map(|byte| byte as u8),
    );
    let mut stream: Box<dyn Write> =
        if input["to"] == "stderr" { Box::new(io::stderr()) } else { Box::new(io::stdout()) };
    stream.write_all(&bytes).and_then(|()| stream.flush())
}

/// Returns the pid of a descendant that will not go by itself.
pub fn spawn(mib: u64) -> io::Result<u64> {
    let mut child = Command::new(env::current_exe()?)
        .args(["linger", &mib.to_string()])
        .stdout(Stdio::piped())
        .spawn()?;
    let line = child.stdout.take().and_then(|output| BufReader::new(output).lines().next());
    std::thread::spawn(move || child.wait());
    line.transpose()?.and_then(|pid| pid.parse().ok()).ok_or_else(|| io::Error::other("it printed no pid"))
}
