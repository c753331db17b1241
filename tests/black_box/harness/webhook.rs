//! A receiver for the host's `webhook_url`.

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::TcpListener,
};

use super::{Value, until_some};

pub struct Webhook(TcpListener);

impl Webhook {
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        Self(listener)
    }

    /// The line for `modhost.toml`.
    pub fn setting(&self) -> String {
        format!("webhook_url = \"http://{}/hook\"\n", self.0.local_addr().unwrap())
    }

    #[track_caller]
    pub fn next(&self) -> Value {
        self.answer_next("204 Heard")
    }

    #[track_caller]
    pub fn answer_next(&self, status: &str) -> Value {
        let (stream, _) = until_some("the webhook is called", || self.0.accept().ok());
        let mut reader = BufReader::new(&stream);
        let head: Vec<_> =
            reader.by_ref().lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
        assert_eq!(head[0], "POST /hook HTTP/1.1");
        let body = serde_json::Deserializer::from_reader(reader).into_iter().next().unwrap().unwrap();
        write!(&stream, "HTTP/1.1 {status}\r\nContent-Length: 0\r\nConnection: close\r\n\r\n").unwrap();
        body
    }
}
