//! Charges a WebSocket's caller for its read buffer, which grows to the longest message and stays that large.

use std::{
    io,
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    task::{Context, Poll, ready},
};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::dispatch::{Charge, Resource};

/// The first step is free.
const STEP_BYTES: usize = 16 * 1024;

pub(super) struct Metered<S> {
    stream: S,
    /// The bytes that have been read, and are of no whole message yet. The reader of messages lowers it.
    unparsed: Arc<AtomicUsize>,
    allowed: usize,
    charge: Charge,
}

impl<S> Metered<S> {
    pub fn new(stream: S, unparsed: Arc<AtomicUsize>, charge: Charge) -> Self {
        Self { stream, unparsed, allowed: STEP_BYTES, charge }
    }

    pub fn unmetered(&mut self) -> &mut S {
        &mut self.stream
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for Metered<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if self.unparsed.load(Relaxed) >= self.allowed {
            self.charge.add(Resource::SocketBytes, STEP_BYTES).map_err(|_| io::ErrorKind::OutOfMemory)?;
            self.allowed += STEP_BYTES;
        }
        let before = buffer.filled().len();
        ready!(Pin::new(&mut self.stream).poll_read(context, buffer))?;
        self.unparsed.fetch_add(buffer.filled().len() - before, Relaxed);
        Poll::Ready(Ok(()))
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Metered<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
