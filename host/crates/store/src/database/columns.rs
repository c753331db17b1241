//! Converts times, counts and JSON to and from the form in which columns hold them.

use jiff::Timestamp;
use modhost_common::error::{Code, Result};
use serde::{Serialize, de::DeserializeOwned};
use sqlx::{Row, any::AnyRow};

pub const NEVER: i64 = i64::MAX;

pub fn now() -> i64 {
    Timestamp::now().as_microsecond()
}

pub fn micros(time: Option<Timestamp>) -> i64 {
    time.map_or(NEVER, Timestamp::as_microsecond)
}

/// `None` for [`NEVER`].
pub fn time(micros: i64) -> Option<Timestamp> {
    Timestamp::from_microsecond(micros).ok()
}

pub fn count(number: impl TryInto<i64>) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}

pub fn to_json(value: &impl Serialize) -> String {
    serde_json::json!(value).to_string()
}

/// There is no recursion limit, since a stored value may be as deep as any accepted JSON, plus the levels that we wrap
/// it in.
pub fn from_json<T: DeserializeOwned>(text: &str) -> Result<T> {
    let mut reader = serde_json::Deserializer::from_str(text);
    reader.disable_recursion_limit();
    T::deserialize(&mut reader)
        .map_err(|why| Code::Internal.because(format!("a stored record is damaged: {why}")))
}

/// A cursor is the sort key of a page's last item.
pub fn cursor(key: &impl Serialize) -> String {
    hex::encode(to_json(key))
}

pub fn after_cursor<K: DeserializeOwned>(cursor: Option<&str>, start: K) -> Result<K> {
    let Some(cursor) = cursor.filter(|cursor| !cursor.is_empty()) else { return Ok(start) };
    let text = hex::decode(cursor).ok().and_then(|bytes| String::from_utf8(bytes).ok());
    // PostgreSQL refuses a NUL, and no real key contains one.
    let key = text.filter(|text| !text.contains("\\u0000")).and_then(|text| serde_json::from_str(&text).ok());
    key.ok_or_else(|| {
        Code::InvalidArguments
            .because("the cursor is not one of this list's")
            .fix("pass a page's `nextCursor` as it is")
    })
}

/// PostgreSQL's text cannot hold a NUL.
pub fn storable(text: &str) -> String {
    text.replace('\0', " ")
}

pub fn flag(row: &AnyRow, column: &str) -> sqlx::Result<bool> {
    Ok(row.try_get::<i64, _>(column)? != 0)
}
