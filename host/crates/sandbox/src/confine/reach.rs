//! Decides which addresses and names one instance may reach.
//!
//! A connection has an address and no name. So the answers that the mod gets from the resolver are noted, and an
//! address is allowed if it was given for an allowed name.

use std::{
    collections::VecDeque,
    fs, io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    time::{Duration, Instant},
};

use modhost_protocol::manifest::{Locality, Network, NetworkRule};
use nix::ifaddrs::getifaddrs;
use simple_dns::{Packet, rdata::RData};

use crate::denial::Denial;

const DNS_PORT: u16 = 53;
/// The oldest are forgotten first. Programs keep an address past its time to live, so that time is ignored.
const MAX_RESOLVED: usize = 4096;
const MACHINE_LIFETIME: Duration = Duration::from_secs(1);

pub(super) struct Reach {
    network: Network,
    named_by_operator: Network,
    machine: Machine,
    read_at: Option<Instant>,
    resolved: VecDeque<(IpAddr, String)>,
}

/// This machine's network settings.
#[derive(Default)]
struct Machine {
    addresses: Vec<IpAddr>,
    resolvers: Vec<IpAddr>,
    search_domains: Vec<String>,
    /// The entries of `/etc/hosts` that a rule names.
    hosts: Vec<(IpAddr, String)>,
}

impl Reach {
    pub fn new(network: Network, named_by_operator: Network) -> Self {
        Self {
            network,
            named_by_operator,
            machine: Machine::default(),
            read_at: None,
            resolved: VecDeque::new(),
        }
    }

    /// Reads the machine's settings again if they are old, since interfaces and resolvers change.
    pub fn refreshed(&mut self) -> io::Result<&mut Self> {
        if self.read_at.is_none_or(|time| time.elapsed() > MACHINE_LIFETIME) {
            self.machine = Machine::read(|name| self.is_named(name))?;
            self.read_at = Some(Instant::now());
        }
        Ok(self)
    }

    pub fn is_this_machine(&self, address: IpAddr) -> bool {
        Locality::of(address, &self.machine.addresses) == Locality::ThisMachine
    }

    pub fn check_connection(&self, to: SocketAddr) -> Result<(), Denial> {
        // The names in a TCP stream cannot be checked.
        if self.is_resolver(to) && self.network.allows_any_name() { Ok(()) } else { self.check(to, true) }
    }

    /// The error is `None` for a datagram that is refused and tells nothing, such as a malformed query.
    pub fn check_datagram(&self, to: SocketAddr, datagram: &[u8]) -> Result<(), Option<Denial>> {
        let by_rule = self.check(to, false).map_err(Some);
        if by_rule.is_ok() || !self.is_resolver(to) {
            return by_rule;
        }
        if self.network.allows_any_name() {
            return Ok(());
        }
        let asked = Packet::parse(datagram).ok().as_ref().and_then(question).ok_or(None)?;
        if self.spellings(&asked).any(|name| self.is_named(name)) {
            return Ok(());
        }
        Err(self.spellings(&asked).last().map(|name| Denial::Resolve(name.into())))
    }

    /// Notes the addresses in an answer of the resolver's.
    pub fn note_datagram(&mut self, from: SocketAddr, datagram: &[u8]) {
        let Some(answer) = Packet::parse(datagram).ok().filter(|_| self.is_resolver(from)) else { return };
        let Some(asked) = question(&answer) else { return };
        let Some(name) = self.spellings(&asked).find(|name| self.is_named(name)).map(String::from) else {
            return;
        };
        // The records may be those of an alias.
        for record in &answer.answers {
            let address = match &record.rdata {
                RData::A(record) => Ipv4Addr::from(record.address).into(),
                RData::AAAA(record) => Ipv6Addr::from(record.address).to_canonical(),
                _ => continue,
            };
            let entry = (address, name.clone());
            self.resolved.retain(|known| *known != entry);
            self.resolved.push_front(entry);
        }
        self.resolved.truncate(MAX_RESOLVED);
    }

