//! A Unix socket that wakes its task only when there is something to do.
//!
//! Tokio's own stream always watches for room to write, and Linux reports room each time that the other side reads:
//! that is two needless wake-ups for each call. Here the writer is watched only while it is blocked.

use std::{
    io::{self, Write},
    os::{
        fd::{AsFd, OwnedFd},
        unix::net::UnixStream,
    },
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use tokio::io::{AsyncRead, AsyncWrite, Interest, ReadBuf, unix::AsyncFd};

const SEND_BUFFER_BYTES: usize = 1 << 20;

/// With the default of about 200 kB, the two sides take turns at a large answer. The kernel may grant less.
///
/// It is for a mod's end alone. What the host has written counts as read when a mod dies, so its buffer stays small.
pub fn enlarge_send_buffer(socket: impl AsFd) {
    _ = rustix::net::sockopt::set_socket_send_buffer_size(socket, SEND_BUFFER_BYTES);
}

/// The two halves of a connected socket, which closes once both are dropped.
pub fn split_socket(socket: OwnedFd) -> io::Result<(impl AsyncRead + Unpin, impl AsyncWrite + Unpin)> {
    let socket = UnixStream::from(socket);
    socket.set_nonblocking(true)?;
    // A descriptor can be registered with the runtime only once.
    let writer = Writer { socket: Arc::new(socket.try_clone()?), blocked: None };
    Ok((Reader(watch(socket.into(), Interest::READABLE)?), writer))
}

struct Reader(AsyncFd<Arc<UnixStream>>);

struct Writer {
    socket: Arc<UnixStream>,
    blocked: Option<AsyncFd<Arc<UnixStream>>>,
}

impl AsyncRead for Reader {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        loop {
            let mut readiness = ready!(self.0.poll_read_ready(context))?;
            // SAFETY: a read only ever initialises bytes.
            let room = unsafe { buffer.unfilled_mut() };
            let read = |socket: &AsyncFd<_>| Ok(rustix::io::read(socket, &mut *room)?.0.len());
            if let Ok(count) = readiness.try_io(read) {
                let count = count?;
                // A short read has emptied the socket, so no second one is needed to learn that.
                if (1..room.len()).contains(&count) {
                    readiness.clear_ready();
                }
                // SAFETY: the read has filled this many.
                unsafe { buffer.assume_init(count) };
                buffer.advance(count);
                return Poll::Ready(Ok(()));
            }
        }
    }
}

impl AsyncWrite for Writer {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        loop {
            let written = match &self.blocked {
                None => Some((&*self.socket).write(bytes)),
                Some(blocked) => {
                    ready!(blocked.poll_write_ready(context))?.try_io(|_| (&*self.socket).write(bytes)).ok()
                }
            };
            match written {
                None => {}
                Some(Err(error)) if error.kind() == io::ErrorKind::WouldBlock => {
                    self.blocked = Some(watch(Arc::clone(&self.socket), Interest::WRITABLE)?);
                }
                Some(written) => {
                    self.blocked.take_if(|_| written.as_ref().is_ok_and(|count| *count == bytes.len()));
                    return Poll::Ready(written);
                }
            }
        }
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(self.socket.shutdown(std::net::Shutdown::Write))
    }
}

fn watch(socket: Arc<UnixStream>, interest: Interest) -> io::Result<AsyncFd<Arc<UnixStream>>> {
    // SAFETY: a stream owns its descriptor, and nothing can close or replace it through an `Arc` that is held here.
    Ok(unsafe { AsyncFd::register_with_interest(socket, interest) }?)
}
