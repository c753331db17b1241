//! What the built-in adapters share: one POST, and a bounded read of JSON or of server-sent events.

use std::{collections::HashMap, marker::PhantomData, pin::pin};

use bytes::Bytes;
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use http::{HeaderValue, header::CONTENT_TYPE};
use modhost_common::net::web;
use modhost_protocol::services::{Delta, Generation, ModelError, Usage};
use parking_lot::Mutex;
use reqwest::{Client, Response, Url};
use serde_json::Value;
use sse_stream::SseStream;
use zeroize::Zeroizing;

use super::{
    adapter::{ModelAdapter, ModelExchange, ModelFuture},
    context, failure,
};

const MAX_ERROR_BYTES: usize = 64 * 1024;

/// A provider's format. A value of it is a streamed reply being put together, so that one `read` serves both
/// kinds.
pub trait Dialect: Default + Send + 'static {
    const DEFAULT_URL: &str;
    const PATH: &str;
    /// The header's name, and what comes before the key.
    const KEY_HEADER: (&str, &str) = ("authorization", "Bearer ");
    const HEADERS: &[(&str, &str)] = &[];

    fn body(exchange: &ModelExchange) -> Result<Value, ModelError>;

    fn read(reply: &Value) -> Result<Generation, ModelError>;

    /// Whether the reply is from a server that cuts a prompt which is too long, and does not say so.
    fn may_cut_prompt(_reply: &Value) -> bool {
        false
    }

    fn take_event(&mut self, event: Value) -> Result<Delta, ModelError>;

    /// Whether the stream's last event has come.
    fn is_over(&self) -> bool;

    /// The provider's count so far.
    fn usage(&self) -> Usage;

    /// The reply as it would be without streaming, unless the stream ended early.
    fn into_reply(self) -> Option<Value>;
}

#[derive(Default)]
pub struct OverHttp<D> {
    /// One client for each origin, since the origin decides the proxy and the certificates.
    clients: Mutex<HashMap<String, Client>>,
    dialect: PhantomData<fn() -> D>,
}

impl<D: Dialect> ModelAdapter for OverHttp<D> {
    fn generate<'a>(&'a self, exchange: &'a ModelExchange) -> ModelFuture<'a> {
        Box::pin(async move {
            let response = self.post(exchange).await?;
            exchange.progress().is_accepted = true;
            let media_type = response.headers().get(CONTENT_TYPE).and_then(|value| value.to_str().ok());
            let reply = if media_type.is_some_and(|name| name.to_lowercase().starts_with("text/event-stream"))
            {
                read_events::<D>(response, exchange).await?
            } else {
                parse(&read_whole(response, exchange.max_bytes()).await?)?
            };
            let mut generation = D::read(&reply)?;
            if D::may_cut_prompt(&reply) {
                generation.error =
                    context::check_count(exchange.request(), generation.usage.input_tokens).err();
            }
            Ok(generation)
        })
    }

    fn default_url(&self) -> Option<String> {
        Some(D::DEFAULT_URL.into())
    }

    fn body(&self, exchange: &ModelExchange) -> Result<Value, ModelError> {
        D::body(exchange)
    }
}

impl<D: Dialect> OverHttp<D> {
    async fn post(&self, exchange: &ModelExchange) -> Result<Response, ModelError> {
        let mut url = Url::parse(exchange.url()).map_err(|why| {
            ModelError::new("unreachable", format!("the connection's URL is not one: {why}"))
        })?;
        url.set_path(&format!("{}/{}", url.path().trim_end_matches('/'), D::PATH));
        let mut request = self.client(&url).await?.post(url).json(&D::body(exchange)?);
        for (name, value) in D::HEADERS {
            request = request.header(*name, *value);
        }
        if let Some(key) = exchange.key() {
            let (name, scheme) = D::KEY_HEADER;
            let mut value = HeaderValue::from_str(&Zeroizing::new([scheme, key].concat())).map_err(|_| {
                ModelError::new(
                    "unauthorized",
                    "the connection's key holds a control character; set it again",
                )
            })?;
            value.set_sensitive(true);
            request = request.header(name, value);
        }
        let response = request.send().await.map_err(|error| failure::unreachable(&error))?;
        if response.status().is_success() {
            return Ok(response);
        }
        let status = response.status().as_u16();
        let headers = response.headers().clone();
        let body = read_whole(response, MAX_ERROR_BYTES).await;
        Err(failure::of_status(status, &headers, body.as_deref().unwrap_or(b"a body too long or cut short")))
    }