    fn check(&self, to: SocketAddr, is_tcp: bool) -> Result<(), Denial> {
        let address = destination(to.ip());
        let port = to.port();
        let locality = Locality::of(address, &self.machine.addresses);
        let allows = |network: &Network, name: &String| {
            network.ports_for_name(name).any(|own| own.is_none_or(|own| own == port))
        };
        let listed = || names_of(address, &self.machine.hosts);
        let resolved = || names_of(address, &self.resolved);
        let is_allowed = [&self.network, &self.named_by_operator]
            .iter()
            .any(|network| network.allows_address(address, port, locality, is_tcp))
            || listed().chain(resolved()).any(|name| allows(&self.named_by_operator, name))
            || (locality != Locality::LinkLocal && listed().any(|name| allows(&self.network, name)))
            // Whoever owns a name can point it anywhere, so the resolver's word does not open a local address.
            || (locality == Locality::Remote && resolved().any(|name| allows(&self.network, name)));
        if is_allowed {
            return Ok(());
        }
        let name = resolved().next().filter(|_| locality == Locality::Remote);
        let by_name = name.and_then(|name| NetworkRule::to(name, port));
        Err(Denial::Connect(by_name.unwrap_or_else(|| NetworkRule::to_address(address, port))))
    }

    pub fn is_resolver(&self, address: SocketAddr) -> bool {
        address.port() == DNS_PORT && self.machine.resolvers.contains(&destination(address.ip()))
    }

    fn is_named(&self, name: &str) -> bool {
        self.network.ports_for_name(name).chain(self.named_by_operator.ports_for_name(name)).next().is_some()
    }

    /// The name as it was asked, and without each search domain that the program's resolver may have added.
    fn spellings<'a>(&'a self, asked: &'a str) -> impl Iterator<Item = &'a str> {
        let shorter = self
            .machine
            .search_domains
            .iter()
            .filter_map(|domain| asked.strip_suffix(domain)?.strip_suffix('.'));
        let mut all: Vec<_> = shorter.chain([asked]).collect();
        all.sort_by_key(|name| std::cmp::Reverse(name.len()));
        all.into_iter()
    }
}

impl Machine {
    fn read(is_named: impl Fn(&str) -> bool) -> io::Result<Self> {
        let addresses = getifaddrs()?.filter_map(|interface| {
            let address = interface.address?;
            let v4 = address.as_sockaddr_in().map(|address| address.ip().into());
            v4.or(address.as_sockaddr_in6().map(|address| address.ip().into()))
        });
        let (settings, _) =
            resolv_conf::Config::parse_with_errors(&fs::read("/etc/resolv.conf").unwrap_or_default());
        let hosts = fs::read("/etc/hosts").unwrap_or_default();
        let hosts = format!("127.0.0.1 localhost\n::1 localhost\n{}", String::from_utf8_lossy(&hosts));
        let entries = hosts.lines().filter_map(|line| {
            let mut words = line.split('#').next()?.split_whitespace();
            let address = destination(words.next()?.parse().ok()?);
            Some(words.map(move |name| (address, name.to_ascii_lowercase())))
        });
        let domains = settings.get_last_search_or_domain();
        Ok(Self {
            addresses: addresses.collect(),
            resolvers: settings
                .get_nameservers_or_local()
                .iter()
                .map(|address| destination(address.into()))
                .collect(),
            search_domains: domains.map(|domain| domain.trim_end_matches('.').to_ascii_lowercase()).collect(),
            hosts: entries.flatten().filter(|(_, name)| is_named(name)).collect(),
        })
    }
}

/// Where the kernel sends what is addressed so.
fn destination(address: IpAddr) -> IpAddr {
    match address.to_canonical() {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => Ipv4Addr::LOCALHOST.into(),
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => Ipv6Addr::LOCALHOST.into(),
        address => address,
    }
}

fn names_of<'a>(
    address: IpAddr,
    entries: impl IntoIterator<Item = &'a (IpAddr, String)>,
) -> impl Iterator<Item = &'a String> {
    entries.into_iter().filter(move |(known, _)| *known == address).map(|(_, name)| name)
}

/// The one name that a packet asks for. A label with a dot in it would pass for two.
fn question(packet: &Packet<'_>) -> Option<String> {
    let [question] = &packet.questions[..] else { return None };
    let name = question.qname.to_string().to_ascii_lowercase();
    (name.split('.').count() == question.qname.get_labels().len()).then_some(name)
}

#[cfg(test)]
mod tests {
    use simple_dns::{CLASS, Name, Question, ResourceRecord, TYPE};

