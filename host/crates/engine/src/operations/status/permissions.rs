//! What a mod may do, as operators are shown it and asked about it.

use std::path::Path;

use modhost_protocol::manifest::{NetworkRule, Permissions};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

/// A mod's permissions, with the operator's overrides.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Permissions)]
pub struct Allowed {
    /// `false`, `true`, or a list of `"HOST:PORT"` and of TCP ports.
    pub network: Value,
    pub read: Vec<String>,
    pub write: Vec<String>,
    pub services: Vec<String>,
    #[serde(default)]
    pub mods: Vec<String>,
    pub public_routes: bool,
    #[serde(default)]
    pub site: bool,
    pub ungranted_tools: bool,
}

impl From<&Permissions> for Allowed {
    fn from(permissions: &Permissions) -> Self {
        let texts =
            |paths: &[std::path::PathBuf]| paths.iter().map(|path| path.display().to_string()).collect();
        Self {
            network: permissions.network.to_json(),
            read: texts(&permissions.read),
            write: texts(&permissions.write),
            services: permissions.services.clone(),
            mods: permissions.mods.clone(),
            public_routes: permissions.public_routes,
            site: permissions.site,
            ungranted_tools: permissions.ungranted_tools,
        }
    }
}

impl Allowed {
    /// The permissions as phrases that each complete the sentence "it may".
    pub fn in_words(&self) -> Vec<String> {
        let rules = match &self.network {
            Value::Bool(true) => vec![NetworkRule::OPEN],
            list => Vec::deserialize(list).unwrap_or_default(),
        };
        let (ports, hosts): (Vec<_>, Vec<_>) =
            rules.iter().partition(|rule| matches!(rule, NetworkRule::Port(_)));
        let ports = Vec::from_iter(ports.into_iter().map(ToString::to_string));
        let ports = (!ports.is_empty()).then(|| format!("connect to TCP port {}", ports.join(", ")));
        let each = |verb: &'static str, items: &[String]| {
            items.iter().map(|item| format!("{verb} {item}")).collect::<Vec<_>>()
        };
        let flags = [
            (self.public_routes, "serve routes to anyone"),
            (self.site, "serve pages with scripts and cookies on an origin of its own"),
            (self.ungranted_tools, "offer tools to every agent"),
        ];
        hosts
            .into_iter()
            .map(NetworkRule::in_words)
            .chain(ports)
            .chain(each("read", &self.read))
            .chain(each("read and write", &self.write))
            .chain(each("use the host's service", &self.services))
            .chain(each("call the tools of the mod", &self.mods))
            .chain(flags.into_iter().filter(|(is_set, _)| *is_set).map(|(_, words)| words.into()))
            .collect()
    }
}

/// What `new` allows and `old` does not.
pub fn gained(old: &Permissions, new: &Permissions) -> Vec<String> {
    Allowed::from(&new.beyond(old)).in_words()
}

/// A mod sees every user's input to the points that it extends, so that is shown and asked about like a permission.
pub fn extending(point: &str) -> String {
    format!("see, answer and reject what the application runs through {point}")
}

pub fn missing_path(path: &Path) -> String {
    let path = modhost_protocol::text::one_line(&path.to_string_lossy());
    format!("{path} does not exist; it is granted from the first start after it does")
}

#[cfg(test)]
mod tests {
    use modhost_protocol::manifest::Network;

    use super::*;

    #[test]
    fn only_what_was_not_covered_is_gained() {
        let old = Permissions {
            network: Network(vec![NetworkRule::Port(443)]),
            read: vec!["/srv/a".into()],
            write: vec!["/srv/w".into()],
            ..Permissions::default()
        };
        let new = Permissions {
            network: Network([80, 443].map(NetworkRule::Port).into()),
            read: vec!["/srv/a/b".into(), "/srv/ab".into(), "/srv/w".into()],
            write: vec!["/srv/a".into()],
            public_routes: true,
            ..Permissions::default()
        };
        let expected =
            ["connect to TCP port 80", "read /srv/ab", "read and write /srv/a", "serve routes to anyone"];
        assert_eq!(gained(&old, &new), expected);
        assert!(gained(&new, &new).is_empty() && gained(&old, &Permissions::default()).is_empty());
    }
}
