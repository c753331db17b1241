//! `permissions.network`: the hosts and ports that a mod may reach.

use std::{
    fmt,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    str::FromStr,
};

use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::fields::Field;

const MAX_NAME_BYTES: usize = 253;
const EXAMPLES: &str =
    r#"write it like 443, "api.example.com:443", "*.example.com:443", "10.0.0.0/8:*" or "[::1]:8080""#;
/// AWS serves an instance's credentials here, outside the link-local range.
const AWS_METADATA: Ipv6Addr = Ipv6Addr::new(0xFD00, 0xEC2, 0, 0, 0, 0, 0, 0x254);

/// With no rule, a mod has no network.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Network(pub Vec<NetworkRule>);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "Value", try_from = "Value")]
pub enum NetworkRule {
    /// TCP to this port, on this machine or any other.
    Port(u16),
    /// TCP and UDP to these hosts, on one port or on all.
    Hosts(Hosts, Option<u16>),
}

/// Names are in lower case, with no final dot.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Hosts {
    /// `*`: every address that is [`Locality::Remote`].
    Remote,
    Name(String),
    /// `*.name`
    Subdomains(String),
    Addresses(IpNet),
}

/// Where an address leads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Locality {
    Remote,
    ThisMachine,
    /// Clouds serve credentials at such addresses. Multicast and broadcast count too.
    LinkLocal,
}

impl Locality {
    /// `own` are the addresses of this machine's interfaces.
    pub fn of(address: IpAddr, own: &[IpAddr]) -> Self {
        let address = address.to_canonical();
        let (is_link_local, is_this_host) = match address {
            IpAddr::V4(v4) => (v4.is_link_local() || v4.is_broadcast(), v4.octets()[0] == 0),
            IpAddr::V6(v6) => (v6.is_unicast_link_local() || v6 == AWS_METADATA, v6.is_unspecified()),
        };
        if is_link_local || address.is_multicast() {
            Self::LinkLocal
        } else if is_this_host || address.is_loopback() || own.contains(&address) {
            Self::ThisMachine
        } else {
            Self::Remote
        }
    }
}

impl Network {
    /// What `true` stands for.
    pub fn open() -> Self {
        Self(vec![NetworkRule::OPEN])
    }

    pub fn is_open(&self) -> bool {
        self.0.contains(&NetworkRule::OPEN)
    }

    pub fn is_closed(&self) -> bool {
        self.0.is_empty()
    }

    /// Adds a rule, unless an equal one is there.
    pub fn add(&mut self, rule: NetworkRule) {
        if !self.0.contains(&rule) {
            self.0.push(rule);
        }
    }

    /// Whether one rule allows all that `rule` does.
    pub fn covers(&self, rule: &NetworkRule) -> bool {
        self.0.iter().any(|own| own.covers(rule))
    }

    /// Whether a TCP connection is allowed to a host as a URL names it, before the name is resolved.
    pub fn allows_host(&self, host: &str, port: u16) -> bool {
        if let Ok(address) = host.trim_matches(['[', ']']).parse() {
            return self.allows_address(address, port, Locality::of(address, &[]), true);
        }
        let named = NetworkRule::to(host, port);
        self.0.contains(&NetworkRule::Port(port)) || named.is_some_and(|named| self.covers(&named))
    }

    /// Whether an address is allowed by a rule that has no name in it.
    pub fn allows_address(&self, address: IpAddr, port: u16, locality: Locality, is_tcp: bool) -> bool {
        self.0.iter().any(|rule| match rule {
            NetworkRule::Port(own) => is_tcp && *own == port && locality != Locality::LinkLocal,
            NetworkRule::Hosts(_, Some(own)) if *own != port => false,
            NetworkRule::Hosts(Hosts::Remote, _) => locality == Locality::Remote,
            NetworkRule::Hosts(Hosts::Addresses(network), _) => network.contains(&address.to_canonical()),
            NetworkRule::Hosts(..) => false,
        })
    }

    /// The ports of the rules that have this name in them. `None` stands for all ports.
    pub fn ports_for_name<'a>(&'a self, name: &'a str) -> impl Iterator<Item = Option<u16>> + 'a {
        self.0.iter().filter_map(move |rule| match rule {
            NetworkRule::Hosts(hosts, port) if hosts.has_name(name) => Some(*port),
            _ => None,
        })
    }

    pub fn has_names(&self) -> bool {
        self.0.iter().any(|rule| matches!(rule, NetworkRule::Hosts(Hosts::Name(_) | Hosts::Subdomains(_), _)))
    }

    /// Whether a rule is for any host, so that there is no name to withhold.
    pub fn allows_any_name(&self) -> bool {
        self.0.iter().any(|rule| matches!(rule, NetworkRule::Port(_) | NetworkRule::Hosts(Hosts::Remote, _)))
    }

