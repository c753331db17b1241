//! Streamed bodies. The host asks for each part, so a slow client slows the writer and nothing piles up.

mod events;

use std::{collections::HashMap, fmt, sync::Arc};

use bytes::{Bytes, BytesMut};
pub use events::{Event, EventWriter};
use futures_util::{FutureExt, future::BoxFuture};
use modhost_protocol::{
    contract::{code, fault},
    messages::{Chunk, ReadStream},
    peer::{Answer, Responder},
};
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use crate::{Call, Result, handler::without_panics, logging::CURRENT_CALL};

pub(crate) const PIECE_BYTES: usize = 32 * 1024;
/// How far a writer may run ahead of the host, and how much one answer gathers.
const PIECES_AHEAD: usize = 32;
const ANSWER_BYTES: usize = 256 * 1024;

/// Sends the parts of a body that [`Response::stream`](crate::Response::stream) began.
#[derive(Debug)]
pub struct Writer {
    pieces: mpsc::Sender<Piece>,
    client_left: CancellationToken,
}

#[derive(Debug)]
enum Piece {
    Bytes(Bytes),
    End(Result<()>),
}

impl Writer {
    /// Waits while the client is behind. It fails once the client has left.
    pub async fn send(&self, bytes: impl Into<Bytes>) -> Result<()> {
        let mut bytes = bytes.into();
        while !bytes.is_empty() {
            let piece = Piece::Bytes(bytes.split_to(bytes.len().min(PIECE_BYTES)));
            if self.client_left.is_cancelled() || self.pieces.send(piece).await.is_err() {
                return Err("the client has left".into());
            }
        }
        Ok(())
    }
}

pub(crate) struct Producer(Box<dyn FnOnce(Writer) -> BoxFuture<'static, Result<()>> + Send>);

impl Producer {
    pub fn new<F: Future<Output = Result<()>> + Send + 'static>(
        write: impl FnOnce(Writer) -> F + Send + 'static,
    ) -> Self {
        Self(Box::new(|writer| without_panics(async { write(writer).await }).boxed()))
    }
}

impl fmt::Debug for Producer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a stream")
    }
}

/// The open streams, by the JSON-RPC id of the call that began each.
#[derive(Clone, Default)]
pub(crate) struct Streams(Arc<Mutex<HashMap<u64, Arc<tokio::sync::Mutex<Reader>>>>>);

struct Reader {
    pieces: mpsc::Receiver<Piece>,
    /// The stream's end, if it was reached while gathering an answer.
    ending: Option<Result<()>>,
}

impl Streams {
    /// The future runs the producer, and ends when the stream has been read to its end or cancelled.
    pub fn open(&self, id: u64, Producer(write): Producer, call: Call) -> BoxFuture<'static, ()> {
        let (sender, pieces) = mpsc::channel(PIECES_AHEAD);
        self.0.lock().insert(id, Arc::new(Reader { pieces, ending: None }.into()));
        let streams = self.clone();
        async move {
            let writing = async {
                let writer = Writer { pieces: sender.clone(), client_left: call.cancellation().clone() };
                tokio::select! {
                    biased;
                    () = call.abandoned() => {}
                    outcome = CURRENT_CALL.scope(call.clone(), write(writer)) => {
                        _ = sender.send(Piece::End(outcome)).await;
                    }
                }
            };
            // Dropping the reader is what fails a `send` that waits for room.
            let closing = async {
                call.cancellation().run_until_cancelled(sender.closed()).await;
                streams.0.lock().remove(&id);
            };
            tokio::join!(writing, closing);
        }
        .boxed()
    }

    pub fn read(
        &self,
        ReadStream { id }: &ReadStream,
        attaches: bool,
        responder: Responder,
    ) -> BoxFuture<'static, Answer> {
        let Some(reader) = self.0.lock().get(id).cloned() else {
            return responder.refuse(fault(code::INVALID_PARAMS, "no such stream is open"));
        };
        let max_bytes = ANSWER_BYTES.min(responder.max_bytes() / 4);
        async move {
            let next = responder
                .cancelled()
                .run_until_cancelled(async { reader.lock().await.next(max_bytes).await })
                .await;
            match next.unwrap_or(Err("the read was cancelled".into())) {
                Ok((bytes, done)) => Chunk::answer(bytes, done, attaches, responder),
                Err(error) => responder.answer::<()>(Err(error.into_fault())),
            }
        }
        .boxed()
    }
}

impl Reader {
    /// Waits for one piece, and adds those that are ready behind it. Also returns whether they are the last.
    async fn next(&mut self, max_bytes: usize) -> Result<(Bytes, bool)> {
        let mut gathered = BytesMut::new();
        while self.ending.is_none()
            && gathered.len() < max_bytes
            && (gathered.is_empty() || !self.pieces.is_empty())
        {
            match self.pieces.recv().await {
                Some(Piece::Bytes(bytes)) => gathered.extend_from_slice(&bytes),
                Some(Piece::End(outcome)) => self.ending = Some(outcome),
                None => self.ending = Some(Err("the stream was abandoned".into())),
            }
        }
        // What was written before a failure is sent first.
        let ending = self.ending.take_if(|ending| ending.is_ok() || gathered.is_empty());
        if ending.is_some() {
            self.pieces.close();
        }
        Ok((gathered.freeze(), ending.transpose()?.is_some()))
    }
}
