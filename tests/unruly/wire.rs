//! JSON-RPC by hand, with a thread for each request.

use std::{
    collections::BTreeMap,
    env,
    io::{self, BufRead, BufReader, Write},
    os::unix::net::UnixStream,
    process,
    sync::{
        Mutex, MutexGuard, PoisonError,
        atomic::{AtomicU64, Ordering::Relaxed},
        mpsc,
    },
    thread,
};

use serde_json::{Value, json};

pub type Answer = Result<Value, Refusal>;

pub struct Refusal(pub Value);

impl Refusal {
    pub fn new(message: &str) -> Self {
        Self(json!({"code": -32000, "message": message}))
    }
}

impl From<io::Error> for Refusal {
    fn from(error: io::Error) -> Self {
        Self::new(&error.to_string())
    }
}

static SOCKET: Mutex<Option<UnixStream>> = Mutex::new(None);
static WAITING: Mutex<BTreeMap<u64, mpsc::Sender<Value>>> = Mutex::new(BTreeMap::new());
static NOTIFICATIONS: Mutex<Vec<Value>> = Mutex::new(Vec::new());

/// Returns when the host closes the socket. The fields of `hello` replace the right ones.
pub fn serve(hello: &Value, handle: fn(&str, &Value) -> Answer) -> io::Result<()> {
    let socket = UnixStream::connect(env::var_os("MOD_SOCKET").unwrap_or_default())?;
    *lock(&SOCKET) = Some(socket.try_clone()?);
    let mut params = json!({"protocol": 1, "token": env::var("MOD_TOKEN").unwrap_or_default()});
    hello.as_object().into_iter().flatten().for_each(|(name, value)| params[name] = value.clone());
    send(json!({"id": 0, "method": "hello", "params": params}));
    for line in BufReader::new(socket).lines().map_while(Result::ok) {
        let mut message: Value = serde_json::from_str(&line).unwrap_or_default();
        match (message["method"].is_null(), message["id"].as_u64()) {
            (true, id) => _ = id.and_then(|id| lock(&WAITING).remove(&id)).map(|waiter| waiter.send(message)),
            (false, None) => lock(&NOTIFICATIONS).push(message),
            (false, Some(id)) => drop(thread::spawn(move || {
                message["params"]["rpcId"] = id.into();
                if line.len() < 4096 {
                    message["params"]["line"] = line.into();
                }
                let method = message["method"].as_str().unwrap_or_default();
                send(match handle(method, &message["params"]) {
                    Ok(result) => json!({"id": id, "result": result}),
                    Err(Refusal(error)) => json!({"id": id, "error": error}),
                });
                if method == "deactivate" {
                    process::exit(0);
                }
            })),
        }
    }
    Ok(())
}

/// Calls the host, and returns its whole reply.
pub fn ask(method: &str, params: &Value) -> Value {
    static NEXT_ID: AtomicU64 = AtomicU64::new(1);

    let (id, (waiter, reply)) = (NEXT_ID.fetch_add(1, Relaxed), mpsc::channel());
    lock(&WAITING).insert(id, waiter);
    send(json!({"id": id, "method": method, "params": params}));
    reply.recv().unwrap_or_default()
}

pub fn notifications() -> Value {
    lock(&NOTIFICATIONS).clone().into()
}

pub fn send(mut message: Value) {
    message["jsonrpc"] = "2.0".into();
    send_bytes(format!("{message}\n").as_bytes());
}

pub fn send_bytes(bytes: &[u8]) {
    _ = lock(&SOCKET).as_mut().map(|socket| socket.write_all(bytes));
}

pub fn hang_up() {
    _ = lock(&SOCKET).as_ref().map(|socket| socket.shutdown(std::net::Shutdown::Both));
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