    /// As a manifest has it.
    pub fn to_json(&self) -> Value {
        match self.0[..] {
            [] => false.into(),
            [NetworkRule::Hosts(Hosts::Remote, None)] => true.into(),
            _ => json!(self.0),
        }
    }

    pub(super) fn read(field: &Field<'_>) -> Option<Self> {
        if let Some(is_open) = field.value().as_bool() {
            return Some(if is_open { Self::open() } else { Self::default() });
        }
        let fix = r#"write it like ["api.example.com:443"]"#;
        field.expect(field.value().as_array(), "true, false or a list of hosts and ports", fix)?;
        let read_rule = |item: &Field<'_>| match item.value().as_str() {
            Some(text) => {
                item.expect(NetworkRule::of_hosts(text), "a port, or a host with its port", EXAMPLES)
            }
            None => item.integer(1..=u16::MAX.into()).map(NetworkRule::Port),
        };
        field.list(read_rule).map(Self)
    }
}

impl NetworkRule {
    /// `*:*`
    pub const OPEN: Self = Self::Hosts(Hosts::Remote, None);

    /// The rule for one name or address. `None` if the text is neither.
    pub fn to(host: &str, port: u16) -> Option<Self> {
        let hosts = match host.trim_matches(['[', ']']).parse::<IpAddr>() {
            Ok(address) => Hosts::Addresses(address.to_canonical().into()),
            Err(_) => Hosts::Name(host_name(host)?),
        };
        (port != 0).then_some(Self::Hosts(hosts, Some(port)))
    }

    /// The rule for an address, with `localhost` for the two addresses of that name.
    pub fn to_address(address: IpAddr, port: u16) -> Self {
        let address = address.to_canonical();
        let is_localhost = address == Ipv4Addr::LOCALHOST || address == Ipv6Addr::LOCALHOST;
        let hosts =
            if is_localhost { Hosts::Name("localhost".into()) } else { Hosts::Addresses(address.into()) };
        Self::Hosts(hosts, Some(port).filter(|port| *port != 0))
    }

    /// Completes the sentence "it may".
    pub fn in_words(&self) -> String {
        match self {
            Self::Port(port) => format!("connect to TCP port {port}"),
            Self::Hosts(Hosts::Remote, None) => "use the network".into(),
            rule => format!("connect to {rule}"),
        }
    }

    fn of_hosts(text: &str) -> Option<Self> {
        let (host, port) = text.rsplit_once(':')?;
        let port = if port == "*" { None } else { Some(port.parse().ok().filter(|port| *port != 0)?) };
        let bracketed = host.strip_prefix('[').and_then(|host| host.strip_suffix(']'));
        // Without brackets, the last group of an IPv6 address would be taken for the port.
        let numeric = bracketed.or(Some(host).filter(|host| !host.contains(':')))?;
        let hosts = if let Ok(address) = numeric.parse::<IpAddr>() {
            Hosts::Addresses(address.to_canonical().into())
        } else if let Ok(network) = numeric.parse::<IpNet>() {
            Hosts::Addresses(network.trunc())
        } else if host == "*" {
            Hosts::Remote
        } else if let Some(domain) = host.strip_prefix("*.") {
            Hosts::Subdomains(host_name(domain)?)
        } else {
            Hosts::Name(host_name(host)?)
        };
        Some(Self::Hosts(hosts, port))
    }

    fn covers(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Hosts(hosts, port), Self::Hosts(other_hosts, other_port)) => {
                (port.is_none() || port == other_port) && hosts.covers(other_hosts)
            }
            _ => self == other,
        }
    }
}

impl Hosts {
    fn has_name(&self, name: &str) -> bool {
        match self {
            Self::Name(own) => own == name,
            Self::Subdomains(domain) => name.strip_suffix(domain).is_some_and(|rest| rest.ends_with('.')),
            Self::Remote | Self::Addresses(_) => false,
        }
    }

    fn covers(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Addresses(own), Self::Addresses(other)) => own.contains(other),
            (Self::Remote, Self::Name(name) | Self::Subdomains(name)) => !is_localhost(name),
            (Self::Subdomains(_), Self::Name(name) | Self::Subdomains(name)) if self.has_name(name) => true,
            // `*` does not cover an address, which may be this machine's.
            _ => self == other,
        }
    }
}

/// Whether the name is one that always stands for this machine.
pub fn is_localhost(name: &str) -> bool {
    name == "localhost"
        || name.ends_with(".localhost")
        || name.ends_with(".localdomain")
        || name == "localdomain"
}

