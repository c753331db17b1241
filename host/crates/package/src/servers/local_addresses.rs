//! Finds the addresses on this machine that a server's entry names, such as its database's.
//!
//! They are found at each start, and are not stored in the manifest, because a value may be a secret and may change.

use std::net::IpAddr;

use modhost_protocol::manifest::{NetworkRule, is_localhost};
use reqwest::Url;

/// Words in a URL's scheme or a variable's name, each with the port that is meant if none is given.
const USUAL_PORTS: [(&str, u16); 9] = [
    ("postgres", 5432),
    ("pg", 5432),
    ("mysql", 3306),
    ("mariadb", 3306),
    ("redis", 6379),
    ("mongo", 27017),
    ("amqp", 5672),
    ("bolt", 7687),
    ("neo4j", 7687),
];

/// Reads URLs, `HOST:PORT`, and a host with its port in another variable or argument.
pub fn named_in<'a>(
    words: &'a [String],
    variables: impl Iterator<Item = (&'a str, &'a str)>,
) -> Vec<NetworkRule> {
    let before = [""].into_iter().chain(words.iter().map(String::as_str));
    let arguments = before.zip(words).map(|(before, word)| {
        word.split_once('=').filter(|_| word.starts_with('-')).unwrap_or((before, word))
    });
    let values =
        Vec::from_iter(variables.chain(arguments).map(|(name, value)| (name.to_ascii_lowercase(), value)));
    let is_port = |name: &str| name.ends_with("port") || name == "-p";
    let ports = Vec::from_iter(
        values.iter().filter(|(name, _)| is_port(name)).filter_map(|(_, value)| value.parse().ok()),
    );
    let mut rules = Vec::new();
    for (name, value) in values.iter().filter(|(_, value)| !value.starts_with('-')) {
        for (host, port) in
            value.split([' ', ',', ';']).filter_map(host_and_port).filter(|(host, _)| is_local(host))
        {
            let ports = match port {
                Some(port) => vec![port],
                None if !name.contains("host") && name != "-h" => Vec::new(),
                None if ports.is_empty() => Vec::from_iter(usual_port(name)),
                None => ports.clone(),
            };
            rules.extend(ports.into_iter().filter_map(|port| NetworkRule::to(&host, port)));
        }
    }
    rules
}

fn host_and_port(text: &str) -> Option<(String, Option<u16>)> {
    let text = text.strip_prefix("jdbc:").unwrap_or(text);
    let url = Url::parse(&if text.contains("://") { text.into() } else { format!("bare://{text}") }).ok()?;
    Some((url.host_str()?.to_ascii_lowercase(), url.port_or_known_default().or(usual_port(url.scheme()))))
}

fn usual_port(name: &str) -> Option<u16> {
    USUAL_PORTS.iter().find(|(word, _)| name.contains(word)).map(|(_, port)| *port)
}

/// An address may be one of this machine's interfaces. A name without a domain, or in `.local` or `.internal`, may be too.
fn is_local(host: &str) -> bool {
    let is_address = host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok();
    is_address
        || is_localhost(host)
        || !host.contains('.')
        || host.ends_with(".local")
        || host.ends_with(".internal")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_found_however_the_entry_names_it() {
        for (line, variables, expected) in [
            ("server postgresql://me:pw@localhost/db", "", "localhost:5432"),
            ("server --url=http://127.0.0.1/x https://api.example.com", "", "127.0.0.1:80"),
            ("server --host localhost --port 7", "", "localhost:7"),
            ("npx -y @a/b", "REDIS_HOST=127.0.0.1 LOG=info", "127.0.0.1:6379"),
            ("server", "DB_HOST=localhost DB_PORT=7 MODE=fast", "localhost:7"),
            ("server", "BROKERS=[::1]:1,db:2 CORS=localhost", "[::1]:1 db:2"),
        ] {
            let words = Vec::from_iter(line.split(' ').map(String::from));
            let found = named_in(&words, variables.split(' ').filter_map(|pair| pair.split_once('=')));
            assert_eq!(
                Vec::from_iter(found.iter().map(ToString::to_string)).join(" "),
                expected,
                "{line} {variables}"
            );
        }
    }
}
