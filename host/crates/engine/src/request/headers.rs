//! Which headers pass between callers and mods. Mods share the host's origin, so none may set a header that affects the
//! whole origin.

use std::borrow::Cow;

use axum::http::{HeaderMap, HeaderName, HeaderValue, header};

pub const REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");

pub fn request_id(headers: &HeaderMap) -> Option<&str> {
    headers.get(REQUEST_ID)?.to_str().ok()
}

/// The headers that a mod receives: without credentials, and with repeated headers joined.
pub fn for_mod(headers: &HeaderMap) -> Vec<(&str, Cow<'_, str>)> {
    let hop_by_hop = HopByHop::of(headers);
    let mut passed = Vec::<(&str, Cow<str>)>::with_capacity(headers.len());
    for (name, value) in headers.iter().map(|(name, value)| (name.as_str(), value)) {
        if matches!(name, "authorization" | "cookie" | "cookie2") || hop_by_hop.has(name) {
            continue;
        }
        let value = String::from_utf8_lossy(value.as_bytes());
        // A name's values come one after another.
        match passed.last_mut().filter(|(last, _)| *last == name) {
            Some((_, joined)) => joined.to_mut().extend([", ", &value]),
            None => passed.push((name, value)),
        }
    }
    passed
}

pub fn make_safe_for_caller(headers: &mut HeaderMap, is_stream: bool) {
    // Only the mod knows a stream's length, so its header is kept. The server enforces it.
    let length = headers.remove(header::CONTENT_LENGTH).filter(|_| is_stream);
    let length = length.and_then(|length| length.to_str().ok()?.parse::<u64>().ok());
    let hop_by_hop = HopByHop::of(headers);
    let is_dropped = |name: &&HeaderName| speaks_for_origin(name) || hop_by_hop.has(name.as_str());
    for name in headers.keys().filter(is_dropped).cloned().collect::<Vec<_>>() {
        headers.remove(name);
    }
    if is_stream {
        headers.extend(length.map(|length| (header::CONTENT_LENGTH, length.into())));
        // Without this, nginx would buffer the parts.
        headers.insert("x-accel-buffering", HeaderValue::from_static("no"));
    }
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    headers.insert(header::CONTENT_SECURITY_POLICY, HeaderValue::from_static("sandbox"));
}

/// The headers that concern one connection: those that always do, and those that `Connection` lists.
struct HopByHop<'a>(header::GetAll<'a, HeaderValue>);

impl<'a> HopByHop<'a> {
    fn of(headers: &'a HeaderMap) -> Self {
        Self(headers.get_all(header::CONNECTION))
    }

    fn has(&self, name: &str) -> bool {
        let mut listed = self.0.iter().flat_map(|value| value.to_str()).flat_map(|value| value.split(','));
        matches!(name, "connection" | "keep-alive" | "te" | "trailer" | "transfer-encoding" | "upgrade")
            || name.starts_with("proxy-")
            || listed.any(|listed| listed.trim().eq_ignore_ascii_case(name))
    }
}

fn speaks_for_origin(name: &HeaderName) -> bool {
    const PREFIXES: [&str; 7] = [
        "content-security-policy",
        "cross-origin-",
        "document-policy",
        "permissions-policy",
        "public-key-pins",
        "set-cookie",
        // Orders to a reverse proxy in front of the host.
        "x-accel-",
    ];
    const NAMES: [&str; 16] = [
        "accept-ch",
        "alt-svc",
        "clear-site-data",
        "expect-ct",
        "feature-policy",
        "nel",
        "origin-agent-cluster",
        "referrer-policy",
        "report-to",
        "reporting-endpoints",
        "service-worker-allowed",
        "strict-transport-security",
        "x-frame-options",
        "x-permitted-cross-domain-policies",
        "x-sendfile",
        "x-xss-protection",
    ];
    let name = name.as_str();
    NAMES.contains(&name) || PREFIXES.iter().any(|prefix| name.starts_with(prefix))
}
