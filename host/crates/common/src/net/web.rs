//! HTTP helpers that several crates share: building clients, and reading bearer tokens.

use std::{net::IpAddr, time::Duration};

use crate::error::{Code, Result, with_causes};

/// The header in which the hosts of a fleet show each other a token.
pub const FLEET_TOKEN: &str = "modhost-fleet-token";

/// Builds a client for this URL. It follows no redirects.
pub fn for_url(url: &str) -> Result<reqwest::Client> {
    build(builder_for(url)?)
}

/// Like [`for_url`], and also trusts these certificate authorities.
pub fn for_url_trusting(url: &str, authorities: Vec<reqwest::Certificate>) -> Result<reqwest::Client> {
    build(builder_for(url)?.tls_certs_merge(authorities))
}

/// Builds a client for another host of the fleet. It uses no proxy, and soon gives up on a host that is down.
pub fn for_other_host(url: &str) -> Result<reqwest::Client> {
    // It closes an idle connection before the other host would, so that no call is sent into one that is closing.
    let builder = builder_for(url)?.no_proxy().pool_idle_timeout(Duration::from_secs(5));
    build(builder.connect_timeout(Duration::from_secs(2)))
}

/// For a client with settings of its own. Finish it with [`build`].
pub fn builder_for(url: &str) -> Result<reqwest::ClientBuilder> {
    let url = reqwest::Url::parse(url)
        .ok()
        .filter(|url| matches!(url.scheme(), "http" | "https"))
        .ok_or_else(|| {
            Code::InvalidConfig
                .because("the URL is not an HTTP one")
                .fix("write it like http://127.0.0.1:7420")
        })?;
    let mut builder = reqwest::Client::builder()
        .user_agent(concat!("modhost/", env!("CARGO_PKG_VERSION")))
        .connect_timeout(Duration::from_secs(10))
        .redirect(reqwest::redirect::Policy::none());
    if is_loopback(&url) {
        // A proxy would be handed the token, and could not reach this machine's loopback anyway.
        builder = builder.no_proxy();
    }
    let is_encrypted = |name| std::env::var(name).is_ok_and(|proxy| proxy.starts_with("https://"));
    let has_tls_proxy = ["HTTP_PROXY", "http_proxy", "ALL_PROXY", "all_proxy"].into_iter().any(is_encrypted);
    if url.scheme() == "http" && (is_loopback(&url) || !has_tls_proxy) {
        // Reading the system's certificates is slow, and fails on a machine that has none.
        builder = builder.tls_certs_only([]);
    }
    Ok(builder)
}

pub fn build(builder: reqwest::ClientBuilder) -> Result<reqwest::Client> {
    builder
        .build()
        .map_err(|error| Code::Internal.because(format!("cannot set up HTTP: {}", with_causes(&error))))
}

/// Returns a hint if a connection failed because of the server's certificate. reqwest reports that only as text.
pub fn certificate_fix(causes: &str) -> Option<&'static str> {
    Some(match causes.split_once("invalid peer certificate")?.1 {
        why if why.contains("CaUsedAsEndEntity") => {
            "its certificate is an authority's; issue it again with `-addext basicConstraints=critical,CA:FALSE`"
        }
        why if why.contains("UnknownIssuer") => "name the certificate of its authority in SSL_CERT_FILE",
        _ => "use a name that its certificate has, and renew that if it has expired",
    })
}

pub fn is_loopback(url: &reqwest::Url) -> bool {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || host.parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
}

/// The token in an `Authorization: Bearer` header.
pub fn bearer_token(headers: &http::HeaderMap) -> Option<&str> {
    let (scheme, token) =
        str::from_utf8(headers.get(http::header::AUTHORIZATION)?.as_bytes()).ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then_some(token.trim_ascii())
}

/// Cuts each URL in a message down to its origin, since the rest may hold a key.
pub fn with_origins_only(message: &str) -> String {
    let cut = |word: &str| {
        let (before, url) = word.split_at(word.find("http")?);
        let after = &url[url.trim_end_matches([')', ':', ',', '"']).len()..];
        let origin =
            reqwest::Url::parse(url.strip_suffix(after)?).ok().filter(|url| url.has_host())?.origin();
        Some(format!("{before}{}{after}", origin.ascii_serialization()))
    };
    message.split(' ').map(|word| cut(word).unwrap_or_else(|| word.into())).collect::<Vec<_>>().join(" ")
}
