//! What a service manager hands to a host, and what the host tells it: sd_listen_fds(3) and sd_notify(3).

use std::{
    env,
    ffi::OsStr,
    io,
    net::TcpListener,
    os::{
        linux::net::SocketAddrExt,
        unix::{
            ffi::OsStrExt,
            net::{SocketAddr, UnixDatagram},
        },
    },
    sync::Arc,
    time::Duration,
};

use listenfd::ListenFd;
use modhost_common::error::{Code, Result};
use nix::sys::socket::{getsockopt, sockopt};

const FIRST_DESCRIPTOR: usize = 3;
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
    /// Each socket with its `FileDescriptorName`.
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
    /// The process must have one thread, and must have opened no descriptor of its own.
    pub unsafe fn take() -> Self {
        let sockets = take_sockets();
        let notifier = Notifier {
            socket: env::var_os("NOTIFY_SOCKET").filter(|path| !path.is_empty()).map(Into::into),
            watchdog: sd_notify::watchdog_enabled().filter(|limit| !limit.is_zero()),
        };
        for name in VARIABLES {
            // SAFETY: there is no other thread to read the environment meanwhile.
            unsafe { env::remove_var(name) };
        }
        Self { sockets, notifier }
    }
}

impl Notifier {
    /// Sends a line such as `READY=1`.
    pub fn notify(&self, state: &str) {
        if let Some(Err(error)) = self.socket.as_deref().map(|socket| send(socket, state)) {
            tracing::warn!("the service manager was not told {state} at NOTIFY_SOCKET: {error}");
        }
    }

    /// The keep-alives come from a task of the runtime, so that they stop if its threads are stuck.
    pub fn feed_watchdog(&self) {
        let Some(limit) = self.watchdog else { return };
        let notifier = self.clone();
        tokio::spawn(async move {
            loop {
                notifier.notify("WATCHDOG=1");
                tokio::time::sleep(limit / 2).await;
            }
        });
    }
}

/// `sd_notify::notify` does not fit: it needs `NOTIFY_SOCKET` to stay in the environment, where children would find
/// it, and it supports neither abstract addresses nor a timeout.
fn send(socket: &OsStr, state: &str) -> io::Result<()> {
    let address = match socket.as_bytes().strip_prefix(b"@") {
        Some(name) => SocketAddr::from_abstract_name(name),
        None => SocketAddr::from_pathname(socket),
    }?;
    let sender = UnixDatagram::unbound()?;
    sender.set_write_timeout(Some(Duration::from_secs(1)))?;
    sender.send_to_addr(state.as_bytes(), &address).map(drop)
}

fn take_sockets() -> Result<Vec<(String, TcpListener)>> {
    // `listenfd` would also take them when `LISTEN_PID` is unset, which sd_listen_fds(3) does not.
    if env::var("LISTEN_PID").unwrap_or_default().is_empty() {
        return Ok(Vec::new());
    }
    let names = env::var("LISTEN_FDNAMES").unwrap_or_default();
    let mut names = names.split(':');
    let mut inherited = ListenFd::from_env();
    let count = inherited.len();
    let take = |index: usize| match inherited.take_tcp_listener(index) {
        Ok(Some(socket)) if getsockopt(&socket, sockopt::AcceptConn) == Ok(true) => {
            Ok((names.next().unwrap_or_default().to_owned(), socket))
        }
        _ => Err(Code::InvalidConfig
            .because(format!(
                "descriptor {}, which LISTEN_FDS passes, is not a listening TCP socket",
                FIRST_DESCRIPTOR + index
            ))
            .fix("give the socket unit `ListenStream=` with an address and a port, and leave `Accept=` off")),
    };
    (0..count).map(take).collect()
}
