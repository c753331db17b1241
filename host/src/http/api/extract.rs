//! Extractors that fail in the host's own error format.

use axum::{
    extract::{self, FromRequest, FromRequestParts, Request},
    http::{header::CONTENT_TYPE, request::Parts},
};
use bytes::Bytes;
use modhost_protocol::RawJson;
use serde::{Deserialize, de::DeserializeOwned};
use utoipa::IntoParams;

use crate::{
    error::{Code, Error, Result},
    http::{App, body::Unread},
};

const SEE_DOCUMENT: &str = "/api/v1/openapi.json describes what it takes";

pub struct Path<T>(pub T);
pub struct Query<T>(pub T);

/// A body, within its limit.
pub struct Payload {
    bytes: Bytes,
    is_text: bool,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub struct OneMod {
    /// The mod's id.
    pub id: String,
}

impl<T: DeserializeOwned + Send> FromRequestParts<App> for Path<T> {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, _: &App) -> Result<Self> {
        // An embedding application may have nested the router below parameters of its own, so they go by name.
        let path = extract::Path::from_request_parts(parts, &()).await;
        path.map(|path| Self(path.0)).map_err(|why| invalid(&why.body_text()))
    }
}

impl<T: DeserializeOwned> FromRequestParts<App> for Query<T> {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, _: &App) -> Result<Self> {
        extract::Query::try_from_uri(&parts.uri)
            .map(|query| Self(query.0))
            .map_err(|why| invalid(&why.body_text()))
    }
}

impl FromRequest<App> for Payload {
    type Rejection = Error;

    async fn from_request(request: Request, app: &App) -> Result<Self> {
        let is_text = request
            .headers()
            .get(CONTENT_TYPE)
            .is_some_and(|kind| kind.as_bytes().starts_with(b"text/plain"));
        let bytes = Unread::from(request.into_body())
            .within(&app.operator.base.config.limits)
            .read(app.operator.base.config.limits.body_bytes, |_| Ok(()))
            .await?;
        Ok(Self { bytes, is_text })
    }
}

impl Payload {
    /// An empty body is an empty object.
    pub fn object<T: DeserializeOwned>(&self) -> Result<T> {
        object_or_empty(&self.bytes)?.parse().map_err(|why| invalid(&format!("the body does not fit: {why}")))
    }

    pub fn json(&self) -> Result<RawJson> {
        RawJson::from_slice(&self.bytes).map_err(|why| Error::invalid_json("the body", &why))
    }

    /// The body as a text file, however it was saved.
    pub fn document(&self) -> Result<String> {
        modhost_protocol::text::decode(&self.bytes)
            .map_err(|why| Code::InvalidArguments.because(why.to_string()).fix("save it as UTF-8"))
    }

    /// The body, if it was sent as `text/plain`.
    pub fn text(&self) -> Result<Option<&str>> {
        let text = self.is_text.then(|| std::str::from_utf8(&self.bytes));
        text.transpose().map_err(|_| {
            Code::InvalidArguments.because("the body is not UTF-8").fix("encode binary data as base64")
        })
    }
}

pub fn object_or_empty(body: &[u8]) -> Result<RawJson> {
    let body = if body.trim_ascii().is_empty() { b"{}" } else { body };
    RawJson::from_slice(body).map_err(|why| Error::invalid_json("the body", &why))
}

fn invalid(why: &str) -> Error {
    Code::InvalidArguments.because(modhost_protocol::text::shorten(why, 500)).fix(SEE_DOCUMENT)
}
