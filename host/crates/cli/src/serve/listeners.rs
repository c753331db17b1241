//! The sockets that `serve` listens on: those that it inherits, and those that it binds.

use std::{
    io, net,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    sync::Arc,
};

use modhost_common::{
    config::Config,
    error::{Code, Result},
    net::tls::Identity,
    root::Announcement,
};
use modhost_engine::http::{Audience, Server};
use tokio::net::{TcpListener, TcpSocket};

const BACKLOG: u32 = 4096;
/// The `FileDescriptorName` of an inherited socket that is for public routes.
const PUBLIC_NAME: &str = "public";

pub struct Listeners {
    /// Never empty.
    main: Vec<Bound>,
    public: Vec<Bound>,
    /// With TLS, a plain loopback listener for this machine's commands, so that they need not trust the
    /// certificate or match its name.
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
        let mut main = Vec::new();
        let mut public = Vec::new();
        let public_listen = config.serving.public_listen;
        for (name, socket) in inherited {
            let bound = Bound::inherit(socket).map_err(|error| {
                Code::Internal.because(format!("cannot use an inherited socket: {error}"))
            })?;
            // Compare ports and not addresses: `ListenStream=443` binds `[::]`, and a failure to match would put the
            // operator API on that socket.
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
        for (sockets, audience) in [(&main, Audience::Main), (&public, Audience::Public)] {
            let warnings =
                sockets.iter().filter_map(|bound| warning_for(bound.address, audience, tls.is_some()));
            warnings.for_each(|warning| tracing::warn!("{warning}"));
        }
        Ok(Self { main, public, local: local.transpose()?, tls })
    }

    /// The main listener's most exposed address.
    pub fn address(&self) -> SocketAddr {
        self.main.iter().find(|bound| is_exposed(bound.address)).unwrap_or(&self.main[0]).address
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
        if let Some(bound) = self.local {
            server.listen(bound.socket, Audience::Main, None);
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

    fn url(&self, scheme: &str) -> String {
        let reachable = match self.address.ip() {
            IpAddr::V4(Ipv4Addr::UNSPECIFIED) => Ipv4Addr::LOCALHOST.into(),
            IpAddr::V6(Ipv6Addr::UNSPECIFIED) => Ipv6Addr::LOCALHOST.into(),
            address => address,
        };
        format!("{scheme}://{}", SocketAddr::new(reachable, self.address.port()))
    }
}

fn is_exposed(address: SocketAddr) -> bool {
    !address.ip().to_canonical().is_loopback()
}

fn warning_for(address: SocketAddr, audience: Audience, has_tls: bool) -> Option<String> {
    let what = if audience == Audience::Main { "tokens" } else { "requests to public routes" };
    (is_exposed(address) && !has_tls).then(|| {
        format!(
            "{address} is reachable from other machines, and {what} travel unencrypted; \
             set `tls_cert` and `tls_key`, or put a TLS proxy in front of it"
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_plain_http_beyond_loopback_is_warned_of() {
        for (address, is_beyond) in
            [("0.0.0.0:1", true), ("[::]:1", true), ("127.0.0.2:1", false), ("[::ffff:127.0.0.1]:1", false)]
        {
            for audience in [Audience::Main, Audience::Public] {
                let warns = |has_tls| warning_for(address.parse().unwrap(), audience, has_tls).is_some();
                assert_eq!([false, true].map(warns), [is_beyond, false], "{address}");
            }
        }
    }
}
