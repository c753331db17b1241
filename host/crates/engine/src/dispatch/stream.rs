//! A streamed body: the host asks the mod for each part once the client has taken the last.

use std::{
    io,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::Bytes;
use futures_util::{Stream, StreamExt};
use modhost_protocol::{
    contract::method,
    messages::{Chunk, ReadStream},
    peer::Peer,
};
use tokio::sync::mpsc;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::{gate::InstanceGate, mod_dispatcher::CallPermit, request::Request};

/// A stream that a mod has begun. Until it has ended, dropping this tells the mod that nobody reads it.
pub(super) struct OpenStream {
    gate: Arc<InstanceGate>,
    id: Option<u64>,
    /// How long it may go on once its instance is being replaced.
    pub time_limit: Duration,
    _keeps_instance: TaskTrackerToken,
}

/// The parts of a body. A body that is cut short ends in an error, so that no client mistakes it for a complete one.
pub struct Parts {
    receiver: mpsc::Receiver<Chunk>,
    is_done: bool,
}

impl OpenStream {
    /// The caller must still hold its pass of the gate, so that a drain cannot miss the stream.
    pub fn new(gate: &Arc<InstanceGate>, id: u64, time_limit: Duration) -> Self {
        Self { gate: Arc::clone(gate), id: Some(id), time_limit, _keeps_instance: gate.streams.token() }
    }

    /// A task of its own does the reading, so that a client that stalls cannot keep an instance from stopping.
    pub fn into_parts(
        mut self,
        first: Chunk,
        is_events: bool,
        permit: CallPermit,
        request: Arc<Request>,
    ) -> Parts {
        let (sender, receiver) = mpsc::channel(1);
        tokio::spawn(async move {
            let gate = Arc::clone(&self.gate);
            let id = self.id.unwrap_or_default();
            let outcome = tokio::select! {
                biased;
                outcome = pump(&gate.instance.peer, id, first, &sender) => outcome,
                () = sender.closed() => Ok(false),
                () = gate.cuts_streams(is_events, self.time_limit) => Ok(false),
            };
            match outcome {
                Ok(is_done) => _ = self.id.take_if(|_| is_done),
                Err(why) => gate.instance.log.of_mod.note(
                    "error",
                    &format!("a streamed answer failed: {why}"),
                    Some(&request.id),
                ),
            }
            drop((self, permit));
        });
        Parts::new(receiver)
    }
}

impl Drop for OpenStream {
    fn drop(&mut self) {
        if let Some(id) = self.id {
            self.gate.instance.peer.cancel(id);
        }
    }
}

/// True if the stream came to its end.
async fn pump(peer: &Peer, id: u64, mut chunk: Chunk, sender: &mpsc::Sender<Chunk>) -> Result<bool, String> {
    loop {
        let is_done = chunk.done;
        if sender.send(chunk).await.is_err() || is_done {
            return Ok(is_done);
        }
        chunk = peer.ask(method::READ_STREAM, &ReadStream { id }).await.map_err(|why| why.to_string())?;
    }
}

impl Parts {
    pub(super) fn new(receiver: mpsc::Receiver<Chunk>) -> Self {
        Self { receiver, is_done: false }
    }

    /// Ends in an error once `cut` resolves.
    pub fn cut_when(
        self,
        cut: impl Future<Output = ()> + Send + 'static,
    ) -> impl Stream<Item = io::Result<Bytes>> + Send {
        futures_util::stream::unfold(Some((self, Box::pin(cut))), async |state| {
            let (mut parts, mut cut) = state?;
            tokio::select! {
                biased;
                () = &mut cut => Some((Err(io::ErrorKind::PermissionDenied.into()), None)),
                part = parts.next() => Some((part?, Some((parts, cut)))),
            }
        })
    }
}

impl Stream for Parts {
    type Item = io::Result<Bytes>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        if self.is_done {
            return Poll::Ready(None);
        }
        let chunk = ready!(self.receiver.poll_recv(context));
        self.is_done = chunk.as_ref().is_none_or(|chunk| chunk.done);
        Poll::Ready(Some(
            chunk.map(|chunk| chunk.body.into_bytes()).ok_or_else(|| io::ErrorKind::UnexpectedEof.into()),
        ))
    }
}
