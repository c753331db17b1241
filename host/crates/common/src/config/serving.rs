//! The keys for listeners, TLS and proxies, and for where the host's log and traces go.

use std::{
    net::{IpAddr, SocketAddr},
    path::Path,
};

use ipnet::IpNet;
use modhost_protocol::text::excerpt;
use serde::Deserialize;
use serde_json::Value;

use super::{
    Config,
    load::{Reader, base_url, http_url},
    traces,
};
use crate::{
    net::{HostPattern, SiteUrl, tls},
    root::CONFIG_FILE,
    trace,
};

const LOG_FORMATS: &str = r#""text" or "json""#;

#[derive(Clone, Default)]
pub struct Serving {
    pub public_listen: Option<SocketAddr>,
    /// Has no trailing slash.
    pub public_routes_url: Option<String>,
    pub site_url: Option<SiteUrl>,
    pub tls: Option<tls::Files>,
    pub allowed_hosts: Vec<HostPattern>,
    pub trusted_proxies: Vec<IpNet>,
    pub log_format: LogFormat,
    pub traces: Option<trace::Settings>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LogFormat {
    #[default]
    Text,
    Json,
}

impl LogFormat {
    /// Reads only the log format, so that errors in the rest of the configuration can be reported in it.
    pub fn load_alone(root: &Path) -> Self {
        match Reader::new(&root.join(CONFIG_FILE)) {
            Ok(mut reader) => reader.get("log_format", LOG_FORMATS).unwrap_or_default(),
            Err(_) if std::env::var("MODHOST_LOG_FORMAT").is_ok_and(|format| format == "json") => Self::Json,
            Err(_) => Self::Text,
        }
    }
}

impl Reader {
    pub(super) fn serving(&mut self, root: &Path, warnings: &mut Vec<String>) -> Serving {
        Serving {
            public_listen: self.parse("public_listen", Config::parse_listen),
            public_routes_url: self
                .parse("public_routes_url", base_url)
                .map(|url| url.trim_end_matches('/').into()),
            site_url: self.parse("site_url", SiteUrl::parse),
            tls: self.tls(root),
            allowed_hosts: self.list(
                "allowed_hosts",
                r#"names such as "mods.example.com" or "*.example.com""#,
                HostPattern::parse,
            ),
            trusted_proxies: self.list(
                "trusted_proxies",
                r#"addresses or networks such as "10.0.0.0/8""#,
                network,
            ),
            log_format: self.get("log_format", LOG_FORMATS).unwrap_or_default(),
            traces: traces::settings(self.parse("otlp_endpoint", http_url), warnings),
        }
    }

    fn tls(&mut self, root: &Path) -> Option<tls::Files> {
        let mut path = |key| self.get::<String>(key, "the path of a PEM file").map(|path| root.join(path));
        let (given, missing) = match (path("tls_cert"), path("tls_key")) {
            (Some(cert), Some(key)) => return Some(tls::Files { cert, key }),
            (None, None) => return None,
            (Some(_), None) => ("tls_cert", "tls_key"),
            (None, Some(_)) => ("tls_key", "tls_cert"),
        };
        self.refuse(given, &format!("it is set without `{missing}`"), "set both; they may name one file");
        None
    }

    /// A variable holds its list with commas between the items.
    fn list<T>(&mut self, key: &str, expected: &str, parse: fn(&str) -> Option<T>) -> Vec<T> {
        let written = match self.get(key, &format!("a list of {expected}")) {
            Some(Value::Array(items)) => items,
            one => Vec::from_iter(one),
        };
        let mut items = Vec::new();
        for value in written {
            let text = value.as_str().map_or_else(|| value.to_string(), String::from);
            for item in text.split([',', ' ']).filter(|item| !item.is_empty()) {
                match parse(item).filter(|_| value.is_string()) {
                    Some(item) => items.push(item),
                    None => self.refuse(
                        key,
                        &format!("`{}` is not allowed", excerpt(item)),
                        &format!("write {expected}"),
                    ),
                }
            }
        }
        items
    }
}

fn network(text: &str) -> Option<IpNet> {
    text.parse().ok().or_else(|| Some(text.parse::<IpAddr>().ok()?.to_canonical().into()))
}
