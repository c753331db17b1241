//! A request to the operator API. The verb's declaration gives it its method, its path and its types.

use std::{fs::File, io::Seek, marker::PhantomData};

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt};
use http::{Method, header};
use indicatif::ProgressBar;
use modhost_common::error::{Code, IoContext, Result};
use modhost_engine::engine::verb::{NoBody, NoQuery, Paged, Raw, Verb};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Serialize, de::IgnoredAny};
use tokio_util::io::ReaderStream;

pub const JSON: &str = "application/json";
pub const TEXT: &str = "text/plain; charset=utf-8";
pub const MARKDOWN: &str = "text/markdown";
const IN_SEGMENT: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.');

/// A call with the answer `A`, the body `B` and the query `Q`.
pub struct Call<A, B = NoBody, Q = NoQuery> {
    /// An error is kept until the call is sent.
    pub(super) request: Result<ApiRequest>,
    types: PhantomData<fn(B, Q) -> A>,
}

/// A call without its types.
pub(super) struct ApiRequest {
    method: Method,
    path: String,
    query: Vec<String>,
    content_type: &'static str,
    body: Bytes,
    upload: Option<(File, ProgressBar)>,
}

impl<A, B, Q> Call<A, B, Q> {
    /// The path's parameters may hold any text.
    pub fn to<const N: usize>(verb: Verb<N, A, B, Q>, parameters: [&str; N]) -> Self {
        let request = ApiRequest {
            method: verb.declaration.method.into(),
            path: fill_path(verb.declaration.path, &parameters),
            query: Vec::new(),
            content_type: JSON,
            body: Bytes::new(),
            upload: None,
        };
        Self { request: Ok(request), types: PhantomData }
    }

    pub fn query(self, query: &Q) -> Self
    where
        Q: Serialize,
    {
        self.add_to_query(query)
    }

    pub fn json(self, body: &B) -> Self
    where
        B: Serialize,
    {
        match serde_json::to_vec(body) {
            Ok(json) => self.body(JSON, json),
            // Only a path that is not UTF-8 has no form in JSON.
            Err(why) => {
                self.edit(|_| Err(Code::InvalidArguments.because(why.to_string()).fix("rename the folder")))
            }
        }
    }

    /// For a verb whose body is text or bytes.
    pub fn body(self, content_type: &'static str, body: impl Into<Bytes>) -> Self {
        self.edit(|request| Ok(ApiRequest { content_type, body: body.into(), ..request }))
    }

    /// The file follows any body that the call has.
    pub fn upload(self, file: File, progress: ProgressBar) -> Self {
        let content_type = "application/octet-stream";
        self.edit(|request| Ok(ApiRequest { content_type, upload: Some((file, progress)), ..request }))
    }

    /// Gives calls to different verbs one type, where only their success matters.
    pub fn ignoring_answer(self) -> Call<IgnoredAny> {
        Call { request: self.request, types: PhantomData }
    }

    fn add_to_query(self, pairs: &impl Serialize) -> Self {
        self.edit(|mut request| {
            let encoded = serde_urlencoded::to_string(pairs).map_err(cannot_send)?;
            if !encoded.is_empty() {
                request.query.push(encoded);
            }
            Ok(request)
        })
    }

    fn edit(self, change: impl FnOnce(ApiRequest) -> Result<ApiRequest>) -> Self {
        Self { request: self.request.and_then(change), types: PhantomData }
    }
}

impl<B, Q> Call<Raw, B, Q> {
    /// For a verb whose answer depends on its input.
    pub fn answered_with<A>(self) -> Call<A, B, Q> {
        Call { request: self.request, types: PhantomData }
    }
}

impl<A, F: Serialize> Call<A, NoBody, Paged<F>> {
    pub fn filter(self, filter: &F) -> Self {
        self.add_to_query(filter)
    }

    /// Asks for the largest page that follows the cursor.
    pub fn page(self, cursor: Option<&str>) -> Self {
        self.add_to_query(&[("limit", Some("100")), ("cursor", cursor)])
    }
}

impl ApiRequest {
    /// It can be called again: an upload then starts over.
    pub fn to_http(&self, base_url: &str, token: &str) -> Result<http::Request<reqwest::Body>> {
        let body = match &self.upload {
            Some((file, progress)) => streamed(self.body.clone(), file, progress.clone())?,
            None => self.body.clone().into(),
        };
        let separator = if self.query.is_empty() { "" } else { "?" };
        http::Request::builder()
            .method(&self.method)
            .uri(format!("{base_url}/api/v1/{}{separator}{}", self.path, self.query.join("&")))
            .header(header::ACCEPT, "application/json, text/event-stream")
            .header(header::AUTHORIZATION, format!("Bearer {token}"))
            .header(header::CONTENT_TYPE, self.content_type)
            .body(body)
            .map_err(cannot_send)
    }
}

fn fill_path(template: &str, parameters: &[&str]) -> String {
    let mut parameters = parameters.iter();
    let fill = |segment: &str| match segment.starts_with('{').then(|| parameters.next()).flatten() {
        None => segment.to_owned(),
        // A URL cannot carry these as segments, so a NUL is appended. The name is invalid with or without it.
        Some(value @ &("" | "." | "..")) => format!("{value}%00"),
        Some(value) => utf8_percent_encode(value, IN_SEGMENT).to_string(),
    };
    template.split('/').map(fill).collect::<Vec<_>>().join("/")
}

fn cannot_send(why: impl std::fmt::Display) -> modhost_common::error::Error {
    Code::InvalidArguments.because(format!("the request cannot be sent: {why}"))
}

fn streamed(head: Bytes, file: &File, progress: ProgressBar) -> Result<reqwest::Body> {
    let mut file = file.try_clone().cannot("read", "the package".as_ref())?;
    let length = file.rewind().and_then(|()| file.metadata()).cannot("read", "the package".as_ref())?.len();
    progress.set_length(length);
    let parts = ReaderStream::with_capacity(tokio::fs::File::from(file), 256 * 1024);
    let parts = parts.inspect_ok(move |part| progress.inc(part.len() as u64));
    Ok(reqwest::Body::wrap_stream(futures_util::stream::iter([Ok(head)]).chain(parts)))
}
