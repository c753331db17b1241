//! Serves a `tower` service, such as an `axum` router, under a prefix of the mod's routes.

use std::{error::Error as StdError, future::poll_fn, pin::Pin, time::Duration};

use bytes::{Buf, Bytes, BytesMut};
use http::{HeaderName, HeaderValue};
use http_body::Body as HttpBody;
use modhost_protocol::{Body, messages::HeaderValues, routes::ANY_METHOD};
use tower_service::Service;

use crate::{Access, Call, Error, Host, Response, Result, Route, Upload};

/// An answer that is known to be no longer goes back whole, which spares it a stream's round trips.
const WHOLE_BYTES: u64 = 256 * 1024;

type BoxError = Box<dyn StdError + Send + Sync>;

/// A [nested](crate::Mod::nest) service with options, for [`Mod::register`](crate::Mod::register).
#[must_use]
pub struct Nest<S = ()> {
    pub(crate) routes: Vec<Route<S>>,
}

/// A `tower` service that answers HTTP requests, such as an `axum` router.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be nested",
    note = "it must be a `tower::Service` of `http::Request<mod_sdk::Upload>` that is `Clone`, `Send` and `Sync`",
    note = "an `axum` router with state needs `.with_state(…)` first"
)]
pub trait HttpService: Clone + Send + Sync + 'static {
    #[doc(hidden)]
    fn answer(self, request: http::Request<Upload>) -> impl Future<Output = Result<Response>> + Send;
}

impl<S: Send + Sync + 'static> Nest<S> {
    /// Gives the service every request at `prefix` and below that no other route takes.
    pub fn new(prefix: &str, service: impl HttpService) -> Self {
        let prefix = prefix.trim_end_matches('/');
        let depth = prefix.matches('/').count();
        let route = |path: String| {
            let service = service.clone();
            Route::new(ANY_METHOD, &path, move |call: Call, host: Host, upload: Upload| {
                let service = service.clone();
                async move { service.answer(request(call, host, upload, depth)?).await }
            })
        };
        let paths = [prefix.into(), format!("{prefix}/"), format!("{prefix}/{{*rest}}")];
        Self { routes: paths.into_iter().filter(|path| !path.is_empty()).map(route).collect() }
    }

    /// Says who may call it.
    pub fn access(self, access: Access) -> Self {
        self.each(|route| route.access(access))
    }

    /// Gives it a deadline of its own, in place of the manifest's `timeouts.callMs`.
    pub fn timeout(self, timeout: Duration) -> Self {
        self.each(|route| route.timeout(timeout))
    }

    /// Gives its bodies a limit of their own, in place of the host's `limits.body_bytes`.
    pub fn max_body_bytes(self, bytes: u64) -> Self {
        self.each(|route| route.max_body_bytes(bytes))
    }

    fn each(self, change: impl Fn(Route<S>) -> Route<S>) -> Self {
        Self { routes: self.routes.into_iter().map(change).collect() }
    }
}

/// The prefix is cut by its number of segments, since the client may have escaped it in any way.
fn request(call: Call, host: Host, upload: Upload, depth: usize) -> Result<http::Request<Upload>> {
    let rest = call.path().splitn(depth + 2, '/').nth(depth + 1).unwrap_or_default();
    let mark = if call.query().is_empty() { "" } else { "?" };
    let builder =
        http::Request::builder().method(call.method()).uri(format!("/{rest}{mark}{}", call.query()));
    let mut request = builder.body(upload).map_err(|why| Error::bad_request(why.to_string()))?;
    for (name, value) in call.headers() {
        request.headers_mut().append(HeaderName::try_from(name)?, HeaderValue::from_bytes(value.as_bytes())?);
    }
    request.extensions_mut().insert(call.caller().clone());
    request.extensions_mut().insert(host);
    request.extensions_mut().insert(call);
    Ok(request)
}

#[diagnostic::do_not_recommend]
impl<T, B> HttpService for T
where
    T: Service<http::Request<Upload>, Response = http::Response<B>, Error: Into<BoxError>, Future: Send>,
    T: Clone + Send + Sync + 'static,
    B: HttpBody<Error: Into<BoxError>> + Send + 'static,
{
    async fn answer(mut self, request: http::Request<Upload>) -> Result<Response> {
        poll_fn(|context| self.poll_ready(context).map_err(Error::from)).await?;
        let (head, body) = self.call(request).await.map_err(Error::from)?.into_parts();
        let mut body = Box::pin(body);
        let mut response = if body.size_hint().upper().is_some_and(|length| length <= WHOLE_BYTES) {
            let mut whole = BytesMut::new();
            while let Some(part) = next_part(&mut body).await? {
                whole.extend_from_slice(&part);
            }
            Response::with_body(Body::of_answer(whole.freeze()))
        } else {
            let length = body.size_hint().exact();
            let stream = Response::stream("application/octet-stream", async move |writer| {
                while let Some(part) = next_part(&mut body).await? {
                    writer.send(part).await?;
                }
                Ok(())
            });
            length
                .into_iter()
                .fold(stream, |stream, length| stream.header("content-length", length.to_string()))
        };
        for name in head.headers.keys() {
            let values = head
                .headers
                .get_all(name)
                .iter()
                .map(|value| String::from_utf8_lossy(value.as_bytes()).into());
            response.0.headers.insert(name.to_string(), HeaderValues::Many(values.collect()));
        }
        Ok(response.status(head.status.as_u16()))
    }
}

/// Trailers are left out.
fn next_part<B: HttpBody<Error: Into<BoxError>>>(
    body: &mut Pin<Box<B>>,
) -> impl Future<Output = Result<Option<Bytes>>> {
    poll_fn(|context| {
        body.as_mut().poll_frame(context).map(|frame| {
            let data = frame.transpose().map_err(Error::from)?.map(|frame| frame.into_data().ok());
            Ok(data.map(|data| data.map(|mut data| data.copy_to_bytes(data.remaining())).unwrap_or_default()))
        })
    })
}
