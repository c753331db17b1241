//! A streamed body: the host asks the mod for each part once the client has taken the last.

use std::{sync::Arc, time::Duration};

use modhost_protocol::{
    contract::method,
    messages::{Chunk, ReadStream},
    peer::Peer,
};
use tokio::sync::mpsc;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::{gate::InstanceGate, mod_dispatcher::CallPermit, parts::Parts, request::Request};

/// A stream that a mod has begun. Until it has ended, dropping this tells the mod that nobody reads it.
pub(super) struct OpenStream {
    gate: Arc<InstanceGate>,
    id: Option<u64>,
    /// How long it may go on once its instance is being replaced.
    pub time_limit: Duration,
    _keeps_instance: TaskTrackerToken,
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
