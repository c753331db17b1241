//! Reads a package mirror for a mod, with its password. The mod can only download: it cannot publish or see the account.

use std::{fs, path::PathBuf};

use axum::{
    body::Body,
    response::{IntoResponse, Response},
};
use futures_util::{StreamExt, TryStreamExt, stream};
use http::{HeaderMap, HeaderName, HeaderValue, Method, Request, StatusCode, header};
use hyper::body::Incoming;
use modhost_common::net::web;
use percent_encoding::percent_decode_str;
use reqwest::{Certificate, Client, Url};
use tokio::sync::OnceCell;

use super::{Failure, sensitive, url_tokens::UrlTokens, without_login};

const MAX_REDIRECTS: usize = 10;
const PACKAGE_FILES: [&str; 7] = [".whl", ".tar.gz", ".tgz", ".zip", ".tar.bz2", ".tar.zst", ".metadata"];
/// The paths below an npm registry that serve the account and its tokens, and no packages.
const ACCOUNT_PATHS: [&str; 2] = ["-/", "auth/"];
const REQUEST_HEADERS: [HeaderName; 3] = [header::ACCEPT, header::RANGE, header::USER_AGENT];
const RESPONSE_HEADERS: [HeaderName; 7] = [
    header::ACCEPT_RANGES,
    header::CACHE_CONTROL,
    header::CONTENT_ENCODING,
    header::CONTENT_LENGTH,
    header::CONTENT_RANGE,
    header::CONTENT_TYPE,
    header::RETRY_AFTER,
];

pub struct Mirror {
    url: Url,
    tokens: UrlTokens,
    authorization: Option<HeaderValue>,
    /// Certificates that are trusted beside the system's.
    authorities: Vec<PathBuf>,
    client: OnceCell<Client>,
}

impl Mirror {
    pub fn new(url: &Url, authorization: Option<String>, authorities: Vec<PathBuf>) -> Result<Self, String> {
        let authorization = authorization.map(sensitive).transpose()?;
        Ok(Self {
            url: without_login(url),
            tokens: UrlTokens::of(url),
            authorization,
            authorities,
            client: OnceCell::new(),
        })
    }

    /// `relay` is the origin at which the mod reaches this.
    pub async fn forward(&self, request: Request<Incoming>, relay: &str) -> Result<Response, Failure> {
        let (request, _) = request.into_parts();
        let mut url = self.url.clone();
        url.set_path(request.uri.path());
        url.set_query(request.uri.query());
        self.tokens.restore(&mut url);
        if ![Method::GET, Method::HEAD].contains(&request.method) || !self.serves_packages_at(&url) {
            return Ok(
                (StatusCode::FORBIDDEN, "a mod may only download packages from the mirror").into_response()
            );
        }
        let mut headers = only(&REQUEST_HEADERS, &request.headers);
        headers.extend(self.authorization.clone().map(|value| (header::AUTHORIZATION, value)));
        for _ in 0..MAX_REDIRECTS {
            let asking = self.client().await?.request(request.method.clone(), url.clone());
            let response = asking.headers(headers.clone()).send().await?;
            let location =
                response.headers().get(header::LOCATION).filter(|_| response.status().is_redirection());
            let location: String =
                match location.map(|next| Ok::<_, Failure>(url.join(next.to_str()?)?)).transpose()? {
                    None => return Ok(self.passed_on(response, relay)),
                    // The password is not for another origin, so the mod goes there itself.
                    Some(next) if next.origin() != url.origin() => next.into(),
                    Some(next) if self.serves_packages_at(&next) => {
                        next.as_str().replacen(&next.origin().ascii_serialization(), relay, 1)
                    }
                    Some(next) => {
                        url = next;
                        continue;
                    }
                };
            return Ok((response.status(), [(header::LOCATION, self.tokens.hide(&location))]).into_response());
        }
        Err("the mirror redirects without end".into())
    }

    /// A mirror keeps its lists below its own path, and its files anywhere.
    fn serves_packages_at(&self, url: &Url) -> bool {
        let path = percent_decode_str(url.path()).decode_utf8_lossy();
        let own = percent_decode_str(self.url.path()).decode_utf8_lossy();
        let below = path
            .strip_prefix(own.trim_end_matches('/'))
            .filter(|rest| rest.is_empty() || rest.starts_with('/'));
        let is_account =
            |rest: &str| ACCOUNT_PATHS.iter().any(|start| rest.trim_start_matches('/').starts_with(start));
        let is_file = PACKAGE_FILES.iter().any(|end| path.ends_with(end));
        // The mirror might interpret these as path traversal.
        let is_plain =
            !path.contains(['\\', ';']) && !path.split('/').any(|segment| [".", ".."].contains(&segment));
        is_plain && (is_file || below.is_some_and(|rest| !is_account(rest)))
    }

