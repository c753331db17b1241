use bytes::Bytes;
use modhost_protocol::{
    Body, RawJson,
    messages::{HeaderValues, RouteReply},
};
use serde::Serialize;

use crate::Result;

/// A route's answer, for when JSON under status 200 is not enough.
///
/// ```
/// use mod_sdk::{Response, Result};
///
/// async fn report() -> Result<Response> {
///     Ok(Response::bytes("text/csv", "day,count\n").header("cache-control", "max-age=60"))
/// }
/// ```
///
/// The host drops cookies and security-policy headers, and serves pages in a sandbox.
#[derive(Debug)]
#[must_use]
pub struct Response(pub(crate) RouteReply);

impl Response {
    /// A value as JSON.
    pub fn json<T: Serialize + ?Sized>(value: &T) -> Result<Self> {
        Ok(Self::with_body(Body::Json(RawJson::from_value(value)?)))
    }

    /// Plain text.
    pub fn text(text: impl Into<String>) -> Self {
        Self::with_body(Body::Text(text.into()))
    }

    /// A page. Escape whatever others wrote before putting it in.
    pub fn html(page: impl Into<String>) -> Self {
        Self::text(page).header("content-type", "text/html; charset=utf-8")
    }

    /// Any bytes, under a content type.
    pub fn bytes(content_type: &str, bytes: impl Into<Bytes>) -> Self {
        Self::with_body(Body::from_bytes(&bytes.into())).header("content-type", content_type)
    }

    /// A 204, with no body.
    pub fn empty() -> Self {
        Self::with_body(Body::Empty).status(204)
    }

    /// A 303, which sends the caller on to `location`.
    pub fn redirect(location: impl Into<String>) -> Self {
        Self::with_body(Body::Empty).status(303).header("location", location)
    }

    /// Sets the status, from 200 to 599.
    pub fn status(mut self, status: u16) -> Self {
        self.0.status = Some(status);
        self
    }

    /// Sets a header, in place of any earlier value.
    pub fn header(mut self, name: &str, value: impl Into<String>) -> Self {
        self.0.headers.insert(name.to_ascii_lowercase(), HeaderValues::One(value.into()));
        self
    }

    /// Adds one more value to a header.
    pub fn append_header(mut self, name: &str, value: impl Into<String>) -> Self {
        let values =
            self.0.headers.entry(name.to_ascii_lowercase()).or_insert(HeaderValues::Many(Vec::new()));
        *values = HeaderValues::Many(values.as_slice().iter().cloned().chain([value.into()]).collect());
        self
    }

    fn with_body(body: Body) -> Self {
        Self(RouteReply { body, ..RouteReply::default() })
    }
}

/// What a route can return: a [`Response`], or any `Serialize` type, which is sent as JSON.
#[diagnostic::on_unimplemented(
    message = "a route cannot return `{Self}`",
    note = "derive `Serialize` for it, or return a `mod_sdk::Response`"
)]
pub trait IntoResponse {
    /// Makes the answer.
    fn into_response(self) -> Result<Response>;
}

impl IntoResponse for Response {
    fn into_response(self) -> Result<Response> {
        Ok(self)
    }
}

#[diagnostic::do_not_recommend]
impl<T: Serialize> IntoResponse for T {
    fn into_response(self) -> Result<Response> {
        Response::json(&self)
    }
}
