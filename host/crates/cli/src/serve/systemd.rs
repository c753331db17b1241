//! What a service manager hands to a host, and what the host tells it: sd_listen_fds(3) and sd_notify(3).

use std::{
    env,
    ffi::OsStr,
    io,
    net::TcpListener,
    os::{
        fd::{FromRawFd, RawFd},
        linux::net::SocketAddrExt,
        unix::{
            ffi::OsStrExt,
            net::{SocketAddr, UnixDatagram},
        },
    },
    sync::Arc,
    time::Duration,
};

use modhost_common::error::{Code, Result};
use nix::{
    libc,
    sys::socket::{getsockopt, sockopt},
};

const FIRST_DESCRIPTOR: RawFd = 3;
const VARIABLES: [&str; 7] = [
    "LISTEN_FDS",
    "LISTEN_PID",
    "LISTEN_PIDFDID",
    "LISTEN_FDNAMES",
    "NOTIFY_SOCKET",
    "WATCHDOG_USEC",
    "WATCHDOG_PID",
];

/// Empty when no service manager started the host.
pub struct Inheritance {
    /// Each with its `FileDescriptorName`.
    pub sockets: Result<Vec<(String, TcpListener)>>,
    pub notifier: Notifier,
}

#[derive(Clone)]
pub struct Notifier {
    socket: Option<Arc<OsStr>>,
    watchdog: Option<Duration>,
}

impl Inheritance {
    pub fn none() -> Self {
        Self { sockets: Ok(Vec::new()), notifier: Notifier { socket: None, watchdog: None } }
    }

    /// Takes the descriptors and the variables, so that no child of the host gets either.
    ///
    /// # Safety
    ///
    /// The process has one thread, and has opened no descriptor of its own.
    pub unsafe fn take() -> Self {
        let number = |name| env::var(name).ok()?.parse::<u64>().ok();
        let is_ours = |name| number(name) == Some(std::process::id().into());
        let count =
            number("LISTEN_FDS").filter(|_| is_ours("LISTEN_PID")).and_then(|count| count.try_into().ok());
        let names = env::var("LISTEN_FDNAMES").unwrap_or_default();
        let named =
            (FIRST_DESCRIPTOR..).zip(names.split(':').chain(std::iter::repeat(""))).take(count.unwrap_or(0));
        // SAFETY: nothing in the process owns a descriptor yet, and each is taken once.
        let sockets =
            named.map(|(descriptor, name)| Ok((name.into(), unsafe { adopt(descriptor) }?))).collect();
        let is_watched = env::var_os("WATCHDOG_PID").is_none() || is_ours("WATCHDOG_PID");
        let notifier = Notifier {
            socket: env::var_os("NOTIFY_SOCKET").filter(|path| !path.is_empty()).map(Into::into),
            watchdog: number("WATCHDOG_USEC")
                .filter(|micros| is_watched && *micros > 0)
                .map(Duration::from_micros),
        };
        // SAFETY: there is no other thread to read the environment meanwhile.
        VARIABLES.into_iter().for_each(|name| unsafe { env::remove_var(name) });
        Self { sockets, notifier }
    }
}

impl Notifier {
    /// A line such as `READY=1`.
    pub fn notify(&self, state: &str) {
        if let Some(Err(error)) = self.socket.as_deref().map(|socket| send(socket, state)) {
            tracing::warn!("the service manager was not told {state} at NOTIFY_SOCKET: {error}");
        }
    }

    /// From a task, so that a host whose threads are stuck falls silent.
    pub fn feed_watchdog(&self) {
        let (notifier, Some(limit)) = (self.clone(), self.watchdog) else { return };
        tokio::spawn(async move {
            loop {
                notifier.notify("WATCHDOG=1");
                tokio::time::sleep(limit / 2).await;
            }
        });
    }
}

fn send(socket: &OsStr, state: &str) -> io::Result<()> {
    let address = match socket.as_bytes().strip_prefix(b"@") {
        Some(name) => SocketAddr::from_abstract_name(name),
        None => SocketAddr::from_pathname(socket),
    }?;
    let sender = UnixDatagram::unbound()?;
    sender.set_write_timeout(Some(Duration::from_secs(1)))?;
    sender.send_to_addr(state.as_bytes(), &address).map(drop)
}

/// # Safety
///
/// Nothing else owns the descriptor.
unsafe fn adopt(descriptor: RawFd) -> Result<TcpListener> {
    let unfit = || {
        Code::InvalidConfig
            .because(format!(
                "descriptor {descriptor}, which LISTEN_FDS passes, is not a listening TCP socket"
            ))
            .fix("give the socket unit `ListenStream=` with an address and a port, and leave `Accept=` off")
    };
    // SAFETY: it sets a flag and touches no memory. It fails if the descriptor is not open.
    if unsafe { libc::fcntl(descriptor, libc::F_SETFD, libc::FD_CLOEXEC) } == -1 {
        return Err(unfit());
    }
    // SAFETY: it is open, and the caller vouches that it has no owner.
    let listener = unsafe { TcpListener::from_raw_fd(descriptor) };
    let is_fit = getsockopt(&listener, sockopt::AcceptConn) == Ok(true) && listener.local_addr().is_ok();
    is_fit.then_some(listener).ok_or_else(unfit)
}