    async fn client(&self, url: &Url) -> Result<Client, ModelError> {
        let origin = url.origin().ascii_serialization();
        if let Some(client) = self.clients.lock().get(&origin) {
            return Ok(client.clone());
        }
        let url = url.to_string();
        // Building a client blocks, because it reads the system's certificates from disk.
        let made =
            tokio::task::spawn_blocking(move || web::for_url(&url)).await.map_err(|_| failure::panicked())?;
        let client = made.map_err(|error| ModelError::new("unreachable", error.message()))?;
        self.clients.lock().insert(origin, client.clone());
        Ok(client)
    }
}

async fn read_whole(response: Response, max_bytes: usize) -> Result<Vec<u8>, ModelError> {
    let mut chunks = pin!(bounded(response, max_bytes));
    let mut body = Vec::new();
    while let Some(chunk) = chunks.try_next().await? {
        body.extend_from_slice(&chunk);
    }
    Ok(body)
}

async fn read_events<D: Dialect>(response: Response, exchange: &ModelExchange) -> Result<Value, ModelError> {
    // Line by line, since the parser reports a chunk's bad line ahead of the good events before it.
    let lines = bounded(response, exchange.max_bytes()).map_ok(lines).try_flatten();
    let mut events = pin!(SseStream::from_bytes_stream(lines));
    let mut reply = D::default();
    while !reply.is_over()
        && let Some(event) = events.try_next().await.map_err(stream_failure)?
    {
        match event.data.as_deref().map_or("", str::trim) {
            "" => {}
            "[DONE]" => break,
            data => {
                let delta = reply.take_event(parse(data.as_bytes())?);
                exchange.progress().usage = reply.usage();
                exchange.send(delta?).await?;
            }
        }
    }
    reply.into_reply().ok_or_else(|| failure::malformed("ended before the answer did"))
}

/// The first `max_bytes` of a body, and then an error if there is more.
fn bounded(response: Response, max_bytes: usize) -> impl Stream<Item = Result<Bytes, ModelError>> {
    let mut left = max_bytes;
    response.bytes_stream().flat_map(move |chunk| {
        let is_over = chunk.as_ref().is_ok_and(|chunk| chunk.len() > left);
        let within = chunk.map_err(failure::broken_off).map(|chunk| chunk.slice(..chunk.len().min(left)));
        left -= within.as_ref().map_or(0, Bytes::len);
        stream::iter([within].into_iter().chain(is_over.then(|| Err(failure::too_large(max_bytes)))))
    })
}

fn lines(mut chunk: Bytes) -> impl Stream<Item = Result<Bytes, ModelError>> {
    stream::iter(std::iter::from_fn(move || {
        let length = chunk.split_inclusive(|byte| *byte == b'\n').next()?.len();
        Some(Ok(chunk.split_to(length)))
    }))
}

fn stream_failure(error: sse_stream::Error) -> ModelError {
    match &error {
        sse_stream::Error::Body(cause) => cause.downcast_ref().cloned(),
        _ => None,
    }
    .unwrap_or_else(|| failure::malformed(format!("is not a stream of events: {error}")))
}

fn parse(body: &[u8]) -> Result<Value, ModelError> {
    let reply = serde_json::from_slice(body)
        .map_err(|why| failure::malformed(format!("is not JSON ({why}): {}", failure::describe(body))))?;
    failure::within(&reply).map_or(Ok(reply), Err)
}
