//! The least that a restart can cost: spawns a mod, unconfined, and shakes hands. Prints the median in milliseconds.

use std::{
    env,
    error::Error,
    fs,
    io::{BufRead, BufReader, Write},
    os::unix::net::UnixListener,
    process::Command,
    thread,
    time::{Duration, Instant},
};

use serde_json::{Value, json};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// As between the kills that this is compared with.
const PAUSE: Duration = Duration::from_millis(20);

fn main() -> Result<()> {
    let arguments: Vec<_> = env::args().skip(1).collect();
    let [program, folder, times] = &arguments[..] else {
        return Err("usage: bench-spawn MOD FOLDER TIMES".into());
    };
    let socket = format!("{folder}/spawn.sock");
    let listener = UnixListener::bind(&socket)?;
    let mut samples = Vec::new();
    for _ in 0..times.parse::<usize>()? {
        thread::sleep(PAUSE);
        let start = Instant::now();
        let mut child =
            Command::new(program).env_clear().env("MOD_SOCKET", &socket).env("MOD_TOKEN", "t").spawn()?;
        let activated = shake_hands(&listener, folder);
        child.kill()?;
        child.wait()?;
        samples.push(activated? - start);
    }
    fs::remove_file(socket)?;
    samples.sort_unstable();
    println!("{}", samples.get(samples.len() / 2).ok_or("TIMES is 0")?.as_secs_f64() * 1e3);
    Ok(())
}

fn shake_hands(listener: &UnixListener, folder: &str) -> Result<Instant> {
    let (stream, _) = listener.accept()?;
    let mut lines = BufReader::new(&stream).lines();
    let mut receive =
        || -> Result<Value> { Ok(serde_json::from_str(&lines.next().ok_or("the mod hung up")??)?) };
    let welcome = json!({"jsonrpc": "2.0", "id": receive()?["id"], "result": {
        "protocol": 1, "id": "bench", "version": "1.0.0", "dataDir": folder, "baseUrl": "", "features": [],
        "maxMessageBytes": 1 << 20,
    }});
    let activate = json!({"jsonrpc": "2.0", "id": 1, "method": "activate", "params": {}});
    (&stream).write_all(format!("{welcome}\n{activate}\n").as_bytes())?;
    let answer = receive()?;
    if !answer["result"]["routes"].is_array() {
        return Err(format!("the mod did not activate: {answer}").into());
    }
    Ok(Instant::now())
}
