//! The loop that reads a connection's messages, with their attachments, and skips those that are too long.

use std::{future::poll_fn, io, sync::atomic::Ordering::Relaxed, task::Poll};

use bytes::Bytes;
use tokio::io::AsyncRead;

use super::{Closed, Handler, LineError, LineReader, Peer, frames::Envelope};

impl Peer {
    pub(super) async fn read(
        &self,
        reader: impl AsyncRead + Unpin,
        handler: &dyn Handler,
    ) -> io::Result<Closed> {
        let mut lines = LineReader::new(reader, self.0.inbound.limits.message_bytes);
        loop {
            let received = match lines.next().await {
                Ok(Some(line)) => self.read_rest(&mut lines, &line, handler).await?,
                Ok(None) => return Ok(Closed::Hangup),
                Err(LineError::Io(error)) => return Err(error),
                Err(LineError::TooLong(limit)) => self.skip_long_line(&mut lines, limit, handler).await?,
            };
            self.0.lines_received.fetch_add(1, Relaxed);
            if let Err(closed) = received {
                return Ok(closed);
            }
            // One read can hold thousands of lines; a flood must not keep other tasks waiting.
            tokio::task::coop::consume_budget().await;
            if self.0.outbox.has_batch() || self.0.may_have_woken_tasks.swap(false, Relaxed) {
                yield_once().await;
            }
        }
    }

    /// Acts on a line, once the bytes that are attached to it have come.
    async fn read_rest(
        &self,
        lines: &mut LineReader<impl AsyncRead + Unpin>,
        line: &Bytes,
        handler: &dyn Handler,
    ) -> io::Result<Result<(), Closed>> {
        let count = match self.receive(line, &mut |count| lines.buffered(line.len(), count), handler) {
            Ok(Some(count)) => count,
            received => return Ok(received.map(drop)),
        };
        Ok(match lines.attachment(line.len(), count).await {
            Ok(mut attached @ Some(_)) => self.receive(line, &mut |_| attached.take(), handler).map(drop),
            Ok(None) => Err(Closed::Hangup),
            Err(LineError::Io(error)) => return Err(error),
            Err(LineError::TooLong(limit)) => {
                lines.skip(count).await?;
                Envelope::parse(line)
                    .map_or(Err(Closed::TooLong(limit)), |envelope| self.refuse_long(&envelope, limit))
            }
        })
    }

    /// A message that is too long fails its own call, and leaves the connection to the others.
    async fn skip_long_line(
        &self,
        lines: &mut LineReader<impl AsyncRead + Unpin>,
        limit: usize,
        handler: &dyn Handler,
    ) -> io::Result<Result<(), Closed>> {
        let is_stray = !lines.starts_with_object();
        if is_stray && !handler.takes_stray_text(format!("a line of more than {limit} bytes").as_bytes()) {
            return Ok(Err(Closed::TooLong(limit)));
        }
        let Some(outline) = lines.skip_line().await? else { return Ok(Err(Closed::Hangup)) };
        let Ok(envelope) = Envelope::parse(&outline) else {
            return Ok(if is_stray || handler.takes_stray_text(&outline) {
                Ok(())
            } else {
                Err(Closed::TooLong(limit))
            });
        };
        let attached =
            envelope.attached.filter(|_| self.attaches()).and_then(|count| count.get().parse().ok());
        lines.skip(attached.unwrap_or(0)).await?;
        Ok(self.refuse_long(&envelope, limit))
    }
}

/// Lets the writer run, which shares the reader's task, and the tasks that are ready. Tokio's own `yield_now` would also
/// poll for I/O.
async fn yield_once() {
    let mut has_yielded = false;
    poll_fn(|context| {
        if std::mem::replace(&mut has_yielded, true) {
            return Poll::Ready(());
        }
        context.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}
