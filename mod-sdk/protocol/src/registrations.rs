//! What a mod registers, and the rules that it must follow to be served.

use std::{collections::HashSet, ops::Not};

use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Map, Value};

use crate::{
    CallerKind, Feature, PackagePath, Slot,
    listeners::{Hooks, Listener},
    points::Extension,
    routes::{ANY_METHOD, RouteTable},
    sockets::Socket,
    text::excerpt,
};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, expecting = "an object with `routes`, `tools` and `ui`")]
pub struct Registrations {
    #[serde(deserialize_with = "null_as_default")]
    pub routes: Vec<Route>,
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "Vec::is_empty")]
    pub sockets: Vec<Socket>,
    #[serde(deserialize_with = "null_as_default")]
    pub tools: Vec<Tool>,
    #[serde(deserialize_with = "null_as_default")]
    pub ui: Vec<UiEntry>,
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "Vec::is_empty")]
    pub jobs: Vec<Listener>,
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "Vec::is_empty")]
    pub events: Vec<Listener>,
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "Hooks::is_empty")]
    pub hooks: Hooks,
    /// The points that it has handlers for. Absent if the mod does not say.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub points: Option<Vec<Extension>>,
    /// Protocol features without which the mod cannot work.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "Vec::is_empty")]
    pub requires: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Route {
    pub method: String,
    pub path: String,
    #[serde(default, deserialize_with = "null_as_default")]
    pub access: Access,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub idempotent: Option<bool>,
    #[serde(default, deserialize_with = "null_as_default")]
    pub raw_body: bool,
    /// The mod is called at once, and reads the body with `body.read`.
    #[serde(default, deserialize_with = "null_as_default", skip_serializing_if = "Not::not")]
    pub stream_body: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_body_bytes: Option<u64>,
    #[serde(default, deserialize_with = "null_as_default", skip_serializing_if = "Not::not")]
    pub transactional: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeout_ms: Option<u64>,
    /// This and the schemas only describe the route, in the mod's OpenAPI document.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub summary: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path_schema: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub query_schema: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub body_schema: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub response_schema: Option<Value>,
}

impl Access {
    /// The host must also check that an agent has the grant.
    #[doc(hidden)]
    pub fn admits(self, caller: CallerKind) -> bool {
        matches!(
            (caller, self),
            (CallerKind::Operator, _)
                | (_, Access::Public)
                | (CallerKind::Agent, Access::Agent)
                | (CallerKind::User, Access::User)
        )
    }
}

impl Route {
    /// For a request with this method.
    pub fn is_idempotent(&self, method: &str) -> bool {
        self.idempotent.unwrap_or(matches!(method, "GET" | "HEAD"))
    }

    /// The method that the mod is told. A `GET` route that serves a `HEAD` need not know that.
    pub fn method_for<'a>(&'a self, asked: &'a str) -> &'a str {
        if self.method == ANY_METHOD { asked } else { &self.method }
    }
}

/// Who may call a route. The operator always may.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Access {
    /// The operator alone.
    #[default]
    Operator,
    /// Also an agent that is granted the whole mod.
    Agent,
    /// Also a user of the embedding application.
    User,
    /// Anyone. The manifest must set `permissions.publicRoutes`.
    Public,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Tool {
    pub name: String,
    #[serde(default, deserialize_with = "null_as_default")]
    pub description: String,
    pub input_schema: Value,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub output_schema: Option<Value>,
    #[serde(default, deserialize_with = "null_as_default", skip_serializing_if = "Map::is_empty")]
    pub annotations: Map<String, Value>,
    #[serde(default, deserialize_with = "null_as_default")]
    pub availability: Availability,
    #[serde(default, deserialize_with = "null_as_default", skip_serializing_if = "Not::not")]
    pub transactional: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeout_ms: Option<u64>,
}

impl Tool {
    pub fn is_read_only(&self) -> bool {
        self.annotations.get("readOnlyHint") == Some(&Value::Bool(true))
    }

