//! Which headers pass between callers and mods. On the host's origin, which all share, none may set a header that affects
//! the whole origin. On a mod's own, it may not set one that reaches beyond it.

use std::borrow::Cow;

use axum::http::{HeaderMap, HeaderName, HeaderValue, header};

pub const REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");
/// Without this, nginx would buffer a stream.
const NO_BUFFERING: HeaderName = HeaderName::from_static("x-accel-buffering");

pub fn request_id(headers: &HeaderMap) -> Option<&str> {
    headers.get(REQUEST_ID)?.to_str().ok()
}

/// The headers that a mod receives: without credentials, and with repeated headers joined.
pub fn for_mod(headers: &HeaderMap) -> Vec<(&str, Cow<'_, [u8]>)> {
    let hop_by_hop = HopByHop::of(headers);
    let mut passed = Vec::<(&str, Cow<[u8]>)>::with_capacity(headers.len());
    for (name, value) in headers.iter().map(|(name, value)| (name.as_str(), value.as_bytes())) {
        if matches!(name, "authorization" | "cookie" | "cookie2") || hop_by_hop.has(name) {
            continue;
        }
        // A name's values come one after another.
        match passed.last_mut().filter(|(last, _)| *last == name) {
            Some((_, joined)) => joined.to_mut().extend(b", ".iter().chain(value)),
            None => passed.push((name, value.into())),
        }
    }
    passed
}

/// The cookies of a request to a mod's own origin, unless another origin's page has made the browser send them. The
/// sites of two mods are one site to a browser, so `SameSite` does not keep them apart.
pub fn own_cookies(headers: &HeaderMap) -> Option<String> {
    let text = |name: &str| headers.get(name).map(|value| value.to_str().unwrap_or_default());
    let is_other_origin = text("origin").is_some_and(|origin| {
        origin
            .split_once("://")
            .zip(text("host"))
            .is_none_or(|((_, authority), host)| !authority.eq_ignore_ascii_case(host))
    });
    let is_own = match text("sec-fetch-site") {
        Some("same-origin" | "none") => true,
        // A link may be followed from anywhere.
        Some(_) => text("sec-fetch-dest") == Some("document") && text("origin").is_none(),
        None => !is_other_origin,
    };
    let cookies =
        headers.get_all(header::COOKIE).iter().map(|value| String::from_utf8_lossy(value.as_bytes()));
    Some(Vec::from_iter(cookies).join("; ")).filter(|cookies| is_own && !cookies.is_empty())
}

/// What kind of response a mod's headers go with.
#[derive(Clone, Copy)]
pub struct Answering {
    pub is_stream: bool,
    /// It answers a `HEAD`, and has no body to measure.
    pub is_only_head: bool,
    pub is_on_site: bool,
}

/// Returns what it has dropped that a proxy would have passed on.
pub fn make_safe_for_caller(
    headers: &mut HeaderMap,
    Answering { is_stream, is_only_head, is_on_site }: Answering,
) -> Vec<String> {
    // Where only the mod knows the length, its header is kept. The server enforces a stream's.
    let length = headers.remove(header::CONTENT_LENGTH).filter(|_| is_stream || is_only_head);
    let length = length.and_then(|length| length.to_str().ok()?.parse::<u64>().ok());
    let hop_by_hop = HopByHop::of(headers);
    let is_forbidden = |name: &str| reaches_beyond_origin(name) || (!is_on_site && speaks_for_origin(name));
    let is_dropped = |name: &&HeaderName| is_forbidden(name.as_str()) || hop_by_hop.has(name.as_str());
    let mut dropped = Vec::new();
    for name in headers.keys().filter(is_dropped).cloned().collect::<Vec<_>>() {
        headers.remove(&name);
        dropped.extend(
            (is_forbidden(name.as_str()) && name != NO_BUFFERING).then(|| format!("the header `{name}`")),
        );
    }
    headers.extend(length.map(|length| (header::CONTENT_LENGTH, length.into())));
    if is_stream {
        headers.insert(NO_BUFFERING, HeaderValue::from_static("no"));
    }
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    if !is_on_site {
        headers.insert(header::CONTENT_SECURITY_POLICY, HeaderValue::from_static("sandbox"));
        return dropped;
    }
    // This turns off `document.domain`, with which two mods' pages could become one origin.
    headers.insert("origin-agent-cluster", HeaderValue::from_static("?1"));
    if let header::Entry::Occupied(mut cookies) = headers.entry(header::SET_COOKIE) {
        for cookie in cookies.iter_mut() {
            let narrowed = without_domain(cookie);
            dropped.extend((narrowed != *cookie).then(|| "the `Domain` of a cookie".into()));
            *cookie = narrowed;
        }
    }
    dropped
}

fn without_domain(cookie: &HeaderValue) -> HeaderValue {
    let is_domain = |attribute: &[u8]| {
        attribute
            .split(|byte| *byte == b'=')
            .next()
            .unwrap_or_default()
            .trim_ascii()
            .eq_ignore_ascii_case(b"domain")
    };
    let pieces = cookie.as_bytes().split(|byte| *byte == b';').enumerate();
    let kept =
        Vec::from_iter(pieces.filter(|(at, piece)| *at == 0 || !is_domain(piece)).map(|(_, piece)| piece));
    HeaderValue::from_bytes(&kept.join(&b';')).unwrap_or(HeaderValue::from_static(""))
}

/// The headers that concern one connection: those that always do, and those that `Connection` lists.
struct HopByHop<'a>(Vec<&'a str>);

impl<'a> HopByHop<'a> {
    fn of(headers: &'a HeaderMap) -> Self {
        let lines = headers.get_all(header::CONNECTION).into_iter().filter(|line| *line != "keep-alive");
        Self(lines.flat_map(HeaderValue::to_str).flat_map(|line| line.split(',')).map(str::trim).collect())
    }

    fn has(&self, name: &str) -> bool {
        matches!(name, "connection" | "keep-alive" | "te" | "trailer" | "transfer-encoding" | "upgrade")
            || name.starts_with("proxy-")
            || self.0.iter().any(|listed| listed.eq_ignore_ascii_case(name))
    }
}

fn reaches_beyond_origin(name: &str) -> bool {
    const NAMES: [&str; 11] = [
        "alt-svc",
        // It clears the cookies of the whole domain.
        "clear-site-data",
        "expect-ct",
        "nel",
        "origin-agent-cluster",
        "public-key-pins",
        "public-key-pins-report-only",
        "report-to",
        "set-cookie2",
        "strict-transport-security",
        "x-sendfile",
    ];
    // Those are orders to a reverse proxy in front of the host.
    NAMES.contains(&name) || name.starts_with("x-accel-")
}

fn speaks_for_origin(name: &str) -> bool {
    const PREFIXES: [&str; 4] =
        ["content-security-policy", "cross-origin-", "document-policy", "permissions-policy"];
    const NAMES: [&str; 9] = [
        "accept-ch",
        "feature-policy",
        "referrer-policy",
        "reporting-endpoints",
        "service-worker-allowed",
        "set-cookie",
        "x-frame-options",
        "x-permitted-cross-domain-policies",
        "x-xss-protection",
    ];
    NAMES.contains(&name) || PREFIXES.iter().any(|prefix| name.starts_with(prefix))
}
