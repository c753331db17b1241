//! Tracks whether a connection waits for the client or for the host, to tell a slow client from a long call.
//!
//! A request only raises counters. The listener's task reads them now and then, so no request sets a timer.

use std::{
    io,
    io::IoSlice,
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    task::{Context, Poll},
};

use axum::body::{Body, HttpBody};
use bytes::Bytes;
use hyper::body::{Frame, SizeHint};
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::TcpStream,
    sync::Notify,
};

#[derive(Default)]
pub(super) struct Pace {
    begun: AtomicU64,
    answered: AtomicU64,
    ended: AtomicU64,
    /// Whether anything was read since the last response ended.
    has_read: AtomicBool,
    is_blocked: AtomicBool,
    is_held: AtomicBool,
    is_upgraded: AtomicBool,
    closed: Notify,
}

/// Marks the response of a WebSocket or an event stream that the host holds. Those have a limit of their own.
#[derive(Clone)]
pub(super) struct Held;

/// The `requests` counts distinguish a phase from a later one of the same kind.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Phase {
    /// Waiting for the client's handshake, or for the head of a request.
    Head {
        requests: u64,
    },
    Answering,
    /// A response is on its way. The kernel ends a connection whose client takes none of it.
    Streaming,
    Idle {
        requests: u64,
    },
}

/// A socket that reports its reads and writes to a [`Pace`].
pub(super) struct Paced(pub TcpStream, pub Arc<Pace>);

/// A response's body, which ends its request when it is dropped.
pub(super) struct Outgoing(Body, Arc<Pace>);

impl Pace {
    pub fn begin(&self) {
        self.begun.fetch_add(1, Relaxed);
    }

    pub fn answer(self: &Arc<Self>, body: Body) -> Outgoing {
        self.answered.fetch_add(1, Relaxed);
        Outgoing(body, Arc::clone(self))
    }

    pub fn hold(&self, is_upgrade: bool) {
        self.is_held.store(true, Relaxed);
        self.is_upgraded.store(is_upgrade, Relaxed);
    }

    pub fn is_held(&self) -> bool {
        self.is_held.load(Relaxed) || self.is_upgraded.load(Relaxed)
    }

    /// Resolves once the socket has been dropped.
    pub async fn closed(&self) {
        self.closed.notified().await;
    }

    /// Whether a write waits for the client.
    pub fn is_blocked(&self) -> bool {
        self.is_blocked.load(Relaxed)
    }

    pub fn phase(&self) -> Phase {
        let requests = self.begun.load(Relaxed);
        if self.is_blocked() || self.is_held() {
            Phase::Streaming
        } else if self.answered.load(Relaxed) < requests {
            Phase::Answering
        } else if self.ended.load(Relaxed) < requests {
            Phase::Streaming
        } else if requests == 0 || self.has_read.load(Relaxed) {
            Phase::Head { requests }
        } else {
            Phase::Idle { requests }
        }
    }

    fn wrote<T>(&self, outcome: Poll<T>) -> Poll<T> {
        self.is_blocked.store(outcome.is_pending(), Relaxed);
        outcome
    }
}

impl Drop for Paced {
    fn drop(&mut self) {
        self.1.closed.notify_one();
    }
}

impl AsyncRead for Paced {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let outcome = Pin::new(&mut self.0).poll_read(context, buffer);
        if outcome.is_ready() {
            self.1.has_read.store(true, Relaxed);
        }
        outcome
    }
}

impl AsyncWrite for Paced {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let outcome = Pin::new(&mut self.0).poll_write(context, bytes);
        self.1.wrote(outcome)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let outcome = Pin::new(&mut self.0).poll_write_vectored(context, parts);
        self.1.wrote(outcome)
    }

    fn is_write_vectored(&self) -> bool {
        self.0.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(context)
    }
}

impl HttpBody for Outgoing {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        Pin::new(&mut self.0).poll_frame(context)
    }

    fn is_end_stream(&self) -> bool {
        self.0.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.0.size_hint()
    }
}

impl Drop for Outgoing {
    fn drop(&mut self) {
        self.1.has_read.store(false, Relaxed);
        self.1.is_held.store(false, Relaxed);
        self.1.ended.fetch_add(1, Relaxed);
    }
}
