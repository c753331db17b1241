//! The queue of outgoing lines, and the one writer that drains it.

use std::{
    io, mem,
    pin::pin,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::{
    io::{AsyncWrite, AsyncWriteExt},
    sync::Notify,
};

/// Past this many queued bytes, senders wait.
const ROOM_BYTES: usize = 1024 * 1024;
/// Lines that cannot wait for room may queue this much. Past it the other side has stopped reading.
const OVERFLOW_BYTES: usize = 16 * 1024 * 1024;
/// This many lines are written without waiting for more, so that the other side works on them meanwhile.
const BATCH_LINES: usize = 16;
/// Copying an attachment this long is quicker than a write of its own.
const COPIED_BYTES: usize = 16 * 1024;
const KEPT_CAPACITY: usize = 64 * 1024;

#[derive(Default)]
pub(super) struct Outbox {
    queue: Mutex<Queue>,
    has_batch: AtomicBool,
    filled: Notify,
    drained: Notify,
}

#[derive(Default)]
struct Queue {
    bytes: Vec<u8>,
    /// Long attachments, each with the offset in `bytes` at which it is written. They are never copied.
    attachments: Vec<(usize, Bytes)>,
    attached_bytes: usize,
    lines: usize,
    /// Bytes of `bytes` that did not wait for room.
    overflow: usize,
    /// Positions in the stream: the end of what was queued, and of what the socket took.
    queued: u64,
    written: u64,
    closed: bool,
}

impl Queue {
    fn has_room(&self) -> bool {
        self.bytes.len() + self.attached_bytes < ROOM_BYTES
    }
}

impl Outbox {
    /// Resolves once a line would be taken without growing the queue further, or never will be.
    pub async fn room(&self) {
        self.until(Queue::has_room).await;
    }

    /// Resolves once all that is queued now has been written, or never will be.
    pub async fn flushed(&self) {
        let end = self.queue.lock().queued;
        self.until(|queue| queue.written >= end).await;
    }

    /// Queues a line if there is room, and returns its end in the stream. A closed outbox discards it.
    pub fn offer(&self, line: &[u8], attached: Option<&Bytes>) -> Option<u64> {
        let mut queue = self.queue.lock();
        let end = (queue.closed || queue.has_room()).then(|| self.append(&mut queue, line))?;
        let Some(attached) = attached.filter(|_| !queue.closed) else { return Some(end) };
        if attached.len() <= COPIED_BYTES {
            queue.bytes.extend_from_slice(attached);
        } else {
            let place = queue.bytes.len();
            queue.attachments.push((place, attached.clone()));
            queue.attached_bytes += attached.len();
        }
        queue.queued += attached.len() as u64;
        Some(queue.queued)
    }

    pub async fn send(&self, line: &[u8], attached: Option<&Bytes>) {
        while self.offer(line, attached).is_none() {
            self.room().await;
        }
    }

    /// Queues a short line from a place that cannot wait. False if the other side has stopped reading.
    pub fn force(&self, line: &[u8]) -> bool {
        let mut queue = self.queue.lock();
        if queue.closed || queue.overflow > OVERFLOW_BYTES {
            return false;
        }
        queue.overflow += line.len();
        self.append(&mut queue, line);
        true
    }

    /// Whether enough is queued to be worth a write now.
    pub fn has_batch(&self) -> bool {
        self.has_batch.load(Relaxed)
    }

    /// Stops taking lines, and returns how much of the stream the socket took.
    pub fn close(&self) -> u64 {
        let mut queue = self.queue.lock();
        queue.closed = true;
        queue.bytes = Vec::new();
        queue.attachments = Vec::new();
        self.drained.notify_waiters();
        queue.written
    }

    /// Writes until the stream fails. Each write carries all that was queued meanwhile.
    pub async fn write_to(
        &self,
        mut stream: impl AsyncWrite + Unpin,
        is_busy: impl Fn() -> bool,
    ) -> io::Error {
        let mut batch = Vec::new();
        loop {
            self.filled.notified().await;
            // The tasks that are ready to run are about to queue more: one system call then serves them all.
            // A lone call would only pay for the wait.
            if is_busy() && !self.has_batch() {
                tokio::select! {
                    biased;
                    () = self.filled.notified() => {}
                    () = tokio::task::yield_now() => {}
                }
            } else {
                // Otherwise a thread that keeps queueing lines would starve the reader.
                tokio::task::coop::consume_budget().await;
            }
            let attachments = {
                let mut queue = self.queue.lock();
                mem::swap(&mut queue.bytes, &mut batch);
                queue.overflow = 0;
                queue.lines = 0;
                self.has_batch.store(false, Relaxed);
                queue.attached_bytes = 0;
                mem::take(&mut queue.attachments)
            };
            let mut start = 0;
            for (end, attached) in attachments.into_iter().chain([(batch.len(), Bytes::new())]) {
                for part in [&batch[mem::replace(&mut start, end)..end], &attached] {
                    if let Err(error) = self.write_part(&mut stream, part).await {
                        return error;
                    }
                }
            }
            self.drained.notify_waiters();
            batch.clear();
            batch.shrink_to(KEPT_CAPACITY);
        }
    }

    async fn write_part(&self, stream: &mut (impl AsyncWrite + Unpin), mut rest: &[u8]) -> io::Result<()> {
        while !rest.is_empty() {
            let count =
                Some(stream.write(rest).await?).filter(|count| *count > 0).ok_or(io::ErrorKind::WriteZero)?;
            self.queue.lock().written += count as u64;
            rest = &rest[count..];
        }
        Ok(())
    }

    fn append(&self, queue: &mut Queue, line: &[u8]) -> u64 {
        if queue.closed {
            return u64::MAX;
        }
        queue.lines += 1;
        if queue.lines == BATCH_LINES {
            self.has_batch.store(true, Relaxed);
        }
        if [1, BATCH_LINES].contains(&queue.lines) {
            self.filled.notify_one();
        }
        queue.bytes.reserve(line.len() + 1);
        let start = queue.bytes.len();
        queue.bytes.extend_from_slice(line);
        // A `RawValue` is written as it came. In valid JSON a raw line break can only be white space.
        memchr::memchr2_iter(b'\n', b'\r', line).for_each(|at| queue.bytes[start + at] = b' ');
        queue.bytes.push(b'\n');
        queue.queued += line.len() as u64 + 1;
        queue.queued
    }

    async fn until(&self, condition: impl Fn(&Queue) -> bool) {
        loop {
            let drained = pin!(self.drained.notified());
            {
                let queue = self.queue.lock();
                if queue.closed || condition(&queue) {
                    return;
                }
            }
            drained.await;
        }
    }
}
