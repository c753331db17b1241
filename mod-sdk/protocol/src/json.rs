use serde::{Deserialize, Deserializer, Serialize, de};
use serde_json::value::RawValue;

/// How deeply arrays and objects may nest in a body, an argument or a setting.
pub const MAX_JSON_DEPTH: usize = 128;

/// Valid JSON text on one line, nested at most [`MAX_JSON_DEPTH`] deep.
///
/// Passing it on builds no tree, so numbers keep their digits, and it cannot break the framing.
#[derive(Clone, Debug, Serialize)]
#[serde(transparent)]
pub struct RawJson(Box<RawValue>);

/// Like [`RawJson`], but borrowed from the message that it is in.
#[derive(Clone, Copy, Debug)]
pub struct JsonText<'a>(&'a str);

#[derive(Debug, thiserror::Error)]
pub enum JsonError {
    #[error(transparent)]
    Syntax(#[from] serde_json::Error),
    #[error("it is nested deeper than the limit of {MAX_JSON_DEPTH} levels")]
    TooDeep,
}

impl RawJson {
    /// Checks text from outside. A leading byte-order mark is ignored.
    pub fn from_slice(bytes: &[u8]) -> Result<Self, JsonError> {
        Self::checked(serde_json::from_slice(without_mark(bytes))?)
    }

    /// Refuses what [`RawJson::from_slice`] would, and copies nothing.
    pub fn check(bytes: &[u8]) -> Result<(), JsonError> {
        serde_json::from_slice::<&RawValue>(without_mark(bytes))?;
        if is_too_deep(bytes) { Err(JsonError::TooDeep) } else { Ok(()) }
    }

    /// A fast path that does not copy. On `None`, fall back to [`RawJson::from_slice`] and `parse`, which may succeed.
    /// `is_checked` says that the bytes have passed [`RawJson::check`].
    pub fn parse_slice<T: de::DeserializeOwned>(bytes: &[u8], is_checked: bool) -> Option<T> {
        serde_json::from_str(str::from_utf8(bytes).ok()?).ok().filter(|_| is_checked || !is_too_deep(bytes))
    }

    pub fn from_value<T: Serialize + ?Sized>(value: &T) -> Result<Self, JsonError> {
        Self::checked(serde_json::value::to_raw_value(value)?)
    }

    pub fn null() -> Self {
        Self(RawValue::NULL.to_owned())
    }

    pub fn as_str(&self) -> &str {
        self.0.get()
    }

    pub fn into_string(self) -> String {
        Box::<str>::from(self.0).into()
    }

    /// Reads the text as a `T`. An error names the field that does not fit.
    pub fn parse<'a, T: Deserialize<'a>>(&'a self) -> Result<T, String> {
        JsonText(self.as_str()).parse()
    }

    /// Checks the depth, and takes out line breaks.
    pub fn checked(raw: Box<RawValue>) -> Result<Self, JsonError> {
        let text = raw.get();
        if is_too_deep(text.as_bytes()) {
            return Err(JsonError::TooDeep);
        }
        if memchr::memchr2(b'\n', b'\r', text.as_bytes()).is_none() {
            return Ok(Self(raw));
        }
        // In valid JSON a raw line break can only be white space.
        Ok(Self(RawValue::from_string(text.replace(['\n', '\r'], " "))?))
    }
}

impl<'de> Deserialize<'de> for RawJson {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::checked(Box::deserialize(deserializer)?).map_err(de::Error::custom)
    }
}

impl<'a> JsonText<'a> {
    /// As [`RawJson::parse`].
    pub fn parse<T: Deserialize<'a>>(self) -> Result<T, String> {
        let deserializer = || {
            let mut deserializer = serde_json::Deserializer::from_str(self.0);
            // The depth is already checked, and serde_json would stop one level short of it.
            deserializer.disable_recursion_limit();
            deserializer
        };
        // Tracking the path allocates for every key, so it is done only to explain a failure.
        T::deserialize(&mut deserializer())
            .or_else(|_| serde_path_to_error::deserialize(&mut deserializer()))
            .map_err(|error| error.to_string())
    }
}

impl<'de> Deserialize<'de> for JsonText<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = <&RawValue>::deserialize(deserializer)?.get();
        if is_too_deep(text.as_bytes()) { Err(de::Error::custom(JsonError::TooDeep)) } else { Ok(Self(text)) }
    }
}

fn without_mark(bytes: &[u8]) -> &[u8] {
    bytes.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(bytes)
}

fn is_too_deep(json: &[u8]) -> bool {
    if json.len() <= 2 * MAX_JSON_DEPTH
        || memchr::memchr2_iter(b'[', b'{', json).nth(MAX_JSON_DEPTH).is_none()
    {
        return false;
    }
    let mut depth = 0;
    let mut rest = json;
    while let Some((byte, after)) = rest.split_first() {
        rest = after;
        match byte {
            b'"' => rest = after_string(rest),
            b'[' | b'{' if depth == MAX_JSON_DEPTH => return true,
            b'[' | b'{' => depth += 1,
            b']' | b'}' => depth -= 1,
            _ => {}
        }
    }
    false
}

fn after_string(mut rest: &[u8]) -> &[u8] {
    while let Some(at) = memchr::memchr2(b'"', b'\\', rest) {
        if rest[at] == b'"' {
            return &rest[at + 1..];
        }
        rest = rest.get(at + 2..).unwrap_or_default();
    }
    &[]
}

/// For `deserialize_with`: keeps `null` apart from an absent field.
pub(crate) fn present<'de, T: Deserialize<'de>, D: Deserializer<'de>>(
    field: D,
) -> Result<Option<T>, D::Error> {
    T::deserialize(field).map(Some)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn digits_are_kept_and_line_breaks_are_not() {
        let json = RawJson::from_slice("\u{feff}{\"n\":\r\n1180591620717411303425.10}\n".as_bytes()).unwrap();
        assert_eq!(json.as_str(), "{\"n\":  1180591620717411303425.10}");
        assert!(RawJson::from_slice(b"\"a\nb\"").is_err());
    }

    #[test]
    fn the_depth_limit_is_exact_and_ignores_strings() {
        let nested = |depth| RawJson::from_slice(("[".repeat(depth) + &"]".repeat(depth)).as_bytes());
        assert!(nested(MAX_JSON_DEPTH).unwrap().parse::<serde_json::Value>().is_ok());
        assert!(matches!(nested(MAX_JSON_DEPTH + 1), Err(JsonError::TooDeep)));
        let after_escapes =
            format!(r#"["\\","\"",{}{}]"#, "[".repeat(MAX_JSON_DEPTH), "]".repeat(MAX_JSON_DEPTH));
        assert!(matches!(RawJson::check(after_escapes.as_bytes()), Err(JsonError::TooDeep)));
        assert!(matches!(nested(1_000_000), Err(JsonError::TooDeep)));
        assert!(RawJson::from_slice(format!(r#""\"{}""#, "[".repeat(500)).as_bytes()).is_ok());
    }
}
