//! Which `Host` and `Origin` a request may name, so that no other site's page can use a browser to reach the host.

use std::net::IpAddr;

use http::{HeaderMap, HeaderName, Uri, header};
use modhost_protocol::text::excerpt;

use crate::error::{Code, Result};

#[derive(Clone, Debug, Default)]
pub struct Site {
    /// Where clients reach the host, with no final slash. Empty if that is not known.
    pub url: String,
    pub is_reached_by_any_name: bool,
}

impl Site {
    /// A page can point a name of its own at this machine. It cannot do so with an address, or with `localhost`.
    pub fn check_host(&self, headers: &HeaderMap) -> Result<()> {
        check(headers, header::HOST, |host| {
            self.is_reached_by_any_name
                || name_in(host).is_some_and(|name| name.parse::<IpAddr>().is_ok() || self.is_own_name(&name))
        })
    }

    /// Admits the host's own pages alone.
    pub fn check_own_page(&self, headers: &HeaderMap) -> Result<()> {
        self.check_host(headers)?;
        let own = [headers.get(header::HOST).and_then(|host| host.to_str().ok()), authority_in(&self.url)];
        check(headers, header::ORIGIN, |origin| {
            authority_in(origin)
                .is_some_and(|origin| own.iter().flatten().any(|own| origin.eq_ignore_ascii_case(own)))
        })
    }

    /// Also admits the pages of other programs on this machine, such as an MCP inspector.
    pub fn check_local_page(&self, headers: &HeaderMap) -> Result<()> {
        self.check_host(headers)?;
        check(headers, header::ORIGIN, |origin| {
            name_in(origin).is_some_and(|name| {
                name.parse::<IpAddr>().is_ok_and(|address| address.is_loopback()) || self.is_own_name(&name)
            })
        })
    }

    fn is_own_name(&self, name: &str) -> bool {
        name == "localhost" || name_in(&self.url).as_deref() == Some(name)
    }
}

fn check(headers: &HeaderMap, name: HeaderName, is_known: impl Fn(&str) -> bool) -> Result<()> {
    match headers.get(&name).map(|value| String::from_utf8_lossy(value.as_bytes())) {
        Some(value) if !is_known(&value) => Err(Code::Forbidden
            .because(format!("the {name} `{}` is not this host's", excerpt(&value)))
            .fix("if clients reach it by that name, set `public_url` in modhost.toml")),
        _ => Ok(()),
    }
}

fn name_in(text: &str) -> Option<String> {
    Some(text.parse::<Uri>().ok()?.host()?.trim_matches(['[', ']']).to_ascii_lowercase())
}

fn authority_in(url: &str) -> Option<&str> {
    url.split_once("://")?.1.split('/').next()
}
