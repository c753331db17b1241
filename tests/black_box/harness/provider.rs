//! A loopback stand-in for OpenAI's chat completions. The `models` service has the fixtures of all three dialects.

use std::{
    io::{self, BufRead, BufReader, Read, Write},
    net::{TcpListener, TcpStream},
    sync::{Arc, Mutex},
    thread,
};

use super::{Host, Value, json};

/// It answers `answer to: ` and the last message, for 10 tokens in and 5 out. It never answers `hang`, runs out of
/// tokens on `cut`, and refuses `deny` with the key in its message.
pub struct Provider {
    pub url: String,
    seen: Arc<Mutex<Seen>>,
}

#[derive(Default)]
struct Seen {
    requests: Vec<Value>,
    hang_ups: usize,
}

impl Provider {
    pub const KEY: &str = "sk-fixture-0123456789";

    pub fn start() -> Self {
        let (listener, seen) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::default());
        let provider =
            Self { url: format!("http://{}/v1", listener.local_addr().unwrap()), seen: Arc::clone(&seen) };
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let seen = Arc::clone(&seen);
                thread::spawn(move || answer(stream, &seen));
            }
        });
        provider
    }

    /// Their bodies, each with its `authorization` header added.
    pub fn requests(&self) -> Vec<Value> {
        self.seen.lock().unwrap().requests.clone()
    }

    pub fn hang_ups(&self) -> usize {
        self.seen.lock().unwrap().hang_ups
    }
}

impl Host {
    /// As `local`, with the model `m1`.
    pub fn connect_model(&self, provider: &Provider) {
        let arguments = [
            "models",
            "set",
            "local",
            "--adapter",
            "openai-chat",
            "--url",
            &provider.url,
            "--model",
            "m1",
            "--key",
        ];
        let done = self.cli_with_input(&arguments, format!("{}\r\n", Provider::KEY).as_bytes());
        assert_eq!(done.code, Some(0), "{done:?}");
    }
}

fn answer(mut stream: TcpStream, seen: &Mutex<Seen>) -> io::Result<()> {
    let mut reader = BufReader::new(stream.try_clone()?);
    let head: Vec<_> =
        reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let header = |name: &str| head.iter().find_map(|line| line.strip_prefix(name)).unwrap_or_default();
    let mut body = vec![0; header("content-length: ").parse().unwrap_or(0)];
    reader.read_exact(&mut body)?;
    let mut request: Value = serde_json::from_slice(&body)?;
    request["authorization"] = header("authorization: ").into();
    seen.lock().unwrap().requests.push(request.clone());

    let said =
        request["messages"].as_array().and_then(|all| all.last()?["content"].as_str()).unwrap_or_default();
    let end = if said == "cut" { "length" } else { "stop" };
    let usage = json!({"prompt_tokens": 10, "completion_tokens": 5});
    let (status, kind, body) = match said {
        "hang" => {
            _ = reader.read(&mut [0]);
            seen.lock().unwrap().hang_ups += 1;
            return Ok(());
        }
        "deny" => (
            401,
            "application/json",
            json!({"error": {"message": format!("Incorrect API key: {}", Provider::KEY)}}).to_string(),
        ),
        _ if request["stream"] == true => {
            let piece = |text: &str, end: Value| json!({"choices": [{"index": 0, "delta": {"content": text}, "finish_reason": end}]});
            let events = [
                piece("answer to: ", Value::Null),
                piece(said, end.into()),
                json!({"choices": [], "usage": usage}),
            ];
            (
                200,
                "text/event-stream",
                events.map(|event| format!("data: {event}\n\n")).concat() + "data: [DONE]\n\n",
            )
        }
        _ => {
            let message = json!({"role": "assistant", "content": format!("answer to: {said}")});
            (
                200,
                "application/json",
                json!({"choices": [{"index": 0, "message": message, "finish_reason": end}], "usage": usage})
                    .to_string(),
            )
        }
    };
    write!(
        stream,
        "HTTP/1.1 {status} \r\ncontent-type: {kind}\r\ncontent-length: {}\r\nconnection: close\r\n\r\n{body}",
        body.len()
    )
}
