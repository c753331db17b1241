//! Which client a request or a connection is from, for the limits that each client has.

use std::net::{IpAddr, Ipv6Addr, SocketAddr};

use http::HeaderMap;
use modhost_common::config::Config;

/// `None` for a proxy, which speaks for many.
pub(super) fn at(config: &Config, peer: IpAddr) -> Option<IpAddr> {
    (!trusts(config, peer)).then(|| client_network(peer))
}

/// Each proxy appends the address of its peer. The client can forge the rest, so the list is read from its end, and
/// only as far as the proxies are trusted.
pub(super) fn behind(config: &Config, peer: IpAddr, headers: &HeaderMap) -> IpAddr {
    let lines = headers.get_all("x-forwarded-for").into_iter().rev();
    let mut hops = lines.flat_map(|line| line.as_bytes().rsplit(|byte| *byte == b',')).map(address_in);
    let mut client = peer;
    while trusts(config, client)
        && let Some(Some(earlier)) = hops.next()
    {
        client = earlier;
    }
    client_network(client)
}

fn trusts(config: &Config, address: IpAddr) -> bool {
    config.serving.trusted_proxies.iter().any(|network| network.contains(&address))
}

/// Reduces an IPv6 address to its /64, because one client usually controls all of that.
fn client_network(address: IpAddr) -> IpAddr {
    match address {
        IpAddr::V4(_) => address,
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
    }
}

/// Some proxies add the port.
fn address_in(hop: &[u8]) -> Option<IpAddr> {
    let hop = str::from_utf8(hop).ok()?.trim();
    let address = hop.parse().or_else(|_| hop.parse::<SocketAddr>().map(|with_port| with_port.ip()));
    address.ok().map(|address| address.to_canonical())
}