    pub fn is_idempotent(&self) -> bool {
        ["readOnlyHint", "idempotentHint"]
            .iter()
            .any(|hint| self.annotations.get(*hint) == Some(&Value::Bool(true)))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Availability {
    #[default]
    GrantRequired,
    ModAuthorized,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct UiEntry {
    pub slot: Slot,
    pub entry: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub title: Option<String>,
}

/// What the host allows one mod to register.
#[derive(Clone, Copy, Debug)]
pub struct Allowance<'a> {
    pub max_routes: usize,
    pub max_tools: usize,
    pub public_routes: bool,
    pub services: &'a [String],
}

/// The longest duration that any `…Ms` field takes: a year. It keeps deadline arithmetic from overflowing.
pub const MAX_MILLISECONDS: u64 = 365 * 24 * 60 * 60 * 1000;

impl Registrations {
    pub fn has_transactions(&self) -> bool {
        self.routes.iter().any(|route| route.transactional)
            || self.sockets.iter().any(|socket| socket.transactional)
            || self.tools.iter().any(|tool| tool.transactional)
            || self.jobs.iter().chain(&self.events).any(|listener| listener.transactional)
    }

    /// Builds the route table, or lists every rule that is broken, each with its place and its fix.
    pub fn check(&self, allowance: &Allowance<'_>) -> Result<RouteTable, Vec<String>> {
        for (what, count, limit) in [
            ("routes", self.routes.len() + self.sockets.len(), allowance.max_routes),
            ("tools", self.tools.len(), allowance.max_tools),
        ] {
            if count > limit {
                return Err(vec![format!(
                    "{what}: {count} are more than the limit of {limit} (limits.{what})"
                )]);
            }
        }
        let mut problems = Vec::new();
        let table = self.check_routes(allowance, &mut problems);
        self.check_tools(&mut problems);
        self.check_ui(&mut problems);
        self.check_listeners(allowance.services, &mut problems);
        for feature in self.requires.iter().filter(|feature| Feature::named(feature).is_none()) {
            problems.push(format!(
                "requires: this host lacks the feature `{}`; upgrade the host",
                excerpt(feature)
            ));
        }
        if problems.is_empty() { Ok(table) } else { Err(problems) }
    }

    fn check_routes(&self, allowance: &Allowance<'_>, problems: &mut Vec<String>) -> RouteTable {
        let mut table = RouteTable::default();
        let unpermitted = |access| {
            (access == Access::Public && !allowance.public_routes)
                .then(|| "a public route needs `permissions.publicRoutes: true`, in the manifest or from `modhost policy set`".into())
        };
        for (index, route) in self.routes.iter().enumerate() {
            let unrepeatable = "a streamed body cannot be read twice, so `streamBody` and `transactional` exclude each other";
            let found = [
                table.insert(&route.method, &route.path, index).err(),
                unpermitted(route.access),
                bad_timeout(route.timeout_ms),
                (route.stream_body && route.transactional).then(|| unrepeatable.into()),
            ];
            problems.extend(found.into_iter().flatten().map(|problem| {
                format!("routes[{index}] ({} {}): {problem}", excerpt(&route.method), excerpt(&route.path))
            }));
        }
        for (index, socket) in self.sockets.iter().enumerate() {
            let found = [
                table.insert_socket(&socket.path, index).err(),
                unpermitted(socket.access),
                bad_timeout(socket.timeout_ms),
            ];
            let place = |problem| format!("sockets[{index}] ({}): {problem}", excerpt(&socket.path));
            problems.extend(found.into_iter().flatten().map(place));
        }
        table
    }

    fn check_tools(&self, problems: &mut Vec<String>) {
        let mut names = HashSet::new();
        for (index, tool) in self.tools.iter().enumerate() {
            let mut report =
                |problem: &str| problems.push(format!("tools[{index}] ({}): {problem}", excerpt(&tool.name)));
            let is_legal = |byte: u8| byte.is_ascii_alphanumeric() || matches!(byte, b'.' | b'_' | b'-');
            if !(1..=128).contains(&tool.name.len()) || !tool.name.bytes().all(is_legal) {
                report("a name is 1 to 128 letters, digits, `.`, `_` and `-`");
            }
            if !names.insert(&tool.name) {
                report("another tool has this name; rename one");
            }
            if !tool.input_schema.is_object()
                || tool.input_schema.get("type").is_some_and(|kind| kind != "object")
            {
                report(r#"`inputSchema` must describe an object, as in {"type": "object"}"#);
            }
            if let Some(problem) = bad_timeout(tool.timeout_ms) {
                report(&problem);
            }
        }
    }

    fn check_ui(&self, problems: &mut Vec<String>) {
        let mut slots = HashSet::new();
        for (index, ui) in self.ui.iter().enumerate() {
            if let Err(why) = ui.entry.parse::<PackagePath>() {
                problems.push(format!(
                    "ui[{index}].entry ({}): {why}; {}",
                    excerpt(&ui.entry),
                    PackagePath::FIX
                ));
            }
            if let Err(fix) = ui.slot.check() {
                problems.push(format!("ui[{index}].slot: `{}` is no slot; {fix}", excerpt(ui.slot.name())));
            }
            if !slots.insert(&ui.slot) {
                problems
                    .push(format!("ui[{index}].slot: this slot is already filled; keep one entry for it"));
            }
        }
    }
}

pub fn bad_timeout(timeout_ms: Option<u64>) -> Option<String> {
    timeout_ms
        .filter(|ms| !(1..=MAX_MILLISECONDS).contains(ms))
        .map(|_| format!("`timeoutMs` must be from 1 to {MAX_MILLISECONDS}"))
}

/// Many languages write an empty list or an unset field as `null`.
pub(crate) fn null_as_default<'de, T: Deserialize<'de> + Default, D: Deserializer<'de>>(
    field: D,
) -> Result<T, D::Error> {
    Ok(Option::deserialize(field)?.unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const ALLOWANCE: Allowance<'_> =
        Allowance { max_routes: 3, max_tools: 3, public_routes: false, services: &[] };

    fn problems(registrations: Value) -> Vec<String> {
        serde_json::from_value::<Registrations>(registrations)
            .unwrap()
            .check(&ALLOWANCE)
            .err()
            .unwrap_or_default()
    }

    #[test]
    fn every_broken_rule_is_reported_with_its_place() {
        let found = problems(json!({
            "routes": [{"method": "GET", "path": "/a/{x}"}, {"method": "GET", "path": "/a/:y"},
                       {"method": "POST", "path": "/hook", "access": "public", "timeoutMs": 0}],
            "tools": [{"name": "a b", "inputSchema": {}}, {"name": "t", "inputSchema": {"type": "string"}},
                      {"name": "t", "inputSchema": {}}],
            "ui": [{"slot": "control", "entry": "../x.js"}, {"slot": "control", "entry": "x.js"}],
            "requires": ["teleport"],
        }));
        let places: Vec<_> = found.iter().map(|problem| problem.split([' ', ':']).next().unwrap()).collect();
        let expected =
            "routes[1] routes[2] routes[2] tools[0] tools[1] tools[2] ui[0].entry ui[1].slot requires";
        assert_eq!(places.join(" "), expected, "{found:#?}");
    }

    #[test]
    fn a_limit_is_named() {
        let routes: Vec<_> = (0..4).map(|n| json!({"method": "GET", "path": format!("/{n}")})).collect();
        assert_eq!(
            problems(json!({"routes": routes})),
            ["routes: 4 are more than the limit of 3 (limits.routes)"]
        );
    }

    #[test]
    fn null_reads_as_absent() {
        assert!(
            problems(json!({"routes": [{"method": "GET", "path": "/", "access": null}], "tools": null}))
                .is_empty()
        );
    }
}
