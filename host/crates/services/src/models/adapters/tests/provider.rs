//! A provider on loopback that answers from a script, byte for byte.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
    sync::Notify,
};

use super::*;
use crate::models::adapters;

pub struct Provider {
    pub connection: Connection,
    pub log: Arc<Log>,
}

#[derive(Default)]
pub struct Log {
    /// The head and the body of each request.
    pub requests: Mutex<Vec<(String, Value)>>,
    pub asked: Notify,
    pub hung_up: Notify,
}

#[derive(Clone)]
pub struct Reply {
    head: String,
    body: Vec<u8>,
    chunk_bytes: usize,
    end: End,
}

#[derive(Clone, Copy)]
pub enum End {
    Properly,
    Abruptly,
    Never,
}

impl Provider {
    pub async fn start(adapter: &str, replies: Vec<Reply>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let connection = connection(adapter, &format!("http://{}/v1/", listener.local_addr().unwrap()));
        let provider = Self { connection, log: Arc::default() };
        let log = provider.log.clone();
        tokio::spawn(async move {
            for reply in replies {
                // The client may hang up first.
                let _ = serve(listener.accept().await.unwrap().0, reply, &log).await;
            }
        });
        provider
    }

    pub async fn ask(&self, request: &ModelRequest) -> Generation {
        self.attempt(request, attempt()).await
    }

    pub async fn attempt(&self, request: &ModelRequest, attempt: Attempt) -> Generation {
        assert_eq!(adapters::check(request), Ok(()));
        Adapters::new(vec![]).generate(&self.connection, request, attempt).await
    }

    pub async fn stream(&self, request: &ModelRequest) -> (Generation, Vec<Delta>) {
        stream(&Adapters::new(vec![]), &self.connection, request).await
    }

    pub fn head(&self) -> String {
        self.log.requests.lock().last().unwrap().0.clone()
    }

    pub fn body(&self) -> Value {
        self.log.requests.lock().last().unwrap().1.clone()
    }

    pub fn times_asked(&self) -> usize {
        self.log.requests.lock().len()
    }
}

impl Reply {
    pub fn new(status: u16, media_type: &str, body: impl Into<Vec<u8>>) -> Self {
        let head = format!("HTTP/1.1 {status} X\r\ncontent-type: {media_type}\r\n");
        Self { head, body: body.into(), chunk_bytes: usize::MAX, end: End::Properly }
    }

    pub fn json(status: u16, body: Value) -> Self {
        Self::new(status, "application/json", body.to_string())
    }

    pub fn events(events: &[Value]) -> Self {
        let event = |data: &Value| match data["type"].as_str() {
            Some(kind) => format!("event: {kind}\ndata: {data}\n\n"),
            None => format!("data: {data}\n\n"),
        };
        Self::new(200, "text/event-stream; charset=utf-8", events.iter().map(event).collect::<String>())
    }

    pub fn header(self, name: &str, value: &str) -> Self {
        Self { head: format!("{}{name}: {value}\r\n", self.head), ..self }
    }

    pub fn then(mut self, more: &str) -> Self {
        self.body.extend(more.bytes());
        self
    }

    pub fn in_chunks_of(self, chunk_bytes: usize) -> Self {
        Self { chunk_bytes, ..self }
    }

    pub fn ending(self, end: End) -> Self {
        Self { end, ..self }
    }
}

async fn serve(socket: TcpStream, reply: Reply, log: &Log) -> std::io::Result<()> {
    let mut socket = BufReader::new(socket);
    let mut head = String::new();
    while socket.read_line(&mut head).await? > 2 {}
    let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")).unwrap();
    let mut body = vec![0; length.parse().unwrap()];
    socket.read_exact(&mut body).await?;
    log.requests.lock().push((head, serde_json::from_slice(&body).unwrap()));
    log.asked.notify_one();

    let mut bytes =
        format!("{}connection: close\r\ntransfer-encoding: chunked\r\n\r\n", reply.head).into_bytes();
    for chunk in reply.body.chunks(reply.chunk_bytes) {
        bytes.extend([format!("{:x}\r\n", chunk.len()).as_bytes(), chunk, b"\r\n"].concat());
    }
    socket.write_all(&bytes).await?;
    match reply.end {
        End::Properly => socket.write_all(b"0\r\n\r\n").await?,
        End::Abruptly => {}
        End::Never => {
            let _ = socket.read_u8().await;
            log.hung_up.notify_one();
        }
    }
    Ok(())
}