    use super::*;

    const RESOLVER: &str = "127.0.0.53:53";

    fn reach(rules: &str, named_by_operator: &str) -> Reach {
        let network =
            |rules: &str| Network(rules.split_whitespace().map(|rule| rule.parse().unwrap()).collect());
        let machine = Machine {
            addresses: vec!["192.0.2.2".parse().unwrap()],
            resolvers: vec!["127.0.0.53".parse().unwrap()],
            search_domains: vec!["corp.example".into()],
            hosts: [("127.0.0.1", "localhost"), ("169.254.0.1", "metadata")]
                .map(|(address, name)| (address.parse().unwrap(), name.into()))
                .into(),
        };
        Reach { machine, ..Reach::new(network(rules), network(named_by_operator)) }
    }

    fn packet(name: &str, addresses: &[&str]) -> Vec<u8> {
        let mut packet = Packet::new_query(1);
        packet.questions.push(Question::new(
            Name::new(name).unwrap(),
            TYPE::A.into(),
            CLASS::IN.into(),
            false,
        ));
        for address in addresses {
            let data = RData::A(address.parse::<Ipv4Addr>().unwrap().into());
            packet.answers.push(ResourceRecord::new(Name::new("alias.example").unwrap(), CLASS::IN, 1, data));
        }
        packet.build_bytes_vec().unwrap()
    }

    fn refusal(reach: &Reach, address: &str) -> Option<String> {
        let Denial::Connect(rule) = reach.check_connection(address.parse().unwrap()).err()? else { panic!() };
        Some(rule.to_string())
    }

    #[test]
    fn only_allowed_names_are_asked_and_only_of_the_resolver() {
        let reach = reach("api.example:443 *.cdn.example:*", "");
        let ask = |to: &str, name| reach.check_datagram(to.parse().unwrap(), &packet(name, &[]));
        for name in ["API.example", "api.example.corp.example", "a.b.cdn.example"] {
            assert_eq!(ask(RESOLVER, name), Ok(()), "{name}");
        }
        for (asked, named) in
            [("x.api.example", "x.api.example"), ("other.example.corp.example", "other.example")]
        {
            assert_eq!(ask(RESOLVER, asked), Err(Some(Denial::Resolve(named.into()))));
        }
        assert!(ask("198.51.100.1:53", "api.example").is_err());
        assert_eq!(reach.check_datagram(RESOLVER.parse().unwrap(), b"junk"), Err(None));
        assert!(refusal(&reach, RESOLVER).is_some());
    }

    #[test]
    fn an_address_is_allowed_once_the_resolver_has_given_it_for_an_allowed_name() {
        let mut reach = reach("api.example:443", "");
        reach.note_datagram("198.51.100.9:53".parse().unwrap(), &packet("api.example", &["198.51.100.1"]));
        reach.note_datagram(RESOLVER.parse().unwrap(), &packet("other.example", &["198.51.100.1"]));
        assert_eq!(refusal(&reach, "198.51.100.1:443").unwrap(), "198.51.100.1:443");
        reach.note_datagram(RESOLVER.parse().unwrap(), &packet("api.example", &["198.51.100.1"]));
        assert_eq!(refusal(&reach, "[::ffff:198.51.100.1]:443"), None);
        assert_eq!(refusal(&reach, "198.51.100.1:22").unwrap(), "api.example:22");
    }

    #[test]
    fn a_name_opens_a_local_address_only_on_the_operators_word() {
        let mut reach = reach("*:* evil.example:* localhost:80 metadata:80", "proxy.example:3128");
        let local = ["127.0.0.2", "192.0.2.2", "169.254.0.1"];
        for name in ["evil.example", "proxy.example"] {
            reach.note_datagram(RESOLVER.parse().unwrap(), &packet(name, &local));
        }
        for address in local {
            assert_eq!(refusal(&reach, &format!("{address}:80")).unwrap(), format!("{address}:80"));
            assert_eq!(refusal(&reach, &format!("{address}:3128")), None);
        }
        assert_eq!([RESOLVER, "0.0.0.0:80"].map(|address| refusal(&reach, address)), [None, None]);
        assert_eq!(refusal(&reach, "127.0.0.1:81").unwrap(), "localhost:81");
    }
}
