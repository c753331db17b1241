//! Matching a request to one of a mod's routes.

use std::{borrow::Cow, collections::BTreeMap};

use percent_encoding::percent_decode_str;

const METHODS: [&str; 7] = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"];
/// A route with this method takes the requests that no route with as specific a path does.
pub const ANY_METHOD: &str = "*";
const GET: usize = 0;
const HEAD: usize = 1;
/// `matchit` panics on a path with more than 25 parameters.
const MAX_PARAMETERS: usize = 16;
const MAX_PATH_BYTES: usize = 2048;

/// A literal segment wins over a parameter, and a parameter over a remainder.
#[derive(Debug, Default)]
pub struct RouteTable {
    by_method: [Routers; METHODS.len()],
    any_method: Routers,
    sockets: Routers,
}

/// `matchit` refuses a parameter beside a remainder, so remainders get a router of their own.
#[derive(Debug, Default)]
struct Routers {
    exact: matchit::Router<usize>,
    remainders: matchit::Router<usize>,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Match {
    /// The index that the route was inserted with.
    pub index: usize,
    /// Percent-decoded.
    pub params: BTreeMap<String, String>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Miss {
    NotFound,
    /// The path exists under these other methods.
    Method(Vec<&'static str>),
    /// The path does not decode to UTF-8.
    Encoding,
}

impl RouteTable {
    /// Adds a route, or says what is wrong with it and how to fix that.
    pub fn insert(&mut self, method: &str, path: &str, index: usize) -> Result<(), String> {
        match METHODS.iter().position(|known| *known == method) {
            Some(method) => self.by_method[method].insert(path, index),
            None if method == ANY_METHOD => self.any_method.insert(path, index),
            None => Err(format!("the method must be one of {}, or {ANY_METHOD} for any", METHODS.join(", "))),
        }
    }

    pub fn insert_socket(&mut self, path: &str, index: usize) -> Result<(), String> {
        self.sockets.insert(path, index)
    }

    pub fn find_socket(&self, path: &str) -> Result<Match, Miss> {
        self.sockets
            .at(&decode_literals(path).ok_or(Miss::Encoding)?)
            .map(|(found, _)| found)
            .ok_or(Miss::NotFound)
    }

    /// Finds the route for a path as it was sent. `HEAD` falls back to `GET`.
    pub fn find(&self, method: &str, path: &str) -> Result<Match, Miss> {
        let path = decode_literals(path).ok_or(Miss::Encoding)?;
        let at = |method: usize| {
            self.by_method[method]
                .at(&path)
                .or_else(|| (method == HEAD).then(|| self.by_method[GET].at(&path))?)
        };
        let own = METHODS.iter().position(|known| *known == method).and_then(at);
        let found = match own {
            Some(own @ (_, 0)) => Some(own),
            _ => own.into_iter().chain(self.any_method.at(&path)).min_by_key(|(_, remainder)| *remainder),
        };
        found.map(|(found, _)| found).ok_or_else(|| {
            let allowed: Vec<_> =
                (0..METHODS.len()).filter(|&m| at(m).is_some()).map(|m| METHODS[m]).collect();
            if allowed.is_empty() { Miss::NotFound } else { Miss::Method(allowed) }
        })
    }
}

impl Routers {
    fn insert(&mut self, path: &str, index: usize) -> Result<(), String> {
        let pattern = pattern(path)?;
        let router = if pattern.contains("{*") { &mut self.remainders } else { &mut self.exact };
        router.insert(pattern, index).map_err(|error| match error {
            matchit::InsertError::Conflict { with } => {
                format!("it matches the same requests as {with}; change one")
            }
            other => other.to_string(),
        })
    }

    /// Also returns the length of what `{*rest}` has taken, if the route has that.
    fn at(&self, path: &str) -> Option<(Match, usize)> {
        let (found, remainder) = self.exact.at(path).ok().map(|found| (found, 0)).or_else(|| {
            let found = self.remainders.at(path).ok()?;
            let remainder = found.params.iter().last()?.1.len();
            Some((found, remainder))
        })?;
        let decode =
            |(name, value): (&str, &str)| (name.into(), percent_decode_str(value).decode_utf8_lossy().into());
        Some((Match { index: *found.value, params: found.params.iter().map(decode).collect() }, remainder))
    }
}

/// The names of a registered path's parameters, in order.
pub fn parameter_names(path: &str) -> impl Iterator<Item = &str> {
    path.split('/').filter_map(parameter).map(|name| name.trim_start_matches('*'))
}

fn parameter(segment: &str) -> Option<&str> {
    segment.strip_prefix(':').or_else(|| segment.strip_prefix('{')?.strip_suffix('}'))
}

/// A registered path in `matchit`'s syntax.
fn pattern(path: &str) -> Result<String, String> {
    let rest = path.strip_prefix('/').ok_or("a path starts with `/`")?;
    if path.len() > MAX_PATH_BYTES {
        return Err(format!("a path has at most {MAX_PATH_BYTES} bytes"));
    }
    let mut names = Vec::new();
    let mut pattern = String::new();
    let mut segments = rest.split('/').peekable();
    while let Some(segment) = segments.next() {
        let is_last = segments.peek().is_none();
        pattern.push('/');
        let Some(parameter) = parameter(segment) else {
            if matches!(segment, "." | "..") || (segment.is_empty() && !is_last) {
                return Err("a path has no empty, `.` or `..` segment".into());
            }
            if segment.contains(|c: char| matches!(c, '?' | '#' | '%' | '{' | '}') || c.is_control()) {
                return Err(
                    "write a path unescaped and without `?` or `#`, and a parameter as a whole segment"
                        .into(),
                );
            }
            pattern.push_str(segment);
            continue;
        };
        let name = match parameter.strip_prefix('*') {
            Some(_) if !is_last => return Err("`{*rest}` must be the last segment".into()),
            name => name.unwrap_or(parameter),
        };
        if name.is_empty() || !name.bytes().all(|b| b.is_ascii_alphanumeric() || matches!(b, b'_' | b'-')) {
            return Err("a parameter's name is letters, digits, `_` and `-`, as in `{id}`".into());
        }
        if names.contains(&name) || names.len() == MAX_PARAMETERS {
            return Err(format!("a path has at most {MAX_PARAMETERS} parameters, each with its own name"));
        }
        names.push(name);
        pattern.extend(["{", parameter, "}"]);
    }
    Ok(pattern)
}

/// Decodes all but `/` and `%`, so that literals match however they were escaped and segments stay apart.
fn decode_literals(path: &str) -> Option<Cow<'_, str>> {
    if !path.contains('%') {
        return Some(path.into());
    }
    let decode = |segment| {
        Some(percent_decode_str(segment).decode_utf8().ok()?.replace('%', "%25").replace('/', "%2F"))
    };
    Some(path.split('/').map(decode).collect::<Option<Vec<_>>>()?.join("/").into())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn table(routes: &[&str]) -> RouteTable {
        let mut table = RouteTable::default();
        for (index, route) in routes.iter().enumerate() {
            let (method, path) = route.split_once(' ').unwrap();
            table.insert(method, path, index).unwrap();
        }
        table
    }

    #[test]
    fn the_most_specific_route_wins() {
        let table = table(&["GET /a/{*rest}", "GET /a/:id", "GET /a/new", "GET /", "GET /café"]);
        for (path, index) in [("/a/x/y", 0), ("/a/x", 1), ("/a/new", 2), ("/", 3), ("/caf%c3%A9", 4)] {
            assert_eq!(table.find("GET", path).unwrap().index, index, "{path}");
        }
    }

    #[test]
    fn a_route_for_any_method_yields_only_to_one_that_is_as_specific() {
        let table = table(&["GET /{*page}", "* /api/{*rest}", "GET /api/own", "* /api/own", "* /{*rest}"]);
        let found =
            [("GET", "/x"), ("GET", "/api/x"), ("HEAD", "/api/own"), ("BREW", "/api/own"), ("PUT", "/x")];
        assert_eq!(found.map(|(method, path)| table.find(method, path).unwrap().index), [0, 1, 2, 3, 4]);
    }

    #[test]
    fn parameters_are_decoded_once() {
        let table = table(&["GET /a/{id}"]);
        assert_eq!(table.find("GET", "/a/caf%C3%A9%2F%252F%").unwrap().params["id"], "café/%2F%");
        assert_eq!(table.find("GET", "/a/%FF"), Err(Miss::Encoding));
    }

    #[test]
    fn a_miss_tells_the_methods_that_exist() {
        let table = table(&["GET /a", "PUT /a"]);
        assert_eq!(table.find("HEAD", "/a").unwrap().index, 0);
        assert_eq!(table.find("BREW", "/a"), Err(Miss::Method(vec!["GET", "HEAD", "PUT"])));
        assert_eq!(table.find("GET", "/b"), Err(Miss::NotFound));
    }

    #[test]
    fn malformed_paths_are_refused() {
        let many: String = (0..30).map(|n| format!("/{{p{n}}}")).collect();
        for path in
            ["", "a", "//", "/a/../b", "/a?b", "/%41", "/{", "/{}", "/a{b}", "/{*a}/b", "/{a}/:a", &many]
        {
            assert!(RouteTable::default().insert("GET", path, 0).is_err(), "{path}");
        }
    }
}
