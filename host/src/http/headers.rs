//! Which headers pass between callers and mods. Mods share the host's origin, so none may speak for it.

use std::collections::{BTreeMap, btree_map::Entry};

use axum::http::{HeaderMap, HeaderName, HeaderValue, header};

pub(super) const REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");

pub(super) fn request_id(headers: &HeaderMap) -> Option<&str> {
    headers.get(REQUEST_ID)?.to_str().ok()
}

/// Without credentials, and with repeated headers joined.
pub(super) fn for_mod(headers: &HeaderMap) -> BTreeMap<String, String> {
    let mut passed = BTreeMap::<String, String>::new();
    for (name, value) in headers {
        let is_credential = matches!(name.as_str(), "authorization" | "cookie" | "cookie2");
        if is_credential || is_hop_by_hop(name, headers) {
            continue;
        }
        let value = String::from_utf8_lossy(value.as_bytes());
        match passed.entry(name.as_str().into()) {
            Entry::Vacant(entry) => _ = entry.insert(value.into()),
            Entry::Occupied(mut entry) => entry.get_mut().extend([", ", &value]),
        }
    }
    passed
}

pub(super) fn make_safe_for_caller(headers: &mut HeaderMap, is_stream: bool) {
    // Only the mod knows a stream's length. The server holds the body to it.
    let length = headers.remove(header::CONTENT_LENGTH).filter(|_| is_stream);
    let length = length.and_then(|length| length.to_str().ok()?.parse::<u64>().ok());
    let is_dropped = |name: &&HeaderName| speaks_for_origin(name) || is_hop_by_hop(name, headers);
    for name in headers.keys().filter(is_dropped).cloned().collect::<Vec<_>>() {
        headers.remove(name);
    }
    if is_stream {
        headers.extend(length.map(|length| (header::CONTENT_LENGTH, length.into())));
        // Or nginx would hold parts back.
        headers.insert("x-accel-buffering", HeaderValue::from_static("no"));
    }
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    headers.insert(header::CONTENT_SECURITY_POLICY, HeaderValue::from_static("sandbox"));
}

fn is_hop_by_hop(name: &HeaderName, headers: &HeaderMap) -> bool {
    let name = name.as_str();
    let listed = headers
        .get_all(header::CONNECTION)
        .into_iter()
        .flat_map(|value| value.to_str())
        .flat_map(|v| v.split(','));
    matches!(name, "connection" | "keep-alive" | "te" | "trailer" | "transfer-encoding" | "upgrade")
        || name.starts_with("proxy-")
        || listed.into_iter().any(|listed| listed.trim().eq_ignore_ascii_case(name))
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
