//! Peers on real socket pairs, and a bare socket to play the other side by hand.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::{FutureExt, future::BoxFuture};
use modhost_protocol::{
    RawJson,
    contract::{code, fault, method_not_found},
    peer::{Answer, CallError, Closed, Fault, Handler, Limits, Peer, Responder},
};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::UnixStream,
    sync::{Semaphore, mpsc},
    task::JoinHandle,
};

/// A running peer whose handler is a [`Script`].
pub struct End {
    pub peer: Peer,
    pub running: JoinHandle<Closed>,
    /// Each permit lets one `hold` request answer.
    pub gate: Arc<Semaphore>,
    pub events: mpsc::UnboundedReceiver<String>,
}

impl End {
    pub fn start(socket: UnixStream, limits: Limits) -> Self {
        let (script, events) = Script::new(limits);
        let (peer, gate) = (script.peer.clone(), Arc::clone(&script.gate));
        let (reader, writer) =
            modhost_protocol::peer::split_socket(socket.into_std().unwrap().into()).unwrap();
        let running = tokio::spawn(async move { script.peer.run(reader, writer, &script).await });
        Self { peer, running, gate, events }
    }

    /// Makes a call that goes on while the test plays the other side.
    pub fn call(&self, method: &'static str, params: Value) -> JoinHandle<Result<Bytes, CallError>> {
        let peer = self.peer.clone();
        tokio::spawn(async move { peer.call(method, &params, None).await })
    }

    pub async fn event(&mut self) -> String {
        self.events.recv().await.unwrap()
    }
}

pub fn two_peers(limits: Limits) -> (End, End) {
    let (left, right) = UnixStream::pair().unwrap();
    (End::start(left, limits), End::start(right, limits))
}

pub fn peer_and_socket(limits: Limits) -> (End, Bare) {
    let (left, right) = UnixStream::pair().unwrap();
    (End::start(left, limits), Bare(BufReader::new(right)))
}

pub struct Bare(pub BufReader<UnixStream>);

impl Bare {
    pub async fn write(&mut self, bytes: impl AsRef<[u8]>) {
        self.0.write_all(bytes.as_ref()).await.unwrap();
    }

    pub async fn send(&mut self, mut message: Value) {
        message["jsonrpc"] = json!("2.0");
        self.write(format!("{message}\n")).await;
    }

    pub async fn receive(&mut self) -> Value {
        let mut line = String::new();
        self.0.read_line(&mut line).await.unwrap();
        serde_json::from_str(&line).unwrap()
    }

    /// Proves that the peer still serves, has read all that came before, and has sent nothing else.
    pub async fn assert_served(&mut self) {
        self.send(json!({"id": "probe", "method": "echo", "params": {"n": 1}})).await;
        assert_eq!(self.receive().await, json!({"jsonrpc": "2.0", "id": "probe", "result": {"n": 1}}));
    }
}

pub fn remote_code(outcome: Result<Bytes, CallError>) -> i32 {
    match outcome {
        Err(CallError::Remote(fault)) => fault.code(),
        other => panic!("expected an error from the other side, got {other:?}"),
    }
}

pub struct Script {
    pub peer: Peer,
    gate: Arc<Semaphore>,
    events: mpsc::UnboundedSender<String>,
}

impl Script {
    pub fn new(limits: Limits) -> (Self, mpsc::UnboundedReceiver<String>) {
        let (events, seen) = mpsc::unbounded_channel();
        (Self { peer: Peer::new(limits), gate: Arc::new(Semaphore::new(0)), events }, seen)
    }
}

impl Handler for Script {
    fn request(&self, method: &str, params: &str, mut responder: Responder) -> BoxFuture<'static, Answer> {
        let (peer, gate, events) = (self.peer.clone(), Arc::clone(&self.gate), self.events.clone());
        let json = RawJson::from_slice(params.as_bytes()).unwrap();
        match method {
            "echo" => async move { responder.answer(Ok(json)) }.boxed(),
            "reverse" => {
                let reversed = responder.take_attached().map(|bytes| bytes.iter().rev().copied().collect());
                async move { responder.answer_attaching(Ok(json), reversed) }.boxed()
            }
            "call_back" => async move {
                let echoed = peer.ask::<RawJson>("echo", &json).await;
                responder.answer(echoed.map_err(|why| fault(code::FAILED, why.to_string())))
            }
            .boxed(),
            "hold" => async move {
                _ = events.send("held".into());
                tokio::select! {
                    permit = gate.acquire() => permit.unwrap().forget(),
                    () = responder.cancelled().cancelled() => drop(events.send("cancelled".into())),
                }
                responder.answer(Ok("released"))
            }
            .boxed(),
            "inflate" => {
                let bytes = json.parse::<Value>().unwrap()["bytes"].as_u64().unwrap();
                async move { responder.answer(Ok("x".repeat(bytes as usize))) }.boxed()
            }
            "last_words" => async move {
                responder.answer(Ok(json)).once_written(move || _ = events.send("written".into()))
            }
            .boxed(),
            "fail" => responder.refuse(Fault::owned(7, "no such note", Some(json))),
            "panic" => async move { panic!("a bug in a handler") }.boxed(),
            _ => responder.refuse(method_not_found(method)),
        }
    }

    fn notification(&self, method: &str, params: &str) {
        _ = self.events.send(format!("{method} {params}"));
    }
}
