//! Which `Host` and `Origin` a request may name, so that no other site's page can use a browser to reach the host.

use std::{net::IpAddr, sync::Arc};

use http::{HeaderMap, HeaderName, Uri, header};
use modhost_protocol::text::excerpt;

use super::SiteUrl;
use crate::error::{Code, Result};

#[derive(Clone, Debug, Default)]
pub struct OriginPolicy {
    /// Where clients reach the host, with no final slash. Empty if that is not known.
    pub url: String,
    pub listens_beyond_loopback: bool,
    pub allowed_hosts: Arc<[HostPattern]>,
    pub public_routes_url: Option<String>,
    pub site_url: Option<SiteUrl>,
}

/// An entry of `allowed_hosts`.
#[derive(Clone, Debug)]
pub enum HostPattern {
    /// `authority` has the port, if one was written.
    Name { name: String, authority: String },
    /// `.example.com` for `*.example.com`, and empty for `*`.
    Ending(String),
}

impl HostPattern {
    /// Parses a name, a wildcard or a URL. Of a URL, only the host and port count.
    pub fn parse(text: &str) -> Option<Self> {
        let text = text.to_ascii_lowercase();
        let authority = text.split_once("://").map_or(&*text, |(_, rest)| rest.trim_end_matches('/'));
        let is_plain =
            |text: &str| text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.:[]".contains(&byte));
        match authority.strip_prefix('*') {
            Some("") => Some(Self::Ending(String::new())),
            Some(ending) => {
                let name = name_in(ending.strip_prefix('.').filter(|rest| is_plain(rest))?)?;
                Some(Self::Ending(format!(".{name}")))
            }
            None if !is_plain(authority) || authority.starts_with(['.', ':']) => None,
            None => Some(Self::Name { name: name_in(authority)?, authority: authority.into() }),
        }
    }

    fn matches(&self, asked: &str) -> bool {
        match self {
            Self::Name { name, .. } => name == asked,
            Self::Ending(ending) => asked.ends_with(ending),
        }
    }
}

impl OriginPolicy {
    /// Guards against DNS rebinding. A page can point its own name at this machine, but not an address or `localhost`.
    pub fn check_host(&self, headers: &HeaderMap) -> Result<()> {
        if self.listens_beyond_loopback && self.allowed_hosts.is_empty() {
            return Ok(());
        }
        check(headers, header::HOST, |host| {
            name_in(host).is_some_and(|name| {
                name.parse::<IpAddr>().is_ok()
                    || self.allowed_hosts.iter().any(|pattern| pattern.matches(&name))
                    || self.is_own_name(&name)
                    || self.public_routes_url.as_deref().and_then(name_in) == Some(name)
            })
        })
    }

    /// Mods' routes answer to any name until the operator lists some.
    pub fn check_host_for_route(&self, headers: &HeaderMap) -> Result<()> {
        if self.allowed_hosts.is_empty() { Ok(()) } else { self.check_host(headers) }
    }

    /// Accepts only requests from the host's own pages.
    pub fn check_own_page(&self, headers: &HeaderMap) -> Result<()> {
        self.check_host(headers)?;
        self.check_same_origin(headers)
    }

    /// The label of the site that a request's `Host` names, and whether that name is under `site_url`. The host's own
    /// names are no sites.
    pub fn site_in(&self, headers: &HeaderMap) -> Option<(String, bool)> {
        let sites = self.site_url.as_ref();
        let host = headers.get(header::HOST).filter(|host| SiteUrl::may_be_in(sites, host.as_bytes()))?;
        let name = name_in(host.to_str().ok()?).filter(|name| !self.is_own_name(name))?;
        let (label, is_configured) = SiteUrl::label_in(sites, &name)?;
        (self.public_routes_url.as_deref().and_then(name_in).as_ref() != Some(&name))
            .then(|| (label.into(), is_configured))
    }

    /// Fails for a request from another origin's page, whatever its `Host`.
    pub fn check_same_origin(&self, headers: &HeaderMap) -> Result<()> {
        let own = [headers.get(header::HOST).and_then(|host| host.to_str().ok()), authority_in(&self.url)];
        check(headers, header::ORIGIN, |origin| {
            let mut own = own.into_iter().flatten().chain(self.listed_authorities());
            authority_in(origin).is_some_and(|origin| own.any(|own| origin.eq_ignore_ascii_case(own)))
        })
    }

    /// The addresses at which a browser may see the host, behind a proxy that rewrites `Host`. Wildcards are left out,
    /// since they match other sites too.
    pub fn listed_authorities(&self) -> impl Iterator<Item = &str> {
        self.allowed_hosts.iter().filter_map(|pattern| match pattern {
            HostPattern::Name { authority, .. } => Some(authority.as_str()),
            HostPattern::Ending(_) => None,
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
        let mut own = self.listed_authorities().chain([self.url.as_str()]);
        name == "localhost" || own.any(|own| name_in(own).as_deref() == Some(name))
    }
}

fn check(headers: &HeaderMap, name: HeaderName, is_known: impl Fn(&str) -> bool) -> Result<()> {
    match headers.get(&name).map(|value| String::from_utf8_lossy(value.as_bytes())) {
        Some(value) if !is_known(&value) => Err(Code::Forbidden
            .because(format!("the {name} `{}` is not this host's", excerpt(&value)))
            .fix("if clients reach it by that name, add it to `allowed_hosts` or set `public_url`, in modhost.toml")),
        _ => Ok(()),
    }
}

fn name_in(text: &str) -> Option<String> {
    Some(
        text.parse::<Uri>().ok()?.host()?.trim_matches(['[', ']']).trim_end_matches('.').to_ascii_lowercase(),
    )
}

fn authority_in(url: &str) -> Option<&str> {
    url.split_once("://")?.1.split('/').next()
}
