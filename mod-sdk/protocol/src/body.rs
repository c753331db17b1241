use base64::{Engine, engine::general_purpose::STANDARD, engine::general_purpose::STANDARD_PAD_INDIFFERENT};
use bytes::Bytes;
use serde::{Serialize, Serializer, ser::SerializeMap};

use crate::{JsonError, RawJson};

/// The body of a request or response. On the wire it is at most one of the fields `json`, `text` and `base64`.
#[derive(Clone, Debug, Default)]
pub enum Body {
    #[default]
    Empty,
    Json(RawJson),
    Text(String),
    Binary(Bytes),
}

/// How a route gets a request's body.
#[derive(Clone, Copy, Debug)]
pub enum BodyForm {
    Raw,
    Json,
    Other,
}

/// From this size on, an attachment is quicker than a field.
pub const WORTH_ATTACHING: usize = 4096;

impl Body {
    pub fn is_worth_attaching(&self) -> bool {
        WORTH_ATTACHING
            <= match self {
                Self::Empty => 0,
                Self::Json(json) => json.as_str().len(),
                Self::Text(text) => text.len(),
                Self::Binary(bytes) => bytes.len(),
            }
    }

    /// The shorter of the two forms that carry any bytes.
    pub fn from_bytes(bytes: &Bytes) -> Self {
        match std::str::from_utf8(bytes) {
            Ok("") => Self::Empty,
            Ok(text) if escaped_length(text) <= bytes.len().div_ceil(3) * 4 => Self::Text(text.into()),
            _ => Self::Binary(bytes.clone()),
        }
    }

    /// The same, but a large body stays as it is, since it will be attached.
    pub fn of_answer(bytes: Bytes) -> Self {
        if bytes.len() >= WORTH_ATTACHING { Self::Binary(bytes) } else { Self::from_bytes(&bytes) }
    }

    /// The content type of a response that names none.
    pub fn default_type(&self) -> Option<&'static str> {
        match self {
            Self::Empty => None,
            Self::Json(_) => Some("application/json"),
            Self::Text(_) => Some("text/plain; charset=utf-8"),
            Self::Binary(_) => Some("application/octet-stream"),
        }
    }

    pub fn into_bytes(self) -> Bytes {
        match self {
            Self::Empty => Bytes::new(),
            Self::Json(json) => json.into_string().into(),
            Self::Text(text) => text.into(),
            Self::Binary(bytes) => bytes,
        }
    }

    pub(crate) fn from_fields(
        json: Option<RawJson>,
        text: Option<String>,
        base64: Option<String>,
    ) -> Result<Self, String> {
        // Languages that write every field of a struct send `"json": null` beside another body.
        let json = json.filter(|json| json.as_str() != "null" || (text.is_none() && base64.is_none()));
        match (json, text, base64) {
            (None, None, None) => Ok(Self::Empty),
            (Some(json), None, None) => Ok(Self::Json(json)),
            (None, Some(text), None) => Ok(Self::Text(text)),
            (None, None, Some(base64)) => match STANDARD_PAD_INDIFFERENT.decode(base64) {
                Ok(bytes) => Ok(Self::Binary(bytes.into())),
                Err(error) => Err(format!("`base64` does not decode: {error}")),
            },
            _ => Err("a body is at most one of `json`, `text` and `base64`".into()),
        }
    }
}

impl BodyForm {
    pub fn of(content_type: Option<&str>, is_raw: bool) -> Self {
        match content_type {
            _ if is_raw => Self::Raw,
            Some(content_type) if is_json_type(content_type) => Self::Json,
            _ => Self::Other,
        }
    }

    pub fn read(self, bytes: Bytes) -> Result<Body, JsonError> {
        match self {
            Self::Raw => Ok(Body::Binary(bytes)),
            Self::Json if !bytes.is_empty() => RawJson::from_slice(&bytes).map(Body::Json),
            _ => Ok(Body::from_bytes(&bytes)),
        }
    }

    /// Refuses what [`BodyForm::read`] would, for bytes that are attached as they came.
    pub fn check(self, bytes: &[u8]) -> Result<(), JsonError> {
        if matches!(self, Self::Json) && !bytes.is_empty() { RawJson::check(bytes) } else { Ok(()) }
    }
}

impl Serialize for Body {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut fields = serializer.serialize_map(None)?;
        match self {
            Self::Empty => {}
            Self::Json(json) => fields.serialize_entry("json", json)?,
            Self::Text(text) => fields.serialize_entry("text", text)?,
            Self::Binary(bytes) => fields.serialize_entry("base64", &STANDARD.encode(bytes))?,
        }
        fields.end()
    }
}

fn is_json_type(content_type: &str) -> bool {
    let essence = content_type.split(';').next().unwrap_or_default().trim().as_bytes();
    let suffix = &essence[essence.len().saturating_sub("+json".len())..];
    essence.eq_ignore_ascii_case(b"application/json") || suffix.eq_ignore_ascii_case(b"+json")
}

fn escaped_length(text: &str) -> usize {
    let length = |byte| match byte {
        b'"' | b'\\' | b'\n' | b'\r' | b'\t' | 0x08 | 0x0C => 2,
        ..0x20 => 6,
        _ => 1,
    };
    text.bytes().map(length).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn on_the_wire(bytes: &'static [u8]) -> String {
        serde_json::to_string(&Body::from_bytes(&Bytes::from_static(bytes))).unwrap()
    }

    #[test]
    fn text_stays_text_unless_base64_is_shorter() {
        assert_eq!(on_the_wire(b""), "{}");
        assert_eq!(on_the_wire(b"two\nlines"), r#"{"text":"two\nlines"}"#);
        assert_eq!(on_the_wire(b"\0\0\0"), r#"{"base64":"AAAA"}"#);
        assert_eq!(on_the_wire(b"\xff"), r#"{"base64":"/w=="}"#);
    }

    #[test]
    fn two_bodies_are_refused() {
        assert!(Body::from_fields(None, Some("a".into()), Some("YQ==".into())).is_err());
        assert!(matches!(
            Body::from_fields(Some(RawJson::null()), Some("a".into()), None),
            Ok(Body::Text(_))
        ));
    }
}
