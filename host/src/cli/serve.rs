//! `modhost serve`: a host on a listener, until it is told to stop.

use std::{
    io::IsTerminal,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    time::Duration,
};

use tokio::{
    net::{TcpListener, TcpSocket},
    signal::unix::{Signal, SignalKind, signal},
    task::JoinHandle,
};
use tokio_util::sync::CancellationToken;

use super::{Outcome, args::Global, output};
use crate::{
    config::Config,
    error::{Code, Result},
    host::{self, Host},
    process,
};

/// Once the mods have stopped, answers get this long to reach slow clients.
const LAST_ANSWERS: Duration = Duration::from_secs(2);
const BACKLOG: u32 = 4096;

pub async fn run(global: &Global, listen: Option<SocketAddr>) -> Outcome {
    let mut config = Config::load(global.root()?)?;
    config.listen = listen.unwrap_or(config.listen);
    super::log_to_stderr(config.log_level);
    let mut signals = Signals::listen()?;
    let served = tokio::select! {
        served = Served::start(config) => served?,
        () = signals.next() => return Ok(()),
    };
    if global.json {
        output::json(&serde_json::json!({"url": served.url, "pid": std::process::id()}).to_string());
    }
    tracing::info!(
        "listening on {}, with the root {}",
        served.url,
        served.host.operator().base.root.path().display()
    );
    // Never into a file or a journal, where others could read it.
    if std::io::stderr().is_terminal() {
        match served.host.operator().console_link().await {
            Ok(link) => output::note(&format!("The console, by a link that works once: {}", link.url)),
            Err(error) => tracing::warn!("there is no link to the console: {error}"),
        }
    }
    signals.next().await;
    tracing::info!("shutting down");
    served.stop(&mut signals).await
}

pub struct Served {
    pub host: Host,
    pub url: String,
    stop_accepting: CancellationToken,
    server: JoinHandle<()>,
}

impl Served {
    pub async fn start(config: Config) -> Result<Self> {
        process::raise_descriptor_limit();
        // The lock first: a second host should hear of the first, not of a busy port.
        let (root, lock) = host::claim(&config.root).await?;
        let (listener, address) = bind(config.listen).map_err(|error| {
            Code::InvalidConfig
                .because(format!("cannot listen on {}: {error}", config.listen))
                .fix("choose another address with --listen")
        })?;
        if !address.ip().is_loopback() {
            tracing::warn!(
                "{address} is reachable from other machines, and tokens travel unencrypted; put TLS in front of it"
            );
        }
        let url = format!("http://{}", reachable(address));
        let host = Host::builder(config).served_at(&url).start_in(root, lock).await?;
        let stop_accepting = CancellationToken::new();
        let server = host.face().serve(host.router(), listener, stop_accepting.clone());
        Ok(Self { host, url, stop_accepting, server: tokio::spawn(server) })
    }

    /// A second signal ends it at once, and the mods with it.
    pub async fn stop(self, signals: &mut Signals) -> Outcome {
        self.stop_accepting.cancel();
        let orderly = async {
            self.host.shutdown().await;
            _ = tokio::time::timeout(LAST_ANSWERS, self.server).await;
        };
        tokio::select! {
            () = orderly => Ok(()),
            () = signals.next() => Err(Code::Internal.because("stopped at once by a second signal; the mods were killed").into()),
        }
    }
}

/// The signals that ask this process to stop.
pub struct Signals(Vec<Signal>);

impl Signals {
    /// `SIGHUP` is left alone, so that `nohup` keeps a host running.
    pub fn listen() -> Result<Self> {
        Self::of(&[SignalKind::terminate(), SignalKind::interrupt()])
    }

    /// For a command that ends with its terminal.
    pub fn with_hangup() -> Result<Self> {
        Self::of(&[SignalKind::terminate(), SignalKind::interrupt(), SignalKind::hangup()])
    }

    pub async fn next(&mut self) {
        futures_util::future::select_all(self.0.iter_mut().map(|signal| Box::pin(signal.recv()))).await;
    }

    fn of(kinds: &[SignalKind]) -> Result<Self> {
        let signals = kinds.iter().map(|kind| signal(*kind)).collect::<std::io::Result<_>>();
        signals.map(Self).map_err(|error| Code::Internal.because(format!("cannot handle signals: {error}")))
    }
}

fn bind(address: SocketAddr) -> std::io::Result<(TcpListener, SocketAddr)> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    let bound = socket.local_addr()?;
    Ok((socket.listen(BACKLOG)?, bound))
}

fn reachable(mut address: SocketAddr) -> SocketAddr {
    match address.ip() {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => address.set_ip(Ipv4Addr::LOCALHOST.into()),
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => address.set_ip(Ipv6Addr::LOCALHOST.into()),
        _ => {}
    }
    address
}