    fn passed_on(&self, response: reqwest::Response, relay: &str) -> Response {
        let status = response.status();
        let mut headers = only(&RESPONSE_HEADERS, response.headers());
        let media_type = headers.get(header::CONTENT_TYPE).and_then(|value| value.to_str().ok());
        let is_list = media_type.is_some_and(|name| name.contains("html") || name.contains("json"));
        let is_file = PACKAGE_FILES.iter().any(|end| response.url().path().ends_with(end));
        if !status.is_success() {
            // An error page may repeat the request, and so the password.
            return (status, only(&[header::RETRY_AFTER], &headers)).into_response();
        }
        if is_file || !is_list {
            return (status, headers, Body::from_stream(response.bytes_stream())).into_response();
        }
        headers.remove(header::CONTENT_LENGTH);
        let mut links = LinkRewriter::new(&self.url, relay);
        let chunks = response.bytes_stream().map_ok(Some).chain(stream::iter([Ok(None)]));
        (status, headers, Body::from_stream(chunks.map_ok(move |chunk| links.next(chunk.as_deref()))))
            .into_response()
    }

    async fn client(&self) -> Result<&Client, Failure> {
        let make = || {
            let url = self.url.to_string();
            let files = self.authorities.clone();
            let reading = tokio::task::spawn_blocking(move || {
                let bundles =
                    files.iter().filter_map(|file| Certificate::from_pem_bundle(&fs::read(file).ok()?).ok());
                web::for_url_trusting(&url, bundles.flatten().collect())
            });
            async { Ok::<_, Failure>(reading.await?.map_err(|error| error.message)?) }
        };
        self.client.get_or_try_init(make).await
    }
}

fn only(names: &[HeaderName], headers: &HeaderMap) -> HeaderMap {
    names.iter().filter_map(|name| Some((name.clone(), headers.get(name)?.clone()))).collect()
}

/// Points the links in a list of packages at the relay, and hides the tokens in them, as the list passes through.
struct LinkRewriter {
    /// Each text, with what takes its place.
    replacements: Vec<(String, String)>,
    /// The end of the last chunk, which may be the start of such a text.
    held: Vec<u8>,
}

impl LinkRewriter {
    fn new(mirror: &Url, relay: &str) -> Self {
        let host = mirror.host_str().unwrap_or_default();
        let port = mirror.port_or_known_default().unwrap_or_default();
        let origins =
            [format!("{}://{host}:{port}/", mirror.scheme()), mirror.origin().ascii_serialization() + "/"];
        let mut replacements = Vec::from(origins.map(|origin| (origin, format!("{relay}/"))));
        replacements.extend(UrlTokens::of(mirror).placeholders());
        Self { replacements, held: Vec::new() }
    }

    /// Rewrites one chunk. Pass `None` at the end of the body.
    fn next(&mut self, chunk: Option<&[u8]>) -> Vec<u8> {
        self.held.extend(chunk.unwrap_or_default());
        let longest = self.replacements.iter().map(|(text, _)| text.len()).max().unwrap_or_default();
        let undecided = if chunk.is_some() { longest } else { 0 };
        let mut rewritten = Vec::with_capacity(self.held.len());
        let mut rest = self.held.as_slice();
        while rest.len() > undecided {
            match self.replacements.iter().find(|(text, _)| rest.starts_with(text.as_bytes())) {
                Some((text, replacement)) => {
                    rewritten.extend(replacement.as_bytes());
                    rest = &rest[text.len()..];
                }
                None => {
                    rewritten.push(rest[0]);
                    rest = &rest[1..];
                }
            }
        }
        self.held = rest.to_vec();
        rewritten
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn links_lead_to_the_relay_however_a_list_is_split() {
        let list = r#"["https://corp/a", "https://corp:443/b", "https://corp.other/c", "https://corp/"]"#;
        for size in 1..=list.len() {
            let mut links = LinkRewriter::new(&"https://corp/npm/".parse().unwrap(), "http://r");
            let chunks = list.as_bytes().chunks(size).map(Some).chain([None]);
            let rewritten = String::from_utf8(chunks.flat_map(|chunk| links.next(chunk)).collect()).unwrap();
            assert_eq!(rewritten, r#"["http://r/a", "http://r/b", "https://corp.other/c", "http://r/"]"#);
        }
    }

    #[test]
    fn only_lists_and_files_of_packages_are_served() {
        let url: Url = "https://corp/api/npm/".parse().unwrap();
        let mirror = Mirror::new(&url, None, Vec::new()).unwrap();
        let serves = |path: &str| mirror.serves_packages_at(&url.join(path).unwrap());
        for path in ["left-pad", "@a%2fb", "auth", "auth/-/auth-1.tgz", "/files/a-1-py3-none-any.whl"] {
            assert!(serves(path), "{path}");
        }
        for path in [
            "-/whoami",
            "auth/a",
            "/api/security/apiKey",
            "/api/npmx",
            "..%2fsecurity",
            ".%2f-/whoami",
            "/key;.zip",
        ] {
            assert!(!serves(path), "{path}");
        }
    }
}
