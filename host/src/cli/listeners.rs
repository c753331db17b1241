//! The sockets that `serve` listens on: those that it inherits, and those that it binds.

use std::{
    io,
    net::{self, IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    sync::Arc,
};

use tokio::net::{TcpListener, TcpSocket};

use crate::{
    config::Config,
    error::{Code, Result},
    http::{Audience, Server},
    root::Announcement,
    tls::Identity,
};

const BACKLOG: u32 = 4096;
/// The `FileDescriptorName` of an inherited socket that is for public routes.
const PUBLIC_NAME: &str = "public";

pub struct Listeners {
    /// Never empty.
    main: Vec<Bound>,
    public: Vec<Bound>,
    /// With TLS, a plain way in for this machine's commands, which need not trust the certificate or match its name.
    local: Option<Bound>,
    tls: Option<Arc<Identity>>,
}

struct Bound {
    socket: TcpListener,
    address: SocketAddr,
}

impl Listeners {
    pub fn open(config: &Config, inherited: Vec<(String, net::TcpListener)>) -> Result<Self> {
        let tls = config.serving.tls.clone().map(Identity::follow).transpose()?;
        let (mut main, mut public, public_listen) = (Vec::new(), Vec::new(), config.serving.public_listen);
        for (name, socket) in inherited {
            let bound = Bound::inherit(socket).map_err(|error| {
                Code::Internal.because(format!("cannot use an inherited socket: {error}"))
            })?;
            // By port, since `ListenStream=443` binds `[::]`, and a miss would put the operator API on that socket.
            let is_public = name == PUBLIC_NAME
                || bound.address != config.listen
                    && public_listen.is_some_and(|public| public.port() == bound.address.port());
            if is_public { public.push(bound) } else { main.push(bound) }
        }
        if main.is_empty() {
            main.push(Bound::to(config.listen, "choose another address with --listen")?);
        }
        if let Some(address) = public_listen.filter(|_| public.is_empty()) {
            public.push(Bound::to(address, "choose another address for `public_listen`")?);
        }
        let local = tls
            .as_ref()
            .map(|_| Bound::to((Ipv4Addr::LOCALHOST, 0).into(), "bring the loopback interface up"));
        let listeners = Self { main, public, local: local.transpose()?, tls };
        listeners.warn_of_plain_text();
        Ok(listeners)
    }

    /// The main listener's most exposed address.
    pub fn address(&self) -> SocketAddr {
        self.main.iter().find(|bound| bound.is_exposed()).unwrap_or(&self.main[0]).address
    }

    pub fn announcement(&self) -> Announcement {
        let scheme = if self.tls.is_some() { "https" } else { "http" };
        Announcement {
            local_url: self.local.as_ref().map(|bound| bound.url("http")),
            public_listener_url: self.public.first().map(|bound| bound.url(scheme)),
            ..Announcement::new(&self.main[0].url(scheme))
        }
    }

    pub fn hand_to(self, server: &Server) {
        for (sockets, audience) in [(self.main, Audience::Main), (self.public, Audience::Public)] {
            sockets.into_iter().for_each(|bound| server.listen(bound.socket, audience, self.tls.clone()));
        }
        self.local.into_iter().for_each(|bound| server.listen(bound.socket, Audience::Main, None));
    }

    fn warn_of_plain_text(&self) {
        for (sockets, what) in [(&self.main, "tokens"), (&self.public, "requests to public routes")] {
            for Bound { address, .. } in
                sockets.iter().filter(|bound| self.tls.is_none() && bound.is_exposed())
            {
                tracing::warn!(
                    "{address} is reachable from other machines, and {what} travel unencrypted; \
                     set `tls_cert` and `tls_key`, or put a TLS proxy in front of it"
                );
            }
        }
    }
}

impl Bound {
    fn to(address: SocketAddr, hint: &str) -> Result<Self> {
        let bind = || -> io::Result<Self> {
            let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
            socket.set_reuseaddr(true)?;
            socket.bind(address)?;
            Ok(Self { address: socket.local_addr()?, socket: socket.listen(BACKLOG)? })
        };
        bind().map_err(|error| {
            Code::InvalidConfig.because(format!("cannot listen on {address}: {error}")).fix(hint)
        })
    }

    fn inherit(socket: net::TcpListener) -> io::Result<Self> {
        socket.set_nonblocking(true)?;
        Ok(Self { address: socket.local_addr()?, socket: TcpListener::from_std(socket)? })
    }

    fn is_exposed(&self) -> bool {
        !self.address.ip().to_canonical().is_loopback()
    }

    fn url(&self, scheme: &str) -> String {
        let reachable = match self.address.ip() {
            IpAddr::V4(Ipv4Addr::UNSPECIFIED) => Ipv4Addr::LOCALHOST.into(),
            IpAddr::V6(Ipv6Addr::UNSPECIFIED) => Ipv6Addr::LOCALHOST.into(),
            address => address,
        };
        format!("{scheme}://{}", SocketAddr::new(reachable, self.address.port()))
    }
}
