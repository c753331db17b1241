//! A JSON object whose values stay as they were written.

use std::collections::BTreeMap;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};

/// A JSON object that is parsed only at its top level, so that forwarded values keep every field and digit.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Fields(BTreeMap<String, Box<RawValue>>);

impl Fields {
    pub fn parse(json: impl AsRef<[u8]>) -> Option<Self> {
        serde_json::from_slice(json.as_ref()).ok()
    }

    /// Returns `None` if the field is absent or is not a `T`.
    pub fn get<'a, T: Deserialize<'a>>(&'a self, name: &str) -> Option<T> {
        serde_json::from_str(self.raw(name)?.get()).ok()
    }

    pub fn text(&self, name: &str) -> Option<String> {
        self.get(name)
    }

    /// Empty unless the field is an object.
    pub fn object(&self, name: &str) -> Self {
        self.get(name).unwrap_or_default()
    }

    /// `null` reads as absent.
    pub fn raw(&self, name: &str) -> Option<&RawValue> {
        self.0.get(name).map(Box::as_ref).filter(|value| value.get() != "null")
    }

    pub fn has(&self, name: &str) -> bool {
        self.raw(name).is_some()
    }

    pub fn set(&mut self, name: &str, value: &(impl Serialize + ?Sized)) {
        self.0.extend(to_raw_value(value).map(|value| (name.to_owned(), value)));
    }

    #[must_use]
    pub fn with(mut self, name: &str, value: &(impl Serialize + ?Sized)) -> Self {
        self.set(name, value);
        self
    }

    pub fn remove(&mut self, name: &str) {
        self.0.remove(name);
    }

    pub fn extend(&mut self, other: Self) {
        self.0.extend(other.0);
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The id of a message that is a request, and so expects an answer.
    pub fn request_id(&self) -> Option<&RawValue> {
        self.raw("id").filter(|_| self.has("method"))
    }

    /// Whether this is an MCP result that asks the client for more input.
    pub fn requires_input(&self) -> bool {
        self.get("resultType") == Some("input_required")
    }

    /// Serializes the object on one line.
    pub fn to_bytes(&self) -> Bytes {
        one_line(serde_json::to_vec(self).unwrap_or_default())
    }
}

/// Replaces line breaks with spaces. That is safe, since in valid JSON a raw line break can only be white space.
pub fn one_line(mut json: Vec<u8>) -> Bytes {
    if json.contains(&b'\n') || json.contains(&b'\r') {
        json.iter_mut().filter(|byte| matches!(byte, b'\n' | b'\r')).for_each(|byte| *byte = b' ');
    }
    json.into()
}