fn host_name(text: &str) -> Option<String> {
    let name = text.strip_suffix('.').unwrap_or(text).to_ascii_lowercase();
    let is_label = |label: &str| {
        !label.is_empty() && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
    };
    // A name never ends in a number, so such a text is a mistyped address.
    let ends_in_number = name.rsplit('.').next()?.bytes().all(|byte| byte.is_ascii_digit());
    (name.len() <= MAX_NAME_BYTES && name.split('.').all(is_label) && !ends_in_number).then_some(name)
}

impl FromStr for NetworkRule {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let port = text.parse().ok().filter(|port| *port != 0).map(Self::Port);
        port.or_else(|| Self::of_hosts(text))
            .ok_or_else(|| format!("not a port, or a host with its port; {EXAMPLES}"))
    }
}

impl fmt::Display for NetworkRule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (hosts, port) = match self {
            Self::Port(port) => return write!(f, "{port}"),
            Self::Hosts(hosts, port) => (hosts, port.map_or("*".into(), |port| port.to_string())),
        };
        match hosts {
            Hosts::Remote => write!(f, "*:{port}"),
            Hosts::Name(name) => write!(f, "{name}:{port}"),
            Hosts::Subdomains(domain) => write!(f, "*.{domain}:{port}"),
            Hosts::Addresses(network) => {
                let is_single = network.prefix_len() == network.max_prefix_len();
                let text = if is_single { network.addr().to_string() } else { network.to_string() };
                if network.addr().is_ipv6() {
                    write!(f, "[{text}]:{port}")
                } else {
                    write!(f, "{text}:{port}")
                }
            }
        }
    }
}

impl From<NetworkRule> for Value {
    fn from(rule: NetworkRule) -> Self {
        if let NetworkRule::Port(port) = rule { port.into() } else { rule.to_string().into() }
    }
}

impl TryFrom<Value> for NetworkRule {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        value.as_str().map_or_else(|| value.to_string().parse(), str::parse)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn network(rules: &str) -> Network {
        Network(rules.split_whitespace().map(|rule| rule.parse().unwrap()).collect())
    }

    #[test]
    fn a_rule_is_read_back_in_its_plain_form() {
        for rule in
            ["443", "*:*", "*:53", "a.example:1", "*.example:*", "10.0.0.0/8:80", "[::1]:80", "[fd00::/8]:*"]
        {
            assert_eq!(rule.parse::<NetworkRule>().unwrap().to_string(), rule);
        }
        assert_eq!(
            network("A.Example.:1 10.1.2.3/8:* [::ffff:1.2.3.4]:5"),
            network("a.example:1 10.0.0.0/8:* 1.2.3.4:5")
        );
        for bad in [
            "0",
            "a.example",
            "a:0",
            "a:65536",
            "::1:80",
            "https://a.example:443",
            "a*.example:1",
            "1.2.3:4",
            ":1",
        ] {
            assert!(bad.parse::<NetworkRule>().is_err(), "{bad}");
        }
    }

    #[test]
    fn only_a_rule_that_names_them_opens_this_machine_and_link_local_addresses() {
        let own = ["192.0.2.2".parse().unwrap()];
        let allows = |rules, address: &str| {
            let address = address.parse().unwrap();
            network(rules).allows_address(address, 80, Locality::of(address, &own), true)
        };
        let this_machine =
            ["127.0.0.1", "127.9.9.9", "0.0.0.0", "::", "::1", "::ffff:127.0.0.1", "192.0.2.2"];
        let link_local = ["169.254.169.254", "::ffff:169.254.0.1", "fe80::1", "fd00:ec2::254", "224.0.0.251"];
        for address in this_machine {
            assert!(!allows("*:*", address) && allows("80", address), "{address}");
        }
        for address in link_local {
            assert!(!allows("*:* 80", address), "{address}");
        }
        assert!(
            allows("*:*", "192.0.2.3") && allows("*:80", "2001:db8::1") && !allows("*:81 81", "192.0.2.3")
        );
        assert!(allows("169.254.0.0/16:*", "::ffff:169.254.0.1") && !allows("127.0.0.1:80", "127.0.0.2"));
    }

    #[test]
    fn a_rule_is_covered_only_by_a_wider_one() {
        let covers = |rules, rule: &str| network(rules).covers(&rule.parse().unwrap());
        for (rules, rule) in
            [("*:*", "a.example:1"), ("*.example:*", "*.a.example:1"), ("10.0.0.0/8:1", "10.0.0.1:1")]
        {
            assert!(covers(rules, rule) && !covers(rule, rules), "{rule}");
        }
        for (rules, rule) in
            [("*:*", "localhost:1"), ("*:*", "80"), ("*:*", "10.0.0.1:1"), ("*.a.example:1", "xa.example:1")]
        {
            assert!(!covers(rules, rule), "{rule}");
        }
        assert!(!covers("*.a.example:1", "a.example:1"));
    }
}
