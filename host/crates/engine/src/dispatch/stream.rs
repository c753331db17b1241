//! A streamed body: the host asks the mod for each part once the client has taken the last.

use std::{sync::Arc, time::Duration};

use modhost_protocol::{
    Body,
    contract::method,
    messages::{Chunk, ReadStream},
};
use tokio::{sync::mpsc, time::Instant};
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::{gate::InstanceGate, parts::Parts, permit::CallPermit, request::Request, upload::Offered};

/// How long a stream may keep an instance that has been replaced.
pub(super) const LONGEST_DRAIN: Duration = Duration::from_secs(3600);

/// A stream that a mod has begun. Until it has ended, dropping this tells the mod that nobody reads it.
pub(super) struct OpenStream {
    gate: Arc<InstanceGate>,
    id: Option<u64>,
    /// How long it may be silent once its instance is being replaced.
    time_limit: Duration,
    _keeps_instance: TaskTrackerToken,
    /// The mod may go on reading the request's body while it answers.
    _upload: Option<Offered>,
}

impl OpenStream {
    /// The caller must still hold its pass of the gate, so that a drain cannot miss the stream.
    pub fn new(gate: &Arc<InstanceGate>, id: u64, time_limit: Duration, _upload: Option<Offered>) -> Self {
        Self {
            gate: Arc::clone(gate),
            id: Some(id),
            time_limit,
            _keeps_instance: gate.streams.token(),
            _upload,
        }
    }

    /// A task of its own does the reading, so that a client that stalls cannot keep an instance from stopping.
    ///
    /// If its client `reconnects`, it ends as soon as its instance is replaced, so that it hears the next one.
    pub fn into_parts(
        mut self,
        first: Chunk,
        reconnects: bool,
        permit: CallPermit,
        request: Arc<Request>,
    ) -> Parts {
        let (sender, receiver) = mpsc::channel(1);
        tokio::spawn(async move {
            let gate = Arc::clone(&self.gate);
            let outcome = tokio::select! {
                biased;
                outcome = self.pump(first, &sender, &permit) => outcome,
                () = sender.closed() => Ok(false),
                () = after_retirement(&gate, if reconnects { Duration::ZERO } else { LONGEST_DRAIN }) => Ok(false),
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

    /// True if the stream came to its end.
    async fn pump(
        &self,
        mut chunk: Chunk,
        sender: &mpsc::Sender<Chunk>,
        permit: &CallPermit,
    ) -> Result<bool, String> {
        let next = ReadStream { id: self.id.unwrap_or_default() };
        let Ok(mut slot) = sender.reserve().await else { return Ok(false) };
        loop {
            let Chunk { done, body } = chunk;
            let bytes = permit.charge.for_answer(body.into_bytes()).map_err(|full| full.message)?;
            slot.send(Chunk { done, body: Body::Binary(bytes) });
            if done {
                return Ok(true);
            }
            let Ok(free) = sender.reserve().await else { return Ok(false) };
            slot = free;
            chunk = tokio::select! {
                biased;
                reply = self.gate.instance.peer.exchange(method::READ_STREAM, &next, None, None) => {
                    Chunk::of(reply.map_err(|why| why.to_string())?)?
                }
                () = after_retirement(&self.gate, self.time_limit) => return Ok(false),
            };
            self.gate.stall.answered(Instant::now());
            if let Some(folder) = &self.gate.kept_folder {
                Box::pin(folder.record_writes()).await.map_err(|why| why.message)?;
            }
        }
    }
}

impl Drop for OpenStream {
    fn drop(&mut self) {
        if let Some(id) = self.id {
            self.gate.instance.peer.cancel(id);
        }
    }
}

pub(super) async fn after_retirement(gate: &InstanceGate, wait: Duration) {
    gate.retired().await;
    tokio::time::sleep(wait).await;
}
