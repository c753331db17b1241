//! The parts of a streamed answer, as its caller reads them.

use std::{
    io,
    pin::Pin,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use futures_util::{Stream, StreamExt};
use modhost_protocol::messages::Chunk;
use tokio::sync::mpsc;

use super::permit::CallPermit;

/// The parts of a body. A body that is cut short ends in an error, so that no client mistakes it for a complete one.
pub struct Parts {
    receiver: mpsc::Receiver<Chunk>,
    is_done: bool,
    _permit: Option<Box<CallPermit>>,
}

impl Parts {
    pub(super) fn new(receiver: mpsc::Receiver<Chunk>) -> Self {
        Self { receiver, is_done: false, _permit: None }
    }

    /// Keeps the call's place in the account for as long as it is read.
    pub(super) fn under(self, permit: CallPermit) -> Self {
        Self { _permit: Some(Box::new(permit)), ..self }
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
