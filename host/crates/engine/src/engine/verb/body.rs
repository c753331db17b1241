//! The bodies that verbs take. Any type with a schema is read as a JSON object.

use std::marker::PhantomData;

use axum::extract::Request;
use bytes::Bytes;
use http::header::CONTENT_TYPE;
use modhost_common::{
    config::Limits,
    error::{Code, Error, Result},
};
use modhost_protocol::RawJson;
use serde::de::DeserializeOwned;
use serde_json::Value;
use utoipa::{
    PartialSchema, ToSchema,
    openapi::{
        Content, RefOr, Required, Schema,
        request_body::{self, RequestBodyBuilder},
    },
};

use super::schemas::{Schemas, schema_of};
use crate::request::body::Unread;

const JSON: &str = "application/json";

pub trait RequestBody: Sized + Send + 'static {
    fn read(request: Request, limits: &Limits) -> impl Future<Output = Result<Self>> + Send;

    fn describe(schemas: &mut Schemas) -> Option<request_body::RequestBody>;
}

pub struct NoBody;

pub struct AnyJson(pub RawJson);

/// A text file, in any encoding that [`modhost_protocol::text::decode`] reads.
pub struct Markdown(pub String);

/// A value as JSON, or as people type it.
pub enum JsonOrText {
    Json(RawJson),
    Text(String),
}

/// A body that the verb reads by itself. It is, or begins with, a `T` in JSON.
pub struct Streamed<T> {
    pub unread: Unread,
    schema: PhantomData<fn() -> T>,
}

/// A ZIP, tar or tar.gz file, which the verb reads by itself.
pub struct Archive(pub Unread);

/// An empty body is an empty object.
impl<T: DeserializeOwned + ToSchema + Send + 'static> RequestBody for T {
    async fn read(request: Request, limits: &Limits) -> Result<Self> {
        let json = object_or_empty(&whole(request, limits).await?)?;
        json.parse().map_err(|why| invalid(&format!("the body does not fit: {why}")))
    }

    fn describe(schemas: &mut Schemas) -> Option<request_body::RequestBody> {
        let mut body = described([(JSON, Some(schema_of::<T>(schemas)))])?;
        body.required.take_if(|_| serde_json::from_str::<T>("{}").is_ok());
        Some(body)
    }
}

impl RequestBody for NoBody {
    async fn read(_: Request, _: &Limits) -> Result<Self> {
        Ok(Self)
    }

    fn describe(_: &mut Schemas) -> Option<request_body::RequestBody> {
        None
    }
}

impl RequestBody for AnyJson {
    async fn read(request: Request, limits: &Limits) -> Result<Self> {
        json_in(&whole(request, limits).await?).map(Self)
    }

    fn describe(_: &mut Schemas) -> Option<request_body::RequestBody> {
        described([(JSON, Some(Value::schema()))])
    }
}

impl RequestBody for Markdown {
    async fn read(request: Request, limits: &Limits) -> Result<Self> {
        let text = modhost_protocol::text::decode(&whole(request, limits).await?);
        text.map(Self).map_err(|why| Code::InvalidArguments.because(why.to_string()).fix("save it as UTF-8"))
    }

    fn describe(_: &mut Schemas) -> Option<request_body::RequestBody> {
        described([("text/markdown", Some(String::schema()))])
    }
}

impl RequestBody for JsonOrText {
    async fn read(request: Request, limits: &Limits) -> Result<Self> {
        let is_text = request
            .headers()
            .get(CONTENT_TYPE)
            .is_some_and(|kind| kind.as_bytes().starts_with(b"text/plain"));
        let bytes = whole(request, limits).await?;
        if !is_text {
            return json_in(&bytes).map(Self::Json);
        }
        let not_text =
            |_| Code::InvalidArguments.because("the body is not UTF-8").fix("encode binary data as base64");
        String::from_utf8(bytes.into()).map(Self::Text).map_err(not_text)
    }

    fn describe(_: &mut Schemas) -> Option<request_body::RequestBody> {
        described([(JSON, Some(Value::schema())), ("text/plain", Some(String::schema()))])
    }
}

impl<T: ToSchema + 'static> RequestBody for Streamed<T> {
    async fn read(request: Request, limits: &Limits) -> Result<Self> {
        Ok(Self { unread: Unread::from(request.into_body()).within(limits), schema: PhantomData })
    }

    fn describe(schemas: &mut Schemas) -> Option<request_body::RequestBody> {
        described([(JSON, Some(schema_of::<T>(schemas)))])
    }
}

impl RequestBody for Archive {
    async fn read(request: Request, limits: &Limits) -> Result<Self> {
        Ok(Self(Unread::from(request.into_body()).within(limits)))
    }

    fn describe(_: &mut Schemas) -> Option<request_body::RequestBody> {
        let body = described([("application/octet-stream", None)])?;
        Some(RequestBodyBuilder::from(body).description(Some("A ZIP, tar or tar.gz file")).build())
    }
}

async fn whole(request: Request, limits: &Limits) -> Result<Bytes> {
    Unread::from(request.into_body()).within(limits).read(limits.body_bytes, |_| Ok(())).await
}

fn json_in(body: &[u8]) -> Result<RawJson> {
    RawJson::from_slice(body).map_err(|why| Error::invalid_json("the body", &why))
}

fn described<const N: usize>(forms: [(&str, Option<RefOr<Schema>>); N]) -> Option<request_body::RequestBody> {
    let add = |body: RequestBodyBuilder, (media_type, schema)| body.content(media_type, Content::new(schema));
    Some(forms.into_iter().fold(RequestBodyBuilder::new(), add).required(Some(Required::True)).build())
}

pub fn object_or_empty(body: &[u8]) -> Result<RawJson> {
    let body = if body.trim_ascii().is_empty() { b"{}" } else { body };
    json_in(body)
}

pub(super) fn invalid(why: &str) -> Error {
    Code::InvalidArguments
        .because(modhost_protocol::text::shorten(why, 500))
        .fix("/api/v1/openapi.json describes what it takes")
}
