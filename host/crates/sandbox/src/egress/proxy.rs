//! Passes a mod's requests on to the host's proxy, with its password and within the mod's permission.

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use axum::{
    body::Body,
    response::{IntoResponse, Response},
};
use http::{Method, Request, StatusCode, Uri, header::PROXY_AUTHORIZATION};
use hyper::{body::Incoming, client::conn::http1, upgrade};
use hyper_util::{
    client::legacy::connect::{HttpConnector, proxy::SocksV5},
    rt::TokioIo,
};
use modhost_protocol::manifest::{Network, NetworkRule};
use reqwest::Url;
use rustls_platform_verifier::BuilderVerifierExt;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
    sync::OnceCell,
    time::timeout,
};
use tokio_rustls::{
    TlsConnector,
    rustls::{ClientConfig, crypto::aws_lc_rs},
};
use tower::ServiceExt;

use super::{
    ConnectionPermit, Failure, sensitive,
    settings::{Login, login_in},
};
use crate::denial::{Denial, DenialLog};

const SOCKS_PORT: u16 = 1080;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);

trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

pub struct Proxy {
    kind: Kind,
    host: String,
    port: u16,
    login: Option<Login>,
    /// What the mod may ask the proxy for.
    permitted: Network,
    /// Set once the process has a log.
    pub denials: OnceLock<DenialLog>,
    tls: OnceCell<TlsConnector>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Http,
    Https,
    Socks { resolves_names: bool },
}

pub fn port_of(url: &Url) -> u16 {
    url.port_or_known_default().unwrap_or(SOCKS_PORT)
}

impl Proxy {
    pub fn new(url: &Url, permitted: Network) -> Result<Self, String> {
        let kind = match url.scheme() {
            "http" => Kind::Http,
            "https" => Kind::Https,
            "socks5" => Kind::Socks { resolves_names: false },
            "socks5h" | "socks" => Kind::Socks { resolves_names: true },
            _ => return Err("with a password or a list of hosts, it must be http, https or socks5".into()),
        };
        let host = url.host_str().ok_or("it names no host")?.into();
        Ok(Self {
            kind,
            host,
            port: port_of(url),
            login: login_in(url),
            permitted,
            denials: OnceLock::new(),
            tls: OnceCell::new(),
        })
    }

    pub async fn forward(
        &self,
        mut request: Request<Incoming>,
        permit: ConnectionPermit,
    ) -> Result<Response, Failure> {
        let target = request.uri().clone();
        let port = target.port_u16().unwrap_or(if target.scheme_str() == Some("http") { 80 } else { 443 });
        if let Some(host) = target.host().filter(|host| !self.permitted.allows_host(host, port)) {
            if let Some((rule, denials)) = NetworkRule::to(host, port).zip(self.denials.get()) {
                denials.record(Denial::Connect(rule));
            }
            return Ok((
                StatusCode::FORBIDDEN,
                format!("`permissions.network` does not allow {host}:{port}"),
            )
                .into_response());
        }
        // The proxy may answer `TRACE` itself, with the request and so with its password.
        let is_trace = request.method().as_str().eq_ignore_ascii_case("TRACE");
        let Some(host) = target.host().filter(|_| !is_trace) else {
            return Ok(StatusCode::METHOD_NOT_ALLOWED.into_response());
        };
        let stream = timeout(CONNECT_TIMEOUT, self.connect(host, port)).await??;
        let is_tunnel = request.method() == Method::CONNECT;
        let from_mod = upgrade::on(&mut request);
        request.headers_mut().remove(PROXY_AUTHORIZATION);
        match (self.kind, &self.login) {
            (Kind::Socks { .. }, _) if is_tunnel => {
                tokio::spawn(splice(from_mod, stream, permit));
                return Ok(StatusCode::OK.into_response());
            }
            (Kind::Socks { .. }, _) => {
                *request.uri_mut() = target.path_and_query().cloned().map(Uri::from).unwrap_or_default();
            }
            (_, Some(login)) => {
                _ = request.headers_mut().insert(PROXY_AUTHORIZATION, sensitive(login.clone().header())?)
            }
            (_, None) => {}
        }
        let (mut sender, connection) =
            http1::Builder::new().title_case_headers(true).handshake(TokioIo::new(stream)).await?;
        tokio::spawn(connection.with_upgrades());
        let mut response = sender.send_request(request).await?;
        if (is_tunnel && response.status().is_success())
            || response.status() == StatusCode::SWITCHING_PROTOCOLS
        {
            let onward = upgrade::on(&mut response).await?;
            tokio::spawn(splice(from_mod, TokioIo::new(onward), permit));
        } else if self.login.is_some() && (is_tunnel || is_from_proxy(&response)) {
            // Its error page may repeat the request, and so the password. Squid's does by default before 7.2.
            return Ok((response.status(), "the proxy did not pass the request on").into_response());
        }
        Ok(response.map(Body::new))
    }

    /// Connects to the proxy or, if it is a SOCKS proxy, through it to the target.
    async fn connect(&self, target: &str, port: u16) -> Result<Box<dyn Stream>, Failure> {
        let address = format!("{}:{}", self.host, self.port);
        if let Kind::Socks { resolves_names } = self.kind {
            let mut socks = SocksV5::new(format!("http://{address}").parse()?, HttpConnector::new());
            if let Some(Login(user, password)) = self.login.clone() {
                socks = socks.with_auth(user, password);
            }
            let target: Uri = format!("http://{target}:{port}").parse()?;
            return Ok(Box::new(socks.local_dns(!resolves_names).oneshot(target).await?.into_inner()));
        }
        let stream = TcpStream::connect(address).await?;
        stream.set_nodelay(true)?;
        if self.kind == Kind::Http {
            return Ok(Box::new(stream));
        }
        // It reads the system's certificates from disk.
        let tls =
            self.tls.get_or_try_init(async || tokio::task::spawn_blocking(tls_connector).await?).await?;
        let name = self.host.trim_matches(['[', ']']).to_owned().try_into()?;
        Ok(Box::new(tls.connect(name, stream).await?))
    }
}

/// Whether the proxy has answered a plain request itself, in place of the target.
fn is_from_proxy(response: &http::Response<Incoming>) -> bool {
    response.status() == StatusCode::PROXY_AUTHENTICATION_REQUIRED
        || response.headers().contains_key("x-squid-error")
}

fn tls_connector() -> Result<TlsConnector, Failure> {
    let builder = ClientConfig::builder_with_provider(Arc::new(aws_lc_rs::default_provider()));
    let config =
        builder.with_safe_default_protocol_versions()?.with_platform_verifier()?.with_no_client_auth();
    Ok(Arc::new(config).into())
}

async fn splice(from_mod: upgrade::OnUpgrade, mut onward: impl Stream, _permit: ConnectionPermit) {
    if let Ok(from_mod) = from_mod.await {
        _ = tokio::io::copy_bidirectional(&mut TokioIo::new(from_mod), &mut onward).await;
    }
}
