//! A JSON object whose values stay as they were written.

use std::{collections::BTreeMap, fmt};

use bytes::Bytes;
use compact_str::CompactString;
use serde::{
    Deserialize, Deserializer, Serialize, de,
    de::{MapAccess, Visitor},
};
use serde_json::value::{RawValue, to_raw_value};

use super::MAX_PARTS;

/// A JSON object that is parsed only at its top level, so that forwarded values keep every field and digit.
#[derive(Clone, Debug, Default, Serialize)]
#[serde(transparent)]
pub struct Fields(BTreeMap<CompactString, Box<RawValue>>);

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
        self.even_if_null(name).filter(|value| value.get() != "null")
    }

    pub fn even_if_null(&self, name: &str) -> Option<&RawValue> {
        self.0.get(name).map(Box::as_ref)
    }

    pub fn has(&self, name: &str) -> bool {
        self.raw(name).is_some()
    }

    pub fn set(&mut self, name: &str, value: &(impl Serialize + ?Sized)) {
        self.0.extend(to_raw_value(value).map(|value| (name.into(), value)));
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

    /// The fields whose value is at most this long.
    pub fn short_ones(&self, max_bytes: usize) -> Self {
        let short = self.0.iter().filter(|(_, value)| value.get().len() <= max_bytes);
        Self(short.map(|(name, value)| (name.clone(), value.clone())).collect())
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

impl<'de> Deserialize<'de> for Fields {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for Fields {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "an object of at most {MAX_PARTS} fields")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some((name, value)) = map.next_entry()? {
            if self.0.len() == MAX_PARTS {
                return Err(de::Error::invalid_length(MAX_PARTS + 1, &self));
            }
            self.0.insert(name, value);
        }
        Ok(self)
    }
}

/// Replaces line breaks with spaces. That is safe, since in valid JSON a raw line break can only be white space.
pub fn one_line(mut json: Vec<u8>) -> Bytes {
    if json.contains(&b'\n') || json.contains(&b'\r') {
        json.iter_mut().filter(|byte| matches!(byte, b'\n' | b'\r')).for_each(|byte| *byte = b' ');
    }
    json.into()
}
